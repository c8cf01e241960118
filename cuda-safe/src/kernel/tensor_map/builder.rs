//! Describing a tensor map, and having the driver encode it.

use std::ptr;
use std::sync::Arc;

use cuda_sys::{CUtensorMap, CUtensorMapFloatOOBfill};

use super::{Interleave, L2Promotion, Swizzle, TensorElement, TensorMap, TensorMapMut, blackwell};
use crate::device::DeviceAttribute;
use crate::error::{CudaResult, call, refuse};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;
use crate::runtime::DriverVersion;
use crate::runtime::require;

/// The layout of a tensor and of the boxes that are copied, to encode as a [`TensorMap`] over any
/// number of buffers.
///
/// Every list goes from the innermost dimension outwards, as a kernel's coordinates do: a matrix is
/// `[columns, rows]`, and NHWC is `[c, w, h, n]`. Encoding names a rule that is broken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TensorMapBuilder {
    pub(super) element: TensorElement,
    pub(super) shape: Vec<u64>,
    pub(super) mode: Mode,
    pub(super) strides: Option<Vec<u64>>,
    pub(super) steps: Vec<u32>,
    pub(super) interleave: Interleave,
    pub(super) swizzle: Swizzle,
    pub(super) nan_fill: bool,
    l2_promotion: L2Promotion,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Tiled(Vec<u32>),
    Im2col { lower: Vec<i32>, upper: Vec<i32>, channels: u32, pixels: u32 },
}

impl TensorMapBuilder {
    /// A tensor of 1 to 5 dimensions, of which each copy moves one `tile`.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    pub fn tiled(element: TensorElement, shape: &[u64], tile: &[u32]) -> Self {
        Self::new(element, shape, Mode::Tiled(tile.into()))
    }

    /// A batch of images of 1 to 3 dimensions, of which each copy gathers `channels` channels of
    /// `pixels` pixels, as a convolution needs them.
    ///
    /// The pixels are walked in a box whose corners are those of the image, moved by `lower` and
    /// `upper`. Both have an entry for each dimension of an image, the width first.
    ///
    /// ```no_run
    /// use cuda_safe::{TensorElement, TensorMapBuilder};
    /// # fn run(images: &cuda_safe::DeviceBuffer<u16>) -> cuda_safe::CudaResult<()> {
    /// // For a 3×3 filter with a padding of 1, over 8 images of 56×56 with 64 channels.
    /// let (shape, corner) = ([64, 56, 56, 8], [-1, -1]);
    /// let map = TensorMapBuilder::im2col(TensorElement::F16, &shape, &corner, &corner, 64, 128)
    ///     .encode(images)?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "cuTensorMapEncodeIm2col")]
    pub fn im2col(
        element: TensorElement,
        shape: &[u64],
        lower: &[i32],
        upper: &[i32],
        channels: u32,
        pixels: u32,
    ) -> Self {
        let (lower, upper) = (lower.into(), upper.into());
        Self::new(element, shape, Mode::Im2col { lower, upper, channels, pixels })
    }

    fn new(element: TensorElement, shape: &[u64], mode: Mode) -> Self {
        Self {
            element,
            shape: shape.into(),
            mode,
            strides: None,
            steps: vec![1; shape.len()],
            interleave: Interleave::None,
            swizzle: Swizzle::None,
            nan_fill: false,
            l2_promotion: L2Promotion::None,
        }
    }

    /// The bytes between neighbours in each dimension but the first. By default there are no gaps.
    pub fn strides(self, bytes: &[u64]) -> Self {
        Self { strides: Some(bytes.into()), ..self }
    }

    /// Copies only every n-th element of each dimension, from 1 to 8. Without an
    /// [`interleave`](Self::interleave), the first has no effect.
    #[doc(alias = "elementStrides")]
    pub fn steps(self, steps: &[u32]) -> Self {
        Self { steps: steps.into(), ..self }
    }

    /// How the tensor's channels are grouped.
    pub fn interleave(self, interleave: Interleave) -> Self {
        Self { interleave, ..self }
    }

    /// How a box is shuffled in shared memory.
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// How much the L2 cache fetches at a time.
    pub fn l2_promotion(self, l2_promotion: L2Promotion) -> Self {
        Self { l2_promotion, ..self }
    }

    /// What is outside the tensor loads as a NaN that the tensor cores take for zero, not as zero.
    pub fn nan_fill(self, nan_fill: bool) -> Self {
        Self { nan_fill, ..self }
    }

    /// A map for loads, of a tensor that starts where `buffer` does and lies within it.
    pub fn encode(&self, buffer: &(impl Buffer + ?Sized)) -> CudaResult<TensorMap> {
        self.encode_for(Use::read(buffer))
    }

    /// As [`encode`](Self::encode), for loads and stores.
    pub fn encode_mut(&self, buffer: &mut (impl BufferMut + ?Sized)) -> CudaResult<TensorMapMut> {
        self.encode_for(Use::write(buffer)).map(TensorMapMut)
    }

    fn encode_for(&self, Use { resource, address, bytes, .. }: Use<'_>) -> CudaResult<TensorMap> {
        let (mut strides, bytes) = self.check(address, bytes)?;
        // The driver wants an array even where a tensor has no strides.
        strides.push(0);
        require(DriverVersion::new(12, 0), "a tensor map")?;
        let (context, device) = (resource.context(), resource.context().device());
        if device.attribute(DeviceAttribute::TensorMapAccessSupported)? == 0 {
            let ours = device.compute_capability()?;
            refuse!(NotSupported, "tensor maps need sm_90 or later, and this GPU is {ours}");
        }
        let (driver, mut raw) = (context.raw().enter_relaxed()?, CUtensorMap::default());
        let (element, rank) = (self.element.into(), self.shape.len() as u32);
        let (start, shape) = (ptr::without_provenance_mut(address as usize), self.shape.as_ptr());
        let (strides, steps) = (strides.as_ptr(), self.steps.as_ptr());
        let (interleave, swizzle) = (self.interleave.into(), self.swizzle.into());
        let (l2, fill) = (self.l2_promotion.into(), CUtensorMapFloatOOBfill(self.nan_fill.into()));
        // SAFETY: `check` has held each list to the length that the rank gives it. Each call writes
        // one map, and doesn't touch the tensor.
        unsafe {
            match &self.mode {
                Mode::Tiled(tile) => call!(driver.cuTensorMapEncodeTiled(
                    &mut raw,
                    element,
                    rank,
                    start,
                    shape,
                    strides,
                    tile.as_ptr(),
                    steps,
                    interleave,
                    swizzle,
                    l2,
                    fill
                )),
                Mode::Im2col { lower, upper, channels, pixels } => {
                    call!(driver.cuTensorMapEncodeIm2col(
                        &mut raw,
                        element,
                        rank,
                        start,
                        shape,
                        strides,
                        lower.as_ptr(),
                        upper.as_ptr(),
                        *channels,
                        *pixels,
                        steps,
                        interleave,
                        swizzle,
                        l2,
                        fill
                    ))
                }
            }
        }
        .map_err(|error| error.during(format_args!("encoding {self:?}")))?;
        blackwell::mend(&mut raw, device.compute_capability()?, bytes);
        Ok(TensorMap { raw, resource: Arc::clone(resource), address, bytes })
    }
}
