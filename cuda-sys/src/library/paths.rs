//! Paths from the environment, and from patterns.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A path from the environment, made absolute.
pub(super) fn variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// The paths in a variable such as `PATH`, made absolute.
pub(super) fn listed(name: &str) -> Vec<PathBuf> {
    let list = env::var_os(name).unwrap_or_default();
    env::split_paths(&list).filter_map(|folder| std::path::absolute(folder).ok()).collect()
}

/// What exists below `root` and fits a pattern, in the patterns' order and then the highest
/// version first. Each component of a pattern may have one `*`.
pub(super) fn matching(root: &Path, patterns: &[impl AsRef<str>]) -> Vec<PathBuf> {
    let descend = |folders: Vec<PathBuf>, component: &str| {
        folders.iter().flat_map(|folder| children(folder, component)).collect()
    };
    let expand = |pattern: &str| pattern.split('/').fold(vec![root.into()], descend);
    let paths = patterns.iter().flat_map(|pattern| expand(pattern.as_ref()));
    paths.filter(|path| path.exists()).collect()
}

fn children(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((start, end)) = pattern.split_once('*') else { return vec![folder.join(pattern)] };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = (entries.filter_map(|entry| entry.file_name().into_string().ok()))
        .filter(|name| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)))
        .collect();
    names.sort_by_cached_key(|name| (Reverse(numbers(name)), name.clone()));
    names.iter().map(|name| folder.join(name)).collect()
}

/// The numbers in a name: 3 and 12 for `python3.12`.
pub(super) fn numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
