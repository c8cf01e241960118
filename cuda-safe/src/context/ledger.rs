//! The account of live allocations, kept only while it is asked for.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cuda_sys::CUdeviceptr;

use super::Context;
use crate::device::Device;
use crate::runtime::is_forked;
use crate::util::lock;

static TRACKING: AtomicBool = AtomicBool::new(false);
static SERIALS: AtomicU64 = AtomicU64::new(0);
static LIVE: Mutex<BTreeMap<NonZeroU64, LiveAllocation>> = Mutex::new(BTreeMap::new());

/// Where an allocation's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// In the GPU's memory.
    Device,
    /// In the host's, pinned.
    Pinned,
    /// Wherever the driver moves them.
    Managed,
    /// In a physical handle, which has no address: one of your own, or one behind elastic memory.
    Physical,
}

/// Memory that a buffer, a graph or a batch still holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveAllocation {
    /// Where it is.
    pub kind: MemoryKind,
    /// The device of its context.
    pub device: Device,
    /// Its first address. For pinned memory, that is the host's, and a physical handle has 0.
    pub address: CUdeviceptr,
    /// Its size. For host memory, that is the size of its block, which may be rounded up.
    pub bytes: usize,
    /// The calls that made it.
    pub backtrace: Arc<Backtrace>,
}

/// An allocation's line in the account, if it has one, until this is dropped.
pub(crate) struct Entry(Option<NonZeroU64>);

impl Entry {
    #[inline]
    pub(crate) fn new(
        context: &Context,
        kind: MemoryKind,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Self {
        Self(if TRACKING.load(Relaxed) { enter(context, kind, address, bytes) } else { None })
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if let Some(serial) = self.0 {
            strike(serial);
        }
    }
}

#[cold]
fn enter(
    context: &Context,
    kind: MemoryKind,
    address: CUdeviceptr,
    bytes: usize,
) -> Option<NonZeroU64> {
    if bytes == 0 || is_forked() {
        return None;
    }
    let serial = NonZeroU64::MIN.saturating_add(SERIALS.fetch_add(1, Relaxed));
    let (device, backtrace) = (context.device(), Arc::new(Backtrace::force_capture()));
    lock(&LIVE).insert(serial, LiveAllocation { kind, device, address, bytes, backtrace });
    Some(serial)
}

#[cold]
fn strike(serial: NonZeroU64) {
    if !is_forked() {
        lock(&LIVE).remove(&serial);
    }
}

pub(crate) fn set_tracking(on: bool) {
    TRACKING.store(on, Relaxed);
}

/// Oldest first.
pub(crate) fn live() -> Vec<LiveAllocation> {
    lock(&LIVE).values().cloned().collect()
}
