//! Device memory's way out of the driver and back: through a pool, in stream order.

use std::sync::{Arc, Weak};

use cuda_sys::CUdeviceptr;

use super::frees::Frees;
use super::pool::{Charge, MemoryPool};
use super::release_of;
use super::spare::Spare;
use crate::context::ledger::{Entry, MemoryKind};
use crate::context::{Block, BlockKind, Context};
use crate::error::{CudaResult, call, refuse};
use crate::order::{Located, Pending, Queue, Record, Resource, Use};
use crate::runtime::{ensure_usable, quietly, when_allowed};
use crate::stream::Stream;

const WHAT: &str = "device memory";

pub(in crate::memory) struct Allocation {
    context: Context,
    record: Record,
    pub(in crate::memory) address: CUdeviceptr,
    origin: Origin,
    /// The stream that allocated it.
    home: Weak<Queue>,
    /// It keeps a pool of the caller's until the pool knows of the free.
    charge: Option<Charge>,
    _entry: Entry,
}

#[derive(Clone, Copy)]
enum Origin {
    /// It is empty, or has been given away.
    Nowhere,
    /// The context's pool, or that of the `charge`, gave this many bytes.
    Pool(usize),
    /// The caller gave it.
    Elsewhere,
    /// The device has no pools.
    Plain(Block),
}

impl Allocation {
    #[inline]
    pub(in crate::memory) fn new(stream: &Stream, bytes: usize) -> CudaResult<Self> {
        let context = stream.context();
        if bytes == 0 {
            return Ok(Self::of(stream, (0, Pending::default()), 0, Origin::Nowhere));
        }
        ensure_usable().and_then(|()| context.ensure_fits(bytes, WHAT))?;
        if context.pool()?.is_none() {
            let block = context.allocate(bytes, WHAT, || plain_block(context, bytes))?;
            let memory = (block.address, Pending::default());
            return Ok(Self::of(stream, memory, bytes, Origin::Plain(block)));
        }
        let frees = Frees::of(context)?;
        let memory = match Spare::take(&stream.queue, frees, bytes) {
            Some(spare) => spare,
            None => context.allocate(bytes, WHAT, || frees.allocate(stream, bytes))?,
        };
        Ok(Self::of(stream, memory, bytes, Origin::Pool(bytes)))
    }

    pub(in crate::memory) fn new_in(
        pool: &MemoryPool,
        stream: &Stream,
        bytes: usize,
    ) -> CudaResult<Self> {
        let context = stream.context();
        if context != pool.context() {
            refuse!(InvalidContext, "a stream of {context:?} can't allocate from {pool:?}");
        }
        if bytes == 0 {
            return Self::new(stream, 0);
        }
        let charge = pool.charge(bytes)?;
        context.ensure_fits(bytes, WHAT)?;
        let memory = context.allocate(bytes, WHAT, || pool.frees().allocate(stream, bytes))?;
        let mut allocation = Self::of(stream, memory, bytes, Origin::Pool(bytes));
        allocation.charge = Some(charge);
        Ok(allocation)
    }

    /// Memory at an address, which is ready after some work.
    #[inline]
    fn of(
        stream: &Stream,
        (address, work): (CUdeviceptr, Pending),
        bytes: usize,
        origin: Origin,
    ) -> Self {
        let (context, home) = (stream.context().clone(), Arc::downgrade(&stream.queue));
        let _entry = Entry::new(&context, MemoryKind::Device, address, bytes);
        let record = Record::ready_after(0..bytes, &work);
        Self { context, record, address, origin, home, charge: None, _entry }
    }

    /// The caller's pool that it came from, if any.
    #[cfg(unix)]
    pub(in crate::memory) fn pool(&self) -> Option<&MemoryPool> {
        self.charge.as_ref().map(|charge| &charge.pool)
    }

    /// Whether work in `context` can reach it.
    #[inline]
    pub(in crate::memory) fn is_open_to(&self, context: &Context) -> bool {
        *context == self.context || self.is_granted_to(context)
    }

    #[inline(never)]
    fn is_granted_to(&self, peer: &Context) -> bool {
        match (self.origin, &self.charge) {
            (Origin::Nowhere, _) => true,
            (_, Some(charge)) => charge.is_open_to(peer),
            (Origin::Pool(_) | Origin::Plain(_), None) => self.context.peers().has(peer),
            // It may be from a pool that we know nothing of.
            (Origin::Elsewhere, None) => false,
        }
    }

    /// Takes over memory that is ready once the work now on `stream` has run.
    pub(in crate::memory) fn adopt(
        stream: &Stream,
        address: CUdeviceptr,
        bytes: usize,
    ) -> CudaResult<Self> {
        let context = stream.context();
        let origin = match context.pool()? {
            _ if address == 0 => Origin::Nowhere,
            Some(_) => Frees::of(context).map(|_| Origin::Elsewhere)?,
            None => Origin::Plain(Block::new(BlockKind::Plain, address, bytes)),
        };
        Ok(Self::of(stream, (address, stream.queued_work()?), bytes, origin))
    }
}

#[cold]
fn plain_block(context: &Context, bytes: usize) -> CudaResult<Block> {
    if let Some(block) = context.put_off().reuse(BlockKind::Plain, bytes) {
        return Ok(block);
    }
    let (driver, mut address) = (context.raw().enter_relaxed()?, 0);
    // SAFETY: the call writes one address.
    unsafe { call!(driver.cuMemAlloc_v2(&mut address, bytes)) }?;
    Ok(Block::new(BlockKind::Plain, address, bytes))
}

impl Resource for Allocation {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, self.address)
    }

    fn admit(&self, context: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        if !self.is_open_to(context) {
            refuse!(
                InvalidContext,
                "a stream of {context:?} can't use memory of {:?}: copy it over, or call \
                 `grant_peer_access` on the context or the `MemoryPool` that allocated it",
                self.context
            );
        }
        Ok(self.record())
    }

    fn disown(&mut self) {
        self.origin = Origin::Nowhere;
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (context, address, origin) = (self.context.clone(), self.address, self.origin);
        let (uses, charge) = (self.record.last_uses(), self.charge.take());
        let home = std::mem::take(&mut self.home);
        when_allowed(move || {
            let bytes = match origin {
                Origin::Nowhere => return,
                Origin::Plain(block) => {
                    // SAFETY: the block is ours.
                    return context.retire(uses, unsafe { release_of(block, None) });
                }
                Origin::Pool(bytes) => bytes,
                Origin::Elsewhere => 0,
            };
            quietly("freeing device memory", || {
                let frees = match &charge {
                    Some(charge) => charge.pool.frees(),
                    None => Frees::of(&context)?,
                };
                let (block, home) = (frees.note_dropped(address, bytes), home.upgrade());
                let kept = match &home {
                    Some(home) if charge.is_none() && bytes > 0 => Spare::keep(home, block, uses),
                    _ => Err(uses),
                };
                kept.unwrap_or_else(|uses| frees.free(&context, block, uses, home.as_ref()));
                Ok(())
            });
        });
    }
}
