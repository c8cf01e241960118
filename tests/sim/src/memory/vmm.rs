//! Virtual memory management. No call here waits: work that loses its memory faults when it runs.

use cuda_sys::{CUmemAccess_flags, CUmemAccessDesc, CUresult};

use super::physical::Registration::{ByAccess, ByMapping, Free};
use super::{DEVICE_ADDRESSES, GRANULARITY, Kind};
use crate::abi::Out;
use crate::state::State;
use crate::status::*;

const MOST_RESERVED: u64 = 1 << 47;

/// The serial since which one device has been able to read, and to write, without a break.
#[derive(Clone, Default)]
pub struct Rights {
    read: Option<u64>,
    write: Option<u64>,
}

impl Rights {
    pub fn allow(&self, write: bool, serial: u64) -> bool {
        (if write { self.write } else { self.read }).is_some_and(|since| since < serial)
    }

    fn set(&mut self, flags: CUmemAccess_flags, now: u64) {
        self.read = (flags.0 & 1 != 0).then_some(self.read.unwrap_or(now));
        self.write = (flags.0 & 2 != 0).then_some(self.write.unwrap_or(now));
    }
}

/// The end of a range of whole granules.
pub(super) fn end_of(address: u64, len: usize) -> Status<u64> {
    valid(len > 0 && (address | len as u64).is_multiple_of(GRANULARITY as u64))?;
    address.checked_add(len as u64).ok_or(INVALID_VALUE)
}

impl State {
    /// The mappings that make up exactly this range.
    fn whole_mappings(&mut self, mut address: u64, len: usize) -> Status<Vec<u64>> {
        let (end, mut starts) = (end_of(address, len)?, Vec::new());
        while address < end {
            let region = self.memory.regions.get(&address).filter(|region| {
                matches!(region.kind, Kind::Mapped { .. }) && address + region.len as u64 <= end
            });
            let Some(region) = region else {
                let problem = format!("the range has no whole mapping at {address:#x}");
                return self.referee.refuse(INVALID_VALUE, problem);
            };
            starts.push(address);
            address += region.len as u64;
        }
        Ok(starts)
    }

    pub fn cuMemAddressReserve(
        &mut self,
        out: Out<u64>,
        len: usize,
        alignment: usize,
        hint: u64,
        flags: u64,
    ) -> Status {
        let end = end_of(hint, len)?;
        valid(flags == 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        require(len.max(alignment) as u64 <= MOST_RESERVED, OUT_OF_MEMORY)?;
        let alignment = alignment.max(GRANULARITY);
        // Only addresses that were never given out can be had: the end of the latest range.
        let unused = DEVICE_ADDRESSES + self.memory.spent;
        let address = if hint == unused && hint.is_multiple_of(alignment as u64) {
            self.memory.spent = end - DEVICE_ADDRESSES;
            hint
        } else {
            self.memory.fresh_addresses(len, alignment)
        };
        self.memory.reservations.insert(address, len);
        out.put(address)
    }

    pub fn cuMemAddressFree(&mut self, address: u64, len: usize) -> Status {
        let problem = if self.memory.reservations.get(&address) != Some(&len) {
            "are not a reservation"
        } else if self.memory.region_in(address, address + len as u64).is_some() {
            "are still mapped"
        } else {
            self.memory.reservations.remove(&address);
            return Ok(());
        };
        self.referee.refuse(INVALID_VALUE, format!("the {len} bytes at {address:#x} {problem}"))
    }

    pub fn cuMemMap(
        &mut self,
        address: u64,
        len: usize,
        offset: usize,
        handle: u64,
        flags: u64,
    ) -> Status {
        let block = self.handle(handle)?;
        let size = self.memory.block(block).bytes.len();
        let end = end_of(address, len)?;
        valid(flags == 0 && len <= size)?;
        require(offset == 0 && len == size, NOT_SUPPORTED)?;
        let reservation = self.memory.reservations.range(..=address).next_back();
        let reserved = reservation.is_some_and(|(&start, &len)| end <= start + len as u64);
        if !reserved || self.memory.region_in(address, end).is_some() {
            let problem = format!("the {len} bytes at {address:#x} are mapped, or not reserved");
            return self.referee.refuse(INVALID_VALUE, problem);
        }
        let physical = self.memory.physical(block);
        match physical.registration {
            Free if physical.is_for_rdma => physical.registration = ByMapping(address),
            ByAccess(_) => return Err(CUresult::CUDA_ERROR_UNKNOWN),
            _ => {}
        }
        let rights = vec![Rights::default(); self.devices.len()];
        self.add_region(address, block, Kind::Mapped { rights });
        Ok(())
    }

    pub fn cuMemUnmap(&mut self, address: u64, len: usize) -> Status {
        for start in self.whole_mappings(address, len)? {
            let physical = self.memory.physical(self.memory.regions[&start].block);
            if [ByMapping(start), ByAccess(start)].contains(&physical.registration) {
                physical.registration = Free;
            }
            self.remove_region(start);
        }
        Ok(())
    }

    pub unsafe fn cuMemSetAccess(
        &mut self,
        address: u64,
        len: usize,
        grants: *const CUmemAccessDesc,
        count: usize,
    ) -> Status {
        valid(!grants.is_null() && count > 0)?;
        // SAFETY: the caller passes this many grants.
        let grants = unsafe { std::slice::from_raw_parts(grants, count) }.iter();
        // The host's own accesses aren't seen, so its rights need no account.
        let host = cuda_sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
        let grants = grants.filter(|grant| grant.location.type_ != host).map(|grant| {
            valid(matches!(grant.flags.0, 0 | 1 | 3))?;
            Ok((self.device_at(grant.location)?, grant.flags))
        });
        let grants = grants.collect::<Status<Vec<_>>>()?;
        for start in self.whole_mappings(address, len)? {
            let physical = self.memory.physical(self.memory.regions[&start].block);
            let opens = grants.iter().any(|(_, flags)| flags.0 != 0);
            physical.registration = match physical.registration {
                Free if opens && physical.is_for_rdma => ByAccess(start),
                ByAccess(at) if at == start && !opens => Free,
                ByAccess(at) if at != start && opens => return Err(CUresult::CUDA_ERROR_UNKNOWN),
                same => same,
            };
            let kind = self.memory.regions.get_mut(&start).map(|region| &mut region.kind);
            if let Some(Kind::Mapped { rights }) = kind {
                for &(device, flags) in &grants {
                    rights[device].set(flags, self.queues.now);
                }
            }
        }
        Ok(())
    }
}
