//! Three ways to keep a cache whose final length isn't known. Lengths count words.

use cuda_safe::prelude::*;
use cuda_safe::{MemoryPool, PointerTable, SharedMemoryPool, Tenant, VirtualBuffer};

use crate::common::Outcome;
use crate::trace::{MIB, MODELS};

/// What a background thread keeps mapped beyond the end of each cache that grows in place.
pub const MAP_AHEAD: usize = 2 * MIB;

/// Each cache has addresses for the longest sequence, and pages only for the tokens so far. The
/// models are tenants of one pool, so a page that one gives up goes to whichever needs it next.
pub struct InPlace {
    pool: SharedMemoryPool,
    tenants: Vec<Tenant>,
    trimmed: bool,
}

impl InPlace {
    pub fn new(context: &Context, budget: usize) -> CudaResult<Self> {
        let pool = SharedMemoryPool::new(context, budget)?;
        let tenants = MODELS.iter().map(|model| pool.register(model.name));
        Ok(Self { tenants: tenants.collect::<CudaResult<_>>()?, pool, trimmed: false })
    }

    /// Gives a finished request's pages to the driver, where the pool would keep them for the next.
    pub fn trimmed(self) -> Self {
        Self { trimmed: true, ..self }
    }
}

impl Caches for InPlace {
    type Cache = VirtualBuffer<u32>;

    fn open(&self, seat: Seat, model: usize, max_len: usize) -> CudaResult<Self::Cache> {
        let mut cache = self.tenants[model].buffer(max_len)?;
        cache.set_map_ahead(MAP_AHEAD)?;
        seat.table.follow(seat.slot, &mut cache)?;
        Ok(cache)
    }

    fn grow(&self, _: Seat, cache: &mut Self::Cache, len: usize) -> CudaResult<()> {
        cache.resize(len) // Nothing moves, and the next replay sees the new length.
    }

    fn close(&self, cache: Self::Cache) -> CudaResult<()> {
        drop(cache);
        if self.trimmed { self.pool.trim() } else { Ok(()) }
    }

    fn physical(&self) -> CudaResult<Physical> {
        let usage = self.pool.usage();
        Ok(Physical { now: usage.used + usage.cached, peak: usage.peak_physical })
    }

    fn check(&self, in_use: usize, sequences: usize) -> Outcome {
        let usage = self.pool.usage();
        let bound = in_use + sequences * (self.pool.page_size() + MAP_AHEAD);
        let bounded = if self.trimmed { usage.used + usage.cached } else { usage.used };
        if bounded > bound || usage.peak_physical > usage.budget {
            return Err(format!("{sequences} sequences use {in_use} bytes, but {usage:?}").into());
        }
        Ok(())
    }
}

/// Each cache has memory for the longest sequence from the start.
pub struct Reserving(MemoryPool);

impl Reserving {
    pub fn new(context: &Context) -> CudaResult<Self> {
        MemoryPool::new(context).map(Self)
    }
}

impl Caches for Reserving {
    type Cache = DeviceBuffer<u32>;

    fn open(&self, seat: Seat, _: usize, max_len: usize) -> CudaResult<Self::Cache> {
        DeviceBuffer::alloc_in(&self.0, seat.stream, max_len)
    }

    fn grow(&self, seat: Seat, cache: &mut Self::Cache, len: usize) -> CudaResult<()> {
        seat.table.set_mut(seat.slot, &mut cache.slice_mut(..len)?)
    }

    fn physical(&self) -> CudaResult<Physical> {
        Physical::of(&self.0)
    }
}

/// A cache that is full moves to a buffer whose length is the next power of two.
pub struct Copying(MemoryPool);

impl Copying {
    pub fn new(context: &Context) -> CudaResult<Self> {
        MemoryPool::new(context).map(Self)
    }
}

impl Caches for Copying {
    type Cache = DeviceBuffer<u32>;

    fn open(&self, seat: Seat, _: usize, _: usize) -> CudaResult<Self::Cache> {
        DeviceBuffer::alloc_in(&self.0, seat.stream, 0)
    }

    fn grow(&self, seat: Seat, cache: &mut Self::Cache, len: usize) -> CudaResult<()> {
        if len > cache.len() {
            let mut larger = DeviceBuffer::alloc_in(&self.0, seat.stream, len.next_power_of_two())?;
            seat.stream.copy(&mut larger.slice_mut(..cache.len())?, cache)?;
            *cache = larger;
        }
        seat.table.set_mut(seat.slot, &mut cache.slice_mut(..len)?)
    }

    fn physical(&self) -> CudaResult<Physical> {
        Physical::of(&self.0)
    }
}

/// A sequence's place in the batch.
pub struct Seat<'a> {
    pub stream: &'a Stream,
    pub table: &'a mut PointerTable<u32>,
    pub slot: usize,
}

/// What the server asks of each way.
pub trait Caches {
    type Cache;

    /// A cache for a new request to one of [`MODELS`].
    fn open(&self, seat: Seat, model: usize, max_len: usize) -> CudaResult<Self::Cache>;

    /// Makes the seat show `len` words, and keeps those that the cache has.
    fn grow(&self, seat: Seat, cache: &mut Self::Cache, len: usize) -> CudaResult<()>;

    fn close(&self, cache: Self::Cache) -> CudaResult<()> {
        drop(cache);
        Ok(())
    }

    fn physical(&self) -> CudaResult<Physical>;

    /// Fails if it has more memory than it promises for so many bytes of tokens.
    fn check(&self, _in_use: usize, _sequences: usize) -> Outcome {
        Ok(())
    }
}

/// The bytes that a pool has from the driver, with those that it keeps for reuse.
pub struct Physical {
    pub now: usize,
    pub peak: usize,
}

impl Physical {
    fn of(pool: &MemoryPool) -> CudaResult<Self> {
        pool.usage().map(|usage| Self { now: usage.reserved, peak: usage.peak_reserved })
    }
}
