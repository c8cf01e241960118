//! Many copies in one call.

use std::sync::OnceLock;
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::{CUmemcpyAttributes, CUmemcpySrcAccessOrder, CUstream, Driver};

use super::end::{Place, Source, Target};
use super::transfer::{checked_bytes, issue};
use crate::error::{CudaResult, call, refuse};
use crate::memory::{Buffer, BufferMut};
use crate::order::{Access, Footprint, Op, is_capturing, refuse_in_capture};
use crate::stream::Stream;

/// A list of copies, to [queue](Stream::copy_batch) together, as often as you like. It keeps their
/// memory alive, as a graph does.
///
/// ```no_run
/// # use cuda_safe::{CopyBatch, prelude::*};
/// # fn run(stream: &Stream, cache: &mut DeviceBuffer<u8>, new: &PinnedBuffer<u8>) -> CudaResult<()> {
/// let mut batch = CopyBatch::new();
/// for (from, to) in [7, 2, 40].into_iter().enumerate() {
///     let block = |index: usize| index * 512..(index + 1) * 512;
///     batch.push(&mut cache.slice_mut(block(to))?, &new.slice(block(from))?)?;
/// }
/// stream.copy_batch(&batch)
/// # }
/// ```
#[derive(Clone, Default)]
pub struct CopyBatch {
    copies: Vec<(Place, Place, usize)>,
    runs: Vec<Run>,
    footprint: Footprint,
    /// A copy within the host's memory is known to keep its order only as a call of its own.
    within_host: bool,
    /// Whether the copies are independent, once that has been worked out.
    verdict: OnceLock<CudaResult<()>>,
}

/// The bytes at one end of one copy. They sort by where they start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    /// The record's address, and an offset that is the same for the same byte.
    start: (usize, usize),
    end: (usize, usize),
    access: Access,
    copy: usize,
}

impl CopyBatch {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy of all of `from` over all of `to`, which must be as long.
    pub fn push<T: Pod>(
        &mut self,
        to: &mut (impl BufferMut<Elem = T> + ?Sized),
        from: &(impl Buffer<Elem = T> + ?Sized),
    ) -> CudaResult<()> {
        let (to, from) = (to.target(), from.source());
        let (bytes, copy) = (checked_bytes::<T>(&to, &from)?, self.copies.len());
        self.verdict.take();
        self.within_host |= bytes > 0 && to.is_on_host_with(&from);
        self.copies.push((to.place, from.place, bytes));
        for used in to.uses_with(&from).filter(|_| bytes > 0) {
            let (record, bytes) = used.locate();
            let [start, end] =
                [bytes.start, bytes.end].map(|at| (ptr::from_ref(record).addr(), at));
            self.runs.push(Run { start, end, access: used.access, copy });
            self.footprint.add(used);
        }
        Ok(())
    }

    fn ensure_independent(&self) -> CudaResult<()> {
        let mut runs = self.runs.clone();
        runs.sort_unstable();
        // Of the runs so far, the one that ends last, and the written one that does.
        let (mut any, mut written) = (None::<Run>, None::<Run>);
        for run in runs {
            let rival = if run.access == Access::Write { any } else { written };
            if let Some(rival) = rival.filter(|rival| rival.end > run.start) {
                let (one, other) = (rival.copy.min(run.copy), rival.copy.max(run.copy));
                refuse!(
                    InvalidValue,
                    "copies {one} and {other} of the batch share bytes that one writes"
                );
            }
            any = any.filter(|any| any.end > run.end).or(Some(run));
            written = Some(run).filter(|run| run.access == Access::Write).or(written);
        }
        Ok(())
    }

    fn copies(&self) -> impl Iterator<Item = (Place, Place, usize)> {
        self.copies.iter().copied().filter(|&(.., bytes)| bytes > 0)
    }

    /// # Safety
    ///
    /// The stream may make the copies. It is neither capturing nor the legacy stream.
    unsafe fn issue_together(&self, driver: &Driver, stream: CUstream) -> CudaResult<()> {
        let (mut to, mut from, mut bytes): (Vec<_>, Vec<_>, Vec<_>) =
            self.copies().map(|(to, from, bytes)| (to.unified(), from.unified(), bytes)).collect();
        let (count, to, from, bytes) =
            (to.len(), to.as_mut_ptr(), from.as_mut_ptr(), bytes.as_mut_ptr());
        let in_order = CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
        let how = &mut CUmemcpyAttributes { srcAccessOrder: in_order, ..Default::default() };
        // SAFETY: each array has `count` items, and the one set of attributes starts at copy 0.
        unsafe {
            match driver.cuMemcpyBatchAsync_v2 {
                Some(_) => {
                    call!(
                        driver
                            .cuMemcpyBatchAsync_v2(to, from, bytes, count, how, &mut 0, 1, stream)
                    )
                }
                None => {
                    let (start, failed) = (&mut 0, &mut 0);
                    call!(
                        driver.cuMemcpyBatchAsync(
                            to, from, bytes, count, how, start, 1, failed, stream
                        )
                    )
                }
            }
        }
    }
}

impl Stream {
    /// Queues all the copies of a batch, in no order among themselves. A batch in which one copy
    /// writes what another uses is refused. From CUDA 12.8, and outside a capture, it is one call.
    /// A batch with a copy within the host's memory is a call for each, may wait for the stream,
    /// and can't be captured.
    #[doc(alias = "cuMemcpyBatchAsync")]
    pub fn copy_batch(&self, batch: &CopyBatch) -> CudaResult<()> {
        batch.verdict.get_or_init(|| batch.ensure_independent()).clone()?;
        if batch.within_host {
            refuse_in_capture("a copy within the host's memory")?;
        }
        let stream = self.as_raw();
        // SAFETY: the batch keeps the memory, and the stream is behind its earlier uses.
        self.submit(Op::Plain, batch.footprint.uses(), |driver| unsafe {
            let offered =
                driver.cuMemcpyBatchAsync_v2.is_some() || driver.cuMemcpyBatchAsync.is_some();
            let suits = !batch.runs.is_empty() && !batch.within_host;
            if offered && suits && !is_capturing() && !self.is_legacy() {
                return batch.issue_together(driver, stream);
            }
            batch.copies().try_for_each(|(to, from, bytes)| issue(driver, to, from, bytes, stream))
        })
    }
}

impl fmt::Debug for CopyBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CopyBatch({} copies)", self.copies.len())
    }
}
