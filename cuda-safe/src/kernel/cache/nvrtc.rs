//! One run of NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cuda_sys::nvrtc::{Table, nvrtcProgram, nvrtcResult};

use super::includes::Includes;
use super::stack::{self, MAX_TEXT_BYTES};
use super::{Compiled, CudaSource, compiler};
use crate::device::SmVersion;
use crate::error::{CudaError, CudaResult, ErrorCode, refuse};
use crate::kernel::Image;
use crate::util::c_text;

/// Makes a call and checks its status. The caller supplies the `unsafe` and its reason.
macro_rules! call {
    ($nvrtc:ident.$name:ident($($argument:expr),*)) => {
        check($nvrtc, $nvrtc.$name($($argument),*), stringify!($name))
    };
}

pub(super) fn compile(source: &CudaSource, architecture: SmVersion) -> CudaResult<Compiled> {
    let texts = source.texts().map(|(name, text)| (name.as_str(), text.len()));
    let options = source.options.iter().map(|option| ("an option", option.len()));
    let (name, bytes) = texts.chain(options).max_by_key(|&(_, bytes)| bytes).unwrap_or_default();
    if bytes > MAX_TEXT_BYTES {
        refuse!(
            InvalidValue,
            "{name} has {bytes} bytes, and the limit is {} MiB: split it into headers",
            MAX_TEXT_BYTES >> 20
        );
    }
    let (nvrtc, includes) = (compiler::load(architecture)?, Includes::of(source));
    let largest = includes.files.values().map(Vec::len).fold(bytes, usize::max);
    stack::run(largest, || match run(nvrtc, source, architecture) {
        // The log quotes the line that has the mark.
        Err(error) if error.log().is_some_and(|log| log.contains('\u{feff}')) => {
            run(nvrtc, &source.with_cleaned(&includes), architecture)
        }
        outcome => outcome,
    })
}

fn run(
    nvrtc: &'static Table,
    source: &CudaSource,
    architecture: SmVersion,
) -> CudaResult<Compiled> {
    let mut options = source.options.clone();
    // Since 12.9 NVRTC uses the driver's cache, and calls `cuInit` for it. No child of a fork could
    // use CUDA after that.
    if cuda_sys::Library::Nvrtc.load_for([architecture.major, architecture.minor])?.version
        >= [12, 9, 0]
    {
        options.insert(0, "--no-cache".into());
    }
    let mut given = options.iter().map(|option| option.trim_start());
    if !given.any(|o| o.starts_with("-arch") || o.starts_with("--gpu-architecture")) {
        options.push(format!("--gpu-architecture={}", target(nvrtc, architecture)?));
    }
    let (options, program) = (CStrings::new(&options)?, Program::new(nvrtc, source)?);
    // SAFETY: the program is alive, and the call reads that many C strings.
    let outcome =
        unsafe { call!(nvrtc.nvrtcCompileProgram(program.raw, options.len(), options.as_ptr())) };
    let log = c_text(&program.output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?);
    let compiling = format_args!("compiling {}", source.name);
    outcome.map_err(|error| error.during(compiling).with_log(log.clone()))?;

    let mut code = program.output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?;
    if code.is_empty() {
        code = program.output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)?;
    }
    // SAFETY: it is a compiler's output.
    let image = unsafe { Image::from_bytes(code) }.map_err(|error| error.during(compiling))?;
    Ok(Compiled { image, log })
}

/// The architecture itself if NVRTC knows it, else the newest PTX that runs on it.
fn target(nvrtc: &Table, architecture: SmVersion) -> CudaResult<String> {
    let mut count = 0;
    // SAFETY: the first call writes one integer, and the second that many.
    let known = unsafe {
        call!(nvrtc.nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0; count as usize];
        call!(nvrtc.nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
        known
    };
    let known =
        known.into_iter().map(|number| SmVersion::new(number as u32 / 10, number as u32 % 10));
    match known.filter(|&known| known <= architecture).max() {
        Some(same) if same == architecture => Ok(same.to_string()),
        Some(SmVersion { major, minor }) => Ok(format!("compute_{major}{minor}")),
        None => refuse!(
            NotSupported,
            "{architecture} is too old for {}: set CUDA_SAFE_NVRTC to an older one",
            cuda_sys::Library::Nvrtc.load_for([architecture.major, architecture.minor])?
        ),
    }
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
    Err(CudaError::new(code, format!("{call} failed with {name}")))
}

struct Program {
    nvrtc: &'static Table,
    raw: nvrtcProgram,
}

impl Program {
    fn new(nvrtc: &'static Table, source: &CudaSource) -> CudaResult<Self> {
        let main = CStrings::new([&source.text, &source.name])?;
        let names = CStrings::new(source.headers.iter().map(|(name, _)| name))?;
        let texts = CStrings::new(source.headers.iter().map(|(_, text)| text))?;
        let (text, name, mut raw) = (main.pointers[0], main.pointers[1], ptr::null_mut());
        let (count, texts, names) = (names.len(), texts.as_ptr(), names.as_ptr());
        // SAFETY: the call copies the C strings, and writes one handle.
        unsafe { call!(nvrtc.nvrtcCreateProgram(&mut raw, text, name, count, texts, names)) }?;
        Ok(Self { nvrtc, raw })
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
