//! Where pip and conda install. Python isn't run to ask: it takes far longer to start than a
//! kernel cache's hit does.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::paths::{listed, matching, variable};

/// The folders of packages below an environment's root. Debian's own Python has pip install under
/// `/usr/local`, in `dist-packages`, and Fedora's has it use `lib64` as well.
const SITES: [&str; 5] = [
    "lib/python3*/*-packages",
    "lib64/python3*/*-packages",
    "local/lib/python3*/*-packages",
    "local/lib64/python3*/*-packages",
    "Lib/site-packages",
];

/// The user site of a Python from the Microsoft Store, below `LOCALAPPDATA`.
const STORE_SITE: &str =
    "Packages/PythonSoftwareFoundation.Python.3*/LocalCache/local-packages/Python3*/site-packages";

/// The roots of the active environments, and of the first Python in `PATH`.
pub(super) fn environments() -> Vec<PathBuf> {
    let mut roots: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(variable).collect();
    let has_python = |folder: &PathBuf| {
        ["python3", "python", "python.exe"].iter().any(|name| folder.join(name).is_file())
    };
    for folder in listed("PATH").into_iter().filter(has_python) {
        match folder.parent() {
            // A shim may hand over to the system's Python, which is the next in `PATH`.
            Some(manager) if folder.ends_with("shims") => roots.extend(behind_shims(manager)),
            // Python is in its environment's `bin` or `Scripts`, or at the top of it.
            _ => {
                roots.extend(folder.ancestors().take(2).map(PathBuf::from));
                break;
            }
        }
    }
    roots
}

/// The folders of an environment's packages.
pub(super) fn sites(environment: &Path) -> Vec<PathBuf> {
    matching(environment, &SITES)
}

/// Where packages are outside any environment: `PYTHONPATH`, and the user site, which pip takes
/// when it can't write to the environment.
pub(super) fn other_sites() -> Vec<PathBuf> {
    let base = variable("PYTHONUSERBASE").or_else(|| match cfg!(windows) {
        true => Some(variable("APPDATA")?.join("Python")),
        false => Some(variable("HOME")?.join(".local")),
    });
    let user =
        base.iter().flat_map(|base| [sites(base), matching(base, &["Python3*/site-packages"])]);
    let store = variable("LOCALAPPDATA").map(|data| matching(&data, &[STORE_SITE]));
    listed("PYTHONPATH").into_iter().chain(user.chain(store).flatten()).collect()
}

/// The Pythons of pyenv, asdf or mise. The one that pyenv has selected comes first.
fn behind_shims(manager: &Path) -> Vec<PathBuf> {
    let mut pythons = matching(manager, &["versions/*", "installs/python/*"]);
    let selection = pyenv_selection(manager).unwrap_or_default();
    let selected = selection.split([':', ' ', '\r', '\n']).next().unwrap_or_default();
    // `3.12` selects `3.12.4` too.
    let is_selected = |name: &str| format!("{name}.").starts_with(&format!("{selected}."));
    pythons.sort_by_key(|python| {
        !python.file_name().and_then(|n| n.to_str()).is_some_and(is_selected)
    });
    pythons
}

fn pyenv_selection(root: &Path) -> Option<String> {
    env::var("PYENV_VERSION").ok().or_else(|| {
        let here = env::current_dir().unwrap_or_default();
        let local = here.ancestors().map(|folder| folder.join(".python-version"));
        local.chain([root.join("version")]).find_map(|file| fs::read_to_string(file).ok())
    })
}
