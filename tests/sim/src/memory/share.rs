//! Physical memory as a file descriptor, which the simulator of another process can import.
//!
//! The first export moves a block into a file in memory: its bytes, a signature and its device.

use std::ffi::c_void;

use cuda_sys::CUmemAllocationHandleType;

use super::physical::FILE;
use crate::abi::Out;
use crate::state::State;
use crate::status::*;

impl State {
    pub unsafe fn cuMemExportToShareableHandle(
        &mut self,
        out: *mut c_void,
        handle: u64,
        kind: CUmemAllocationHandleType,
        flags: u64,
    ) -> Status {
        let block = self.handle(handle)?;
        valid(!out.is_null() && flags == 0 && kind.0 != 0)?;
        require(kind == FILE, NOT_SUPPORTED)?;
        let descriptor = self.export(block)?;
        // SAFETY: for this kind, the caller gives a place for an integer.
        unsafe { out.cast::<i32>().write(descriptor) };
        Ok(())
    }

    pub unsafe fn cuMemImportFromShareableHandle(
        &mut self,
        out: Out<u64>,
        shared: *mut c_void,
        kind: CUmemAllocationHandleType,
    ) -> Status {
        valid(kind.0 != 0)?;
        require(kind == FILE, NOT_SUPPORTED)?;
        let descriptor = i32::try_from(shared.addr()).map_err(|_| INVALID_VALUE)?;
        // SAFETY: the caller keeps the descriptor open through the call.
        let block = unsafe { self.import(descriptor) }?;
        out.put(self.add_handle(block))
    }
}

#[cfg(not(target_os = "linux"))]
impl State {
    fn export(&mut self, _: crate::state::Id) -> Status<i32> {
        Err(NOT_SUPPORTED)
    }

    unsafe fn import(&mut self, _: i32) -> Status<crate::state::Id> {
        Err(NOT_SUPPORTED)
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, Write};
    use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd};
    use std::os::unix::fs::{FileExt, MetadataExt};

    use cuda_sys::CUresult;
    use memmap2::MmapOptions;

    use crate::memory::backing::Backing;
    use crate::memory::physical::{Physical, Registration};
    use crate::memory::{Block, Bytes};
    use crate::state::{Id, State};
    use crate::status::*;

    const SIGNATURE: u64 = u64::from_ne_bytes(*b"cuda-sim");
    const HOST: u64 = u64::MAX;

    fn system(_: io::Error) -> CUresult {
        CUresult::CUDA_ERROR_OPERATING_SYSTEM
    }

    fn map(file: &File, len: usize) -> Status<Bytes> {
        let mapping = MmapOptions::new().len(len).map_raw(file).map_err(|_| OUT_OF_MEMORY)?;
        Ok(Bytes::over(Backing::Mapped(mapping), len))
    }

    fn save(bytes: &mut Bytes, device: Option<usize>) -> io::Result<File> {
        // SAFETY: the name is a C string, and a new descriptor has no other owner.
        let mut file = unsafe {
            match libc::memfd_create(c"cuda-safe-sim".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.write_all(bytes.slice(0..bytes.len()))?;
        file.write_all(bytemuck::bytes_of(&[SIGNATURE, device.map_or(HOST, |n| n as u64)]))?;
        Ok(file)
    }

    /// The length and the device of the block in `file`.
    fn describe(file: &File) -> Option<(usize, Option<usize>)> {
        let mut trailer = [0u64; 2];
        let len = file.metadata().ok()?.len().checked_sub(size_of_val(&trailer) as u64)?;
        file.read_exact_at(bytemuck::bytes_of_mut(&mut trailer), len).ok()?;
        let [signature, device] = trailer;
        (signature == SIGNATURE)
            .then_some((len as usize, (device != HOST).then_some(device as usize)))
    }

    fn identity(file: &File) -> Option<(u64, u64)> {
        file.metadata().ok().map(|about| (about.dev(), about.ino()))
    }

    impl State {
        pub(super) fn export(&mut self, block: Id) -> Status<i32> {
            let Block { bytes, physical, .. } = self.memory.block(block);
            let physical = physical.as_mut().filter(|it| it.exportable).ok_or(INVALID_VALUE)?;
            let file = match &mut physical.file {
                Some(file) => file,
                none => {
                    let file = save(bytes, physical.device).map_err(system)?;
                    *bytes = map(&file, bytes.len())?;
                    none.insert(file)
                }
            };
            Ok(file.try_clone().map_err(system)?.into_raw_fd())
        }

        /// # Safety
        ///
        /// The descriptor is open.
        pub(super) unsafe fn import(&mut self, descriptor: i32) -> Status<Id> {
            // SAFETY: the caller vouches for it, and it is only duplicated.
            let own = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
            let file = File::from(own.map_err(system)?);
            let (len, device) = describe(&file).ok_or(INVALID_VALUE)?;
            require(device.is_none_or(|device| device < self.devices.len()), NOT_SUPPORTED)?;
            let wanted = identity(&file);
            let known = self.memory.blocks.iter().find(|(_, block)| {
                let file = block.physical.as_ref().and_then(|physical| physical.file.as_ref());
                file.is_some_and(|file| identity(file) == wanted)
            });
            if let Some((&block, _)) = known {
                return Ok(block);
            }
            let block = self.add_block(map(&file, len)?, None)?;
            let (is_for_rdma, registration) = (device.is_some(), Registration::Free);
            let physical =
                Physical { device, exportable: true, file: Some(file), is_for_rdma, registration };
            self.memory.block(block).physical = Some(physical);
            Ok(block)
        }
    }
}
