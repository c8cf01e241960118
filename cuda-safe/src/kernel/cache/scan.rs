//! What a source and its headers say about files.
//!
//! Conditions are not evaluated and macros are not expanded. So the scan finds more names than the
//! compiler looks for, and is unsure wherever a macro might make a name. Both cost a compilation
//! at worst.

use std::collections::{BTreeSet, HashSet};

use super::tokens::Token::{self, *};
use super::tokens::{self, is_in_word};

/// The operators that ask whether a file exists. A macro that only passes its argument on to one
/// is a probe too.
const PROBES: [&str; 2] = ["__has_include", "__has_include_next"];

/// These make code of the time, or reach files in ways that are not followed.
const UNFOLLOWED: [&str; 5] =
    ["__DATE__", "__TIME__", "__TIMESTAMP__", "__has_embed", "include_alias"];

/// The sum of the texts that have been [read](Self::read), in any order.
#[derive(Default)]
pub(super) struct Scan {
    is_unsure: bool,
    macros: HashSet<String>,
    /// The two words of each `#define OUTER(x) INNER(x)`.
    wrappers: BTreeSet<(String, String)>,
    /// The word and the name of each `WORD("name")`, and of each `WORD(<name>)`.
    quoted_calls: BTreeSet<(String, String)>,
    angled_calls: BTreeSet<(String, String)>,
    /// The words that are used in any other way.
    loose: HashSet<String>,
    /// The words that `##` might join.
    pieces: HashSet<String>,
}

impl Scan {
    /// Takes a text in, and gives the names that it includes.
    pub(super) fn read(&mut self, text: &str) -> Vec<String> {
        let mut names = Vec::new();
        let is_sure = tokens::lines(text, |line| match line {
            [Mark('#'), Word("include" | "include_next"), Quoted(name) | Angled(name)] => {
                names.push((*name).to_owned());
            }
            [Mark('#'), Word("include" | "include_next" | "import" | "embed"), ..] => {
                self.is_unsure = true;
            }
            [Mark('#'), Word("ifdef" | "ifndef" | "elifdef" | "elifndef" | "undef"), ..] => {}
            [Mark('#'), Word("error" | "warning"), ..] => {}
            [Mark('#'), Word("define"), Word(name), rest @ ..] => self.define(name, rest),
            [Mark('#'), Word(_), rest @ ..] => self.note(rest, true),
            _ => self.note(line, false),
        });
        self.is_unsure |= !is_sure;
        names
    }

    fn define(&mut self, name: &str, rest: &[Token<'_>]) {
        self.macros.insert(name.into());
        match rest {
            [Mark('('), Word(x), Mark(')'), Word(inner), Mark('('), Word(y), Mark(')')]
                if x == y =>
            {
                self.wrappers.insert((name.into(), (*inner).into()));
                add(&mut self.pieces, inner);
            }
            _ => self.note(rest, true),
        }
    }

    fn note(&mut self, line: &[Token<'_>], in_directive: bool) {
        for (at, token) in line.iter().enumerate() {
            let Word(word) = *token else { continue };
            // Most kernels have enough one-letter variables to spell any word.
            if in_directive || word.len() > 1 {
                add(&mut self.pieces, word);
            }
            // A macro's parameter is replaced inside `<name>` too.
            let is_fixed = |name| !words(name).any(|word| line.contains(&Word(word)));
            match (&line[..at], &line[at + 1..]) {
                ([.., Word("defined")] | [.., Word("defined"), Mark('(')], _) => {}
                (_, [Mark('('), Quoted(name), Mark(')'), ..]) => {
                    self.quoted_calls.insert((word.into(), (*name).into()));
                }
                (_, [Mark('('), Angled(name), Mark(')'), ..]) if is_fixed(name) => {
                    self.angled_calls.insert((word.into(), (*name).into()));
                }
                _ => add(&mut self.loose, word),
            }
        }
    }

    /// The names whose existence is asked about, unless some file or name may have been missed.
    pub(super) fn probed(&self) -> Option<BTreeSet<&str>> {
        let mut probes = BTreeSet::from(PROBES);
        while let Some((outer, _)) = (self.wrappers.iter())
            .find(|(outer, inner)| probes.contains(&**inner) && !probes.contains(&**outer))
        {
            probes.insert(outer);
        }
        let [quoted, angled] = [&self.quoted_calls, &self.angled_calls].map(|calls| {
            calls.iter().filter(|(word, _)| probes.contains(&**word)).map(|(_, name)| &**name)
        });
        let is_unsure = self.is_unsure
            || UNFOLLOWED.iter().any(|&word| self.pieces.contains(word))
            || probes
                .iter()
                .any(|&probe| self.loose.contains(probe) || self.can_paste(probe, &probes))
            || angled.clone().flat_map(words).any(|word| self.may_be_macro(word));
        (!is_unsure).then(|| quoted.chain(angled).collect())
    }

    /// Whether two or more pieces spell the word. A probe that is used as a piece is loose anyway.
    fn can_paste(&self, word: &str, probes: &BTreeSet<&str>) -> bool {
        let mut ends = vec![0];
        for end in 1..=word.len() {
            let is_piece = |piece: &str| !probes.contains(piece) && self.pieces.contains(piece);
            if ends.iter().any(|&start| word.get(start..end).is_some_and(is_piece)) {
                ends.push(end);
            }
        }
        ends.last() == Some(&word.len())
    }

    /// NVRTC's own macros are spelled like `__CUDACC__`, `NULL` or `cudaStreamDefault`.
    fn may_be_macro(&self, word: &str) -> bool {
        let capital = |letter: char| letter.is_ascii_uppercase();
        self.macros.contains(word)
            || word.starts_with('_')
            || word.starts_with(capital) && word == word.to_ascii_uppercase()
            || word.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(capital))
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter| !is_in_word(letter))
}

fn add(words: &mut HashSet<String>, word: &str) {
    if !words.contains(word) {
        words.insert(word.into());
    }
}

#[cfg(test)]
mod tests {
    use super::Scan;

    /// The included names and then the probed ones, which must not depend on how it is saved.
    fn names(text: &str) -> Option<String> {
        let [clean, saved] =
            [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))].map(|text: String| {
                let mut scan = Scan::default();
                let included = scan.read(&text).join(",");
                Some(format!("{included};{}", Vec::from_iter(scan.probed()?).join(",")))
            });
        assert_eq!(clean, saved, "{text}");
        clean
    }

    #[test]
    fn every_spelling_of_a_name_is_seen_and_prose_is_not() {
        for (text, expected) in [
            ("#include <a.h>\n  # include\"b c.h\" // we include it", "a.h,b c.h;"),
            ("#inc\\\nlude_next <d>\n%:include <e>\n\x0c#\x0binclude <f>", "d,e,f;"),
            ("/*\n*/ #/**/include /*\n*/ <a>\n// use #include here", "a;"),
            ("#include <a/*b>\n#include <c>\n/**/", "a/*b,c;"),
            ("f(\"/*\\\"\", '\"', 1'0, R\"x(\" /*\n)\")x\");\n#include <a>\n/**/", "a;"),
            ("#if 0\ndon't\n#endif // __has_include(X)\n#include <a>", "a;"),
            ("#if defined(__has_include) && __has_include ( <e/f.h> )", ";e/f.h"),
            ("#ifdef __has_include\nint a = __has_\\\ninclude(\"g.h\");", ";g.h"),
            ("#if __has_include(<a>)\nnode = node->_next;", ";a"),
            ("#define A(x) B(x)\n#define B(y) __has_include(y)\n#if A(<h.h>)", ";h.h"),
        ] {
            assert_eq!(names(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_not_understood_gives_no_answer() {
        for text in [
            "#include NAME",
            "/* */ # include NAME",
            "#/**/include N",
            "%:include N",
            "??=include <a>",
            "#inc\\ \nlude <a>",
            "// a\r#include <a>",
            "#embed <a>",
            "#if __has_include(NAME)",
            "#if __has_include_next(NAME)",
            "#define H __has_include\n#if H(<a>)",
            "#define H(x) __has_include(x)\n#if H(NAME)",
            "#define H(x) __has_include(#x)",
            "#define H(x) __has_include(<x.h>)",
            "#define a b\n#define H __has_include(<a.h>)",
            "#define H __has_include(<sm/__CUDA_ARCH__>)",
            "#if JOIN(__has_, include)(<a>)",
            "#if JOIN(__has_, include(<a>))",
            "#if JOIN(__has_include, _next)(<a>)",
            "#if 0\ndon't /*\n#endif\n#include <a>\n/**/",
            "R\"()\\\n\" /* )\"\n#include <a>\n/**/",
            "const char *built = __TIME__;",
        ] {
            assert_eq!(names(text), None, "{text}");
        }
    }
}
