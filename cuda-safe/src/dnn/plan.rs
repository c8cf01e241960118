//! What both libraries' plans have in common, and the cache of them.

use std::hash::Hash;

use cuda_sys::{CUdeviceptr, CUstream};
use lru::LruCache;

use super::error::invalid;
use super::{BlasElement, DnnResult, Epilogue};
use crate::memory::{Buffer, BufferMut};
use crate::order::{Op, Use};
use crate::stream::Stream;

/// A value for each buffer that an operation may have, in the order of [`NAMES`].
pub(super) type Each<T> = [T; 5];

const NAMES: Each<&str> = ["output", "input", "second input", "bias", "residual"];

/// The buffers of one operation. The first is written, and the others are read.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a>(pub(super) Each<Option<Use<'a>>>);

impl<'a> Operands<'a> {
    pub(super) fn unary(output: &'a mut impl BufferMut, input: &'a impl Buffer) -> Self {
        Self([Some(Use::write(output)), Some(Use::read(input)), None, None, None])
    }

    pub(super) fn binary<T: BlasElement>(
        output: &'a mut impl BufferMut,
        inputs: [Use<'a>; 2],
        Epilogue { bias, residual, .. }: &'a Epilogue<'_, T>,
    ) -> Self {
        let [bias, residual] = [bias, residual].map(|view| view.as_ref().map(Use::read));
        Self([Some(Use::write(output)), Some(inputs[0]), Some(inputs[1]), bias, residual])
    }

    /// The alignment that a plan may count on. Few are told apart, so that few plans are needed.
    pub(super) fn alignments(self) -> Each<Option<usize>> {
        self.0.map(|used| Some(alignment(used?.as_raw())))
    }

    /// Borrows keep them apart, except where one handle is mapped twice or a view is made raw.
    pub(super) fn refuse_overlap(self) -> DnnResult<()> {
        for (input, name) in self.0.into_iter().zip(NAMES).skip(1) {
            if input.zip(self.0[0]).is_some_and(|(input, output)| input.overlaps(&output)) {
                invalid!("the output shares memory with the {name}");
            }
        }
        Ok(())
    }
}

/// A device address as the libraries take it. The host never follows it.
pub(super) fn pointer(address: CUdeviceptr) -> *mut std::ffi::c_void {
    std::ptr::without_provenance_mut(address as usize)
}

pub(super) fn alignment(bytes: u64) -> usize {
    match bytes.trailing_zeros() {
        8.. => 256,
        4.. => 16,
        fewer => 1 << fewer,
    }
}

/// One way to compute one shape, at one alignment.
pub(super) trait Plan: Send {
    /// What may differ from run to run, besides the buffers.
    type Scalars: Copy + Send;

    fn workspace_bytes(&self) -> usize;

    /// The library's objects that the queued work needs.
    fn objects(&self) -> impl Iterator<Item = Use<'_>> + Clone;

    /// Readies the library for `stream`, outside its turn.
    fn bind(&self, _stream: &Stream) -> DnnResult<()> {
        Ok(())
    }

    /// # Safety
    ///
    /// The context is current, and the plan is bound to `stream`. The addresses are of buffers with
    /// the lengths and alignments that it was made for, or 0 for those that it doesn't have.
    unsafe fn execute(
        &self,
        stream: CUstream,
        addresses: Each<CUdeviceptr>,
        workspace: CUdeviceptr,
        scalars: Self::Scalars,
    ) -> DnnResult<()>;

    /// Queues it through the ordering core.
    ///
    /// # Safety
    ///
    /// The operands have the lengths and alignments that it was made for, and the workspace is as
    /// large as it needs.
    unsafe fn submit(
        &self,
        stream: &Stream,
        operands: Operands<'_>,
        workspace: Option<Use<'_>>,
        scalars: Self::Scalars,
    ) -> DnnResult<()> {
        operands.refuse_overlap()?;
        self.bind(stream)?;
        let address = |used: Option<Use<'_>>| used.map_or(0, |used| used.as_raw());
        let uses = operands.0.into_iter().chain([workspace]).flatten();
        // The closure shortens the objects' lifetime to the buffers'.
        let uses = uses.chain(self.objects().map(|object| Use { ..object }));
        // SAFETY: the caller vouches for the buffers, and the core has made the context current.
        stream.submit(Op::Plain, uses, |_| unsafe {
            Ok(self.execute(stream.as_raw(), operands.0.map(address), address(workspace), scalars))
        })??;
        Ok(stream.check_queued(|| "a call to cuBLASLt or cuDNN")?)
    }
}

/// Drops the plans that were used longest ago. A cache's own limit won't do, since ours can be zero.
pub(super) fn shrink_to<K: Eq + Hash, P>(plans: &mut LruCache<K, P>, capacity: usize) {
    while plans.len() > capacity {
        plans.pop_lru();
    }
}
