//! The kernels that an image has: their names and their parameters.

pub(super) mod cpp;
pub(super) mod notes;
mod ptx;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::Image;
use super::binary::{self, Part};
use crate::error::{CudaError, CudaResult, ErrorCode, refuse};
use cpp::Spellings;
use notes::Note;

/// The most kernels that a message lists.
const LISTED: usize = 32;

/// What can be read from an image. It lacks the kernels in a fatbin's compressed parts.
#[derive(Default)]
pub(super) struct Catalog {
    /// By symbol, which is the name that the driver knows.
    kernels: BTreeMap<String, Parameters>,
    /// The symbol of each name that a template's instance was asked for by, [squeezed](cpp::squeeze).
    instances: BTreeMap<String, String>,
    /// In the order of `kernels`. A lookup by symbol needs none.
    spellings: OnceLock<Vec<Spellings>>,
}

/// What is known of a kernel's parameters.
#[derive(Clone, Default)]
pub(super) struct Parameters {
    pub(super) sizes: Option<Vec<usize>>,
    pub(super) types: Option<Vec<String>>,
}

impl Catalog {
    pub(super) fn of(image: &Image) -> Self {
        let (code, notes) = notes::split(image.as_bytes());
        let mut all = Self::default();
        for part in binary::parts(code) {
            let kernels = match part {
                Part::Ptx(text) => ptx::kernels(text),
                Part::Cubin(cubin) => binary::kernels(cubin).map(|name| (name, None)).collect(),
            };
            for (symbol, sizes) in kernels {
                // The driver may take another of a fatbin's parts, with other parameters.
                let sizes = sizes.filter(|_| !code.starts_with(binary::FATBIN));
                let symbol = String::from_utf8_lossy(symbol).into();
                all.kernels.insert(symbol, Parameters { sizes, types: None });
            }
        }
        for note in notes::parse(notes) {
            match note {
                Note::Types { symbol, types } => {
                    all.kernels.entry(symbol).or_default().types = Some(types);
                }
                Note::Instance { symbol, name } => {
                    all.instances.insert(cpp::squeeze(&name), symbol);
                }
            }
        }
        all
    }

    #[cfg(feature = "cache")]
    pub(super) fn symbols(&self) -> impl Iterator<Item = &str> {
        self.kernels.keys().map(String::as_str)
    }

    pub(super) fn parameters(&self, symbol: &str) -> Parameters {
        let Parameters { sizes, types } = self.kernels.get(symbol).cloned().unwrap_or_default();
        Parameters { sizes, types: types.or_else(|| cpp::parameter_types(symbol)) }
    }

    /// The symbol of the kernel that `name` means. One that is not known here is left as it is,
    /// for the driver to look for.
    pub(super) fn symbol<'a>(&'a self, name: &'a str) -> CudaResult<&'a str> {
        if self.kernels.contains_key(name) {
            return Ok(name);
        }
        let wanted = cpp::squeeze(name);
        if let Some(symbol) = self.instances.get(&wanted) {
            return Ok(symbol);
        }
        for fits in [Spellings::has, Spellings::has_in_a_namespace] {
            match Vec::from_iter(self.spelled().filter(|(_, known)| fits(known, &wanted)))[..] {
                [] => {}
                [(symbol, _)] => return Ok(symbol),
                ref several => refuse!(
                    InvalidValue,
                    "`{name}` is ambiguous. Ask for one of: {}",
                    list(several.iter().map(|(_, known)| *known).collect())
                ),
            }
        }
        Ok(name)
    }

    /// Words the failure of a search for a kernel, with those that there are.
    pub(super) fn not_found(&self, error: CudaError, name: &str) -> CudaError {
        if error.driver_code() != Some(ErrorCode::NotFound) || self.kernels.is_empty() {
            return super::module::not_found(error, "kernel", name);
        }
        let mut all = Vec::from_iter(self.spelled().map(|(_, known)| known));
        // The likeliest come first, since a long list is cut.
        let shared = |known: &Spellings| {
            known.full.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count()
        };
        all.sort_by_cached_key(|known| (std::cmp::Reverse(shared(known)), &known.full));
        let advice = match name.contains('<') {
            true => ". `CudaSource::instantiate` asks for a template's instance",
            false => "",
        };
        error.during(format_args!("the module has no kernel `{name}`, only {}{advice}", list(all)))
    }

    fn spelled(&self) -> impl Iterator<Item = (&str, &Spellings)> {
        let symbols = self.kernels.keys().map(String::as_str);
        symbols.clone().zip(self.spellings.get_or_init(|| symbols.map(Spellings::of).collect()))
    }
}

fn list(kernels: Vec<&Spellings>) -> String {
    let names = Vec::from_iter(kernels.iter().take(LISTED).map(|one| format!("`{}`", one.full)));
    match kernels.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
