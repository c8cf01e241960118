//! A device's primary context, seen from outside: its state, its flags and its reset.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::{Context, ContextFlags, RawContext};
use crate::device::Device;
use crate::error::{CudaResult, call, refuse};
use crate::runtime::driver;
use crate::util::lock;

/// The contexts that something of ours is in, by address. A stream can outlast every `Context`,
/// in the record of another context's buffer.
static HELD: Mutex<Vec<(usize, Weak<RawContext>)>> = Mutex::new(Vec::new());

/// A reset has it alone, so that no thread takes the context between the check and the reset.
static RESETTING: RwLock<()> = RwLock::new(());

pub(super) fn note_held(context: &Arc<RawContext>) {
    let mut held = lock(&HELD);
    held.retain(|(_, other)| other.strong_count() > 0);
    held.push((context.handle.get().addr(), Arc::downgrade(context)));
}

pub(super) fn hold_off_resets() -> RwLockReadGuard<'static, ()> {
    RESETTING.read().unwrap_or_else(PoisonError::into_inner)
}

/// What [`Device::primary_context_state`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrimaryContextState {
    /// Whether it has been started, by this crate or another library of the process.
    pub active: bool,
    /// The flags that it has, or will start with.
    pub flags: ContextFlags,
}

impl Device {
    /// The state of its [primary context](Context::primary). Asking doesn't start that.
    ///
    /// ```no_run
    /// # use cuda_safe::{ContextFlags, prelude::*};
    /// let device = Device::get(0)?;
    /// if !device.primary_context_state()?.active {
    ///     device.set_primary_context_flags(ContextFlags::SCHED_BLOCKING_SYNC)?;
    /// }
    /// let ctx = Context::primary(&device)?;
    /// # Ok::<(), CudaError>(())
    /// ```
    #[doc(alias = "cuDevicePrimaryCtxGetState")]
    pub fn primary_context_state(&self) -> CudaResult<PrimaryContextState> {
        let (driver, mut flags, mut active) = (driver()?, 0, 0);
        // SAFETY: the call writes two integers.
        unsafe {
            call!(driver.cuDevicePrimaryCtxGetState(self.as_raw(), &mut flags, &mut active))
        }?;
        Ok(PrimaryContextState {
            active: active != 0,
            flags: ContextFlags::from_bits_retain(flags),
        })
    }

    /// Replaces the flags of its primary context, for every library in the process.
    #[doc(alias = "cuDevicePrimaryCtxSetFlags")]
    pub fn set_primary_context_flags(&self, flags: ContextFlags) -> CudaResult<()> {
        let (driver, bits) = (driver()?, flags.checked_bits()?);
        // SAFETY: the driver checks the flags.
        unsafe { call!(driver.cuDevicePrimaryCtxSetFlags_v2(self.as_raw(), bits)) }
            .map_err(|error| error.during(format_args!("setting the flags to {flags:?}")))
    }

    /// Destroys all that is in its primary context. It is refused while anything of this crate's
    /// is there. It is no way to recover from a fault: restart the process for that.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// let device = Device::get(0)?;
    /// // SAFETY: no other library of this program uses the GPU.
    /// unsafe { device.reset_primary_context() }?;
    /// # Ok::<(), CudaError>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Nothing is using, or will use, a handle or an address that another library has from that
    /// context, or that an `into_raw` gave away.
    #[doc(alias = "cuDevicePrimaryCtxReset", alias = "cudaDeviceReset")]
    pub unsafe fn reset_primary_context(&self) -> CudaResult<()> {
        let driver = driver()?;
        let _alone = RESETTING.write().unwrap_or_else(PoisonError::into_inner);
        let is_held = |address| {
            lock(&HELD).iter().any(|(other, held)| *other == address && held.strong_count() > 0)
        };
        if self.active_primary_address()?.is_some_and(is_held) {
            refuse!(
                PrimaryContextActive,
                "the primary context of device {} is still in use: drop its handles, all that was \
                 made from them, and other contexts' buffers that its streams have used",
                self.ordinal()
            );
        }
        // SAFETY: nothing of ours is in it, and the caller vouches for everyone else.
        unsafe { call!(driver.cuDevicePrimaryCtxReset_v2(self.as_raw())) }
    }

    /// The driver tells the handle only to a holder, and holding would start an inactive context.
    fn active_primary_address(&self) -> CudaResult<Option<usize>> {
        let address = || RawContext::retain_primary(self).map(|raw| raw.handle.get().addr());
        self.primary_context_state()?.active.then(address).transpose()
    }
}

impl Context {
    /// Whether it is its device's primary context.
    pub(crate) fn is_primary(&self) -> CudaResult<bool> {
        Ok(self.device().active_primary_address()? == Some(self.as_raw().addr()))
    }
}
