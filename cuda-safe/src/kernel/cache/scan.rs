//! What a source and its headers say about files.
//!
//! Conditions are not evaluated and macros are not expanded. So the scan finds more names than the
//! compiler looks for, and is unsure wherever a macro might make a name. Both cost a compilation
//! at worst.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::outline::Outline;
use super::tokens::Token::{self, *};
use super::tokens::{self, is_in_word};

/// The operators that ask whether a file exists. A macro that only passes its argument on to one
/// is a probe too, as is CCCL's, whose headers are not scanned.
const PROBES: [&str; 3] = ["__has_include", "__has_include_next", "_CCCL_HAS_INCLUDE"];

/// A probe with a longer name is not followed, since the work grows with the length's square.
const LONGEST_PROBE: usize = 64;

/// These make code of the time, or reach files in ways that are not followed.
const UNFOLLOWED: [&str; 5] =
    ["__DATE__", "__TIME__", "__TIMESTAMP__", "__has_embed", "include_alias"];

/// The sum of the texts that have been [read](Self::read), in any order.
#[derive(Default)]
pub(super) struct Scan {
    pub(super) outline: Outline,
    /// Why a file may have been missed.
    doubt: Option<String>,
    macros: HashSet<String>,
    /// For each `#define OUTER(x) INNER(x)`, the outer words by the inner one.
    wrappers: BTreeMap<String, Vec<String>>,
    /// The word and the name of each `WORD("name")`, and of each `WORD(<name>)`.
    quoted_calls: BTreeSet<(String, String)>,
    angled_calls: BTreeSet<(String, String)>,
    /// The words that are used in any other way.
    loose: HashSet<String>,
    /// The words that `##` might join.
    pieces: HashSet<String>,
}

impl Scan {
    /// Takes in the text of `file`, and gives the names that it includes.
    pub(super) fn read(&mut self, file: &str, text: &str) -> Vec<String> {
        let (mut names, mut doubt) = (Vec::new(), None);
        self.outline.start_text();
        let outcome = tokens::lines(text, |line| {
            self.outline.read(line);
            match line {
                [Mark('#'), Word("include" | "include_next"), Quoted(name) | Angled(name)] => {
                    names.push((*name).to_owned());
                }
                [Mark('#'), Word("include" | "include_next"), ..] => {
                    doubt = Some("an `#include` whose name a macro gives");
                }
                [Mark('#'), Word("import" | "embed"), ..] => doubt = Some("`#import` or `#embed`"),
                [Mark('#'), Word("ifdef" | "ifndef" | "elifdef" | "elifndef" | "undef"), ..] => {}
                [Mark('#'), Word("error" | "warning"), ..] => {}
                [Mark('#'), Word("define"), Word(name), rest @ ..] => self.define(name, rest),
                [Mark('#'), Word(_), rest @ ..] => self.note(rest, true),
                _ => self.note(line, false),
            }
        });
        if let Some(what) = doubt.or(outcome.err()) {
            self.doubt = Some(format!("{file} has {what}"));
        }
        names
    }

    fn define(&mut self, name: &str, rest: &[Token<'_>]) {
        self.macros.insert(name.into());
        match rest {
            [Mark('('), Word(x), Mark(')'), Word(inner), Mark('('), Word(y), Mark(')')]
                if x == y =>
            {
                self.wrappers.entry((*inner).into()).or_default().push(name.into());
                add(&mut self.pieces, inner);
            }
            _ => self.note(rest, true),
        }
    }

    fn note(&mut self, line: &[Token<'_>], in_directive: bool) {
        let on_line = LazyCell::new(|| {
            let word = |token: &_| if let Word(word) = *token { Some(word) } else { None };
            line.iter().filter_map(word).collect::<HashSet<_>>()
        });
        for (at, token) in line.iter().enumerate() {
            let Word(word) = *token else { continue };
            // Most kernels have enough one-letter variables to spell any word. Outside a directive,
            // `##` reaches only a word that starts or ends a macro's argument.
            let starts = matches!(line[..at], [] | [.., Mark('(' | ',')]);
            let ends = matches!(line[at + 1..], [] | [Mark(')' | ','), ..]);
            if in_directive || word.len() > 1 || starts || ends {
                add(&mut self.pieces, word);
            }
            // A macro's parameter is replaced inside `<name>` too.
            let is_fixed = |name| !words(name).any(|word| on_line.contains(word));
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

    /// The names whose existence is asked about, or why some file or name may have been missed.
    pub(super) fn probed(&self) -> Result<BTreeSet<&str>, String> {
        self.doubt.clone().map_or(Ok(()), Err)?;
        if let Some(word) = UNFOLLOWED.iter().find(|&&word| self.pieces.contains(word)) {
            return Err(format!("`{word}` is used"));
        }
        let (mut probes, mut new) = (BTreeSet::new(), Vec::from(PROBES));
        while let Some(probe) = new.pop() {
            if probes.insert(probe) {
                new.extend(self.wrappers.get(probe).into_iter().flatten().map(String::as_str));
            }
        }
        for &probe in &probes {
            if self.loose.contains(probe) {
                return Err(format!("`{probe}` is used without a name that is written out"));
            } else if probe.len() > LONGEST_PROBE || self.can_paste(probe, &probes) {
                return Err(format!("`##` could join words into `{probe}`"));
            }
        }
        let [quoted, angled] = [&self.quoted_calls, &self.angled_calls].map(|calls| {
            calls.iter().filter(|(word, _)| probes.contains(&**word)).map(|(_, name)| &**name)
        });
        match angled.clone().find(|name| words(name).any(|word| self.may_be_macro(word))) {
            Some(name) => Err(format!("a macro may change the name in `__has_include(<{name}>)`")),
            None => Ok(quoted.chain(angled).collect()),
        }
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
                let included = scan.read("a.cu", &text).join(",");
                Some(format!("{included};{}", Vec::from_iter(scan.probed().ok()?).join(",")))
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
            "int a = JOIN(__has_includ, e)(<a>);",
            "int a = JOIN(1 + _, _has_include(<a>));",
            "int a = JOIN(__has_includ,\ne(<a>));",
            "#if 0\ndon't /*\n#endif\n#include <a>\n/**/",
            "R\"()\\\n\" /* )\"\n#include <a>\n/**/",
            "const char *built = __TIME__;",
        ] {
            assert_eq!(names(text), None, "{text}");
        }
    }

    /// Each of these took minutes while the work grew with the square of the size.
    #[test]
    fn long_lines_and_long_chains_are_scanned_in_linear_time() {
        let many = |each: fn(usize) -> String| (0..50_000).map(each).collect::<String>();
        for text in [
            many(|n| format!("f(<a{n}>) ")),
            many(|_| "\\'\\\" padding".into()),
            many(|n| format!("R\"d{n}()d{n}\" \\\n")),
            many(|n| format!("#define h{}(x) h{n}(x)\n", n + 1)) + "#define h0(x) __has_include(x)",
            many(|_| "namespace a { __global__ void k(); ".into()),
        ] {
            let (start, mut scan) = (std::time::Instant::now(), Scan::default());
            scan.read("a.cu", &text);
            _ = scan.probed();
            assert!(start.elapsed().as_secs() < 10, "{}", &text[..40]);
        }
    }
}
