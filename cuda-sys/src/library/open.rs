//! Loads a library together with the files that it would later load for itself.
//!
//! Left alone, it looks for those by the system's rules, which don't cover a wheel's folder, and
//! cuDNN aborts the process when one is missing.

use std::collections::BTreeSet;
use std::ffi::{OsString, c_void};
use std::mem;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use super::needs::Needs;
use super::paths::matching;
use super::{Library, LibraryInfo, LibraryLoadError, search};
use crate::Attempt;

/// The files that have been loaded for one candidate. They are closed again if it is rejected.
pub(super) struct Files {
    pub(super) needs: Needs,
    path: PathBuf,
    open: Vec<libloading::Library>,
}

impl Files {
    /// The address of a function of the main file.
    pub(super) fn find(&self, name: &str) -> Option<NonNull<c_void>> {
        // SAFETY: the symbol is only taken as an address.
        NonNull::new(*unsafe { self.open.first()?.get::<*mut c_void>(name.as_bytes()) }.ok()?)
    }

    /// The main file, and what that is a link to.
    pub(super) fn main_paths(&self) -> Vec<PathBuf> {
        [self.path.clone()].into_iter().chain(self.path.canonicalize()).collect()
    }

    /// Loads files from beside the main one, or from beside what that is a link to. If one is
    /// missing none is loaded, since a later candidate might get them in place of its own.
    pub(super) fn add_parts(&mut self, names: &[String]) -> Result<(), String> {
        let mains = self.main_paths();
        let locate = |name: &String| {
            let mut beside = mains.iter().map(|main| main.with_file_name(name));
            beside.find(|path| path.is_file()).ok_or(format!("its part {name} is missing"))
        };
        let paths = names.iter().map(locate).collect::<Result<Vec<_>, _>>()?;
        paths.iter().try_for_each(|path| self.add(path))
    }

    /// Loads each file beside the main one that fits a pattern. One that won't load is left for
    /// the library to report, if it ever needs that file.
    pub(super) fn add_matching(&mut self, pattern: &str) {
        let mains = self.main_paths();
        let folders = mains.iter().filter_map(|main| main.parent());
        let mut parts: Vec<_> = folders.flat_map(|folder| matching(folder, &[pattern])).collect();
        let mut seen = BTreeSet::new();
        parts.retain(|part| seen.insert(part.file_name().map(OsString::from)));
        parts.iter().for_each(|part| _ = self.add(part));
    }

    /// Loads another library, of one major release of CUDA.
    pub(super) fn add_library(&mut self, library: Library, cuda: u32) -> Result<(), String> {
        let needs = self.needs.of_dependency(library, cuda);
        let opened = match library {
            Library::Nvrtc => first_of(needs, vec![cuda], super::nvrtc::open).map(|(_, info)| info),
            _ => first_of(needs, vec![cuda], super::cublas_lt::open).map(|(_, info)| info),
        };
        match opened {
            Ok(info) if info.version[0] == cuda => Ok(()),
            Ok(info) => Err(format!("it needs {library} {cuda}, not {info}")),
            Err(error) => Err(format!("it needs {library} {cuda}, and {error}")),
        }
    }

    fn add(&mut self, path: &Path) -> Result<(), String> {
        // SAFETY: these libraries' initialisers have no preconditions, and a library that goes by
        // one of their names is trusted as the system's loader would trust it.
        let library = unsafe { libloading::Library::new(path) };
        self.open.push(library.map_err(|error| error.to_string())?);
        Ok(())
    }
}

/// Makes a table of a candidate, and gives its version and the major release of CUDA that it was
/// built for, or says what is wrong with it.
pub(super) type Open<T> = fn(&mut Files) -> Result<(T, [u32; 3], u32), String>;

/// The first candidate that serves. It stays loaded for good.
pub(super) fn first<T>(needs: Needs, open: Open<T>) -> Result<(T, LibraryInfo), LibraryLoadError> {
    first_of(needs, needs.majors(), open)
}

fn first_of<T>(
    needs: Needs,
    majors: Vec<u32>,
    open: Open<T>,
) -> Result<(T, LibraryInfo), LibraryLoadError> {
    let (library, mut tried) = (needs.library, Vec::new());
    for path in search::candidates(library, majors) {
        let mut files = Files { needs, path: path.clone(), open: Vec::new() };
        let loaded = if path.is_file() { files.add(&path) } else { Err("not there".into()) };
        match loaded.and_then(|()| open(&mut files)) {
            Ok((table, version, cuda)) => {
                files.open.into_iter().for_each(mem::forget);
                return Ok((table, LibraryInfo { library, path, version, cuda }));
            }
            Err(reason) => tried.push(Attempt { path, reason }),
        }
    }
    Err(LibraryLoadError { library, tried, needs })
}

/// Splits a version such as 91400, which is 9.14.0.
pub(super) fn split(version: usize) -> [u32; 3] {
    [version / 10000, version / 100 % 100, version % 100].map(|number| number as u32)
}
