//! A folder that stands for `/` where libcuda is concerned, so that a case sees only the drivers
//! that it puts there, whatever the machine has installed.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::support::mock;
use crate::support::outcome::{Ignored, Outcome};

/// glibc shows an `LD_AUDIT` library each path before it opens it, and takes another in its place.
/// The root's folder `system` stands for one that only the system's loader knows of.
const REDIRECT: &str = r#"
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    unsigned la_version(unsigned version) { return version; }
    const char *la_objsearch(const char *path, void *cookie, unsigned flag) {
        static char moved[8192];
        if (!strchr(path, '/')) {
            snprintf(moved, sizeof moved, "%s/system/%s", ROOT, path);
            return access(moved, F_OK) ? path : moved;
        }
        if (path[0] != '/' || !strstr(path, "/libcuda.so") || strstr(path, ROOT) == path)
            return path;
        snprintf(moved, sizeof moved, "%s%s", ROOT, path);
        return moved;
    }"#;

/// The variables that would lead the search to the machine's own libraries.
const PLACES: [&str; 10] = [
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDNN_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "HOME",
    "PATH",
    "PYENV_VERSION",
    "PYTHONPATH",
    "PYTHONUSERBASE",
];

pub struct Root {
    folder: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Root {
    pub fn new() -> Outcome<Self> {
        if !cfg!(all(target_os = "linux", target_env = "gnu")) {
            return Err(Ignored("hiding the machine's driver needs glibc".into()));
        }
        let mut root = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        let redirect = root.path("redirect.so");
        mock::named_library(
            &redirect,
            "redirect.so",
            &format!("#define ROOT {:?}{REDIRECT}", root.folder.path()),
        );
        root.set("LD_AUDIT", redirect);
        Ok(root)
    }

    /// The place of `name` in the root. Its folder is made.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn copy(&self, file: &Path, name: &str) {
        fs::copy(file, self.path(name)).unwrap();
    }

    pub fn set(&mut self, variable: &'static str, value: impl Into<PathBuf>) {
        self.variables.push((variable, value.into()));
    }

    /// Makes these folders of the root the `LD_LIBRARY_PATH`.
    pub fn list(&mut self, folders: &[&str]) {
        let folders = env::join_paths(folders.iter().map(|name| self.path(name))).unwrap();
        self.set("LD_LIBRARY_PATH", folders);
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_remove("CUDA_SAFE_DRIVER").env_remove("LD_LIBRARY_PATH");
        let libraries = cuda_sys::Library::ALL.iter().map(|library| library.variable());
        for variable in libraries.chain(PLACES) {
            command.env_remove(variable);
        }
        command.current_dir(self.folder.path()).envs(self.variables.iter().cloned());
        command
    }
}
