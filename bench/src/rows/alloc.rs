//! Allocating and freeing device memory in stream order.

use std::ptr;

use anyhow::Result;
use cuda_safe::prelude::*;
use cuda_safe::sys::{
    CUdevice, CUmemAllocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, Driver,
};
use cudarc::driver::sys as peer_sys;

use crate::data::{self, MIB};
use crate::raw::{self, call};
use crate::row::{Api, Bound, CUDARC, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[
    Row {
        name: "alloc_free",
        unit: "us",
        contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN, CUDARC],
        against: RAW,
        bound: Bound::AtMost(1.25),
        run: alloc_free::<false>,
    },
    Row {
        name: "alloc_free_sync",
        unit: "us",
        contenders: &[OURS, RAW, RAW_AGAIN, CUDARC],
        against: CUDARC,
        bound: Bound::AtMost(0.04),
        run: alloc_free::<true>,
    },
];

const BYTES: usize = MIB;
const WORDS: usize = BYTES / size_of::<u32>();
const CALLS: u32 = 300;

/// Each turn ends with one more allocation, which must hold data.
fn alloc_free<const SYNC: bool>(trial: &Trial) -> Result<Figures> {
    let (driver, pool) = (cuda_safe::try_driver()?, KeepingPool::new(trial.context)?);
    let (stream, peer) = (Stream::new(trial.context)?, trial.peer.new_stream()?);

    trial.measure(|who| match who.api {
        Api::Ours => {
            let micros = micros_per_call(CALLS, || {
                drop(DeviceBuffer::<u32>::alloc(&stream, WORDS)?);
                if SYNC { stream.synchronize() } else { Ok(()) }
            })?;
            let words = data::random(BYTES);
            data::check_device(&stream, &DeviceBuffer::from_slice(&stream, &words)?, &words)?;
            stream.synchronize()?;
            Ok(micros)
        }
        // SAFETY: each allocation is freed once, on the one stream that uses it.
        Api::Raw => pool.as_current(|| unsafe {
            let (raw, mut address) = (stream.as_raw(), 0);
            let micros = micros_per_call(CALLS, || {
                call!(driver.cuMemAllocAsync(&mut address, BYTES, raw))?;
                call!(driver.cuMemFreeAsync(address, raw))?;
                if SYNC { call!(driver.cuStreamSynchronize(raw)) } else { Ok(()) }
            })?;
            call!(driver.cuMemAllocAsync(&mut address, BYTES, raw))?;
            raw::check_memory(&stream, address, BYTES)?;
            call!(driver.cuMemFreeAsync(address, raw))?;
            stream.synchronize()?;
            Ok(micros)
        }),
        Api::Cudarc => {
            let micros = micros_per_call(CALLS, || {
                // SAFETY: nothing reads the memory.
                drop(unsafe { peer.alloc::<u32>(WORDS) }?);
                if SYNC { peer.synchronize() } else { Ok(()) }
            })?;
            let words = data::random(BYTES);
            data::check_peer(&peer.clone_htod(&words)?, &words)?;
            peer.synchronize()?;
            Ok(micros)
        }
    })
}

/// Raw's pool, which keeps what is freed, as ours does. The device's default pool stays as it
/// comes, since that is what cudarc's users get.
pub struct KeepingPool {
    driver: &'static Driver,
    device: CUdevice,
    raw: CUmemoryPool,
}

impl KeepingPool {
    pub fn new(context: &Context) -> Result<Self> {
        let (driver, device, mut raw) =
            (cuda_safe::try_driver()?, context.device(), ptr::null_mut());
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: raw::location(&device),
            ..Default::default()
        };
        // SAFETY: the call reads the properties and writes one handle.
        unsafe { call!(driver.cuMemPoolCreate(&mut raw, &properties)) }?;
        let pool = Self { driver, device: device.as_raw(), raw };
        let (threshold, mut all) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: this attribute is a `u64`.
        unsafe { call!(driver.cuMemPoolSetAttribute(raw, threshold, (&raw mut all).cast())) }?;
        Ok(pool)
    }

    pub fn as_raw(&self) -> CUmemoryPool {
        self.raw
    }

    /// Makes `cuMemAllocAsync` draw on this pool during `work`.
    fn as_current<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut before = ptr::null_mut();
        // SAFETY: the first call writes one handle, and both pools are alive and of this device.
        unsafe {
            peer_sys::cuDeviceGetMemPool(&mut before, self.device).result()?;
            peer_sys::cuDeviceSetMemPool(self.device, self.raw.cast()).result()?;
        }
        let outcome = work();
        // SAFETY: as above.
        unsafe { peer_sys::cuDeviceSetMemPool(self.device, before) }.result()?;
        outcome
    }
}

impl Drop for KeepingPool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours, and the driver keeps it for any allocation still out.
        _ = unsafe { self.driver.cuMemPoolDestroy(self.raw) };
    }
}
