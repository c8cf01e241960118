//! Products whose output has another type than their inputs.

use super::problem::{Element, Extra, SCALE_ALIGNMENT};
use super::{BlasHandle, Gemm, Matrix, Order};
use crate::dnn::error::invalid;
use crate::dnn::operand::{check_len, refuse_sharing};
use crate::dnn::plan::Operands;
use crate::dnn::{CastElement, DnnElement, DnnResult, Epilogue, Fp8Element};
use crate::memory::{Buffer, BufferMut, DeviceBuffer, View};
use crate::order::Use;

/// What the elements of an [FP8 product](BlasHandle::gemm_fp8)'s inputs are multiplied by. They are in
/// device memory, so a graph sees new values.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scales<'a> {
    views: [View<'a, f32>; 2],
    for_each_line: bool,
}

impl<'a> Scales<'a> {
    /// One scale for all of A, and one for all of B.
    pub fn per_tensor(a: &'a impl Buffer<Elem = f32>, b: &'a impl Buffer<Elem = f32>) -> Self {
        Self { views: [a.as_view(), b.as_view()], for_each_line: false }
    }

    /// `m` scales for the rows of A, and `n` for the columns of B, which are the rows of a layer's
    /// weights. It needs sm_90 and cuBLASLt 12.9, and a batch of one.
    pub fn per_row(a: &'a impl Buffer<Elem = f32>, b: &'a impl Buffer<Elem = f32>) -> Self {
        Self { for_each_line: true, ..Self::per_tensor(a, b) }
    }

    fn check(&self, gemm: &Gemm) -> DnnResult<()> {
        let wanted = match self.for_each_line {
            true => [("m", gemm.m), ("n", gemm.n)],
            false => [("one for the tensor", 1); 2],
        };
        check_len("scale of A", self.views[0].len(), wanted[0])?;
        check_len("scale of B", self.views[1].len(), wanted[1])?;
        if self.for_each_line && gemm.batch > 1 {
            invalid!("with a scale for each row, the batch must be 1, not {}", gemm.batch);
        }
        Ok(())
    }
}

impl BlasHandle {
    /// As [`gemm`](Self::gemm), with the sums stored as `f32`, as a model's logits should be. An
    /// epilogue costs a second pass over the output.
    pub fn gemm_to_f32<T: DnnElement>(
        &mut self,
        gemm: &Gemm,
        c: &mut impl BufferMut<Elem = f32>,
        a: &impl Buffer<Elem = T>,
        b: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, f32>,
    ) -> DnnResult<()> {
        self.mixed(gemm, c, (a, b), None, epilogue).map_err(|error| error.during(gemm))
    }

    /// As [`gemm`](Self::gemm), of 8-bit floats times their `scales`. An epilogue costs a second pass
    /// over the output.
    ///
    /// It needs a GPU of sm_89 or later, and at most one input of `F8E5M2`. Both inputs are stored
    /// along `k`, which in row-major takes `transpose_b(true)`. Each stored row starts and ends at a
    /// multiple of 16 bytes.
    ///
    /// ```no_run
    /// # use cuda_safe::{dnn::*, prelude::*};
    /// /// A layer from 4,096 to 1,024 features, whose input has a known range.
    /// fn layer(
    ///     dnn: &mut DnnHandle,
    ///     (y, x): (&mut DeviceBuffer<bf16>, &DeviceBuffer<bf16>),
    ///     weights: &DeviceBuffer<F8E4M3>,
    ///     [x_scale, weight_scale]: [&DeviceBuffer<f32>; 2],
    /// ) -> DnnResult<()> {
    ///     let mut small = DeviceBuffer::<F8E4M3>::alloc(dnn.stream(), x.len())?;
    ///     dnn.cast(&mut small, x, Scaling::divide(x_scale))?;
    ///     let gemm = Gemm::new(x.len() / 4096, 1024, 4096).transpose_b(true);
    ///     let scales = Scales::per_tensor(x_scale, weight_scale);
    ///     dnn.blas_mut().gemm_fp8(&gemm, y, &small, weights, scales, Epilogue::new())
    /// }
    /// ```
    #[doc(alias = "scaled_mm")]
    pub fn gemm_fp8<C: DnnElement, A: Fp8Element, B: Fp8Element>(
        &mut self,
        gemm: &Gemm,
        c: &mut impl BufferMut<Elem = C>,
        a: &impl Buffer<Elem = A>,
        b: &impl Buffer<Elem = B>,
        scales: Scales<'_>,
        epilogue: Epilogue<'_, C>,
    ) -> DnnResult<()> {
        let run = || {
            if [A::CPP, B::CPP] == ["e5m2"; 2] {
                invalid!("A and B can't both be of F8E5M2");
            }
            scales.check(gemm)?;
            self.mixed(gemm, c, (a, b), Some(scales), epilogue)
        };
        run().map_err(|error| error.during(gemm))
    }

    /// Queues `c = a · b + beta · c`, which is exact while the sums fit `i32`, as they do for any `k`
    /// below 2¹⁷ with a beta of 0. Alpha must be 1, and beta 0 or 1.
    ///
    /// Both inputs are stored along `k`, which in row-major takes `transpose_b(true)`. Each stored
    /// row starts and ends at a multiple of 4 elements.
    #[doc(alias = "int_mm")]
    pub fn gemm_i8(
        &mut self,
        gemm: &Gemm,
        c: &mut impl BufferMut<Elem = i32>,
        a: &impl Buffer<Elem = i8>,
        b: &impl Buffer<Elem = i8>,
    ) -> DnnResult<()> {
        let mut run = || {
            if gemm.alpha != 1.0 || ![0.0, 1.0].contains(&gemm.beta) {
                invalid!("with integers, alpha must be 1, and beta 0 or 1");
            }
            self.mixed(
                gemm,
                c,
                (a, b),
                None,
                Epilogue { bias: None, residual: None, activation: None },
            )
        };
        run().map_err(|error| error.during(gemm))
    }

    /// Any `scales` have been checked. Which epilogues cuBLASLt has for these types varies with its
    /// version and the GPU, so it is given none.
    fn mixed<C: CastElement, A: CastElement, B: CastElement>(
        &mut self,
        gemm: &Gemm,
        c: &mut impl BufferMut<Elem = C>,
        (a, b): (&impl Buffer<Elem = A>, &impl Buffer<Elem = B>),
        scales: Option<Scales<'_>>,
        epilogue: Epilogue<'_, C>,
    ) -> DnnResult<()> {
        let Some(matrices) = gemm.check([a.len(), b.len(), c.len()], &epilogue)? else {
            return Ok(());
        };
        if gemm.k == 0 {
            // SAFETY: C and the epilogue have been checked against their buffers.
            return unsafe { self.finish(c, (matrices[2], gemm.batch), gemm.beta, &epilogue) };
        }
        let elements = [Element::of::<A>(), Element::of::<B>(), Element::of::<C>()];
        if size_of::<A>() == 1 {
            let units =
                elements.map(|Element(_, size)| if scales.is_some() { 16 } else { 4 * size });
            let addresses = [a.as_raw(), b.as_raw(), c.as_raw()];
            check_8_bits(gemm, (matrices, elements), addresses, units)?;
        }
        let [scale_a, scale_b] = [0, 1].map(|i| scales.as_ref().map(|all| &all.views[i]));
        let (bias, residual) = (epilogue.bias.as_ref(), epilogue.residual.as_ref());
        refuse_sharing(&[
            ("output", Some(Use::write(c))),
            ("bias", bias.map(Use::read)),
            ("residual", residual.map(Use::read)),
            ("scale of A", scale_a.map(Use::read)),
            ("scale of B", scale_b.map(Use::read)),
        ])?;
        let has_epilogue = bias.or(residual).is_some() || epilogue.activation.is_some();
        if has_epilogue {
            self.load_finish::<C>()?;
            // The product must not be queued if its second pass will be refused.
            let mut terms = bias.into_iter().chain(residual);
            terms.try_for_each(|term| Use::read(term).admit(self.stream().context()))?;
        }

        let copies = [self.realigned(scale_a)?, self.realigned(scale_b)?];
        let mut operands = Operands::unary(c, a);
        operands.0[2] = Some(Use::read(b));
        for (index, given) in [scale_a, scale_b].into_iter().enumerate() {
            operands.0[3 + index] = copies[index].as_ref().map(Use::read).or(given.map(Use::read));
        }
        let extra = match scales {
            Some(Scales { for_each_line, .. }) => Extra::Scales { for_each_line },
            None => Extra::Epilogue { gelu: false },
        };
        // SAFETY: each operand has been checked against its buffer.
        unsafe {
            self.multiply(gemm, (matrices, elements), extra, operands)?;
            if has_epilogue {
                self.finish(c, (matrices[2], gemm.batch), 1.0, &epilogue)
            } else {
                Ok(())
            }
        }
    }

    /// A copy of scales that are not aligned well enough, as one of a buffer of many may not be.
    fn realigned(&self, scales: Option<&View<'_, f32>>) -> DnnResult<Option<DeviceBuffer<f32>>> {
        let Some(scales) = scales.filter(|scales| scales.as_raw() % SCALE_ALIGNMENT != 0) else {
            return Ok(None);
        };
        let mut copy = DeviceBuffer::alloc(self.stream(), scales.len())?;
        self.stream().copy(&mut copy, scales)?;
        Ok(Some(copy))
    }
}

/// What cuBLASLt's kernels for 8 bits need. Each matrix's lines are in whole `units` of bytes.
fn check_8_bits(
    gemm: &Gemm,
    (matrices, elements): ([Matrix; 3], [Element; 3]),
    addresses: [u64; 3],
    units: [u8; 3],
) -> DnnResult<()> {
    let (wanted, transposed) = match gemm.order {
        Order::RowMajor => ([false, true], "B"),
        Order::ColumnMajor => ([true, false], "A"),
    };
    if [matrices[0].transposed, matrices[1].transposed] != wanted {
        invalid!("8-bit inputs must be stored along k: transpose {transposed}, and not the other");
    }
    for (index, name) in ["A", "B", "C"].into_iter().enumerate() {
        let (Matrix { line_len, leading, stride, .. }, unit) = (matrices[index], units[index]);
        let multiple = usize::from(unit / elements[index].1);
        let sizes =
            [("stored width", line_len), ("leading dimension", leading), ("batch stride", stride)];
        if let Some((what, size)) = sizes.iter().find(|(_, size)| size % multiple != 0) {
            invalid!(
                "with 8-bit inputs, the {what} of {name} must be a multiple of {multiple}, not {size}"
            );
        }
        if !addresses[index].is_multiple_of(unit.into()) {
            invalid!("with 8-bit inputs, the address of {name} must be a multiple of {unit} bytes");
        }
    }
    Ok(())
}
