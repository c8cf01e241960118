//! NVRTC's calls, behind a safe type.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cuda_sys::nvrtc::{Table, nvrtcProgram, nvrtcResult};

use super::CudaSource;
use crate::device::SmVersion;
use crate::error::{CudaError, CudaResult, ErrorCode, ErrorKind, refuse};
use crate::kernel::module::c_name;
use crate::util::c_text;

/// Makes a call and checks its status. The caller supplies the `unsafe` and its reason.
macro_rules! call {
    ($nvrtc:ident.$name:ident($($argument:expr),*)) => {
        check($nvrtc, $nvrtc.$name($($argument),*), stringify!($name))
    };
}

/// A source that has been compiled.
pub(super) struct Program {
    nvrtc: &'static Table,
    raw: nvrtcProgram,
    pub(super) log: String,
}

impl Program {
    /// Compiles a source with just the headers and the options that it has.
    pub(super) fn compile(nvrtc: &'static Table, source: &CudaSource) -> CudaResult<Self> {
        let main = CStrings::new([&source.text, &source.name])?;
        let names = CStrings::new(source.headers.iter().map(|(name, _)| name))?;
        let texts = CStrings::new(source.headers.iter().map(|(_, text)| text))?;
        let options = CStrings::new(&source.options)?;
        let (text, name, mut raw) = (main.pointers[0], main.pointers[1], ptr::null_mut());
        let (count, texts, names) = (names.len(), texts.as_ptr(), names.as_ptr());
        // SAFETY: the call copies the C strings, and writes one handle.
        unsafe { call!(nvrtc.nvrtcCreateProgram(&mut raw, text, name, count, texts, names)) }?;
        let mut program = Self { nvrtc, raw, log: String::new() };
        for expression in &source.instances {
            let expression = c_name(expression)?;
            // SAFETY: the program is alive, and the call copies a C string.
            unsafe { call!(nvrtc.nvrtcAddNameExpression(raw, expression.as_ptr())) }?;
        }
        // SAFETY: the program is alive, and the call reads that many C strings.
        let outcome =
            unsafe { call!(nvrtc.nvrtcCompileProgram(raw, options.len(), options.as_ptr())) };
        program.log =
            c_text(&program.output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?);
        outcome.map_err(|error| error.with_log(program.log.clone()))?;
        Ok(program)
    }

    /// Its cubin, or else its PTX.
    pub(super) fn code(&self) -> CudaResult<Vec<u8>> {
        let cubin = self.output(self.nvrtc.nvrtcGetCUBINSize, self.nvrtc.nvrtcGetCUBIN)?;
        if !cubin.is_empty() {
            return Ok(cubin);
        }
        let mut ptx = self.output(self.nvrtc.nvrtcGetPTXSize, self.nvrtc.nvrtcGetPTX)?;
        while ptx.pop_if(|last| *last == 0).is_some() {}
        Ok(ptx)
    }

    /// The symbol of one of the source's instances.
    pub(super) fn symbol(&self, expression: &str) -> CudaResult<String> {
        let (nvrtc, expression, mut symbol) = (self.nvrtc, c_name(expression)?, ptr::null());
        // SAFETY: the program is alive, and on success the call gives a C string that it owns.
        unsafe {
            call!(nvrtc.nvrtcGetLoweredName(self.raw, expression.as_ptr(), &mut symbol))?;
            Ok(CStr::from_ptr(symbol).to_string_lossy().into())
        }
    }

    /// Reads an output through its pair of functions.
    fn output(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> CudaResult<Vec<u8>> {
        let (mut len, doing) = (0, "reading NVRTC's output");
        // SAFETY: the program is alive, and the call writes one integer.
        check(self.nvrtc, unsafe { size(self.raw, &mut len) }, doing)?;
        let mut bytes = vec![0_u8; len];
        if len > 0 {
            // SAFETY: the call writes as many bytes as its partner said.
            check(self.nvrtc, unsafe { get(self.raw, bytes.as_mut_ptr().cast()) }, doing)?;
        }
        Ok(bytes)
    }
}

/// The architectures that an NVRTC compiles for.
pub(super) fn architectures(nvrtc: &Table) -> CudaResult<impl Iterator<Item = SmVersion>> {
    let mut count = 0;
    // SAFETY: the first call writes one integer, and the second that many.
    let known = unsafe {
        call!(nvrtc.nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0; count as usize];
        call!(nvrtc.nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
        known
    };
    Ok(known.into_iter().map(|number| SmVersion::new(number as u32 / 10, number as u32 % 10)))
}

fn check(nvrtc: &Table, status: nvrtcResult, call: &str) -> CudaResult<()> {
    let code = match status {
        nvrtcResult::NVRTC_SUCCESS => return Ok(()),
        nvrtcResult::NVRTC_ERROR_COMPILATION => ErrorCode::InvalidSource,
        nvrtcResult::NVRTC_ERROR_INVALID_OPTION => ErrorCode::InvalidValue,
        nvrtcResult::NVRTC_ERROR_OUT_OF_MEMORY => ErrorCode::OutOfMemory,
        _ => ErrorCode::Unknown,
    };
    // SAFETY: the call gives a static C string for any status.
    let name = unsafe { CStr::from_ptr(nvrtc.nvrtcGetErrorString(status)) }.to_string_lossy();
    Err(CudaError::of_kind(ErrorKind::Library, code, format!("{call} failed with {name}")))
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and only a null one makes the call fail.
        unsafe { self.nvrtc.nvrtcDestroyProgram(&mut self.raw) };
    }
}

/// An array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> CudaResult<Self> {
        let owned = texts.into_iter().map(|text| CString::new(text.as_str()));
        let Ok(owned) = owned.collect::<Result<Vec<_>, _>>() else {
            refuse!(InvalidValue, "the source, a header, a name or an option has a NUL in it");
        };
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn len(&self) -> i32 {
        self.pointers.len().try_into().unwrap_or(i32::MAX)
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
