//! What the compiler knew of the kernels and their symbols don't tell, as lines after the code.
//!
//! To PTX they are comments, and a cubin's headers don't reach them. So they go wherever the
//! image's bytes go: into the kernel cache, a file or another process.

const START: &str = "\n// cuda-safe\t";

#[derive(Debug, PartialEq)]
pub(in crate::kernel) enum Note {
    /// The C++ type of each parameter.
    Types { symbol: String, types: Vec<String> },
    /// A name that a template's instance was asked for by.
    Instance { symbol: String, name: String },
}

#[cfg(feature = "cache")]
impl Note {
    pub(in crate::kernel) fn symbol(&self) -> &str {
        let (Self::Types { symbol, .. } | Self::Instance { symbol, .. }) = self;
        symbol
    }
}

/// The text to put after code.
#[cfg(any(test, feature = "cache"))]
pub(in crate::kernel) fn write(notes: &[Note]) -> String {
    let line = |note: &Note| {
        let (kind, symbol, rest) = match note {
            Note::Types { symbol, types } => ("types", symbol, &types[..]),
            Note::Instance { symbol, name } => ("instance", symbol, std::slice::from_ref(name)),
        };
        let rest = rest.iter().map(|field| format!("\t{}", field.replace(char::is_control, " ")));
        format!("{START}{kind}\t{symbol}{}\n", String::from_iter(rest))
    };
    notes.iter().map(line).collect()
}

/// An image's code, and the text of the notes after it.
pub(in crate::kernel) fn split(image: &[u8]) -> (&[u8], &[u8]) {
    let mut code = image;
    while let Some(rest) = code.strip_suffix(b"\n")
        && let Some(start) = rest.iter().rposition(|&byte| byte == b'\n')
        && rest[start..].starts_with(START.as_bytes())
    {
        code = &rest[..start];
    }
    image.split_at(code.len())
}

pub(super) fn parse(text: &[u8]) -> Vec<Note> {
    let note = |line: &str| {
        let mut fields = line.trim_end().split('\t').map(String::from);
        let (kind, symbol) = (fields.next()?, fields.next()?);
        match &*kind {
            "types" => Some(Note::Types { symbol, types: fields.collect() }),
            "instance" => Some(Note::Instance { symbol, name: fields.next()? }),
            _ => None,
        }
    };
    String::from_utf8_lossy(text).split(START).filter_map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_stored_in_this_form() {
        let notes = [
            Note::Types { symbol: "a".into(), types: vec!["float const*".into(), "int".into()] },
            Note::Types { symbol: "b".into(), types: vec![] },
            Note::Instance { symbol: "_Z1cIfEvv".into(), name: "c<float>".into() },
        ];
        let text = "\n// cuda-safe\ttypes\ta\tfloat const*\tint\n\n// cuda-safe\ttypes\tb\n\
                    \n// cuda-safe\tinstance\t_Z1cIfEvv\tc<float>\n";
        assert_eq!(write(&notes), text);
        let image = format!("code\n{text}");
        assert_eq!(split(image.as_bytes()), (&b"code\n"[..], text.as_bytes()));
        assert_eq!(parse(text.as_bytes()), notes);
    }
}
