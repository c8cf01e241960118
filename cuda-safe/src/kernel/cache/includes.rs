//! The files on disk that a source may include. NVRTC doesn't list those that it reads.
//!
//! Each name is looked for in every folder, whatever their order. That finds more files than the
//! compiler reads, which at worst costs a compilation.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::CudaSource;
use super::entry::KeyBuilder;
use super::options::Options;
use super::scan::Scan;

#[derive(Default)]
pub(super) struct Includes {
    /// Each included name that is on disk, with the places where it is.
    pub(super) names: BTreeMap<String, BTreeSet<PathBuf>>,
    /// The contents at each of those places.
    pub(super) files: BTreeMap<PathBuf, Vec<u8>>,
    /// Each path that the compiler may try and that exists, with the file that it leads to.
    paths: BTreeMap<PathBuf, PathBuf>,
    /// The compiler may depend on something else.
    is_unsure: bool,
}

impl Includes {
    pub(super) fn of(source: &CudaSource) -> Self {
        let Options { mut folders, included, defines, is_unsure } = Options::new(&source.options);
        // NVRTC takes further options from this variable.
        let has_more = env::var_os("NVRTC_APPEND_FLAGS").is_some_and(|flags| !flags.is_empty());
        let mut all = Self { is_unsure: is_unsure || has_more, ..Self::default() };
        let (mut scan, mut names) = (Scan::default(), included);
        names.extend(defines.iter().flat_map(|define| scan.read(define)));
        for (name, text) in source.texts() {
            folders.push(folder_of(name.as_ref()));
            names.extend(scan.read(text));
        }
        let folders = BTreeSet::from_iter(folders.into_iter().chain([PathBuf::new()]));
        let mut wanted = Vec::from_iter(names.into_iter().map(|name| (PathBuf::new(), name)));
        while let Some((beside, name)) = wanted.pop() {
            for folder in folders.iter().chain([&beside]) {
                let Some(place) = all.find(folder.join(&name)) else { continue };
                all.names.entry(name.clone()).or_default().insert(place.clone());
                if !all.files.contains_key(&place) {
                    let bytes = fs::read(&place).inspect_err(|_| all.is_unsure = true);
                    let bytes = bytes.unwrap_or_default();
                    let names = scan.read(&String::from_utf8_lossy(&bytes));
                    wanted.extend(names.into_iter().map(|name| (folder_of(&place), name)));
                    all.files.insert(place, bytes);
                }
            }
        }
        // A macro can carry a probe into any file, and the name is then looked for beside that one.
        let folders = BTreeSet::from_iter(all.files.keys().map(|f| folder_of(f)).chain(folders));
        let probed = scan.probed();
        all.is_unsure |= probed.is_none();
        for name in probed.into_iter().flatten() {
            folders.iter().for_each(|folder| _ = all.find(folder.join(name)));
        }
        all
    }

    /// Notes a path if it has a file, and gives its place: the file's name in its real folder.
    fn find(&mut self, path: PathBuf) -> Option<PathBuf> {
        let kind = fs::metadata(&path).ok().filter(|kind| !kind.is_dir())?;
        let resolve = || {
            let folder = folder_of(&std::path::absolute(&path).ok()?).canonicalize().ok()?;
            Some((folder.join(path.file_name()?), path.canonicalize().ok()?))
        };
        // Reading a pipe would take its contents from the compiler.
        let resolved = resolve().filter(|_| kind.is_file());
        self.is_unsure |= resolved.is_none();
        let (place, real) = resolved?;
        self.paths.insert(path, real);
        Some(place)
    }

    /// Adds the paths and contents to a key, unless they may not be all that the code depends on.
    pub(super) fn describe(&self, key: &mut KeyBuilder) -> Option<()> {
        key.add(self.paths.len().to_string());
        for path in self.paths.iter().flat_map(|(path, real)| [path, real]) {
            key.add(path.as_os_str().as_encoded_bytes());
        }
        for (place, bytes) in &self.files {
            key.add(place.as_os_str().as_encoded_bytes());
            key.add(bytes);
        }
        (!self.is_unsure).then_some(())
    }
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().map(PathBuf::from).unwrap_or_default()
}
