//! Conversions between element types.

use super::error::invalid;
use super::kernels::{CAST, packed, shared_out};
use super::operand::{check_len, refuse_sharing};
use super::{BlasHandle, CastElement, DnnHandle, DnnResult};
use crate::memory::{Buffer, BufferMut, View};
use crate::order::Use;

/// How a [cast](DnnHandle::cast) scales its elements. They are split into as many equal rows as there
/// are scales, so one scale serves a whole tensor.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scaling<'a> {
    scales: Option<View<'a, f32>>,
    divides: bool,
}

impl<'a> Scaling<'a> {
    /// The values are kept.
    pub fn none() -> Self {
        Self { scales: None, divides: false }
    }

    /// Multiplies each row by its scale, which undoes a quantisation.
    pub fn multiply(scales: &'a impl Buffer<Elem = f32>) -> Self {
        Self { scales: Some(scales.as_view()), divides: false }
    }

    /// Divides each row by its scale, which quantises it for a product with the same
    /// [`Scales`](super::Scales).
    pub fn divide(scales: &'a impl Buffer<Elem = f32>) -> Self {
        Self { divides: true, ..Self::multiply(scales) }
    }
}

impl DnnHandle {
    /// Queues a conversion of each element, after its scaling, to the nearest value of another type.
    ///
    /// Integers and 8-bit floats saturate at their greatest finite values. A NaN stays one, and is 0 as
    /// an integer. The arithmetic is in `f32`, or in `f64` if either type is that or `i32`.
    #[doc(alias = "quantize", alias = "dequantize", alias = "convert")]
    pub fn cast<To: CastElement, From: CastElement>(
        &mut self,
        output: &mut impl BufferMut<Elem = To>,
        input: &impl Buffer<Elem = From>,
        Scaling { scales, divides }: Scaling<'_>,
    ) -> DnnResult<()> {
        let mut run = || {
            let (len, rows) = (input.len(), scales.as_ref().map_or(1, Buffer::len));
            check_len("output", output.len(), ("as long as the input", len))?;
            if !len.is_multiple_of(rows) {
                invalid!("{len} elements can't be split into equal rows for {rows} scales");
            }
            if len == 0 {
                return Ok(());
            }
            let (output, input, scales) = (Use::write(output), Use::read(input), scales.as_ref());
            let of_scales = scales.map(Use::read);
            refuse_sharing(&[
                ("output", Some(output)),
                ("input", Some(input)),
                ("scales", of_scales),
            ])?;
            let BlasHandle { kernels, queue, .. } = &mut self.blas;
            let kernel = kernels.get(queue.stream.context(), CAST, &[To::CPP, From::CPP])?;
            let launch = shared_out(rows, len / rows, packed::<To>().min(packed::<From>()));
            let args =
                (output, input, scales, i32::from(divides), rows as u64, (len / rows) as u64);
            // SAFETY: the kernel touches `len` elements of both buffers, and a scale for each row.
            Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
        };
        run().map_err(|error| error.during(format_args!("Cast")))
    }
}
