//! The one error type, and the one place where a status becomes it.

mod code;
mod explain;
mod kept;
mod kind;
mod log;
mod status;

use std::error::Error;
use std::ops::Deref;
use std::{fmt, io, iter, sync::Arc};

use cuda_sys::{CUresult, Driver, DriverLoadError, LibraryLoadError};

pub use code::ErrorCode;
pub use kept::Kept;
pub use kind::ErrorKind;
pub(crate) use kind::Obstacle;
pub(crate) use status::status_enum;

/// The result of anything that can fail in this crate.
pub type CudaResult<T> = Result<T, CudaError>;

/// A failed call, or a request that this crate refused. Its [`kind`](Self::kind) says which.
///
/// `Display` gives the message, and leaves the [`source`](Error::source) to those who print chains of
/// errors, as anyhow does. `Debug`, which `main` and `unwrap` use, gives both.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct CudaError(Arc<Details>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} [{code}]")]
struct Details {
    kind: ErrorKind,
    code: ErrorCode,
    call: Option<&'static str>,
    obstacle: Option<Obstacle>,
    message: String,
    log: Option<String>,
    /// The error that this one was converted from. The message is its, so it is not the source.
    original: Option<Shared>,
    source: Option<Shared>,
}

/// An `Arc` is an error itself, and as a source would hide the type of what it holds.
#[derive(Clone, Debug)]
struct Shared(Arc<dyn Error + Send + Sync>);

impl Deref for Shared {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl CudaError {
    /// Whether the driver failed, this crate refused, or something else went wrong.
    ///
    /// ```no_run
    /// # use cuda_safe::{CudaError, ErrorCode, ErrorKind};
    /// # fn report(error: CudaError) {
    /// match (error.kind(), error.code()) {
    ///     (ErrorKind::Driver, ErrorCode::OutOfMemory) => println!("the GPU is full"),
    ///     (ErrorKind::Refused, ErrorCode::OutOfMemory) => println!("that is over a limit"),
    ///     (ErrorKind::Load, _) => println!("something must be installed: {error}"),
    ///     _ => println!("{error:?}"),
    /// }
    /// # }
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver's code or, for another [`kind`](Self::kind), the code that the driver would use.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// The driver call that failed, or `None` if the error is not the driver's.
    pub fn call(&self) -> Option<&'static str> {
        self.0.call
    }

    /// Whether the driver has lost the context, and the process must restart. See
    /// [`ErrorCode::is_fatal`].
    pub fn is_fatal(&self) -> bool {
        self.driver_code().is_some_and(ErrorCode::is_fatal)
    }

    /// The error that this one was converted from, if that is an `E`: a [`DriverLoadError`], a
    /// [`LibraryLoadError`], a `DnnError` or an `NcclError`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.original.as_deref()?.downcast_ref()
    }

    /// A refusal of your own, such as to fail a [capture](crate::Stream::capture) with.
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::of_kind(ErrorKind::Refused, code, message.into())
    }

    #[cold]
    pub(crate) fn of_kind(kind: ErrorKind, code: ErrorCode, message: String) -> Self {
        let (call, obstacle, log, original, source) = Default::default();
        Self(Arc::new(Details { kind, code, call, obstacle, message, log, original, source }))
    }

    /// It takes the message of `original`, and keeps that for [`downcast_ref`](Self::downcast_ref).
    #[cold]
    pub(crate) fn converted(
        kind: ErrorKind,
        code: ErrorCode,
        original: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self::of_kind(kind, code, original.to_string())
            .edit(|details| details.original = Some(Shared(Arc::new(original))))
    }

    #[cold]
    pub(crate) fn io(error: io::Error, doing: impl fmt::Display) -> Self {
        let code = match error.kind() {
            io::ErrorKind::NotFound => ErrorCode::FileNotFound,
            _ => ErrorCode::OperatingSystem,
        };
        Self::of_kind(ErrorKind::Io, code, format!("{doing} failed")).caused_by(error)
    }

    #[cold]
    pub(crate) fn obstructed(obstacle: Obstacle, message: impl Into<String>) -> Self {
        let code = match obstacle {
            Obstacle::WouldRuinCapture => ErrorCode::StreamCaptureUnsupported,
            Obstacle::StreamIsCaptured => ErrorCode::StreamCaptureWrongThread,
        };
        Self::new(code, message).edit(|details| details.obstacle = Some(obstacle))
    }

    pub(crate) fn is(&self, obstacle: Obstacle) -> bool {
        self.0.obstacle == Some(obstacle)
    }

    /// The code, if the driver returned it. The library acts on this, and never on a borrowed code.
    pub(crate) fn driver_code(&self) -> Option<ErrorCode> {
        (self.0.kind == ErrorKind::Driver).then_some(self.0.code)
    }

    /// Whether the driver ran out of memory, so that giving some back may help.
    pub(crate) fn is_shortage(&self) -> bool {
        self.driver_code() == Some(ErrorCode::OutOfMemory)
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

    /// The message must not repeat `source`.
    pub(crate) fn caused_by(self, source: impl Error + Send + Sync + 'static) -> Self {
        self.edit(|details| details.source = Some(Shared(Arc::new(source))))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Debug for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_with_sources(self, f)
    }
}

/// The `Debug` of our errors: `main` and `unwrap` print with that, and their readers need it all.
pub(crate) fn write_with_sources(error: &dyn Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{error}")?;
    iter::successors(error.source(), |&source| source.source())
        .try_for_each(|source| write!(f, ": {source}"))
}

impl From<DriverLoadError> for CudaError {
    fn from(error: DriverLoadError) -> Self {
        let code = match error {
            DriverLoadError::Stub { .. } => ErrorCode::StubLibrary,
            DriverLoadError::TooOld { .. } => ErrorCode::CallRequiresNewerDriver,
            DriverLoadError::UnsupportedPlatform => ErrorCode::NotSupported,
            _ => ErrorCode::SharedObjectInitFailed,
        };
        Self::converted(ErrorKind::Load, code, error)
    }
}

impl From<LibraryLoadError> for CudaError {
    fn from(error: LibraryLoadError) -> Self {
        let code = match error.gpu_is_too_old() {
            true => ErrorCode::NotSupported,
            false => ErrorCode::SharedObjectInitFailed,
        };
        Self::converted(ErrorKind::Load, code, error)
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
        CudaError::of_kind(ErrorKind::Driver, code, explain::failure(code, call))
            .edit(|details| details.call = Some(call))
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
