//! Memory pools, and allocation in stream order.
//!
//! A pool is only figures: each allocation has a block and addresses of its own.

use std::collections::BTreeMap;
use std::ffi::c_void;

use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType, CUmemPool_attribute as Attribute,
    CUmemPoolProps, CUmemoryPool,
};

use super::{Access, Engine, GRANULARITY, Kind};
use crate::abi::Out;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::{Actor, Op};

#[derive(Default)]
pub struct Pool {
    pub default: bool,
    /// A destroyed pool stays until its last allocation is freed.
    pub destroyed: bool,
    /// The other devices whose kernels may reach it.
    pub open_to: Vec<usize>,
    device: usize,
    max_size: Option<usize>,
    threshold: usize,
    used: usize,
    used_high: usize,
    reserved: usize,
    reserved_high: usize,
    /// The queued frees, by address, whose bytes later allocations haven't all taken over.
    spare: BTreeMap<u64, Spare>,
    /// The bytes taken over from each queued free, by address.
    reused: BTreeMap<u64, usize>,
}

struct Spare {
    stream: Id,
    serial: u64,
    len: usize,
}

impl Pool {
    pub fn default_of(device: usize) -> Self {
        Self { default: true, device, ..Self::default() }
    }

    /// What an allocation of `len` bytes can take from the queued frees that `actor` comes after.
    fn reusable(&self, actor: &Actor, mut len: usize) -> Vec<(u64, usize)> {
        let earlier =
            self.spare.iter().filter(|(_, free)| actor.waits_for(free.stream, free.serial));
        let shares = earlier.map_while(|(&address, free)| {
            let share = free.len.min(len);
            len -= share;
            (share > 0).then_some((address, share))
        });
        shares.collect()
    }

    fn take_over(&mut self, address: u64, share: usize) {
        *self.reused.entry(address).or_default() += share;
        self.spare.entry(address).and_modify(|free| free.len -= share);
        if self.spare[&address].len == 0 {
            self.spare.remove(&address);
        }
    }

    /// Gives up what isn't in use, down to `keep` bytes, and returns how much that was.
    fn trim(&mut self, keep: usize) -> usize {
        let kept = keep.clamp(self.used, self.reserved).next_multiple_of(GRANULARITY);
        std::mem::replace(&mut self.reserved, kept) - kept
    }
}

impl State {
    fn pool(&mut self, id: Id) -> Status<&mut Pool> {
        match self.pools.get_mut(&id) {
            Some(pool) if !pool.destroyed => Ok(pool),
            _ => self.referee.refuse(INVALID_VALUE, format!("pool {id} is destroyed or unknown")),
        }
    }

    /// What a synchronisation does to pools.
    pub fn release_pool_surplus(&mut self) {
        for pool in self.pools.values_mut() {
            self.devices[pool.device].taken -= pool.trim(pool.threshold);
        }
    }

    pub(super) fn return_to_pool(&mut self, id: Id, address: u64, len: usize) {
        let Some(pool) = self.pools.get_mut(&id) else { return };
        pool.spare.remove(&address);
        pool.used -= len - pool.reused.remove(&address).unwrap_or(0);
        self.reap_pool(id);
    }

    fn reap_pool(&mut self, id: Id) {
        let Some(pool) = self.pools.get_mut(&id).filter(|pool| pool.destroyed) else { return };
        self.devices[pool.device].taken -= pool.trim(0);
        if pool.used == 0 {
            self.pools.remove(&id);
        }
    }

    pub fn run_allocate(&mut self, actor: &Actor, address: u64) {
        let kind = self.memory.regions.get_mut(&address).map(|region| &mut region.kind);
        if let Some(Kind::Pooled { allocated, .. }) = kind {
            *allocated = Some(actor.stamp(self.queues.now));
        }
    }

    pub fn run_free(&mut self, actor: &Actor, address: u64) {
        let Some(len) = self.memory.regions.get(&address).map(|region| region.len) else { return };
        let (what, engine) = ("a free", Engine::Copy);
        // The region is there, so this can report a race but can't fault.
        _ = self.touch(Access { actor, what, engine, address, len, write: true });
        self.remove_region(address);
    }

    pub fn cuMemPoolCreate(&mut self, out: Out<CUmemoryPool>, wanted: &CUmemPoolProps) -> Status {
        require(self.machine.memory_pools, NOT_SUPPORTED)?;
        let device = self.device_at(wanted.location)?;
        valid(wanted.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
        valid(wanted.reserved == [0; 56] && wanted.win32SecurityAttributes.is_null())?;
        valid(wanted.maxSize == 0 || self.machine.version >= 12020)?;
        require(wanted.handleTypes.0 == 0, NOT_SUPPORTED)?;
        let (id, max_size) = (self.new_id(), Some(wanted.maxSize).filter(|&size| size > 0));
        self.pools.insert(id, Pool { device, max_size, ..Pool::default() });
        out.put(id.raw())
    }

    pub fn cuMemPoolDestroy(&mut self, id: Id) -> Status {
        let pool = self.pool(id)?;
        valid(!pool.default)?;
        pool.destroyed = true;
        let used = pool.used;
        self.reap_pool(id);
        if used > 0 {
            // The driver accepts this, and can crash in a later allocation from another pool.
            _ = self.referee.refuse::<()>(SUCCESS, format!("pool {id} still has {used} bytes out"));
        }
        Ok(())
    }

    fn pool_with(&mut self, id: Id, attribute: Attribute, value: *mut c_void) -> Status<&mut Pool> {
        let known = if self.machine.version >= 11030 { 8 } else { 4 };
        valid(!value.is_null() && (1..=known).contains(&attribute.0))?;
        self.pool(id)
    }

    pub unsafe fn cuMemPoolGetAttribute(
        &mut self,
        id: Id,
        attribute: Attribute,
        out: *mut c_void,
    ) -> Status {
        let pool = self.pool_with(id, attribute, out)?;
        let value = match attribute {
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.threshold,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => pool.reserved_high,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH => pool.used_high,
            _ => return Err(NOT_SUPPORTED),
        };
        // SAFETY: each of these attributes is a 64-bit integer.
        unsafe { out.cast::<u64>().write(value as u64) };
        Ok(())
    }

    pub unsafe fn cuMemPoolSetAttribute(
        &mut self,
        id: Id,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Status {
        let pool = self.pool_with(id, attribute, value)?;
        require(attribute.0 >= Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD.0, NOT_SUPPORTED)?;
        // SAFETY: from the threshold on, each attribute is a 64-bit integer.
        match (attribute, unsafe { value.cast::<u64>().read() }) {
            (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, len) => pool.threshold = len as usize,
            (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0) => pool.reserved_high = pool.reserved,
            (Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0) => pool.used_high = pool.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    pub fn cuMemPoolSetAccess(&mut self, id: Id, grant: &CUmemAccessDesc, count: usize) -> Status {
        let gives_all = grant.flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        require(count == 1 && gives_all, NOT_SUPPORTED)?;
        let (peer, own) = (self.device_at(grant.location)?, self.pool(id)?.device);
        if peer != own && self.link(peer, own).is_none() {
            return self.referee.refuse(INVALID_DEVICE, format!("{peer} can't reach device {own}"));
        }
        self.pool(id).map(|pool| pool.open_to.push(peer))
    }

    pub fn cuMemPoolTrimTo(&mut self, id: Id, keep: usize) -> Status {
        let pool = self.pool(id)?;
        // The driver's rounding overflows.
        let keep = keep.checked_next_multiple_of(2 << 20).map_or(0, |_| keep);
        let (device, released) = (pool.device, pool.trim(keep));
        self.devices[device].taken -= released;
        Ok(())
    }

    pub fn cuMemAllocAsync(&mut self, out: Out<u64>, len: usize, stream: Id) -> Status {
        let (_, context) = self.stream(stream)?;
        let pool = self.devices[self.contexts[&context].device].default_pool;
        self.cuMemAllocFromPoolAsync(out, len, pool, stream)
    }

    pub fn cuMemAllocFromPoolAsync(
        &mut self,
        out: Out<u64>,
        len: usize,
        id: Id,
        stream: Id,
    ) -> Status {
        let (stream, context) = self.stream(stream)?;
        self.no_other_current(context)?;
        require(self.machine.memory_pools, NOT_SUPPORTED)?;
        if self.is_capturing(stream) {
            let problem = format!("it would add an allocation node to the capture of {stream}");
            return self.referee.refuse(NOT_SUPPORTED, problem);
        }
        self.forbidden_in_capture()?;
        self.follow_legacy_rules(stream)?;
        self.run_frees_that_wait_for_nothing();
        let (actor, memory) = (self.next_actor(stream), self.machine.memory);
        let pool = self.pool(id)?;
        if len == 0 {
            return out.put(0);
        }
        require(len <= memory, OUT_OF_MEMORY)?;
        let shares = pool.reusable(&actor, len);
        let used = pool.used + len - shares.iter().map(|(_, share)| share).sum::<usize>();
        require(pool.max_size.is_none_or(|most| used <= most), OUT_OF_MEMORY)?;
        let reserved = pool.reserved.max(used.next_multiple_of(GRANULARITY));
        let (device, growth) = (pool.device, reserved - pool.reserved);
        self.charge(device, growth)?;

        let pool = self.pool(id)?;
        shares.into_iter().for_each(|(address, share)| pool.take_over(address, share));
        (pool.used, pool.used_high) = (used, pool.used_high.max(used));
        (pool.reserved, pool.reserved_high) = (reserved, pool.reserved_high.max(reserved));
        let kind = Kind::Pooled { context, pool: id, device, allocated: None };
        let address = self.allocate(len, None, kind)?;
        self.submit(stream, Op::Allocate { address })?;
        out.put(address)
    }

    pub fn cuMemFreeAsync(&mut self, address: u64, stream: Id) -> Status {
        let (stream, _) = self.stream(stream)?;
        require(self.machine.memory_pools, NOT_SUPPORTED)?;
        if address == 0 {
            return Ok(());
        }
        if self.is_capturing(stream) {
            let problem = format!("the capture of stream {stream} didn't allocate {address:#x}");
            return self.referee.refuse(INVALID_VALUE, problem);
        }
        self.forbidden_in_capture()?;
        require(!self.is_managed(address), NOT_SUPPORTED)?;
        self.freeable(address, |kind| matches!(kind, Kind::Plain { .. } | Kind::Pooled { .. }))?;
        self.submit(stream, Op::Free { address })?;
        if let Some(region) = self.memory.regions.get_mut(&address) {
            region.freeing = true;
            if let Kind::Pooled { pool, .. } = region.kind {
                let spare = Spare { stream, serial: self.queues.now, len: region.len };
                self.pools.entry(pool).and_modify(|pool| _ = pool.spare.insert(address, spare));
            }
        }
        Ok(())
    }
}
