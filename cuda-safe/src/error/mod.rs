//! The one error type, and the one place where a status becomes it.

mod code;
mod explain;
mod kept;
mod log;

use std::error::Error;
use std::{fmt, io, sync::Arc};

use cuda_sys::{CUresult, Driver, DriverLoadError};

pub use code::ErrorCode;
pub use kept::Kept;

/// The result of anything that can fail in this crate.
pub type CudaResult<T> = Result<T, CudaError>;

/// A failed driver call, or a request that this crate refused.
#[derive(Clone)]
pub struct CudaError(Arc<Details>);

#[derive(Clone)]
struct Details {
    code: ErrorCode,
    call: Option<&'static str>,
    message: String,
    log: Option<String>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl CudaError {
    /// The driver's code or, for a refusal, the code that the driver would use.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// The driver call that failed, or `None` if this crate refused the request.
    pub fn call(&self) -> Option<&'static str> {
        self.0.call
    }

    /// Whether the context is lost, and the process must restart. See [`ErrorCode::is_fatal`].
    pub fn is_fatal(&self) -> bool {
        self.0.code.is_fatal()
    }

    /// A refusal of your own, such as to fail a [capture](crate::Stream::capture) with.
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            code,
            call: None,
            message: message.into(),
            log: None,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn io(error: io::Error, doing: impl fmt::Display) -> Self {
        let code = match error.kind() {
            io::ErrorKind::NotFound => ErrorCode::FileNotFound,
            _ => ErrorCode::OperatingSystem,
        };
        Self::new(code, format!("{doing}: {error}")).caused_by(error)
    }

    /// Puts what the caller was doing before the message.
    #[cold]
    pub(crate) fn during(self, doing: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{doing}: {}", details.message))
    }

    #[cold]
    pub(crate) fn with_log(self, log: String) -> Self {
        self.edit(|details| {
            details.message = format!("{}\n{log}\n", details.message);
            details.log = Some(log);
        })
    }

    pub(crate) fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }

    pub(crate) fn caused_by(self, error: impl Error + Send + Sync + 'static) -> Self {
        self.edit(|details| details.source = Some(Arc::new(error)))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.0.message, self.0.code)
    }
}

// Not derived: `thiserror` would make the build with no features half as long again.
impl Error for CudaError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// `main` and `unwrap` print with `Debug`, and their readers need the message.
impl fmt::Debug for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DriverLoadError> for CudaError {
    fn from(error: DriverLoadError) -> Self {
        let code = match error {
            DriverLoadError::Stub { .. } => ErrorCode::StubLibrary,
            DriverLoadError::TooOld { .. } => ErrorCode::CallRequiresNewerDriver,
            DriverLoadError::UnsupportedPlatform => ErrorCode::NotSupported,
            _ => ErrorCode::SharedObjectInitFailed,
        };
        Self::new(code, error.to_string()).caused_by(error)
    }
}

impl From<cuda_sys::LibraryLoadError> for CudaError {
    fn from(error: cuda_sys::LibraryLoadError) -> Self {
        let code = match error.gpu_is_too_old() {
            true => ErrorCode::NotSupported,
            false => ErrorCode::SharedObjectInitFailed,
        };
        Self::new(code, error.to_string()).caused_by(error)
    }
}

/// The table of raw driver functions, loaded if need be. It does not call [`init`](crate::init).
///
/// ```no_run
/// let driver = cuda_safe::try_driver()?;
/// let mut version = 0;
/// // SAFETY: the call writes one integer.
/// cuda_safe::check(unsafe { driver.cuDriverGetVersion(&mut version) }, "cuDriverGetVersion")?;
/// # Ok::<(), cuda_safe::CudaError>(())
/// ```
pub fn try_driver() -> Result<&'static Driver, DriverLoadError> {
    cuda_sys::driver()
}

/// Turns the status of the raw driver call named `call` into a result.
#[inline]
pub fn check(status: CUresult, call: &'static str) -> CudaResult<()> {
    #[cold]
    fn failure(code: ErrorCode, call: &'static str) -> CudaError {
        CudaError::new(code, explain::failure(code, call)).edit(|details| details.call = Some(call))
    }
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(status.into(), call)) }
}

/// Turns the result of a query into whether the work has ended.
pub(crate) fn is_ready(status: CUresult, call: &'static str) -> CudaResult<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY {
        return Ok(false);
    }
    check(status, call).map(|()| true)
}

/// Makes a driver call and checks its status. The caller supplies the `unsafe` and its reason.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $crate::error::check($driver.$name($($argument),*), stringify!($name))
    };
}

/// Returns a refusal with this code and message.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::error::CudaError::new(
            $crate::error::ErrorCode::$code,
            format!($($message)*),
        ))
    };
}

pub(crate) use {call, refuse};
