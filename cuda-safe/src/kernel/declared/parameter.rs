//! A declared parameter as C++ would have it, and holding that against the kernel's own.

use std::any::type_name;
use std::iter;
use std::marker::PhantomData;

use bytemuck::{NoUninit, Pod};
use cuda_sys::{CUdeviceptr, CUtensorMap};

use super::SignatureCheck;
use crate::error::{CudaResult, refuse};
use crate::kernel::{Function, PointerTable, TensorMap, TensorMapMut};

/// Rust's types by their last names, so that no crate that has one is needed, and the two names that
/// C++ may have for each.
const TYPES: &[(&str, [&str; 2])] = &[
    ("f32", ["float"; 2]),
    ("f64", ["double"; 2]),
    ("f16", ["__half"; 2]),
    ("bf16", ["__nv_bfloat16"; 2]),
    ("F8E4M3", ["__nv_fp8_e4m3"; 2]),
    ("F8E5M2", ["__nv_fp8_e5m2"; 2]),
    ("i8", ["signed char", "char"]),
    ("u8", ["unsigned char", "char"]),
    ("i16", ["short"; 2]),
    ("u16", ["unsigned short"; 2]),
    ("i32", ["int", if cfg!(windows) { "long" } else { "int" }]),
    ("u32", ["unsigned int", if cfg!(windows) { "unsigned long" } else { "unsigned int" }]),
    ("i64", ["long long", LONG]),
    ("isize", [LONG, "long long"]),
    ("u64", ["unsigned long long", UNSIGNED_LONG]),
    ("usize", [UNSIGNED_LONG, "unsigned long long"]),
    ("TensorMap", ["CUtensorMap_st", "CUtensorMap"]),
];
/// The types of `ptrdiff_t` and `size_t`.
const LONG: &str = if cfg!(windows) { "long long" } else { "long" };
const UNSIGNED_LONG: &str = if cfg!(windows) { "unsigned long long" } else { "unsigned long" };

/// A Rust or C++ type's name without references, modules, namespaces and generic arguments.
fn last_name(name: &str) -> &str {
    let name = name.split('<').next().unwrap_or(name);
    name.rsplit("::").next().unwrap_or(name).trim_start_matches(['&']).trim_start_matches("mut ")
}

fn cpp_names(rust: &str) -> [&str; 2] {
    let name = if rust.starts_with('[') { rust } else { last_name(rust) };
    TYPES.iter().find(|(known, _)| *known == name).map_or([name; 2], |(_, names)| *names)
}

/// How a C++ number, or a pointer to such numbers, is declared.
fn rust_type(cpp: &str) -> Option<String> {
    let forms = [("", "", ""), (" const*", "&[", "]"), ("*", "&mut [", "]")];
    let spellings = (0..2).flat_map(|n| TYPES.iter().map(move |(rust, names)| (rust, names[n])));
    spellings.filter(|(rust, _)| **rust != "TensorMap").find_map(|(rust, name)| {
        let is_it = |stars| essence(&format!("{name}{stars}")) == essence(cpp);
        let (_, before, after) = forms.into_iter().find(|(stars, ..)| is_it(stars.to_owned()))?;
        Some(format!("{before}{rust}{after}"))
    })
}

/// The two names that an instance may have. Each `{T}` in `pattern` becomes the type's C++ name
/// within angle brackets, and its Rust name before them.
pub fn instance_name(function: &str, pattern: Option<&str>, types: &[(&str, &str)]) -> [String; 2] {
    let arguments: Vec<_> = types.iter().map(|(generic, _)| format!("{{{generic}}}")).collect();
    let pattern = match pattern {
        Some(pattern) => pattern.into(),
        None if types.is_empty() => function.trim_start_matches("r#").into(),
        None => format!("{function}<{}>", arguments.join(", ")),
    };
    let (front, back) = pattern.split_at(pattern.find('<').unwrap_or(pattern.len()));
    [0, 1].map(|spelling| {
        let (mut front, mut back) = (front.to_owned(), back.to_owned());
        for (placeholder, (_, rust)) in iter::zip(&arguments, types) {
            front = front.replace(placeholder, last_name(rust));
            back = back.replace(placeholder, cpp_names(rust)[spelling]);
        }
        front + &back
    })
}

pub struct Parameter {
    /// As it was declared, such as `x: &[f32]`.
    text: &'static str,
    size: Option<usize>,
    /// The C++ types that it stands for. The first is the usual one.
    cpp: Vec<String>,
}

impl Parameter {
    /// `T` under `depth` pointers, of which the inner ones are constant.
    pub fn pointer<T>(writes: bool, depth: usize) -> Self {
        let [usual, other] = cpp_names(type_name::<T>());
        let stars =
            format!("{}*{}", if writes { "" } else { " const" }, " const*".repeat(depth - 1));
        let cpp = [usual, other, "void"].map(|base| format!("{base}{stars}")).into();
        Self { text: "", size: Some(size_of::<CUdeviceptr>()), cpp }
    }

    fn value<T>(size: Option<usize>) -> Self {
        Self { text: "", size, cpp: cpp_names(type_name::<T>()).map(Into::into).into() }
    }

    /// Gives it its text, and the C++ type that the declaration states.
    pub fn declared(self, text: &'static str, cpp: Option<&str>) -> Self {
        Self { text, cpp: cpp.map_or(self.cpp, |cpp| vec![cpp.into()]), ..self }
    }

    fn admits(&self, real: &str) -> bool {
        self.cpp.iter().any(|ours| essence(ours) == essence(real))
            // A struct is known by its last name alone.
            || (!self.cpp[0].contains(['<', ':']) && essence(&self.cpp[0]) == essence(&unqualified(real)))
    }
}

/// A C++ type without the namespace and the template arguments of the type at its base.
fn unqualified(cpp: &str) -> String {
    format!("{}{}", last_name(cpp), cpp.rsplit_once('>').map_or("", |(_, rest)| rest))
}

/// The words of a C++ type that a caller can tell, in one order.
fn essence(cpp: &str) -> String {
    let spaced = cpp.replace('*', " * ");
    let ignored = ["volatile", "restrict", "__restrict", "__restrict__", "struct"];
    let mut words: Vec<_> = spaced.split_whitespace().filter(|it| !ignored.contains(it)).collect();
    if words.first() == Some(&"const") {
        let base = words.iter().position(|&word| word == "*").unwrap_or(words.len());
        words[..base].rotate_left(1);
    }
    words.pop_if(|last| *last == "const");
    words.concat()
}

/// The expansion calls `parameter` on it. Where `T` is not `Known`, that of [`Unknown`] is found.
pub struct Describe<T>(pub PhantomData<T>);

pub trait Known {
    fn parameter() -> Parameter;
}

impl<T: Known> Describe<T> {
    pub fn parameter(self) -> Parameter {
        T::parameter()
    }
}

pub trait Unknown {
    fn parameter(self) -> Parameter;
}

/// The size of another crate's argument is checked at each call.
impl<T> Unknown for Describe<T> {
    fn parameter(self) -> Parameter {
        Parameter::value::<T>(None)
    }
}

impl<T: NoUninit> Known for T {
    fn parameter() -> Parameter {
        Parameter::value::<T>(Some(size_of::<T>()))
    }
}

macro_rules! known {
    ($($(<$element:ident>)? for $argument:ty => $parameter:expr),* $(,)?) => {$(
        impl $(<$element: Pod>)? Known for $argument {
            fn parameter() -> Parameter {
                $parameter
            }
        }
    )*};
}

known! {
    <T> for &PointerTable<T> => Parameter::pointer::<T>(false, 2),
    <T> for &mut PointerTable<T> => Parameter::pointer::<T>(true, 2),
    for &TensorMap => Parameter::value::<TensorMap>(Some(size_of::<CUtensorMap>())),
    for &TensorMapMut => <&TensorMap>::parameter(),
    for &mut TensorMapMut => <&TensorMap>::parameter(),
}

/// Refuses a declaration that differs from what is known of the kernel.
pub(super) fn check(function: &Function, declared: &[Parameter]) -> CudaResult<SignatureCheck> {
    let (types, sizes) = (function.parameter_types(), function.parameter_sizes());
    let (level, real) = match (types, sizes) {
        (Some(types), _) => (SignatureCheck::Types, types.to_vec()),
        (_, Some(sizes)) => {
            (SignatureCheck::Widths, sizes.iter().map(|size| format!("{size} bytes")).collect())
        }
        _ => return Ok(SignatureCheck::Unchecked),
    };
    let fault_of = |(index, ours): (usize, &Parameter)| {
        let (number, text, usual) = (index + 1, ours.text, &ours.cpp[0]);
        let widths = sizes.and_then(|sizes| sizes.get(index).copied()).zip(ours.size);
        let unequal = widths.filter(|(real, ours)| real != ours);
        if let Some(real) = types.map(|types| &types[index]).filter(|real| !ours.admits(real)) {
            let mut fault = format!("parameter {number} is `{real}`, and `{text}` means `{usual}`");
            fault.extend(rust_type(real).map(|rust| format!(": declare it as `{rust}`")));
            if unequal.is_none() {
                fault += &format!("; only if it differs on purpose, add `as \"{real}\"`");
            }
            return Some(fault);
        }
        let (real, ours) = unequal?;
        Some(format!("parameter {number} has {real} bytes, and `{text}` has {ours}"))
    };
    let fault = match real.len() == declared.len() {
        true => declared.iter().enumerate().find_map(fault_of),
        false => Some(format!("it has {} parameters, not {}", real.len(), declared.len())),
    };
    let Some(fault) = fault else { return Ok(level) };
    let (name, real) = (function.name(), real.join(", "));
    let ours = declared.iter().map(|parameter| parameter.text).collect::<Vec<_>>().join(", ");
    refuse!(
        InvalidValue,
        "the kernel `{name}` doesn't match its declaration: {fault}\n  declared: {name}({ours})\n  \
         compiled: {name}({real})\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_can_give_the_type_to_declare() {
        let cpp = ["float", "unsigned long", "int const*", "__nv_bfloat16*", "float**", "Params"];
        let expected = ["f32", "usize", "&[i32]", "&mut [bf16]", "", ""];
        assert_eq!(cpp.map(|cpp| rust_type(cpp).unwrap_or_default()), expected);
    }

    #[test]
    fn a_type_matches_however_it_is_spelt_and_no_other_does() {
        struct Params;
        let stated = |cpp| Parameter::pointer::<u8>(false, 1).declared("", Some(cpp));
        let cases = [
            (Parameter::pointer::<f32>(false, 1), "float const volatile*", "float*"),
            (Parameter::pointer::<f32>(true, 1), "void*", "float const*"),
            (Parameter::pointer::<u64>(true, 2), "unsigned long long* const*", "long* const*"),
            (Parameter::pointer::<Params>(false, 1), "ns::Params<int> const*", "ns::Params<int>*"),
            (Parameter::value::<Params>(None), "a::b::Params", "Params*"),
            (Parameter::value::<i32>(None), "int", "unsigned int"),
            (stated("const unsigned int *__restrict__ const"), "unsigned int const*", "int const*"),
            (stated("ns::Pair<int, float>"), "ns::Pair<int,float>", "ns::Pair<int, int>"),
        ];
        for (ours, right, wrong) in cases {
            assert!(ours.admits(right) && !ours.admits(wrong), "{right} or {wrong}");
        }
    }

    #[test]
    fn an_instance_is_named_by_its_types() {
        let types = [("T", "half::bfloat::bf16"), ("U", "u8")];
        let plain = ["f<__nv_bfloat16, unsigned char>", "f<__nv_bfloat16, char>"];
        assert_eq!(instance_name("f", None, &types), plain);
        assert_eq!(
            instance_name("f", Some("f_{T}<{U}, 4>"), &types)[0],
            "f_bf16<unsigned char, 4>"
        );
    }
}
