//! What a mangled symbol says: a kernel's C++ name, and the types of its parameters.

use cpp_demangle::{DemangleOptions, Symbol};

/// The ways to name one kernel.
pub(super) struct Spellings {
    /// Such as `ns::sum<float>(float const*)`.
    pub(super) full: String,
    /// That, `ns::sum<float>` and `ns::sum`, [squeezed](squeeze).
    forms: Vec<String>,
}

impl Spellings {
    pub(super) fn of(symbol: &str) -> Self {
        let Some(full) = demangle(symbol) else {
            return Self { full: symbol.into(), forms: Vec::new() };
        };
        // The demangler writes `256u` as `(unsigned int)256`, and people write `256`.
        let plain = demangle_with(symbol, DemangleOptions::new().hide_expression_literal_types());
        let mut forms = Vec::new();
        for text in [&full].into_iter().chain(&plain) {
            let name = last_group(text).map_or(&**text, |(name, _)| name);
            let template = last_group(name).map_or(name, |(template, _)| template);
            forms.extend([text, name, template].map(squeeze));
        }
        Self { full, forms }
    }

    pub(super) fn has(&self, squeezed: &str) -> bool {
        self.forms.iter().any(|form| form == squeezed)
    }

    pub(super) fn has_in_a_namespace(&self, squeezed: &str) -> bool {
        self.forms.iter().any(|form| form.strip_suffix(squeezed).is_some_and(|s| s.ends_with("::")))
    }
}

/// A name without its spaces, so that `sum<float,4>` is `sum<float, 4>`.
pub(super) fn squeeze(name: &str) -> String {
    name.split_whitespace().collect::<String>().trim_start_matches("::").into()
}

/// The C++ of a mangled symbol, without a return type.
pub(in crate::kernel) fn demangle(symbol: &str) -> Option<String> {
    demangle_with(symbol, DemangleOptions::new())
}

fn demangle_with(symbol: &str, options: DemangleOptions) -> Option<String> {
    // The demangler also takes a bare type, and would make `float` of a kernel named `f`.
    let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    symbol.demangle_with_options(&options.no_return_type()).ok()
}

pub(super) fn parameter_types(symbol: &str) -> Option<Vec<String>> {
    types_in(&demangle(symbol).filter(|_| !has_decorated_pack(symbol))?)
}

/// The demangler gets a pack such as `const T *...` wrong: it makes only the last a pointer.
fn has_decorated_pack(symbol: &str) -> bool {
    // `Dp` expands a pack, unless it is part of a name, where another letter would do as well.
    symbol.match_indices("Dp").any(|(at, _)| {
        let (before, after) = (&symbol[..at], &symbol[at + 2..]);
        !after.starts_with('T') && demangle(&format!("{before}Dq{after}")).is_none()
    })
}

/// The types in the parentheses that end a signature, without their top-level qualifiers.
pub(in crate::kernel) fn types_in(signature: &str) -> Option<Vec<String>> {
    let (_, mut rest) = last_group(signature).filter(|_| signature.ends_with(')'))?;
    let mut types = Vec::new();
    while !rest.is_empty() {
        let comma = outside_brackets(rest).find(|&at| rest.as_bytes()[at] == b',');
        let mut last = rest[comma.map_or(0, |at| at + 1)..].trim();
        while let Some((bare, "const" | "volatile" | "restrict")) = last.rsplit_once(' ') {
            last = bare;
        }
        types.extend((!last.is_empty()).then(|| last.to_owned()));
        rest = &rest[..comma.unwrap_or(0)];
    }
    types.reverse();
    Some(types)
}

/// What is before and what is inside the `(...)` or `<...>` that ends a text.
fn last_group(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_suffix([')', '>'])?;
    let start = outside_brackets(text).next()?;
    Some((inside.get(..start)?, inside.get(start + 1..)?))
}

/// From the end backwards, each place that no bracket is open before.
fn outside_brackets(text: &str) -> impl Iterator<Item = usize> {
    let (mut round, mut angled) = (0_isize, 0_isize);
    text.bytes().enumerate().rev().filter_map(move |(at, byte)| {
        match byte {
            b')' | b'}' => round += 1,
            b'(' | b'{' => round -= 1,
            // In parentheses they may be comparisons.
            b'>' if round == 0 => angled += 1,
            b'<' if round == 0 => angled -= 1,
            _ => {}
        }
        (round == 0 && angled == 0).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_gives_its_types_with_templates_substituted() {
        for (symbol, expected) in [
            ("_Z4idlev", ""),
            ("_Z5scalePfPKfmb", "float*; float const*; unsigned long; bool"),
            ("_ZN2ns3sumI6__halfLi4EEEvPKT_PS2_", "__half const*; __half*"),
            ("_Z1kIKiEvT_", "int"),
            ("_Z1k4PairIifEPFviiE", "Pair<int, float>; void (*)(int, int)"),
            ("_Z4packIJPfiEEvDpT_", "float*; int"),
            ("_Z5useDpPf", "float*"),
            ("_Z4packIJEEviDpT_", "int"),
        ] {
            assert_eq!(parameter_types(symbol).unwrap().join("; "), expected, "{symbol}");
        }
        assert_eq!(["f", "scale", "_Z", "_Z1x"].map(parameter_types), [const { None }; 4]);
        assert_eq!(parameter_types("_Z4packIJfiEEvDpPKT_"), None, "the demangler misreads it");
    }
}
