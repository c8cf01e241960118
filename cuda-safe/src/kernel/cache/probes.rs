//! Asks NVRTC for the types of kernels' parameters, which an `extern "C"` symbol doesn't have.
//!
//! A probe is an instance of a variable template whose argument is the kernel's type, so the
//! variable's mangled name spells the parameters. A probe by name compiles whatever the name is: a
//! kernel, a template or nothing. Its symbol also has the function that it found, so a wrong guess
//! gives no answer, and never a wrong one.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::CudaSource;
use super::program::Program;
use crate::error::{CudaError, CudaResult};
use crate::kernel::catalog::cpp;
use crate::kernel::catalog::notes::Note;

/// Every name here starts with `cuda_safe_`, to be clear of the source's macros.
const HEADER: &str = "cuda_safe_probes.h";
const COMMON: &str = "\
template <class cuda_safe_T> __device__ char cuda_safe_kernel;
template <class cuda_safe_T, cuda_safe_T> struct cuda_safe_found;
struct cuda_safe_pick {
    template <class... cuda_safe_T>
    static __device__ auto cuda_safe_of(void (*)(cuda_safe_T...)) -> void (*)(cuda_safe_T...);
};
namespace cuda_safe_absent {}
namespace cuda_safe_probe { using namespace cuda_safe_absent; }
";

pub(super) struct Probes<'a> {
    /// The names that may be `extern "C"` kernels. One that is overloaded needs its parameter list,
    /// and a wrong list may be an error.
    pub(super) names: Vec<(&'a str, Option<&'a str>)>,
    /// Where they may be, other than the global namespace. Each is a path such as `a::b`.
    pub(super) namespaces: Vec<&'a str>,
    /// The instances that were asked for.
    pub(super) instances: &'a [String],
}

impl Probes<'_> {
    /// Whether a compilation may have failed because of the probes.
    pub(super) fn may_have_caused(&self, error: &CudaError) -> bool {
        let log = error.log().unwrap_or_default();
        !self.is_empty() && (log.contains(HEADER) || log.contains("cuda_safe_kernel"))
    }

    /// Drops the names, which are guesses, or else the instances.
    pub(super) fn drop_some(&mut self) {
        if std::mem::take(&mut self.names).is_empty() {
            self.instances = &[];
        }
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty() && self.instances.is_empty()
    }

    /// The source with the probes after it.
    pub(super) fn added_to(&self, mut source: CudaSource) -> CudaSource {
        if self.is_empty() {
            return source;
        }
        let mut text = String::from(COMMON);
        for path in &self.namespaces {
            // It may be under a condition that is false, so it is opened here too.
            let open = String::from_iter(path.split("::").map(|n| format!("namespace {n} {{")));
            let close = "}".repeat(path.split("::").count());
            _ = writeln!(
                text,
                "{open}{close} namespace cuda_safe_probe {{ using namespace ::{path}; }}"
            );
        }
        for (index, &(name, list)) in self.names.iter().enumerate() {
            let example = list.map_or(name.into(), |list| format!("(void (*)({list}))0"));
            _ = writeln!(
                text,
                "namespace cuda_safe_absent {{ __device__ int ({name})(cuda_safe_pick); }}
                namespace cuda_safe_probe {{
                template <class cuda_safe_T> __device__
                cuda_safe_found<decltype(cuda_safe_T::cuda_safe_of({example})), &{name}> *cuda_safe_{index}(int);
                template <class cuda_safe_T> __device__ void cuda_safe_{index}(...);
                }}"
            );
        }
        source.text += &format!("\n\n#include <{HEADER}>\n");
        source.headers.push((HEADER.into(), text));
        source.instances.extend((0..self.names.len()).map(by_name));
        source.instances.extend(self.instances.iter().map(|instance| of_instance(instance)));
        source
    }

    /// The answers for those of `symbols` that were found.
    pub(super) fn read(
        &self,
        program: &Program,
        symbols: &BTreeSet<&str>,
    ) -> CudaResult<Vec<Note>> {
        let argument = |expression: String| -> CudaResult<Option<String>> {
            let text = cpp::demangle(&program.symbol(&expression)?).unwrap_or_default();
            let inside = text.strip_prefix("cuda_safe_kernel<").and_then(|t| t.strip_suffix('>'));
            Ok(inside.map(|inside| inside.trim().into()))
        };
        let found = |text: String| {
            let inside = text.strip_prefix("cuda_safe_found<")?.strip_suffix(">*")?;
            let (signature, function) = inside.rsplit_once(", &")?;
            let symbol = *symbols.get(function.rsplit("::").next()?)?;
            Some(Note::Types { symbol: symbol.into(), types: cpp::types_in(signature)? })
        };
        let mut notes = Vec::new();
        for index in 0..self.names.len() {
            notes.extend(argument(by_name(index))?.and_then(found));
        }
        for instance in self.instances {
            let symbol = program.symbol(instance)?;
            let types = argument(of_instance(instance))?.and_then(|text| cpp::types_in(&text));
            notes.extend(types.map(|types| Note::Types { symbol, types }));
        }
        Ok(notes)
    }
}

fn by_name(index: usize) -> String {
    format!("&cuda_safe_kernel<decltype(cuda_safe_probe::cuda_safe_{index}<cuda_safe_pick>(0))>")
}

fn of_instance(instance: &str) -> String {
    format!("&cuda_safe_kernel<decltype(cuda_safe_pick::cuda_safe_of({instance}))>")
}
