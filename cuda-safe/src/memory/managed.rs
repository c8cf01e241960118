//! Memory that the driver moves between the host and the GPUs, page by page.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::{fmt, iter};

use bytemuck::Pod;
use cuda_sys::{CU_DEVICE_CPU, CUdevice, CUmem_advise};

use super::alloc::{HostBlock, ensure_concurrent_managed_access};
use super::span::Extent;
use super::{Buffer, ReadGuard, Span, Spanned, Writable, WriteGuard, bytes_of};
use crate::context::{BlockKind, Context};
use crate::device::Device;
use crate::error::{CudaResult, call};
use crate::order::{Op, Resource, Use, refuse_in_capture};
use crate::stream::Stream;

/// Elements that move to whichever of the host and the GPUs touches them. The host reaches them
/// through guards, as with a [`PinnedBuffer`](super::PinnedBuffer).
///
/// It needs a device with concurrent managed access, which Windows and WSL lack.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::{Location, ManagedBuffer};
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let mut x = ManagedBuffer::<f32>::zeroed(stream.context(), 1000)?;
/// stream.prefetch(&x, .., Location::Device(stream.context().device()))?;
/// stream.fill(&mut x, 1.5)?;
/// assert_eq!(x.read()?[0], 1.5); // waits for the fill
/// # Ok(()) }
/// ```
pub struct ManagedBuffer<T: Pod> {
    resource: Arc<dyn Resource>,
    extent: Extent,
    elements: PhantomData<T>,
}

/// A place where managed memory can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The host's memory.
    Host,
    /// A GPU's.
    Device(Device),
}

/// A hint about managed memory, which changes its speed and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmem_advise")]
pub enum Advice {
    /// Whether each reader may keep a copy, which a write discards.
    ReadMostly(bool),
    /// Where it should stay, if anywhere.
    PreferredLocation(Option<Location>),
    /// Whether it should stay mapped for this user, wherever it is.
    AccessedBy(Location, bool),
}

impl Location {
    fn as_raw(self) -> CUdevice {
        match self {
            Self::Host => CU_DEVICE_CPU,
            Self::Device(device) => device.as_raw(),
        }
    }
}

impl<T: Pod> ManagedBuffer<T> {
    /// `len` cleared elements, which start on the host.
    #[doc(alias = "cuMemAllocManaged")]
    pub fn zeroed(context: &Context, len: usize) -> CudaResult<Self> {
        let bytes = bytes_of::<T>(len)?;
        ensure_concurrent_managed_access(&context.device())?;
        let (memory, _) = HostBlock::obtain(context, BlockKind::Managed, bytes)?;
        let extent = Extent { address: memory.address, len };
        Ok(Self { resource: Arc::new(memory), extent, elements: PhantomData })
    }

    /// A copy of `host`.
    pub fn from_slice(context: &Context, host: &[T]) -> CudaResult<Self> {
        let mut buffer = Self::zeroed(context, host.len())?;
        buffer.write()?.copy_from_slice(host);
        Ok(buffer)
    }

    /// Waits for the work that writes it, and lets the host read it.
    pub fn read(&self) -> CudaResult<ReadGuard<'_, T>> {
        ReadGuard::new(self.span())
    }

    /// Waits for the work that uses it, and lets the host read and write it.
    pub fn write(&mut self) -> CudaResult<WriteGuard<'_, T>> {
        WriteGuard::new(self.span())
    }

    /// Gives advice on the pages that hold these elements.
    #[doc(alias = "cuMemAdvise")]
    pub fn advise(&self, range: impl RangeBounds<usize>, advice: Advice) -> CudaResult<()> {
        let (advice, place) = match advice {
            Advice::ReadMostly(true) => (CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY, None),
            Advice::ReadMostly(false) => (CUmem_advise::CU_MEM_ADVISE_UNSET_READ_MOSTLY, None),
            Advice::PreferredLocation(None) => {
                (CUmem_advise::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, None)
            }
            Advice::PreferredLocation(place) => {
                (CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place)
            }
            Advice::AccessedBy(user, true) => {
                (CUmem_advise::CU_MEM_ADVISE_SET_ACCESSED_BY, Some(user))
            }
            Advice::AccessedBy(user, false) => {
                (CUmem_advise::CU_MEM_ADVISE_UNSET_ACCESSED_BY, Some(user))
            }
        };
        let (part, place) = (self.slice(range)?, place.unwrap_or(Location::Host).as_raw());
        let (driver, used) = (self.context().raw().enter_relaxed()?, Use::read(&part));
        if used.bytes == 0 {
            return Ok(());
        }
        // SAFETY: the bytes are managed, and advice leaves their values alone.
        unsafe { call!(driver.cuMemAdvise(used.address, used.bytes, advice, place)) }
    }
}

impl Stream {
    /// Queues moving the pages that hold these elements, which counts as reading the buffer.
    #[doc(alias = "cuMemPrefetchAsync")]
    pub fn prefetch<T: Pod>(
        &self,
        buffer: &ManagedBuffer<T>,
        range: impl RangeBounds<usize>,
        to: Location,
    ) -> CudaResult<()> {
        refuse_in_capture("a prefetch")?;
        let part = buffer.slice(range)?;
        let used = Use::read(&part);
        if used.bytes == 0 {
            return Ok(());
        }
        // SAFETY: the bytes are managed, and moving them leaves their values alone.
        self.submit(Op::Plain, iter::once(used), |driver| unsafe {
            call!(driver.cuMemPrefetchAsync(used.address, used.bytes, to.as_raw(), self.as_raw()))
        })
    }
}

impl<T: Pod> Spanned for ManagedBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { resource: &self.resource, extent: self.extent }
    }
}

impl<T: Pod> Buffer for ManagedBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for ManagedBuffer<T> {}

impl<T: Pod> fmt::Debug for ManagedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("ManagedBuffer", f)
    }
}
