//! What NVRTC's options say about files.

use std::path::PathBuf;

/// Options that neither read nor write a file, and have no value or have it after `=`.
const SWITCHES: &str = "device-c dc device-w dw extensible-whole-program ewp device-debug G \
    generate-line-info lineinfo use_fast_math extra-device-vectorization no-cache \
    no-source-include disable-warnings w Wreorder restrict device-as-default-execution-space \
    default-device device-int128 device-float128 display-error-number err-no \
    no-display-error-number no-err-no minimal device-stack-protector";

/// As [`SWITCHES`], with a value that may be the next option.
const SETTINGS: &str = "gpu-architecture arch relocatable-device-code rdc dopt Ofast-compile Ofc \
    maxrregcount ftz prec-sqrt prec-div fmad modify-stack-limit jump-table-density jtd \
    frandom-seed undefine-macro U std builtin-move-forward builtin-initializer-list \
    warning-as-error Werror optimization-info opt-info diag-error diag-suppress diag-warn \
    brief-diagnostics brief-diag split-compile";

/// The same, for what `-Xptxas` passes on.
const PTXAS: &str = "verbose v opt-level O O0 O1 O2 O3 maxrregcount def-load-cache dlcm \
    def-store-cache dscm warn-on-spills warn-spills warn-on-local-memory-usage warn-lmem-usage \
    warning-as-error Werror disable-warnings w register-usage-level allow-expensive-optimizations";

#[derive(Debug, Default, PartialEq)]
pub(super) struct Options {
    pub(super) folders: Vec<PathBuf>,
    /// The headers that come before the source.
    pub(super) included: Vec<String>,
    /// Each `-D`, as a `#define`.
    pub(super) defines: Vec<String>,
    /// An option that may reach a file that these don't show.
    pub(super) unknown: Option<String>,
}

impl Options {
    pub(super) fn new(options: &[String]) -> Self {
        let (mut all, mut rest) = (Self::default(), options.iter().map(|o| o.trim_matches(' ')));
        while let Some(option) = rest.next() {
            if all.read(option, &mut rest).is_none() {
                all.unknown = Some(option.into());
            }
        }
        all
    }

    fn read<'a>(
        &mut self,
        option: &'a str,
        rest: &mut impl Iterator<Item = &'a str>,
    ) -> Option<()> {
        let (name, value) = split(option)?;
        let mut value = || value.or_else(|| rest.next());
        let plain = |path: &&str| path.trim() == *path && !path.starts_with(['=', '"']);
        match name {
            "include-path" | "I" => self.folders.push(value().filter(plain)?.into()),
            "pre-include" | "include" => self.included.push(value().filter(plain)?.into()),
            "define-macro" | "D" => {
                self.defines.push(format!("#define {}", value()?.replacen('=', " ", 1)));
            }
            "ptxas-options" | "Xptxas" => {
                let is_known = |word: &str| match split(word) {
                    Some((name, _)) => lists(PTXAS, name),
                    None => word.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                };
                value()?.split([' ', ',']).all(is_known).then_some(())?;
            }
            _ if lists(SETTINGS, name) => _ = value()?,
            _ => lists(SWITCHES, name).then_some(())?,
        }
        Some(())
    }
}

/// An option's name, and its value if the same string has it.
fn split(option: &str) -> Option<(&str, Option<&str>)> {
    let option = option.strip_prefix('-')?;
    if let Some((name @ ("D" | "I" | "U"), value)) = option.split_at_checked(1) {
        let value = value.strip_prefix('=').unwrap_or(value.trim_start_matches(' '));
        return Some((name, (option != name).then_some(value)));
    }
    let option = option.strip_prefix('-').unwrap_or(option);
    Some(option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value))))
}

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(options: &str) -> Options {
        Options::new(&Vec::from_iter(options.split('|').map(String::from)))
    }

    #[test]
    fn every_spelling_of_a_folder_a_header_or_a_macro_is_read() {
        let found = read(
            "-Ia|-I=b| -I c d |-I|e|--include-path=f|--std|c++17|-include|g|--pre-include=h|\
             -DA=B=C|-D|E|-UF|-lineinfo|-Xptxas|-v,-O3|--ptxas-options=--opt-level 2",
        );
        let expected = Options {
            folders: ["a", "b", "c d", "e", "f"].map(PathBuf::from).into(),
            included: vec!["g".into(), "h".into()],
            defines: vec!["#define A B=C".into(), "#define E".into()],
            unknown: None,
        };
        assert_eq!(found, expected);
    }

    #[test]
    fn any_other_option_is_unsure() {
        for option in ["--use-pch=a", "-time=a", "-Xptxas=-optf=a", "--new", "@a", "-I", "-I = a"] {
            assert_eq!(read(option).unknown.as_deref(), Some(option));
        }
    }
}
