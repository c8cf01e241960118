//! Code in the form that the driver takes.

use std::path::Path;
use std::{fmt, fs};

use super::binary;
use crate::error::{CudaError, CudaResult, refuse};

/// PTX, a cubin or a fatbin, ready to [load](super::Module::load) in any context.
#[derive(Clone)]
pub struct Image {
    /// Words, since the driver reads a binary's headers in place. A NUL follows the bytes.
    words: Vec<u64>,
    len: usize,
}

impl Image {
    /// PTX text, as editors save it: the driver's dislikes (a byte-order mark, UTF-16, accents in
    /// comments) are taken out, and line numbers stay as they were.
    pub fn ptx(text: impl AsRef<[u8]>) -> CudaResult<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(text.as_ref());
        let mut text = text.replace(|letter: char| !letter.is_ascii(), "?").into_bytes();
        while text.pop_if(|last| *last == 0).is_some() {}
        // The driver tells a binary by its first bytes, and 0x7f is the one that is ASCII.
        if text.first() == Some(&0x7f) || text.contains(&0) {
            refuse!(
                InvalidPtx,
                "this is not PTX text: `Image::from_bytes` takes cubins and fatbins"
            );
        }
        if text.trim_ascii().is_empty() {
            refuse!(InvalidImage, "the image is empty");
        }
        Ok(Self::copy(&text))
    }

    /// A file of [PTX text](Self::ptx).
    pub fn ptx_file(path: impl AsRef<Path>) -> CudaResult<Self> {
        with_file(path.as_ref(), Self::ptx)
    }

    /// A cubin, a fatbin or PTX, told apart by content. A binary that is shorter than its headers
    /// say is an error.
    ///
    /// # Safety
    ///
    /// A binary is a compiler's output, whole or cut short. The driver trusts what is inside it.
    pub unsafe fn from_bytes(bytes: impl AsRef<[u8]>) -> CudaResult<Self> {
        let bytes = bytes.as_ref();
        if binary::recognise(bytes)? { Ok(Self::copy(bytes)) } else { Self::ptx(bytes) }
    }

    /// A file with a cubin, a fatbin or PTX.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    #[doc(alias = "cuModuleLoad")]
    pub unsafe fn from_file(path: impl AsRef<Path>) -> CudaResult<Self> {
        // SAFETY: the contract is the same.
        with_file(path.as_ref(), |bytes| unsafe { Self::from_bytes(bytes) })
    }

    /// What the driver is given. A NUL follows it. After code that was compiled from CUDA C++ it has
    /// a few lines on the kernels' names and types, so an image made of these bytes knows them too.
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub(super) fn as_ptr(&self) -> *const std::ffi::c_void {
        self.words.as_ptr().cast()
    }

    pub(super) fn copy(bytes: &[u8]) -> Self {
        let mut words = vec![0; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Self { words, len: bytes.len() }
    }
}

fn with_file(path: &Path, parse: impl FnOnce(Vec<u8>) -> CudaResult<Image>) -> CudaResult<Image> {
    let reading = || format!("reading {}", path.display());
    let bytes = fs::read(path).map_err(|error| CudaError::io(error, reading()))?;
    parse(bytes).map_err(|error| error.during(reading()))
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} bytes)", self.len)
    }
}
