//! A buffer that grows and shrinks in place.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::ahead::Ahead;
use super::bank::Account;
use super::sleep::{Sleep, Slumber};
use super::space::Owner;
use crate::context::Context;
use crate::context::Patience;
use crate::device::Device;
use crate::error::{CudaResult, refuse};
use crate::memory::{Buffer, Span, Spanned, Writable, buffer_argument, bytes_of};
use crate::runtime::is_forked;
use crate::util::lock;
use crate::vmm::MemoryAccess;

/// Elements in the GPU's memory whose number can change, with no copy and no change of address.
///
/// It reserves addresses for its whole capacity, which costs no memory, and maps pages as it grows.
/// However many pages it has, using it costs what using a [`DeviceBuffer`](crate::DeviceBuffer)
/// does. A graph that has used it can be replayed whenever the elements that it used exist.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::VirtualBuffer;
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let mut keys = VirtualBuffer::<f32>::new(stream.context(), 1 << 32)?;
/// keys.set_map_ahead(8 << 20)?;
/// for token in 0..1000 {
///     keys.resize((token + 1) * 4096)?;
///     stream.fill(&mut keys.slice_mut(token * 4096..)?, 0.5)?;
/// }
/// keys.resize(0) // the fills still get their pages
/// # }
/// ```
pub struct VirtualBuffer<T: Pod> {
    /// It is dropped first, so that the thread lets go before the owner does.
    ahead: Option<(Ahead, usize)>,
    owner: Owner,
    len: usize,
    capacity: usize,
    slumber: Option<Slumber>,
    elements: PhantomData<T>,
}

impl<T: Pod> VirtualBuffer<T> {
    /// An empty buffer that can grow to `capacity` elements.
    pub fn new(context: &Context, capacity: usize) -> CudaResult<Self> {
        Self::drawing_on(context, capacity, None)
    }

    pub(super) fn drawing_on(
        context: &Context,
        capacity: usize,
        account: Option<Arc<Account>>,
    ) -> CudaResult<Self> {
        let owner = Owner::new(context, bytes_of::<T>(capacity)?, account)?;
        Ok(Self { ahead: None, owner, len: 0, capacity, slumber: None, elements: PhantomData })
    }

    /// The most elements that it can have.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The memory behind it, less any that is on its way out.
    pub fn physical_bytes(&self) -> usize {
        self.owner.space.physical_bytes()
    }

    /// Sets the number of its elements. Those that stay keep their values, and new ones have
    /// unspecified values. After an error it is as it was.
    ///
    /// It doesn't wait for the GPU, unless memory has run out. Pages that a shrink frees go back
    /// at once if their work has ended, and else at a later shrink, allocation or
    /// [`trim`](Context::trim). Memory is mapped in pieces of up to 64 MiB, as large as the growth was,
    /// and a piece stays while any of it is needed.
    pub fn resize(&mut self, len: usize) -> CudaResult<()> {
        let space = &*self.owner.space;
        space.ensure_changeable()?;
        if len > self.capacity {
            refuse!(
                InvalidValue,
                "a buffer of capacity {} can't grow to {len} elements: reserve more when it is \
                 made",
                self.capacity
            );
        }
        let (before, bytes) = (self.len * size_of::<T>(), len * size_of::<T>());
        if bytes < before {
            lock(&space.usable).remove(bytes..before);
            self.len = len;
            self.release_excess();
            return Ok(());
        }
        let needed = bytes.next_multiple_of(space.page);
        if needed > space.physical_bytes() {
            self.owner.back(Patience::MayWait, |backed| backed..needed)?;
        }
        lock(&space.usable).insert(before..bytes);
        self.len = len;
        self.map_ahead();
        Ok(())
    }

    /// Has a background thread keep `bytes`, rounded up to pages, mapped beyond its end. Growth
    /// that stays within them makes no driver call. At first there are none.
    pub fn set_map_ahead(&mut self, bytes: usize) -> CudaResult<()> {
        let space = &*self.owner.space;
        space.ensure_changeable()?;
        let bytes = bytes.min(space.capacity()).next_multiple_of(space.page);
        self.ahead = match self.ahead.take() {
            _ if bytes == 0 => None,
            Some((ahead, _)) => Some((ahead, bytes)),
            None => Some((Ahead::new(&self.owner)?, bytes)),
        };
        self.release_excess();
        self.map_ahead();
        Ok(())
    }

    /// Waits for the work that uses it, and gives all its memory back: to the driver or, if it is a
    /// [tenant's](super::Tenant), to the pool. It keeps its address and length, and any use, resize
    /// or replay is refused until it [wakes](Self::wake). After an error it is as it was.
    pub fn sleep(&mut self, contents: Sleep) -> CudaResult<()> {
        self.ahead.iter().for_each(|(ahead, _)| ahead.pause());
        self.owner.sleep(&mut self.slumber, contents).inspect_err(|_| self.map_ahead())
    }

    /// Gets memory again, with any contents that were parked. Graphs from before work again. After
    /// an error, such as too little memory, it is still asleep and has lost nothing.
    pub fn wake(&mut self) -> CudaResult<()> {
        self.owner.wake(&mut self.slumber).map(|()| self.map_ahead())
    }

    /// Whether it is between [`sleep`](Self::sleep) and [`wake`](Self::wake).
    pub fn is_asleep(&self) -> bool {
        self.slumber.is_some()
    }

    /// Sets what another GPU may do with it, now and as it grows. Taking a right away first waits
    /// for the work that uses it.
    #[doc(alias = "cuMemSetAccess")]
    pub fn set_peer_access(&mut self, peer: &Device, access: MemoryAccess) -> CudaResult<()> {
        self.owner.set_peer_access(peer, access)
    }

    /// A function that gives its size in bytes, whenever it is called.
    pub(crate) fn bytes_now(&self) -> impl Fn() -> usize + Send + Sync + use<T> {
        let space = Arc::clone(&self.owner.space);
        move || lock(&space.usable).first().map_or(0, |all| all.end)
    }

    /// The bytes that should have memory, which is also told to the thread.
    #[inline]
    fn aim(&self) -> usize {
        let (space, ahead) = (&*self.owner.space, self.ahead.as_ref());
        let needed = (self.len * size_of::<T>()).next_multiple_of(space.page);
        let wanted = space.capacity().min(needed + ahead.map_or(0, |&(_, bytes)| bytes));
        ahead.inspect(|(ahead, _)| ahead.aim(wanted));
        wanted
    }

    #[inline]
    fn map_ahead(&self) {
        if let Some((ahead, _)) = &self.ahead
            && !self.is_asleep()
            && !is_forked()
            && self.aim() > self.physical_bytes()
        {
            ahead.request();
        }
    }

    fn release_excess(&self) {
        self.owner.space.release(self.aim()..usize::MAX);
    }
}

impl<T: Pod> Spanned for VirtualBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span::new(&self.owner.resource, self.owner.space.address(), self.len)
    }
}

impl<T: Pod> Buffer for VirtualBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for VirtualBuffer<T> {}

buffer_argument!(<T> for VirtualBuffer<T>);

impl<T: Pod> fmt::Debug for VirtualBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("VirtualBuffer", f)
    }
}
