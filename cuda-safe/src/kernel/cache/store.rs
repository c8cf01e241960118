//! The folder of entries. It takes no locks: a file appears whole, by a rename, or not at all.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::entry::{self, Key};

#[derive(Clone, Debug)]
pub(super) struct Store {
    folder: PathBuf,
    pub(super) max_bytes: u64,
}

impl Store {
    pub(super) fn new(parent: &Path, max_bytes: u64) -> Self {
        let folder = parent.join(format!("kernels-v{}", entry::VERSION));
        Self { folder: std::path::absolute(&folder).unwrap_or(folder), max_bytes }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn read(&self, key: Key) -> Option<Vec<u8>> {
        self.check_folder().ok()?;
        let path = self.folder.join(key.to_string());
        // Opening a pipe would wait for a writer.
        fs::symlink_metadata(&path).ok().filter(Metadata::is_file)?;
        let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
        // The folder may have been swapped since it was checked. What is open can't be.
        file.metadata().ok().filter(|open| is_private(open) && open.len() <= self.max_bytes)?;
        file.read_to_end(&mut bytes).ok()?;
        let code = entry::decode(key, &bytes)?.to_vec();
        // This only moves it to the back of the queue for removal.
        _ = file.set_modified(SystemTime::now());
        Some(code)
    }

    pub(super) fn write(&self, key: Key, code: &[u8]) -> io::Result<()> {
        let bytes = entry::encode(key, code);
        if bytes.len() as u64 > self.max_bytes {
            return Err(io::Error::other("the code is larger than the whole cache may be"));
        }
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.folder)?;
        self.check_folder()?;
        // A draft is private, and its name starts with the key, so `shrink_to` counts it.
        let mut draft = NamedTempFile::with_prefix_in(format!("{key}."), &self.folder)?;
        // There is no sync: what a crash cuts short fails its checksum.
        draft.write_all(&bytes)?;
        draft.persist(self.folder.join(key.to_string()))?;
        self.shrink_to(self.max_bytes)
    }

    /// Removes entries, and the drafts of writers that died, those used longest ago first.
    pub(super) fn shrink_to(&self, max_bytes: u64) -> io::Result<()> {
        let unless_gone = |outcome: io::Result<()>| match outcome {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        if let error @ Err(_) = self.check_folder() {
            return unless_gone(error);
        }
        let describe = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            name.get(..64).filter(|key| key.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
            let metadata = file.metadata().ok().filter(Metadata::is_file)?;
            Some((metadata.modified().ok()?, metadata.len().max(1), file.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0_u64;
        for (_, bytes, path) in files.into_iter().rev() {
            total = total.saturating_add(bytes);
            if total > max_bytes {
                unless_gone(fs::remove_file(path))?;
            }
        }
        Ok(())
    }

    fn check_folder(&self) -> io::Result<()> {
        match is_private(&fs::metadata(&self.folder)?) {
            true => Ok(()),
            false => Err(io::Error::other("the folder is not this user's alone")),
        }
    }
}

/// Whether it is this user's, and no one else can write it.
#[cfg(unix)]
fn is_private(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: the call has no preconditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

/// Here a folder inherits who may use it, and the default one is in the user's profile.
#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}
