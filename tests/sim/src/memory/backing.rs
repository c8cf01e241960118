//! Where the host keeps a block's bytes.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

pub const PAGE: usize = 4096;

/// Initialised bytes. Not a `Vec`, since the caller writes to pinned memory behind the simulator's
/// back.
pub enum Backing {
    Heap(NonNull<u8>, Layout),
    Mapped(MmapRaw),
    /// The caller's own, registered.
    Borrowed(NonNull<u8>),
}

// SAFETY: none of this memory is tied to a thread.
unsafe impl Send for Backing {}

impl Backing {
    /// Zeros that start on a page, or `None` if the host has no room.
    pub fn zeroed(len: usize) -> Option<Self> {
        // The allocator may clear a large block by hand, which costs all its pages.
        if len >= 64 * PAGE {
            let mapping = MmapOptions::new().len(len).no_reserve_swap().map_anon().ok()?;
            // A touch would else cost a huge page.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::NoHugePage);
            return Some(Self::Mapped(mapping.into()));
        }
        // So would asking it for the alignment.
        let layout = Layout::array::<u8>(len.checked_add(PAGE)?).ok()?;
        // SAFETY: the layout has at least a page.
        Some(Self::Heap(NonNull::new(unsafe { alloc_zeroed(layout) })?, layout))
    }

    pub fn start(&self) -> *mut u8 {
        match self {
            Self::Heap(base, _) => base.as_ptr().map_addr(|base| base.next_multiple_of(PAGE)),
            Self::Mapped(mapping) => mapping.as_mut_ptr(),
            Self::Borrowed(start) => start.as_ptr(),
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Self::Heap(base, layout) = *self {
            // SAFETY: it was allocated with this layout, and is freed only here.
            unsafe { dealloc(base.as_ptr(), layout) };
        }
    }
}
