//! Passing a pool to another process once, and then any of its buffers.

use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemPoolHandle_st, CUmemPoolPtrExportData, Driver,
};

use super::MemoryPool;
use crate::context::{Context, RawContext};
use crate::error::{CudaResult, call, refuse};
use crate::memory::descriptor::{self, KIND};
use crate::memory::{Buffer, DeviceBuffer, IpcBuffer};
use crate::util::Handle;

impl MemoryPool {
    /// As [`new`](Self::new), for a pool that can be [exported](Self::export). The driver may keep
    /// all that such a pool has ever taken, until it is dropped.
    pub fn shareable(context: &Context) -> CudaResult<Self> {
        Self::with_handles(context, KIND)
    }

    /// A file descriptor for another process to [import](ImportedPool::import).
    ///
    /// # Safety
    ///
    /// The other process can reach all of the pool, and no record sees it. It keeps to the buffers
    /// that are [exported](Self::export_buffer) to it.
    #[doc(alias = "cuMemPoolExportToShareableHandle")]
    pub unsafe fn export(&self) -> CudaResult<OwnedFd> {
        let (driver, pool) = (self.context().raw().enter_relaxed()?, self.as_raw());
        // SAFETY: the call writes one descriptor, which is then ours alone.
        unsafe {
            descriptor::export(|out| {
                call!(driver.cuMemPoolExportToShareableHandle(out, pool, KIND, 0))
            })
        }
        .map_err(|error| error.during("exporting a pool, which must be `shareable`"))
    }

    /// Waits for the work on one of its buffers, and gives the handle by which a process that has
    /// the pool [opens](ImportedPool::open) that.
    ///
    /// # Safety
    ///
    /// As for [`IpcBuffer::export`].
    #[doc(alias = "cuMemPoolExportPointer")]
    pub unsafe fn export_buffer<T: Pod>(&self, buffer: &DeviceBuffer<T>) -> CudaResult<[u8; 64]> {
        if buffer.pool().is_none_or(|pool| pool.as_raw() != self.as_raw()) {
            refuse!(InvalidValue, "{buffer:?} has no memory from {self:?}");
        }
        buffer.synchronize()?;
        let (driver, mut data) =
            (self.context().raw().enter_relaxed()?, CUmemPoolPtrExportData::default());
        // SAFETY: the memory is alive, and the call writes one handle.
        unsafe { call!(driver.cuMemPoolExportPointer(&mut data, buffer.as_raw())) }
            .map_err(|error| error.during("exporting a buffer, whose pool must be `shareable`"))?;
        Ok(data.reserved)
    }
}

/// Another process's [`MemoryPool`]: a cheap handle to clone and share. Its buffers keep it alive.
#[derive(Clone)]
pub struct ImportedPool {
    raw: Arc<RawImport>,
    context: Context,
}

struct RawImport {
    handle: Handle<CUmemPoolHandle_st>,
    context: Arc<RawContext>,
}

impl ImportedPool {
    /// The pool that another process has [exported](MemoryPool::export). The descriptor may be closed
    /// afterwards.
    #[doc(alias = "cuMemPoolImportFromShareableHandle")]
    pub fn import(context: &Context, fd: BorrowedFd<'_>) -> CudaResult<Self> {
        let (driver, mut pool) = (context.raw().enter_relaxed()?, ptr::null_mut());
        // SAFETY: the call writes one handle, which is then ours.
        descriptor::import(fd, |shared| unsafe {
            call!(driver.cuMemPoolImportFromShareableHandle(&mut pool, shared, KIND, 0))
        })
        .map_err(|error| error.during("importing a pool from a file descriptor"))?;
        let raw =
            Arc::new(RawImport { handle: Handle::new(pool), context: Arc::clone(context.raw()) });
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let grant = CUmemAccessDesc { location: context.device().location(), flags };
        // SAFETY: the pool is alive, and the call reads one grant.
        unsafe { call!(driver.cuMemPoolSetAccess(pool, &grant, 1)) }?;
        Ok(Self { raw, context: context.clone() })
    }

    /// The first `len` elements of a buffer that has been [exported](MemoryPool::export_buffer).
    ///
    /// # Safety
    ///
    /// The handle is from this pool's exporter. The rest is as for [`IpcBuffer::import`].
    #[doc(alias = "cuMemPoolImportPointer")]
    pub unsafe fn open<T: Pod>(&self, handle: [u8; 64], len: usize) -> CudaResult<IpcBuffer<T>> {
        let (driver, mut address) = (self.context.raw().enter_relaxed()?, 0);
        let (pool, mut data) = (Arc::clone(&self.raw), CUmemPoolPtrExportData { reserved: handle });
        // SAFETY: the call writes one address, which is then ours to free while the pool lives.
        unsafe {
            call!(driver.cuMemPoolImportPointer(&mut address, pool.handle.get(), &mut data))
                .map_err(|error| error.during("opening a buffer of an imported pool"))?;
            let close = move |driver: &Driver| {
                let _kept = &pool;
                call!(driver.cuMemFree_v2(address))
            };
            IpcBuffer::imported(&self.context, (address, 0, len), close)
        }
    }
}

impl Drop for RawImport {
    fn drop(&mut self) {
        let pool = self.handle;
        // SAFETY: the pool is ours, and all its buffers have been freed.
        self.context.on_drop("closing an imported pool", move |driver| unsafe {
            call!(driver.cuMemPoolDestroy(pool.get()))
        });
    }
}

impl fmt::Debug for ImportedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ImportedPool({:p} in {:?})", self.raw.handle.get(), self.context)
    }
}
