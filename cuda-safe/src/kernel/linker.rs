//! The driver's linker.

use std::path::Path;
use std::{fmt, fs, ptr, slice};

use cuda_sys::{CUjitInputType, CUlinkState_st};

use super::catalog::notes;
use super::jit::Jit;
use super::module::c_name;
use super::{Diagnostic, Image, JitOptions, Severity, binary, log};
use crate::context::Context;
use crate::error::{CudaError, CudaResult, call, refuse};
use crate::runtime::{quietly, when_allowed};
use crate::util::Handle;

/// Joins code that calls or names other code into one cubin.
///
/// ```no_run
/// use cuda_safe::{Image, JitOptions, Linker, Module};
/// # fn run(ctx: &cuda_safe::Context) -> cuda_safe::CudaResult<()> {
/// let linked = Linker::new(ctx, &JitOptions::new().line_info(true))?
///     .add("main", &Image::ptx_file("main.ptx")?)?
///     .add("helpers", &Image::ptx_file("helpers.ptx")?)?
///     .link()?;
/// let module = Module::load(ctx, &linked.image, &JitOptions::new())?;
/// # Ok(()) }
/// ```
///
/// Binary inputs are relocatable code (`nvcc -rdc=true`). An error has the log in its message and
/// its [`diagnostics`](CudaError::diagnostics), and ends the link.
#[doc(alias = "CUlinkState", alias = "cuLinkDestroy")]
#[must_use]
pub struct Linker {
    handle: Handle<CUlinkState_st>,
    /// The driver writes to it until the link is destroyed.
    jit: Jit,
    inputs: usize,
    /// Those of the inputs, which the driver would drop.
    notes: Vec<u8>,
    context: Context,
}

/// What a [`Linker`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linked {
    /// The cubin, to load or to save.
    pub image: Image,
    pub(super) log: String,
}

impl Linked {
    /// The compiler's and the linker's warnings and notes.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        log::parse(&self.log)
    }
}

impl Linker {
    /// A link for the context's GPU, or for the [`target`](JitOptions::target) of the options.
    #[doc(alias = "cuLinkCreate")]
    pub fn new(context: &Context, options: &JitOptions) -> CudaResult<Self> {
        if options.fallback.is_some() {
            refuse!(InvalidValue, "the linker takes no fallback: that is for `Module::load`");
        }
        let (mut jit, driver) = (Jit::new(options)?, context.raw().enter_relaxed()?);
        let ((count, keys, values), mut raw) = (jit.as_raw(), ptr::null_mut());
        // SAFETY: the options and their logs outlive the link, and the call writes one handle.
        unsafe { call!(driver.cuLinkCreate_v2(count, keys, values, &mut raw)) }?;
        let (handle, context) = (Handle::new(raw), context.clone());
        Ok(Self { handle, jit, inputs: 0, notes: Vec::new(), context })
    }

    /// Adds PTX, a cubin or a fatbin, which the log calls `name`.
    #[doc(alias = "cuLinkAddData")]
    pub fn add(mut self, name: &str, image: &Image) -> CudaResult<Self> {
        let (code, notes) = notes::split(image.as_bytes());
        self.notes.extend(notes);
        let (kind, len) = match code {
            all if all.starts_with(binary::ELF) => (CUjitInputType::CU_JIT_INPUT_CUBIN, all.len()),
            all if all.starts_with(binary::FATBIN) => {
                (CUjitInputType::CU_JIT_INPUT_FATBINARY, all.len())
            }
            _ => (CUjitInputType::CU_JIT_INPUT_PTX, image.as_bytes().len() + 1),
        };
        self.add_as(kind, name, image, len)
    }

    /// Adds a host object or a static library with device code in it, or anything that
    /// [`Image::from_bytes`] takes, told apart by content.
    ///
    /// # Safety
    ///
    /// A binary is a compiler's or an archiver's output. An object or a library is whole.
    pub unsafe fn add_bytes(self, name: &str, bytes: impl AsRef<[u8]>) -> CudaResult<Self> {
        let bytes = bytes.as_ref();
        if let Some(kind) = binary::host_input(bytes) {
            return self.add_as(kind, name, &Image::copy(bytes), bytes.len());
        }
        // SAFETY: our contract includes that one.
        let image = unsafe { Image::from_bytes(bytes) };
        self.add(name, &image.map_err(|error| error.during(format_args!("adding {name}")))?)
    }

    /// Adds a file with anything that [`add_bytes`](Self::add_bytes) takes.
    ///
    /// # Safety
    ///
    /// As there.
    #[doc(alias = "cuLinkAddFile")]
    pub unsafe fn add_file(self, path: impl AsRef<Path>) -> CudaResult<Self> {
        let name = path.as_ref().display().to_string();
        let bytes = fs::read(path).map_err(|e| CudaError::io(e, format_args!("reading {name}")))?;
        // SAFETY: the contract is the same.
        unsafe { self.add_bytes(&name, bytes) }
    }

    /// Links all that was added.
    #[doc(alias = "cuLinkComplete")]
    pub fn link(self) -> CudaResult<Linked> {
        if self.inputs == 0 {
            refuse!(InvalidValue, "there is nothing to link");
        }
        let driver = self.context.raw().enter_relaxed()?;
        let (mut cubin, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the link is ours, and the call writes a pointer and a size.
        let outcome =
            unsafe { call!(driver.cuLinkComplete(self.handle.get(), &mut cubin, &mut len)) };
        let log = self.jit.log();
        let outcome = outcome.and_then(|()| {
            // Driver 580 may log an undefined reference, and still report success.
            if log::parse(&log).iter().any(|entry| entry.severity == Severity::Error) {
                refuse!(InvalidImage, "the linker logged an error");
            }
            Ok(())
        });
        if let Err(error) = outcome {
            return Err(error.during("linking").with_log(log));
        }
        // SAFETY: the link owns that cubin until it is destroyed.
        let cubin = unsafe { slice::from_raw_parts(cubin.cast(), len) };
        Ok(Linked { image: Image::copy(&[cubin, &self.notes].concat()), log })
    }

    /// `len` is at most the image's with its NUL.
    fn add_as(
        mut self,
        kind: CUjitInputType,
        name: &str,
        image: &Image,
        len: usize,
    ) -> CudaResult<Self> {
        let (driver, c_name) = (self.context.raw().enter_relaxed()?, c_name(name)?);
        let (link, data, label) = (self.handle.get(), image.as_ptr().cast_mut(), c_name.as_ptr());
        let (keys, values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the link is ours. The call only reads the image and the name, and keeps neither.
        unsafe { call!(driver.cuLinkAddData_v2(link, kind, data, len, label, 0, keys, values)) }
            .map_err(|e| e.during(format_args!("adding {name}")).with_log(self.jit.log()))?;
        self.inputs += 1;
        Ok(self)
    }
}

impl Drop for Linker {
    fn drop(&mut self) {
        let (link, context, jit) =
            (self.handle, self.context.clone(), std::mem::take(&mut self.jit));
        when_allowed(move || {
            quietly("destroying a link", || {
                let driver = context.raw().enter_relaxed()?;
                // SAFETY: the link is ours.
                unsafe { call!(driver.cuLinkDestroy(link.get())) }
            });
            drop(jit);
        });
    }
}

impl fmt::Debug for Linker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Linker({} inputs in {:?})", self.inputs, self.context)
    }
}
