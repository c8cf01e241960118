//! The files on disk that a source may include. NVRTC doesn't list those that it reads.
//!
//! Each name is looked for in every folder, whatever their order. That finds more files than the
//! compiler reads, which at worst costs a compilation. [NVIDIA's headers](super::toolkit) are known
//! by their sizes and times, and are not read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use super::entry::KeyBuilder;
use super::options::Options;
use super::outline::Outline;
use super::scan::Scan;
use super::toolkit::{self, LANDMARKS, Toolkit};
use super::{CudaSource, standard};

#[derive(Default)]
pub(super) struct Includes {
    /// Each included name that is on disk, with the places where it is.
    pub(super) names: BTreeMap<String, BTreeSet<PathBuf>>,
    /// The contents at each of those places.
    pub(super) files: BTreeMap<PathBuf, Vec<u8>>,
    pub(super) toolkit: Toolkit,
    pub(super) outline: Outline,
    /// The included names that the user has a header for, in memory or on disk.
    users: BTreeSet<String>,
    /// Each path that the compiler may try, with what is there.
    paths: BTreeMap<PathBuf, Option<Found>>,
    /// The same for NVIDIA's headers.
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    /// Why the compiler may depend on something else.
    doubt: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Found {
    /// The file's name in its real folder.
    place: PathBuf,
    /// The file that it leads to.
    real: PathBuf,
}

/// A file's size, and when it was changed.
type Stamp = (u64, Option<SystemTime>);

impl Includes {
    pub(super) fn of(source: &CudaSource, toolkit: Toolkit) -> Self {
        let Options { mut folders, included, defines, unknown } = Options::new(&source.options);
        let doubt = unknown.map(|option| format!("the option `{option}` may reach other files"));
        let mut all = Self { doubt, ..Self::default() };
        if env::var_os("NVRTC_APPEND_FLAGS").is_some_and(|flags| !flags.is_empty()) {
            all.doubt = Some("NVRTC_APPEND_FLAGS is set".into());
        }
        let (mut scan, mut names) = (Scan::default(), included);
        names.extend(defines.iter().flat_map(|define| scan.read("a `-D` option", define)));
        names.extend(source.instances.iter().flat_map(|name| scan.read(name, name)));
        for (name, text) in source.texts() {
            folders.push(folder_of(name.as_ref()));
            names.extend(scan.read(name, text));
            all.users.insert(name.clone());
        }
        folders.push(PathBuf::new());
        let (mut installed, own): (BTreeSet<_>, BTreeSet<_>) = (folders.into_iter())
            .partition(|f| toolkit.folders().contains(f) || toolkit::is_installation(f));
        installed.extend(toolkit.folders().iter().cloned());
        // NVIDIA's headers and ours are not scanned, and may include any of these.
        names.extend(
            standard::names()
                .map(String::from)
                .filter(|name| own.iter().any(|folder| all.find(folder.join(name)).is_some())),
        );
        for folder in &installed {
            LANDMARKS.iter().for_each(|name| all.stamp(folder.join(name)));
            names.extend(own.iter().flat_map(|own| toolkit::shadowed(folder, own)));
        }
        let mut wanted = Vec::from_iter(names.into_iter().map(|name| (PathBuf::new(), name)));
        let mut seen = BTreeSet::new();
        while let Some((beside, name)) = wanted.pop() {
            if !seen.insert((beside.clone(), name.clone())) {
                continue;
            }
            for folder in own.iter().chain(&installed).chain([&beside]) {
                if installed.contains(folder) {
                    if toolkit::is_nvidias(&name) {
                        all.stamp(folder.join(&name));
                        continue;
                    } else if standard::names().any(|ours| ours == name) {
                        continue;
                    }
                }
                let Some(place) = all.find(folder.join(&name)) else { continue };
                all.users.insert(name.clone());
                all.names.entry(name.clone()).or_default().insert(place.clone());
                let names = all.read(&place, &mut scan);
                wanted.extend(names.into_iter().map(|name| (folder_of(&place), name)));
            }
        }
        // A macro can carry a probe into any file, and the name is then looked for beside that one.
        let beside = all.files.keys().map(|file| folder_of(file));
        let folders = BTreeSet::from_iter(beside.chain(own).chain(installed));
        let probed = scan.probed().map_err(|doubt| all.doubt = Some(doubt));
        for name in probed.into_iter().flatten() {
            folders.iter().for_each(|folder| _ = all.find(folder.join(name)));
        }
        Self { toolkit, outline: scan.outline, ..all }
    }

    pub(super) fn user_has(&self, name: &str) -> bool {
        self.users.contains(name)
    }

    /// Notes a path, and gives its place if it has a file.
    fn find(&mut self, path: PathBuf) -> Option<PathBuf> {
        if !self.paths.contains_key(&path) {
            let found = look(&path).unwrap_or_else(|doubt| {
                self.doubt = Some(doubt);
                None
            });
            self.paths.insert(path.clone(), found);
        }
        Some(self.paths.get(&path)?.as_ref()?.place.clone())
    }

    fn stamp(&mut self, path: PathBuf) {
        self.stamps.entry(path).or_insert_with_key(|path| stamp(path));
    }

    /// Takes a file in unless that has been done, and gives the names that it includes.
    fn read(&mut self, place: &Path, scan: &mut Scan) -> Vec<String> {
        if self.files.contains_key(place) {
            return Vec::new();
        }
        let name = place.display().to_string();
        let bytes = fs::read(place).map_err(|e| self.doubt = Some(format!("reading {name}: {e}")));
        let bytes = self.files.entry(place.into()).or_insert(bytes.unwrap_or_default());
        scan.read(&name, &encoding_rs::UTF_8.decode(bytes).0)
    }

    /// Adds the paths and contents to a key, or says why the code may depend on more.
    pub(super) fn describe(&self, key: &mut KeyBuilder) -> Result<(), String> {
        let paths =
            self.paths.iter().filter_map(|(path, found)| Some([path, &found.as_ref()?.real]));
        key.add(format!("{:?} {:?}", self.toolkit.folders(), self.stamps));
        key.add(paths.clone().count().to_string());
        paths.flatten().for_each(|path| key.add(path.as_os_str().as_encoded_bytes()));
        for (place, bytes) in &self.files {
            key.add(place.as_os_str().as_encoded_bytes());
            key.add(bytes);
        }
        self.doubt.clone().map_or(Ok(()), Err)
    }

    /// Whether all that was looked at is still as it was.
    pub(super) fn is_current(&self) -> bool {
        self.paths.iter().all(|(path, found)| look(path).as_ref() == Ok(found))
            && self.stamps.iter().all(|(path, known)| stamp(path) == *known)
            && self.files.iter().all(|(place, bytes)| fs::read(place).is_ok_and(|b| b == *bytes))
    }
}

/// What is at a path, or why that can't be told.
fn look(path: &Path) -> Result<Option<Found>, String> {
    let Some(kind) = fs::metadata(path).ok().filter(|kind| !kind.is_dir()) else { return Ok(None) };
    let resolve = || {
        let folder = folder_of(&std::path::absolute(path).ok()?).canonicalize().ok()?;
        Some(Found { place: folder.join(path.file_name()?), real: path.canonicalize().ok()? })
    };
    // Reading a pipe would take its contents from the compiler.
    let found = resolve().filter(|_| kind.is_file());
    found.map(Some).ok_or_else(|| format!("{} is not a plain file", path.display()))
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.len(), file.modified().ok()))
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().map(PathBuf::from).unwrap_or_default()
}
