//! Asks the system's loader which file a library's name stands for.

use std::ffi::OsStr;
use std::path::PathBuf;

/// The file that the process has loaded under this name. It loads nothing.
pub(crate) fn loaded(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    std::path::absolute(os::loaded(name.as_ref())?).ok()
}

/// The file that the loader finds for this name. The loader only tells by opening the file.
pub(super) fn find(name: &str) -> Option<PathBuf> {
    std::path::absolute(os::find(name.as_ref())?).ok()
}

#[cfg(target_os = "linux")]
mod os {
    use std::ffi::{CStr, OsStr, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;
    use std::ptr;

    use libc::{RTLD_DI_LINKMAP, RTLD_LAZY, RTLD_NOLOAD, dlinfo};
    use libloading::os::unix::Library;

    /// The start of `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        _address: usize,
        name: *const c_char,
    }

    pub(super) fn loaded(name: &OsStr) -> Option<PathBuf> {
        path(name, RTLD_LAZY | RTLD_NOLOAD)
    }

    pub(super) fn find(name: &OsStr) -> Option<PathBuf> {
        path(name, RTLD_LAZY)
    }

    fn path(name: &OsStr, flags: c_int) -> Option<PathBuf> {
        // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
        let handle = unsafe { Library::open(Some(name), flags) }.ok()?.into_raw();
        // SAFETY: the handle was just given up by its owner.
        let _open = unsafe { Library::from_raw(handle) };
        let mut map = ptr::null::<LinkMap>();
        // SAFETY: the call writes one pointer, to a record whose name is a C string. Both last
        // while the library is open.
        let name = unsafe {
            let status = dlinfo(handle, RTLD_DI_LINKMAP, (&raw mut map).cast());
            (status == 0).then(|| CStr::from_ptr((*map).name))?
        };
        Some(OsStr::from_bytes(name.to_bytes()).into())
    }
}

#[cfg(windows)]
mod os {
    use std::ffi::{OsStr, OsString};
    use std::os::windows::ffi::OsStringExt;
    use std::path::PathBuf;

    use libloading::os::windows::{LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, Library};

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleFileNameW(module: isize, path: *mut u16, capacity: u32) -> u32;
    }

    pub(super) fn loaded(name: &OsStr) -> Option<PathBuf> {
        path(Library::open_already_loaded(name).ok()?)
    }

    /// The flag leaves out the working directory, where anyone may have put a file.
    pub(super) fn find(name: &OsStr) -> Option<PathBuf> {
        // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
        path(unsafe { Library::load_with_flags(name, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) }.ok()?)
    }

    fn path(library: Library) -> Option<PathBuf> {
        // No path is longer than this.
        let (module, mut path) = (library.into_raw(), vec![0; 1 << 15]);
        // SAFETY: the handle was just given up by its owner.
        let _open = unsafe { Library::from_raw(module) };
        // SAFETY: the module is open, and the call writes at most the capacity.
        let len = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), path.len() as u32) };
        (len > 0).then(|| OsString::from_wide(&path[..len as usize]).into())
    }
}

/// NVIDIA has no libraries for other systems.
#[cfg(not(any(target_os = "linux", windows)))]
mod os {
    pub(super) use loaded as find;

    pub(super) fn loaded(_: &std::ffi::OsStr) -> Option<std::path::PathBuf> {
        None
    }
}
