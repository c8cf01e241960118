//! Splits C++ into tokens, as far as is needed to tell which files it names.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    /// What is between double quotes.
    Quoted(&'a str),
    /// What is between `<` and `>`, where a header's name can stand.
    Angled(&'a str),
    /// Punctuation, with `%:` as `#`.
    Mark(char),
    /// A number, a character or a raw string.
    Literal(&'a str),
}

use Token::*;

/// Each different end of a raw string costs a pass over the text.
const MOST_RAW_ENDS: usize = 32;

/// Gives `each` the tokens of every line, with continued lines joined and comments left out.
/// An error names what the compiler might read in another way.
pub(super) fn lines(text: &str, mut each: impl FnMut(&[Token<'_>])) -> Result<(), &'static str> {
    let joined = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\\\n", "");
    // Trigraphs count in some dialects only, and a lone CR ends a line on some systems only.
    let is_odd = ["??=", "??/", "??'", "\r", "\0"].iter().any(|odd| joined.contains(odd));
    let mut doubt = is_odd.then_some("a trigraph, a lone CR or a NUL");
    // The kinds of quote that nothing on this line closes, which need no second search.
    let mut unclosed = Vec::new();
    let (mut rest, mut line, mut raw_ends) = (joined.as_str(), Vec::new(), BTreeSet::new());
    while let Some(first) = rest.chars().next() {
        let to_line_end = || &rest[..rest.find('\n').unwrap_or(rest.len())];
        let (token, len) = match first {
            '\n' => {
                each(&line);
                line.clear();
                unclosed.clear();
                (None, 1)
            }
            ' ' | '\t' | '\x0b' | '\x0c' => (None, 1),
            '/' if rest.starts_with("//") => (None, to_line_end().len()),
            '/' if rest.starts_with("/*") => (None, past(rest, 2, "*/")),
            '%' if rest.starts_with("%:") => (Some(Mark('#')), 2),
            '<' => match angled(rest, &line) {
                Some(name) => (Some(Angled(name)), name.len() + 2),
                None => (Some(Mark('<')), 1),
            },
            _ if unclosed.contains(&first) => (Some(Mark(first)), 1),
            '"' | '\'' => match quoted(rest, first) {
                Some(inside) if first == '"' => (Some(Quoted(inside)), inside.len() + 2),
                Some(inside) => (Some(Literal(&rest[..inside.len() + 2])), inside.len() + 2),
                // Prose under `#if 0` or `#error`. What starts after the quote may not count.
                None => {
                    if ["/*", "R\""].iter().any(|start| to_line_end().contains(start)) {
                        doubt = Some("a comment or a raw string after a quote that isn't closed");
                    }
                    unclosed.push(first);
                    (Some(Mark(first)), 1)
                }
            },
            '0'..='9' => (Some(Literal(number(rest))), number(rest).len()),
            _ if is_in_word(first) => {
                let word = word(rest);
                match raw_end(word, &rest[word.len()..]) {
                    Some(end) => {
                        let len = past(rest, word.len() + end.len(), &end);
                        raw_ends.insert(end);
                        (Some(Literal(&rest[..len])), len)
                    }
                    None => (Some(Word(word)), word.len()),
                }
            }
            _ => {
                if first == '\\' {
                    doubt = Some("a stray backslash");
                }
                (Some(Mark(first)), 1)
            }
        };
        line.extend(token);
        rest = &rest[len..];
    }
    each(&line);
    // The compiler joins no lines inside a raw string, so joining must not have ended one.
    let is_made = |end: &String| joined.matches(end).count() != text.matches(end).count();
    let has_joins = text.contains("\\\n") || text.contains("\\\r\n");
    if has_joins && (raw_ends.len() > MOST_RAW_ENDS || raw_ends.iter().any(is_made)) {
        doubt = Some("a continued line that may be in a raw string");
    }
    doubt.map_or(Ok(()), Err)
}

pub(super) fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$') || !letter.is_ascii()
}

fn word(text: &str) -> &str {
    &text[..text.find(|letter| !is_in_word(letter)).unwrap_or(text.len())]
}

/// The digits, with the apostrophes of `1'000`.
fn number(text: &str) -> &str {
    let mut len = word(text).len();
    while let Some(more) = text[len..].strip_prefix(['\'', '.']).map(word).filter(|w| !w.is_empty())
    {
        len += 1 + more.len();
    }
    &text[..len]
}

/// The length up to the end of the first `end` after `start`, or else of all the text.
fn past(text: &str, start: usize, end: &str) -> usize {
    text[start..].find(end).map_or(text.len(), |at| start + at + end.len())
}

fn quoted(text: &str, quote: char) -> Option<&str> {
    let mut letters = text.char_indices().skip(1).take_while(|&(_, letter)| letter != '\n');
    while let Some((at, letter)) = letters.next() {
        if letter == quote {
            return Some(&text[1..at]);
        } else if letter == '\\' {
            letters.next();
        }
    }
    None
}

fn angled<'a>(text: &'a str, before: &[Token<'_>]) -> Option<&'a str> {
    let len = match before {
        [Mark('#'), Word("include" | "include_next")] => text[1..].find(['>', '\n']),
        [.., Mark('(')] => text[1..].find(|c| !is_in_word(c) && !"./+-".contains(c)),
        _ => None,
    }?;
    let (name, after) = text[1..].split_at(len);
    (after.starts_with('>') && !name.contains("//")).then_some(name)
}

/// What ends the raw string that `prefix` starts, if it starts one.
fn raw_end(prefix: &str, after: &str) -> Option<String> {
    let after = after.strip_prefix('"')?;
    let len = after.bytes().take(17).position(|byte| byte == b'(')?;
    ["R", "u8R", "uR", "UR", "LR"].contains(&prefix).then(|| format!("){}\"", &after[..len]))
}
