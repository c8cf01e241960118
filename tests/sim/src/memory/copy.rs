//! The calls that queue one copy.

use std::ffi::c_void;

use cuda_sys::{CUDA_MEMCPY3D, CUmemorytype};

use super::transfer::End;
use super::{DEVICE_ADDRESSES, Kind, Place, Transfer};
use crate::device::MAX_PITCH;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::Op;

/// The fields that describe one end of a pitched copy.
struct Side {
    kind: CUmemorytype,
    host: *const c_void,
    device: u64,
    corner: [usize; 3],
    pitch: usize,
    height: usize,
}

impl State {
    /// What unified addressing makes of an address.
    pub(super) fn place(&self, address: u64) -> Place {
        let mut freed = self.memory.quarantine.iter();
        let tracked = address == 0
            || address >= DEVICE_ADDRESSES
            || self.memory.region_at(address).is_some()
            || freed.any(|(start, bytes)| address.wrapping_sub(*start) < bytes.len() as u64);
        if tracked { Place::Tracked(address) } else { Place::Pageable(address) }
    }

    fn end(&self, side: Side, copy: &CUDA_MEMCPY3D) -> Status<End> {
        let [x, y, z, pitch, height] =
            [side.corner[0], side.corner[1], side.corner[2], side.pitch, side.height]
                .map(|n| n as u128);
        let [right, bottom, back] = [(x, copy.WidthInBytes), (y, copy.Height), (z, copy.Depth)]
            .map(|(start, len)| start + len as u128);
        // A pitch or a height may be left out where it wouldn't be used.
        valid(side.pitch <= MAX_PITCH && (pitch >= right || pitch == 0 && bottom.max(back) <= 1))?;
        valid(height >= bottom || height == 0 && back <= 1)?;
        let base = match side.kind {
            CUmemorytype::CU_MEMORYTYPE_HOST => side.host.expose_provenance() as u64,
            CUmemorytype::CU_MEMORYTYPE_DEVICE | CUmemorytype::CU_MEMORYTYPE_UNIFIED => side.device,
            CUmemorytype::CU_MEMORYTYPE_ARRAY => return Err(NOT_SUPPORTED),
            _ => return Err(INVALID_VALUE),
        };
        let slice = pitch * height;
        let reach =
            back.saturating_mul(slice).saturating_add(base as u128 + bottom * pitch + right);
        valid(base != 0 && reach <= u64::MAX as u128)?;
        let first = base + (z * slice + y * pitch + x) as u64;
        let place = match side.kind {
            CUmemorytype::CU_MEMORYTYPE_DEVICE => Place::Tracked(first),
            CUmemorytype::CU_MEMORYTYPE_HOST if first >= DEVICE_ADDRESSES => {
                return Err(INVALID_VALUE);
            }
            _ => self.place(first),
        };
        Ok(End { place, strides: [pitch as u64, slice as u64] })
    }

    pub fn pitched(&self, copy: &CUDA_MEMCPY3D) -> Status<Transfer> {
        valid(copy.srcLOD == 0 && copy.dstLOD == 0)?;
        valid(copy.reserved0.is_null() && copy.reserved1.is_null())?;
        let (width, height, depth) = (copy.WidthInBytes, copy.Height, copy.Depth);
        if [width, height, depth].contains(&0) {
            return Ok(Transfer::linear(Place::Tracked(0), Place::Tracked(0), 0));
        }
        let from = Side {
            kind: copy.srcMemoryType,
            host: copy.srcHost,
            device: copy.srcDevice,
            corner: [copy.srcXInBytes, copy.srcY, copy.srcZ],
            pitch: copy.srcPitch,
            height: copy.srcHeight,
        };
        let to = Side {
            kind: copy.dstMemoryType,
            host: copy.dstHost,
            device: copy.dstDevice,
            corner: [copy.dstXInBytes, copy.dstY, copy.dstZ],
            pitch: copy.dstPitch,
            height: copy.dstHeight,
        };
        Ok(Transfer { to: self.end(to, copy)?, from: self.end(from, copy)?, width, height, depth })
    }

    /// # Safety
    ///
    /// The rows of a pageable end are valid until this returns.
    unsafe fn copy(&mut self, mut copy: Transfer, stream: Id) -> Status {
        let (stream, context) = self.stream(stream)?;
        if copy.is_empty() {
            return Ok(());
        }
        require(!copy.is_pageable() || !self.is_capturing(stream), NOT_SUPPORTED)?;
        let spans_mappings = |end: &End| {
            let Place::Tracked(at) = end.place else { return false };
            self.memory.region_at(at).is_some_and(|(start, region)| {
                let beyond = (at - start) as usize + copy.width > region.len;
                beyond && matches!(region.kind, Kind::Mapped { .. })
            })
        };
        // Only with a context current does the driver look past the first mapping.
        if (spans_mappings(&copy.to) || spans_mappings(&copy.from)) && self.current().is_err() {
            return self.healthy(context).and(Err(INVALID_VALUE));
        }
        self.check_transfers(&self.next_actor(stream), std::slice::from_ref(&copy))?;
        // SAFETY: the caller vouches for the source.
        unsafe { copy.stage() };
        let waits = copy.is_pageable();
        self.submit(stream, Op::Copy(copy))?;
        if waits {
            self.run_until(&self.frontier(stream));
        }
        self.healthy(context)
    }

    pub unsafe fn cuMemcpy3DAsync_v2(&mut self, copy: &CUDA_MEMCPY3D, stream: Id) -> Status {
        // SAFETY: the caller vouches for whichever ends are its own memory.
        unsafe { self.copy(self.pitched(copy)?, stream) }
    }

    pub unsafe fn cuMemcpyAsync(&mut self, to: u64, from: u64, len: usize, stream: Id) -> Status {
        // SAFETY: the caller vouches for whichever ends are its own memory.
        unsafe { self.copy(Transfer::linear(self.place(to), self.place(from), len), stream) }
    }

    pub unsafe fn cuMemcpyHtoDAsync_v2(
        &mut self,
        to: u64,
        from: *const c_void,
        len: usize,
        stream: Id,
    ) -> Status {
        let from = self.place(from.expose_provenance() as u64);
        // SAFETY: the caller vouches for the source.
        unsafe { self.copy(Transfer::linear(Place::Tracked(to), from, len), stream) }
    }

    pub unsafe fn cuMemcpyDtoHAsync_v2(
        &mut self,
        to: *mut c_void,
        from: u64,
        len: usize,
        stream: Id,
    ) -> Status {
        let to = self.place(to.expose_provenance() as u64);
        // SAFETY: the caller vouches for the destination.
        unsafe { self.copy(Transfer::linear(to, Place::Tracked(from), len), stream) }
    }

    pub fn cuMemcpyDtoDAsync_v2(&mut self, to: u64, from: u64, len: usize, stream: Id) -> Status {
        // SAFETY: neither end is pageable.
        unsafe {
            self.copy(Transfer::linear(Place::Tracked(to), Place::Tracked(from), len), stream)
        }
    }
}
