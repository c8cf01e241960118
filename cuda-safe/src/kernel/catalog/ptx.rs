//! The kernels that PTX text declares.

/// Each kernel's symbol, with the sizes of its parameters if all are understood.
pub(super) fn kernels(text: &[u8]) -> Vec<(&[u8], Option<Vec<usize>>)> {
    let (mut tokens, mut all) = (tokens(text).peekable(), Vec::new());
    while tokens.any(|token| token == b".entry") {
        let Some(symbol) = tokens.next() else { break };
        let list = match tokens.next_if(|token| token == b"(") {
            Some(_) => Vec::from_iter(tokens.by_ref().take_while(|token| token != b")")),
            None => Vec::new(),
        };
        let parameters = list.split(|token| token == b",").filter(|one| !one.is_empty());
        all.push((symbol, parameters.map(size).collect()));
    }
    all
}

/// Reads such as `.param .align 4 .b8 name[12]`.
fn size(parameter: &[&[u8]]) -> Option<usize> {
    let words = parameter.iter().filter_map(|token| str::from_utf8(token).ok());
    let mut bytes = words.clone().find_map(|word| {
        let bits = [".b", ".u", ".s", ".f"].iter().find_map(|kind| word.strip_prefix(kind))?;
        Some(bits.parse::<usize>().ok()? / 8)
    })?;
    for (word, next) in words.clone().zip(words.skip(1)) {
        bytes = bytes.checked_mul(match word {
            ".v2" => 2,
            ".v4" => 4,
            // A leading zero starts another base.
            "[" => next.parse().ok().filter(|_| !next.starts_with('0'))?,
            _ => 1,
        })?;
    }
    Some(bytes)
}

/// The words, directives and punctuation, without comments and strings.
fn tokens(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%');
    std::iter::from_fn(move || {
        loop {
            let past = |start: usize, end: &[u8]| {
                let at = rest[start..].windows(end.len()).position(|window| window == end);
                at.map_or(rest.len(), |at| start + at + end.len())
            };
            let (len, is_token) = match rest {
                [] => return None,
                [b'/', b'/', ..] => (past(2, b"\n"), false),
                [b'/', b'*', ..] => (past(2, b"*/"), false),
                [b'"', ..] => (past(1, b"\""), false),
                [first, more @ ..] if *first == b'.' || is_in_word(first) => {
                    (1 + more.iter().take_while(|byte| is_in_word(byte)).count(), true)
                }
                [first, ..] => (1, !first.is_ascii_whitespace()),
            };
            let token;
            (token, rest) = rest.split_at(len);
            if is_token {
                return Some(token);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_a_parameter_has_its_size() {
        let text = "// .entry no()\n/* .entry nor() */ .file 1 \".entry\"\n.entry bare { ret; }\n\
            .visible .entry all(.param .u64 .ptr .global .align 16 a, // b,\n .param.f32 b,\n\
            .param .align 8 .b8 c[24], .param .u8 d, .param .v2 .s16 e) {}\n\
            .func f(.param .u32 a) {} .entry odd(.param .texref t) {}";
        let expected: [(&[u8], _); 3] =
            [(b"bare", Some(vec![])), (b"all", Some(vec![8, 4, 24, 1, 4])), (b"odd", None)];
        assert_eq!(super::kernels(text.as_bytes()), expected);
    }
}
