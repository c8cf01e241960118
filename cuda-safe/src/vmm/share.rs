//! Passing memory to another process or another device, as a file descriptor.

use std::os::fd::{BorrowedFd, OwnedFd};

use bytemuck::Pod;
use cuda_sys::{CUmemAllocationProp, CUmemLocationType, CUmemRangeHandleType};

use super::{PhysicalMemoryHandle, some_pages};
use crate::context::Context;
use crate::device::{Device, DeviceAttribute};
use crate::error::{CudaResult, call, refuse};
use crate::memory::descriptor::{self, KIND};
use crate::memory::{Buffer, View};

impl PhysicalMemoryHandle {
    /// A file descriptor for memory that was made [shareable](super::PhysicalOptions::shareable),
    /// to send over a Unix socket or leave to a child. It keeps the memory alive, and whoever has
    /// it can write the memory.
    ///
    /// # Safety
    ///
    /// No record sees the other process. Its work never runs beside work of ours that it conflicts
    /// with: order the two by [interprocess events](crate::Event::interprocess) or by waiting.
    #[doc(alias = "cuMemExportToShareableHandle")]
    pub unsafe fn export(&self) -> CudaResult<OwnedFd> {
        let (driver, memory) = (self.context().raw().enter_relaxed()?, self.as_raw());
        // SAFETY: the call writes one descriptor, which is then ours alone.
        unsafe {
            descriptor::export(|out| {
                call!(driver.cuMemExportToShareableHandle(out, memory, KIND, 0))
            })
        }
        .map_err(|error| error.during("exporting memory, which must be made `shareable`"))
    }

    /// The memory that another process [exported](Self::export), whose size is `bytes`. The
    /// descriptor may be closed afterwards. [Map](super::VirtualAddressRange::map) it with
    /// [`MemoryAccess::Read`](super::MemoryAccess::Read) to have writes refused.
    ///
    /// # Safety
    ///
    /// As for [`export`](Self::export), and any other handle to the memory in this process counts
    /// as another process's.
    #[doc(alias = "cuMemImportFromShareableHandle")]
    pub unsafe fn import(context: &Context, fd: BorrowedFd<'_>, bytes: usize) -> CudaResult<Self> {
        some_pages("a physical handle", bytes, context.raw().page()?)?;
        let (driver, mut raw) = (context.raw().enter_relaxed()?, 0);
        let mut made = CUmemAllocationProp::default();
        // SAFETY: the calls write a handle, which is then ours, and its properties. The driver
        // refuses to map more than the handle has.
        let mut handle = unsafe {
            descriptor::import(fd, |shared| {
                call!(driver.cuMemImportFromShareableHandle(&mut raw, shared, KIND))
            })
            .map_err(|error| error.during("importing memory from a file descriptor"))?;
            let handle = Self::from_raw(context, raw, bytes);
            call!(driver.cuMemGetAllocationPropertiesFromHandle(&mut made, raw))?;
            handle
        };
        match made.location.type_ {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => {
                handle.device = Device::get(made.location.id as usize)?
            }
            _ => handle.host_node = Some(made.location.id as u32),
        }
        Ok(handle)
    }
}

impl<T: Pod> View<'_, T> {
    /// A dma-buf for these bytes of virtual memory, which a network card can register for RDMA. They
    /// start and end at multiples of the host's page size. It needs CUDA 11.7, and a device with
    /// [`DmaBufSupported`](DeviceAttribute::DmaBufSupported).
    ///
    /// It names the pages that are there now. After a shrink or a sleep, get another.
    ///
    /// # Safety
    ///
    /// No record sees the other device. It never touches the memory beside work of ours that it
    /// conflicts with, or after the memory has been dropped or given back.
    #[doc(alias = "cuMemGetHandleForAddressRange")]
    pub unsafe fn dma_buf(&self) -> CudaResult<OwnedFd> {
        let (context, kind) =
            (self.context(), CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        if context.device().attribute(DeviceAttribute::DmaBufSupported)? == 0 {
            refuse!(
                NotSupported,
                "device {} has no dma-buf, which needs NVIDIA's open kernel module and Linux 5.12",
                context.device().ordinal()
            );
        }
        let driver = context.raw().enter_relaxed()?;
        let (address, bytes) = (self.as_raw(), self.len() * size_of::<T>());
        // SAFETY: the call writes one descriptor, which is then ours alone.
        unsafe {
            descriptor::export(|out| {
                call!(driver.cuMemGetHandleForAddressRange(out, address, bytes, kind, 0))
            })
        }
        .map_err(|error| {
            error.during(format_args!(
                "making a dma-buf of {bytes} bytes at {address:#x}, which must be whole pages"
            ))
        })
    }
}
