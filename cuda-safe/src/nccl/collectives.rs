//! The operations, each of which checks its buffers.

use std::ffi::c_int;

use bytemuck::Pod;
use cuda_sys::nccl::ncclDataType_t;

use super::call::{Arithmetic, Call, Kind, Operation};
use super::error::refuse;
use super::{Communicator, NcclElement, NcclResult, On, Reduction};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;

impl Communicator {
    /// Sets every rank's `to` to the reduction of all the ranks' `from`, which is as long.
    #[doc(alias = "ncclAllReduce")]
    pub fn all_reduce<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
        reduction: Reduction,
    ) -> NcclResult<()> {
        let (kind, count) = (Kind::AllReduce(self.arithmetic::<T>(reduction)?), from.len());
        ensure_len(to.len(), count)?;
        self.submit(on.into(), between(kind, Use::write(to), Use::read(from), count)?)
    }

    /// As [`all_reduce`](Self::all_reduce), from `buffer` into itself.
    pub fn all_reduce_in_place<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        buffer: &'a mut impl BufferMut<Elem = T>,
        reduction: Reduction,
    ) -> NcclResult<()> {
        let (kind, count) = (Kind::AllReduce(self.arithmetic::<T>(reduction)?), buffer.len());
        self.submit(on.into(), within(kind, Use::write(buffer), count))
    }

    /// Sets the `root` rank's `to` to the reduction of all the ranks' `from`, which is as long. On the
    /// other ranks `to` is left alone, and may be empty.
    #[doc(alias = "ncclReduce")]
    pub fn reduce<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
        reduction: Reduction,
        root: usize,
    ) -> NcclResult<()> {
        let kind = Kind::Reduce(self.arithmetic::<T>(reduction)?, self.peer(root)?);
        if root != self.rank() {
            let operation = Operation { to: 0, ..within(kind, Use::read(from), from.len()) };
            return self.submit(on.into(), operation);
        }
        ensure_len(to.len(), from.len())?;
        self.submit(on.into(), between(kind, Use::write(to), Use::read(from), from.len())?)
    }

    /// As [`reduce`](Self::reduce), from `buffer` into itself.
    pub fn reduce_in_place<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        buffer: &'a mut impl BufferMut<Elem = T>,
        reduction: Reduction,
        root: usize,
    ) -> NcclResult<()> {
        let kind = Kind::Reduce(self.arithmetic::<T>(reduction)?, self.peer(root)?);
        let count = buffer.len();
        self.submit(on.into(), within(kind, Use::write(buffer), count))
    }

    /// Reduces all the ranks' `from`, cuts the result into a part for each rank, and sets `to` to this
    /// rank's part.
    #[doc(alias = "ncclReduceScatter")]
    pub fn reduce_scatter<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
        reduction: Reduction,
    ) -> NcclResult<()> {
        let kind = Kind::ReduceScatter(self.arithmetic::<T>(reduction)?);
        let count = self.part_of(from.len())?;
        ensure_len(to.len(), count)?;
        self.submit(on.into(), between(kind, Use::write(to), Use::read(from), count)?)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), from `buffer` into this rank's part of it.
    pub fn reduce_scatter_in_place<'a: 'g, 'g, T: NcclElement>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        buffer: &'a mut impl BufferMut<Elem = T>,
        reduction: Reduction,
    ) -> NcclResult<()> {
        let kind = Kind::ReduceScatter(self.arithmetic::<T>(reduction)?);
        let count = self.part_of(buffer.len())?;
        let mut operation = within(kind, Use::write(buffer), count);
        operation.to += (self.rank() * count * size_of::<T>()) as u64;
        self.submit(on.into(), operation)
    }

    /// Sets every rank's `to` to the `root` rank's `from`, which is as long. On the other ranks `from`
    /// is not read, and may be empty.
    #[doc(alias = "ncclBroadcast")]
    pub fn broadcast<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
        root: usize,
    ) -> NcclResult<()> {
        if root != self.rank() {
            return self.broadcast_in_place(on, to, root);
        }
        ensure_len(to.len(), from.len())?;
        let (kind, from) = (Kind::Broadcast(self.peer(root)?), Use::read(from));
        self.submit(on.into(), between(kind, Use::write(to), from, from.bytes)?)
    }

    /// Sets every rank's `buffer` to the `root` rank's.
    pub fn broadcast_in_place<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        buffer: &'a mut impl BufferMut<Elem = T>,
        root: usize,
    ) -> NcclResult<()> {
        let (kind, buffer) = (Kind::Broadcast(self.peer(root)?), Use::write(buffer));
        self.submit(on.into(), within(kind, buffer, buffer.bytes))
    }

    /// Sets every rank's `to` to all the ranks' `from`, one after another.
    #[doc(alias = "ncclAllGather")]
    pub fn all_gather<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
    ) -> NcclResult<()> {
        ensure_len(to.len(), from.len().saturating_mul(self.size()))?;
        let from = Use::read(from);
        self.submit(on.into(), between(Kind::AllGather, Use::write(to), from, from.bytes)?)
    }

    /// As [`all_gather`](Self::all_gather), from this rank's part of `buffer` into all of it.
    pub fn all_gather_in_place<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        buffer: &'a mut impl BufferMut<Elem = T>,
    ) -> NcclResult<()> {
        let bytes = self.part_of(buffer.len())? * size_of::<T>();
        let mut operation = within(Kind::AllGather, Use::write(buffer), bytes);
        operation.from += (self.rank() * bytes) as u64;
        self.submit(on.into(), operation)
    }

    /// Cuts `from` into a part for each rank, and sends each its part. `to` is as long, and gets the
    /// parts that the ranks send here, in their order. NCCL can't do this in place.
    #[doc(alias = "ncclAlltoAll")]
    pub fn all_to_all<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        from: &'a impl Buffer<Elem = T>,
    ) -> NcclResult<()> {
        let bytes = self.part_of(from.len())? * size_of::<T>();
        ensure_len(to.len(), from.len())?;
        self.submit(on.into(), between(Kind::AllToAll, Use::write(to), Use::read(from), bytes)?)
    }

    /// Sends `from` to the rank `peer`, which [receives](Self::receive) as many bytes. The stream may
    /// wait until it does, so put an exchange in a [`group`](super::group()).
    #[doc(alias = "ncclSend")]
    pub fn send<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        from: &'a impl Buffer<Elem = T>,
        peer: usize,
    ) -> NcclResult<()> {
        let (on, from) = (on.into(), Use::read(from));
        let kind = Kind::Send(self.partner(&on, peer)?);
        self.submit(on, within(kind, from, from.bytes))
    }

    /// Sets `to` to what the rank `peer` [sends](Self::send).
    #[doc(alias = "ncclRecv")]
    pub fn receive<'a: 'g, 'g, T: Pod>(
        &'a self,
        on: impl Into<On<'a, 'g>>,
        to: &'a mut impl BufferMut<Elem = T>,
        peer: usize,
    ) -> NcclResult<()> {
        let (on, to) = (on.into(), Use::write(to));
        let kind = Kind::Receive(self.partner(&on, peer)?);
        self.submit(on, within(kind, to, to.bytes))
    }

    #[inline]
    fn submit<'a>(&'a self, on: On<'a, '_>, operation: Operation<'a>) -> NcclResult<()> {
        self.check()?;
        let call = Call { communicator: self, stream: on.stream, operation };
        on.take(call)
    }

    /// NCCL would fail the communicator for a type that it can't reduce, so that is refused here.
    #[inline]
    fn arithmetic<T: NcclElement>(&self, reduction: Reduction) -> NcclResult<Arithmetic> {
        if matches!(T::TYPE, ncclDataType_t::ncclFloat8e4m3 | ncclDataType_t::ncclFloat8e5m2)
            && self.context().device().compute_capability()?.major < 9
        {
            refuse!(NotSupported, "reducing 8-bit floats needs compute capability 9.0");
        }
        Ok((T::TYPE, reduction.as_raw()))
    }

    fn peer(&self, rank: usize) -> NcclResult<c_int> {
        if rank >= self.size() {
            refuse!(InvalidValue, "there is no rank {rank} among {}", self.size());
        }
        Ok(rank as c_int)
    }

    fn partner(&self, on: &On, rank: usize) -> NcclResult<c_int> {
        if rank == self.rank() && !on.is_in_a_group() {
            refuse!(InvalidValue, "a rank can send to itself only in a group that also receives");
        }
        self.peer(rank)
    }

    fn part_of(&self, len: usize) -> NcclResult<usize> {
        if !len.is_multiple_of(self.size()) {
            refuse!(InvalidValue, "{len} elements can't be cut into {} equal parts", self.size());
        }
        Ok(len / self.size())
    }
}

#[inline]
fn ensure_len(output: usize, needed: usize) -> NcclResult<()> {
    if output != needed {
        refuse!(InvalidValue, "the output has {output} elements, and must have {needed}");
    }
    Ok(())
}

/// An operation from one buffer to another.
#[inline]
fn between<'a>(kind: Kind, to: Use<'a>, from: Use<'a>, count: usize) -> NcclResult<Operation<'a>> {
    if to.overlaps(&from) {
        refuse!(InvalidValue, "the output shares memory with the input");
    }
    Ok(Operation { kind, uses: [to, from], to: to.as_raw(), from: from.as_raw(), count })
}

/// An operation on one buffer.
#[inline]
fn within(kind: Kind, buffer: Use<'_>, count: usize) -> Operation<'_> {
    Operation { kind, uses: [buffer; 2], to: buffer.as_raw(), from: buffer.as_raw(), count }
}
