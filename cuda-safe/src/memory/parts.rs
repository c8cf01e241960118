//! Splitting memory into parts whose work is independent.

use bytemuck::Pod;

use super::{Buffer, View, ViewMut};
use crate::error::{CudaError, CudaResult, ErrorCode, Kept};
use crate::order::Use;

/// Some of a buffer's elements, owned: a [`ViewMut`] that borrows nothing, and can be sent to
/// another thread. The memory is freed after its last part has been dropped.
///
/// ```no_run
/// # use cuda_safe::{Part, SharedSlice, prelude::*};
/// # fn run(stream: &Stream, file: &[u8]) -> CudaResult<()> {
/// let mut weights: Part<u8> = DeviceBuffer::from_slice(stream, file)?.into_part();
/// let mut scratch: Part<u8> = weights.split_off(4096)?;
/// let weights: SharedSlice<u8> = weights.into_shared();
/// let bias: SharedSlice<f32> = weights.clone().into_slice(..256)?.into_cast()?;
/// std::thread::spawn(move || scratch.fill(0));
/// # Ok(()) }
/// ```
pub type Part<T> = ViewMut<'static, T>;

/// A [`Part`] that can only be read, and so can be cloned. [`View::into_slice`] narrows it.
pub type SharedSlice<T> = View<'static, T>;

/// The views that [`chunks_mut`](super::BufferMut::chunks_mut) and [`ViewMut::into_chunks`] give.
#[derive(Debug)]
pub struct ChunksMut<'a, T> {
    rest: ViewMut<'a, T>,
    len: usize,
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Keeps the elements before `index`, and gives the rest. After an error it is as it was.
    pub fn split_off(&mut self, index: usize) -> CudaResult<Self> {
        let (front, back) = self.halves(index)?;
        Use::read(self).prepare_split();
        *self = front;
        Ok(back)
    }

    /// As [`chunks_mut`](super::BufferMut::chunks_mut), for as long as this view could have lived.
    pub fn into_chunks(self, len: usize) -> Result<ChunksMut<'a, T>, Kept<Self>> {
        if len == 0 {
            let error = CudaError::new(ErrorCode::InvalidValue, "a chunk can't have 0 elements");
            return Err(Kept::new(self, error));
        }
        Use::read(&self).prepare_split();
        Ok(ChunksMut { rest: self, len })
    }

    /// The caller lets `self` go.
    fn halves(&self, index: usize) -> CudaResult<(Self, Self)> {
        Ok((Self(self.0.clone().into_slice(..index)?), Self(self.0.clone().into_slice(index..)?)))
    }
}

impl<'a, T: Pod> Iterator for ChunksMut<'a, T> {
    type Item = ViewMut<'a, T>;

    fn next(&mut self) -> Option<Self::Item> {
        let (chunk, rest) = self.rest.halves(self.len.min(self.rest.len())).ok()?;
        self.rest = rest;
        (!chunk.is_empty()).then_some(chunk)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.rest.len().div_ceil(self.len);
        (count, Some(count))
    }
}

impl<T: Pod> ExactSizeIterator for ChunksMut<'_, T> {}
