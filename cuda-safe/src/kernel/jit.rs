//! Options for the driver's PTX compiler.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::CUjit_option;

use super::JitTarget;
use crate::error::{CudaResult, refuse};
use crate::util::{c_text, driver_enum};

/// The driver cuts each of its two logs at this many bytes.
const LOG_BYTES: usize = 64 << 10;

driver_enum! {
    /// What to load from a fatbin that has no cubin for just this GPU.
    #[doc(alias = "CUjit_fallback")]
    Fallback: CUjit_fallback {
        /// Its PTX, compiled.
        PreferPtx = CU_PREFER_PTX,
        /// A cubin for an older GPU of the same family.
        PreferBinary = CU_PREFER_BINARY,
    }
}

/// How the driver compiles PTX. The default is full optimisation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "CUjit_option")]
#[must_use]
pub struct JitOptions {
    optimization_level: Option<u32>,
    max_registers: Option<u32>,
    line_info: bool,
    debug_info: bool,
    verbose: bool,
    target: Option<JitTarget>,
    pub(super) fallback: Option<Fallback>,
}

impl JitOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// From 0, for none, to 4.
    pub fn optimization_level(self, level: u32) -> Self {
        Self { optimization_level: Some(level), ..self }
    }

    /// The most registers that a thread may use.
    pub fn max_registers(self, registers: u32) -> Self {
        Self { max_registers: Some(registers), ..self }
    }

    /// Keeps line numbers, for profilers.
    pub fn line_info(self, line_info: bool) -> Self {
        Self { line_info, ..self }
    }

    /// Keeps what debuggers need.
    pub fn debug_info(self, debug_info: bool) -> Self {
        Self { debug_info, ..self }
    }

    /// Adds each kernel's use of registers and memory to the log.
    pub fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// The architecture to compile and link for, in place of the context's: an
    /// [`SmVersion`](crate::SmVersion), or a [`JitTarget`] for one such as `sm_90a` or `sm_100f`.
    #[doc(alias = "CU_JIT_TARGET")]
    pub fn target(self, architecture: impl Into<JitTarget>) -> Self {
        Self { target: Some(architecture.into()), ..self }
    }

    /// What to load from a fatbin with no exact match. A [`Linker`](super::Linker) refuses it.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback: Some(fallback), ..self }
    }
}

/// The options as the driver takes them, with the buffers that it logs to.
#[derive(Default)]
pub(super) struct Jit {
    pub(super) keys: Vec<CUjit_option>,
    pub(super) values: Vec<*mut c_void>,
    logs: [Vec<u8>; 2],
}

// SAFETY: the values are numbers, or point into the logs that it owns.
unsafe impl Send for Jit {}

impl Jit {
    pub(super) fn new(options: &JitOptions) -> CudaResult<Self> {
        if let Some(level @ 5..) = options.optimization_level {
            refuse!(InvalidValue, "the optimisation level must be from 0 to 4, not {level}");
        }
        let target = options.target.map(JitTarget::to_raw).transpose()?;
        let fallback = options.fallback.map(|choice| cuda_sys::CUjit_fallback::from(choice).0);
        // The last byte of each stays NUL.
        let mut logs = [vec![0; LOG_BYTES + 1], vec![0; LOG_BYTES + 1]];
        let [errors, notes] = logs.each_mut().map(|log| Some(log.as_mut_ptr().cast()));
        let number = |number: u32| ptr::without_provenance_mut(number as usize);
        let (flag, size) = (|on: bool| on.then(|| number(1)), Some(number(LOG_BYTES as u32)));
        let all = [
            (CUjit_option::CU_JIT_ERROR_LOG_BUFFER, errors),
            (CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, size),
            (CUjit_option::CU_JIT_INFO_LOG_BUFFER, notes),
            (CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, size),
            (CUjit_option::CU_JIT_OPTIMIZATION_LEVEL, options.optimization_level.map(number)),
            (CUjit_option::CU_JIT_MAX_REGISTERS, options.max_registers.map(number)),
            (CUjit_option::CU_JIT_GENERATE_LINE_INFO, flag(options.line_info)),
            (CUjit_option::CU_JIT_GENERATE_DEBUG_INFO, flag(options.debug_info)),
            (CUjit_option::CU_JIT_LOG_VERBOSE, flag(options.verbose)),
            (CUjit_option::CU_JIT_TARGET, target.map(number)),
            (CUjit_option::CU_JIT_FALLBACK_STRATEGY, fallback.map(number)),
        ];
        let (keys, values) = all.into_iter().filter_map(|(key, value)| Some((key, value?))).unzip();
        Ok(Self { keys, values, logs })
    }

    /// The count, the keys and the values, which stay where they are when it moves.
    pub(super) fn as_raw(&mut self) -> (u32, *mut CUjit_option, *mut *mut c_void) {
        (self.keys.len() as u32, self.keys.as_mut_ptr(), self.values.as_mut_ptr())
    }

    /// What the compiler has said, errors first.
    pub(super) fn log(&self) -> String {
        self.logs.each_ref().map(|log| c_text(log)).join("\n").trim().to_owned()
    }
}
