//! The copies of one library that the process has loaded. It has several only if its GPUs, or the
//! architectures that it compiles for, need different releases of CUDA.

use std::sync::OnceLock;

use super::needs::Needs;
use super::open::{self, Open};
use super::{Library, LibraryInfo, LibraryLoadError, search};

pub(super) type Loaded<T> = (T, LibraryInfo);

pub(super) struct Kept<T: 'static> {
    library: Library,
    open: Open<T>,
    /// A table from the user, which serves every GPU.
    installed: OnceLock<Loaded<T>>,
    /// The process's own: the one that was installed or loaded first.
    first: OnceLock<&'static Loaded<T>>,
    /// For CUDA 11, 12 and 13.
    by_release: [OnceLock<Loaded<T>>; 3],
}

impl<T> Kept<T> {
    pub(super) const fn new(library: Library, open: Open<T>) -> Self {
        let by_release = [const { OnceLock::new() }; 3];
        Self { library, open, installed: OnceLock::new(), first: OnceLock::new(), by_release }
    }

    pub(super) fn load(
        &'static self,
        gpu: Option<[u32; 2]>,
    ) -> Result<&'static Loaded<T>, LibraryLoadError> {
        let needs = match self.find(gpu) {
            Ok(loaded) => return Ok(loaded),
            Err(needs) => needs,
        };
        let loaded = open::first(needs, self.open)?;
        let slot = &self.by_release[loaded.1.cuda.clamp(11, 13) as usize - 11];
        let loaded = slot.get_or_init(|| loaded);
        let first = *self.first.get_or_init(|| loaded);
        Ok(if gpu.is_some() { loaded } else { first })
    }

    pub(super) fn locate(&'static self, gpu: Option<[u32; 2]>) -> Option<std::path::PathBuf> {
        match self.find(gpu) {
            Ok((_, info)) => Some(info.path.clone()),
            Err(needs) => search::candidates(self.library, needs.majors()).find(|p| p.is_file()),
        }
    }

    pub(super) fn install(&'static self, loaded: Loaded<T>) -> bool {
        let mut installed = false;
        self.first.get_or_init(|| {
            installed = true;
            self.installed.get_or_init(|| loaded)
        });
        installed
    }

    /// A copy that serves, or else what to search for.
    fn find(&'static self, gpu: Option<[u32; 2]>) -> Result<&'static Loaded<T>, Needs> {
        let first = self.first.get().copied();
        if let Some(first) = first.filter(|_| gpu.is_none() || self.installed.get().is_some()) {
            return Ok(first);
        }
        let needs = Needs::new(self.library, gpu);
        let mut all = first.into_iter().chain(self.by_release.iter().filter_map(OnceLock::get));
        all.find(|(_, info)| needs.are_met_by(info)).ok_or(needs)
    }
}
