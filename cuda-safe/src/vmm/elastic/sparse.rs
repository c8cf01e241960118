//! A range in which any page may have memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;
use rangemap::RangeSet;

use super::bank::{Account, Bank};
use super::sleep::{Sleep, Slumber};
use super::space::Owner;
use crate::context::Patience;
use crate::context::{Cache, Context};
use crate::device::Device;
use crate::error::{CudaResult, refuse};
use crate::memory::{View, ViewMut};
use crate::order::{Resource, Use};
use crate::runtime::ensure_usable;
use crate::util::lock;
use crate::vmm::{MemoryAccess, some_pages, whole_pages};

/// A large range of addresses, whose pages are given memory and lose it one by one. Offsets and
/// sizes count bytes.
///
/// Work on different bytes is independent, so streams can each have a slot of it. Released pages are kept for reuse until
/// [`trim`](Self::trim). Its bookkeeping follows what is mapped, not what is reserved.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::VirtualMemoryPool;
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let mut pool = VirtualMemoryPool::new(stream.context(), 1 << 40)?;
/// let (offset, size) = (1 << 30, 2 * pool.page_size());
/// pool.back(offset, size)?;
/// stream.fill(&mut pool.view_mut::<f32>(offset, size)?, 1.0)?;
/// pool.release(offset, size) // after the fill
/// # }
/// ```
pub struct VirtualMemoryPool {
    owner: Owner,
    bank: Arc<Bank>,
    slumber: Option<Slumber>,
}

/// The figures of a [`VirtualMemoryPool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VirtualPoolUsage {
    /// Bytes of addresses.
    pub capacity: usize,
    /// Bytes taken from the driver: mapped, or cached.
    pub physical_bytes: usize,
    /// Pages that have memory.
    pub mapped_pages: usize,
    /// Bytes that were released, and are kept for reuse.
    pub cached_bytes: usize,
}

impl VirtualMemoryPool {
    /// Reserves `capacity` bytes of addresses, rounded up to pages, with no memory behind them.
    pub fn new(context: &Context, capacity: usize) -> CudaResult<Self> {
        let bank = Bank::new(context, context.raw().page()?, usize::MAX);
        let owner = Owner::new(context, capacity, Some(Account::new(&bank, "", false)))?;
        Ok(Self { owner, bank, slumber: None })
    }

    /// What the offsets and sizes of [`back`](Self::back) and [`release`](Self::release) are
    /// multiples of.
    pub fn page_size(&self) -> usize {
        self.bank.page
    }

    /// Its first address.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.owner.space.address()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.owner.space.context()
    }

    /// Gives memory, with unspecified contents, to pages that have none. It doesn't wait for the
    /// GPU, unless memory has run out. After an error none of them has any.
    pub fn back(&mut self, offset: usize, size: usize) -> CudaResult<()> {
        let (range, usable) = (self.pages(offset, size)?, &self.owner.space.usable);
        if let Some(mapped) = lock(usable).overlapping(&range).next() {
            refuse!(AlreadyMapped, "{size} bytes at {offset} overlap the mapped bytes {mapped:?}");
        }
        self.owner.back(Patience::MayWait, |_| range.clone())?;
        lock(usable).insert(range);
        Ok(())
    }

    /// Takes the memory from pages that all have some, after the work that uses them. It
    /// doesn't wait for that.
    pub fn release(&mut self, offset: usize, size: usize) -> CudaResult<()> {
        let range = self.pages(offset, size).and_then(|_| self.mapped(offset, size))?;
        lock(&self.owner.space.usable).remove(range.clone());
        self.owner.space.release(range);
        Ok(())
    }

    /// Whether all of these bytes have memory.
    pub fn is_mapped(&self, offset: usize, size: usize) -> bool {
        self.mapped(offset, size).is_ok()
    }

    /// The bytes that have memory, as the fewest ranges, in order.
    pub fn mapped_ranges(&self) -> Vec<Range<usize>> {
        lock(&self.owner.space.usable).iter().cloned().collect()
    }

    /// A view of bytes that all have memory.
    pub fn view<T: Pod>(&self, offset: usize, size: usize) -> CudaResult<View<'_, T>> {
        self.owner.view(self.mapped(offset, size)?)
    }

    /// As [`view`](Self::view), to write.
    pub fn view_mut<T: Pod>(&mut self, offset: usize, size: usize) -> CudaResult<ViewMut<'_, T>> {
        self.view(offset, size).map(ViewMut::new)
    }

    /// Writable views of several (offset, size) at once, which must not overlap.
    pub fn views_mut<T: Pod, const N: usize>(
        &mut self,
        parts: [(usize, usize); N],
    ) -> CudaResult<[ViewMut<'_, T>; N]> {
        let (mut taken, mut views) = (RangeSet::new(), Vec::with_capacity(N));
        for (offset, size) in parts {
            let range = self.mapped(offset, size)?;
            if let Some(other) = taken.overlapping(&range).next() {
                refuse!(InvalidValue, "{size} bytes at {offset} overlap the views of {other:?}");
            }
            taken.insert(range.clone());
            let view = self.owner.view(range)?;
            Use::read(&view).prepare_split();
            views.push(ViewMut::new(view));
        }
        Ok(std::array::from_fn(|_| views.remove(0)))
    }

    /// Its figures.
    pub fn usage(&self) -> VirtualPoolUsage {
        let figures = self.bank.figures();
        VirtualPoolUsage {
            capacity: self.owner.space.capacity(),
            physical_bytes: figures.physical,
            mapped_pages: figures.used / self.page_size(),
            cached_bytes: figures.physical - figures.used,
        }
    }

    /// Waits for the work that used the released pages, and gives their memory to the driver.
    pub fn trim(&mut self) -> CudaResult<()> {
        self.bank.trim(self.context(), Patience::MayWait)
    }

    /// As [`VirtualBuffer::sleep`](super::VirtualBuffer::sleep), for every mapped page. Cached
    /// pages go to the driver too.
    pub fn sleep(&mut self, contents: Sleep) -> CudaResult<()> {
        self.owner.sleep(&mut self.slumber, contents).and_then(|()| self.trim())
    }

    /// As [`VirtualBuffer::wake`](super::VirtualBuffer::wake), for the pages that were mapped.
    pub fn wake(&mut self) -> CudaResult<()> {
        self.owner.wake(&mut self.slumber).inspect_err(|_| _ = self.trim())
    }

    /// Whether it is between [`sleep`](Self::sleep) and [`wake`](Self::wake).
    pub fn is_asleep(&self) -> bool {
        self.slumber.is_some()
    }

    /// As [`VirtualBuffer::set_peer_access`](super::VirtualBuffer::set_peer_access).
    #[doc(alias = "cuMemSetAccess")]
    pub fn set_peer_access(&mut self, peer: &Device, access: MemoryAccess) -> CudaResult<()> {
        self.owner.set_peer_access(peer, access)
    }

    fn within(&self, offset: usize, size: usize) -> CudaResult<Range<usize>> {
        ensure_usable().and_then(|()| self.owner.space.ensure_awake())?;
        let capacity = self.owner.space.capacity();
        match offset.checked_add(size) {
            Some(end) if end <= capacity => Ok(offset..end),
            _ => refuse!(InvalidValue, "{size} bytes at {offset} don't fit a pool of {capacity}"),
        }
    }

    fn pages(&self, offset: usize, size: usize) -> CudaResult<Range<usize>> {
        whole_pages("an offset", offset, self.page_size())?;
        some_pages("a size", size, self.page_size())?;
        self.within(offset, size)
    }

    fn mapped(&self, offset: usize, size: usize) -> CudaResult<Range<usize>> {
        let range = self.within(offset, size)?;
        self.owner.space.ensure_backed(self.as_raw() + offset as u64, size).map(|()| range)
    }
}

impl fmt::Debug for VirtualMemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "VirtualMemoryPool({} bytes at {:#x})",
            self.owner.space.capacity(),
            self.as_raw()
        )
    }
}
