//! Device memory that another process has too, by a handle of 64 bytes.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUipcMem_flags, CUipcMemHandle, Driver};

use super::span::Extent;
use super::{Buffer, Span, Spanned, Writable, buffer_argument, bytes_of};
use crate::context::ledger::{Entry, MemoryKind};
use crate::context::{Context, Cost, Release};
use crate::error::{CudaResult, call, refuse};
use crate::order::{Record, Resource, refuse_in_capture, resource};
use crate::stream::Stream;

/// A handle opens all of the driver's block, and those come in multiples of this.
const BLOCK: usize = 2 << 20;

/// Device memory that is shared with another process, by the handle that UCX, MPI and PyTorch pass
/// around. It is used like any [`Buffer`].
///
/// Giving it back stalls the GPU, so a dropped one may stay until [`Context::trim`].
///
/// ```no_run
/// # use cuda_safe::{IpcBuffer, prelude::*};
/// # fn run(stream: &Stream, ctx: &Context) -> CudaResult<()> {
/// let ours = IpcBuffer::<f32>::zeroed(stream, 1000)?;
/// // SAFETY: we leave it alone, and keep it, until the other process has ended.
/// let handle = unsafe { ours.export() }?;
///
/// // In the other process:
/// // SAFETY: the first one does as it says.
/// let theirs = unsafe { IpcBuffer::<f32>::import(ctx, handle, 0, 1000) }?;
/// # Ok(()) }
/// ```
#[doc(alias = "CUipcMemHandle", alias = "cuIpcCloseMemHandle")]
pub struct IpcBuffer<T: Pod> {
    resource: Arc<dyn Resource>,
    extent: Extent,
    is_imported: bool,
    elements: PhantomData<T>,
}

impl<T: Pod> IpcBuffer<T> {
    /// `len` elements, cleared in the order of `stream`. They take a multiple of 2 MiB, so that the
    /// handle shows no other memory. It is refused in a capture.
    pub fn zeroed(stream: &Stream, len: usize) -> CudaResult<Self> {
        refuse_in_capture("making memory to share")?;
        let (context, bytes) =
            (stream.context(), bytes_of::<T>(len)?.max(1).next_multiple_of(BLOCK));
        let address = context.allocate(bytes, "device memory", || {
            let (driver, mut address) = (context.raw().enter_relaxed()?, 0);
            // SAFETY: the call writes one address.
            unsafe { call!(driver.cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
        })?;
        // SAFETY: the memory is ours, and is retired behind its uses.
        let free = move |driver: &Driver| unsafe { call!(driver.cuMemFree_v2(address)) };
        let entry = Entry::new(context, MemoryKind::Device, address, bytes);
        let resource = owner(context, Release::new(Cost::Stall(bytes), free), Some(entry));
        let mut all = IpcBuffer::<u8>::of(resource, Extent { address, len: bytes }, false);
        stream.fill(&mut all, 0)?;
        Ok(Self::of(all.resource, Extent::checked::<T>(address, len)?, false))
    }

    /// Waits for its work, and gives the handle for another process to [import](Self::import).
    /// Memory that was itself imported is refused.
    ///
    /// # Safety
    ///
    /// No record sees the other process. Its work never runs beside work of ours that it conflicts
    /// with: order the two by [interprocess events](crate::Event::interprocess) or by waiting. This
    /// buffer outlives the other's import.
    #[doc(alias = "cuIpcGetMemHandle")]
    pub unsafe fn export(&self) -> CudaResult<[u8; 64]> {
        if self.is_imported {
            refuse!(NotPermitted, "only the process that allocated memory can export it");
        }
        self.synchronize()?;
        let (driver, mut handle) =
            (self.context().raw().enter_relaxed()?, CUipcMemHandle::default());
        // SAFETY: the memory is alive, and the call writes one handle.
        unsafe { call!(driver.cuIpcGetMemHandle(&mut handle, self.extent.address)) }?;
        Ok(bytemuck::cast(handle.reserved))
    }

    /// `len` elements, from `offset` bytes into the memory that another process has exported. A
    /// range beyond that memory is refused.
    ///
    /// # Safety
    ///
    /// As for [`export`](Self::export), and any other import of the memory in this process counts as
    /// another process's. The exporter keeps the memory until this process has dropped the buffer
    /// and [trimmed](Context::trim) its context, or has ended.
    #[doc(alias = "cuIpcOpenMemHandle")]
    pub unsafe fn import(
        context: &Context,
        handle: [u8; 64],
        offset: usize,
        len: usize,
    ) -> CudaResult<Self> {
        let (driver, mut address) = (context.raw().enter_relaxed()?, 0);
        let handle = CUipcMemHandle { reserved: bytemuck::cast(handle) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
        // SAFETY: the call writes one address, which is then ours to close.
        unsafe {
            call!(driver.cuIpcOpenMemHandle_v2(&mut address, handle, flags)).map_err(|error| {
                error.during(
                    "importing memory, which another process must have exported and still have",
                )
            })?;
            let close = move |driver: &Driver| call!(driver.cuIpcCloseMemHandle(address));
            Self::imported(context, (address, offset, len), close)
        }
    }

    /// # Safety
    ///
    /// `address` starts an import in `context`, which `close` ends.
    pub(super) unsafe fn imported(
        context: &Context,
        (address, offset, len): (CUdeviceptr, usize, usize),
        close: impl Fn(&Driver) -> CudaResult<()> + Send + Sync + 'static,
    ) -> CudaResult<Self> {
        let (driver, mut start, mut size) = (context.raw().enter_relaxed()?, 0, 0);
        // SAFETY: the call writes an address and a size.
        let measured =
            unsafe { call!(driver.cuMemGetAddressRange_v2(&mut start, &mut size, address)) };
        let resource = owner(context, Release::new(Cost::Stall(size), close), None);
        let (room, bytes) =
            (measured.map(|()| size - (address - start) as usize)?, bytes_of::<T>(len)?);
        if offset.saturating_add(bytes) > room {
            refuse!(
                InvalidValue,
                "{bytes} bytes at offset {offset} don't fit the imported memory, which has {room} \
                 bytes"
            );
        }
        Ok(Self::of(resource, Extent::checked::<T>(address + offset as CUdeviceptr, len)?, true))
    }

    fn of(resource: Arc<dyn Resource>, extent: Extent, is_imported: bool) -> Self {
        Self { resource, extent, is_imported, elements: PhantomData }
    }
}

fn owner(context: &Context, release: Release, entry: Option<Entry>) -> Arc<dyn Resource> {
    resource(context, Record::default(), move |context, uses| {
        drop(entry);
        context.retire(uses, release);
    })
}

impl<T: Pod> Spanned for IpcBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { resource: &self.resource, extent: self.extent }
    }
}

impl<T: Pod> Buffer for IpcBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for IpcBuffer<T> {}

buffer_argument!(<T> for IpcBuffer<T>);

impl<T: Pod> fmt::Debug for IpcBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("IpcBuffer", f)
    }
}
