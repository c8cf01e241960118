//! Passing memory to another process or another device, as a file descriptor.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use bytemuck::Pod;
use cuda_sys::{
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemLocationType, CUmemRangeHandleType,
};

use super::{PhysicalMemoryHandle, some_pages};
use crate::context::Context;
use crate::device::{Device, DeviceAttribute};
use crate::error::{CudaError, CudaResult, call, refuse};
use crate::memory::{Buffer, View};

const FILE_DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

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
        let (driver, mut fd) = (self.context().raw().enter_relaxed()?, -1);
        let out = (&raw mut fd).cast();
        // SAFETY: the call writes one descriptor, which is then ours alone.
        unsafe {
            call!(driver.cuMemExportToShareableHandle(out, self.as_raw(), FILE_DESCRIPTOR, 0))
                .map_err(|error| {
                    error.during("exporting memory, which must be made `shareable`")
                })?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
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
        // The driver takes it as a pointer, and 0 would be null. A duplicate is never below 3.
        let fd =
            (fd.try_clone_to_owned()).map_err(|error| CudaError::io(error, "importing memory"))?;
        let (shared, mut made) =
            (ptr::without_provenance_mut(fd.as_raw_fd() as usize), CUmemAllocationProp::default());
        // SAFETY: the calls write a handle, which is then ours, and its properties. The driver
        // refuses to map more than the handle has.
        let mut handle = unsafe {
            call!(driver.cuMemImportFromShareableHandle(&mut raw, shared, FILE_DESCRIPTOR))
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
        let (driver, mut fd) = (context.raw().enter_relaxed()?, -1);
        let (out, address, bytes) =
            ((&raw mut fd).cast(), self.as_raw(), self.len() * size_of::<T>());
        // SAFETY: the call writes one descriptor, which is then ours alone.
        unsafe {
            call!(driver.cuMemGetHandleForAddressRange(out, address, bytes, kind, 0)).map_err(|error| {
                error.during(format_args!("making a dma-buf of {bytes} bytes at {address:#x}, which must be whole pages"))
            })?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }
}
