//! Requests for our own kernels and for 8-bit products that are refused before anything is loaded.

use cuda_safe::dnn::*;
use cuda_safe::prelude::*;

use super::shapes::invalid;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(rows_that_do_not_fit_name_the_operand),
        case!(an_8_bit_product_says_what_its_layout_lacks),
        case!(no_shape_of_rows_makes_a_check_panic),
    ]
}

/// A new buffer for each operand.
fn of<T: bytemuck::Pod>(rig: &Rig, len: usize) -> DeviceBuffer<T> {
    DeviceBuffer::zeroed(&rig.a, len).unwrap()
}

fn rows_that_do_not_fit_name_the_operand() -> Outcome {
    let rig = &Rig::new()?;
    let (mut dnn, f, i) =
        (DnnHandle::with_stream(&rig.a)?, |len| of::<f32>(rig, len), |len| of::<i32>(rig, len));
    let (norm, terms) = (Norm::rms(2, 3), NormTerms::new);
    invalid(dnn.norm(&norm, &mut f(6), &f(7), terms()), &["input (rows 2, width 3", "has 7"]);
    invalid(dnn.norm(&norm, &mut f(5), &f(6), terms()), &["output (", "spans 6"]);
    invalid(dnn.norm(&norm, &mut f(6), &f(6), terms().weight(&f(2))), &["weight (width) has 3"]);
    invalid(dnn.norm(&norm, &mut f(6), &f(6), terms().bias(&f(4))), &["bias (width) has 3"]);
    invalid(
        dnn.norm(&norm, &mut f(6), &f(6), terms().residual(&mut f(3))),
        &["residual (", "has 3"],
    );
    invalid(dnn.norm(&norm.epsilon(f32::NAN), &mut f(6), &f(6), terms()), &["epsilon must be"]);
    let x = f(6);
    let mut alias = unsafe { ViewMut::from_raw_parts(&rig.a, x.as_raw(), 6) }?;
    let outcome = dnn.norm(&norm, &mut f(6), &x, NormTerms::new().residual(&mut alias));
    invalid(outcome, &["residual shares memory with the input"]);

    let gated = Gated::new(Activation::Silu, 2, 3);
    invalid(dnn.gated(&gated.input_stride(6), &mut f(6), &f(12), &f(8)), &["input (", "spans 9"]);
    invalid(dnn.gated(&gated.input_stride(2), &mut f(6), &f(6), &f(6)), &["gate's stride is 2"]);

    let rotary = Rotary::new(2, 3, 4);
    invalid(
        dnn.rotary(&rotary.token_stride(20), &mut f(31), &i(2), &f(2)),
        &["data (", "spans 32"],
    );
    invalid(dnn.rotary(&rotary, &mut f(24), &i(1), &f(2)), &["positions (tokens) has 2"]);
    invalid(dnn.rotary(&rotary, &mut f(24), &i(2), &f(4)), &["frequencies (pairs) has 2"]);
    invalid(
        dnn.rotary(&rotary.rotated(3), &mut f(24), &i(2), &f(1)),
        &["3 elements of a head of 4"],
    );
    invalid(
        dnn.rotary(&rotary.rotated(6), &mut f(24), &i(2), &f(3)),
        &["6 elements of a head of 4"],
    );

    let rows = IndexedRows::new(2, 5, 3);
    invalid(dnn.gather(&rows, &mut f(6), &f(14), &i(2)), &["table (rows 5", "has 14"]);
    invalid(dnn.scatter(&rows, &mut f(14), &f(6), &i(2)), &["table (rows 5", "has 14"]);
    invalid(dnn.scatter(&rows, &mut f(15), &f(6), &i(3)), &["indices (rows) has 2"]);

    invalid(dnn.cast(&mut i(5), &f(6), Scaling::none()), &["output (as long as the input) has 6"]);
    invalid(dnn.cast(&mut i(6), &f(6), Scaling::divide(&f(4))), &["6 elements", "4 scales"]);
    invalid(dnn.cast(&mut i(6), &f(6), Scaling::multiply(&f(0))), &["0 scales"]);
    Ok(())
}

fn an_8_bit_product_says_what_its_layout_lacks() -> Outcome {
    let rig = &Rig::new()?;
    let (mut dnn, one) = (DnnHandle::with_stream(&rig.a)?, of::<f32>(rig, 1));
    let (bytes, mut sums) = (of::<F8E4M3>(rig, 4096), of::<bf16>(rig, 4096));
    let mut fp8 = |[m, n, k]: [usize; 3], transposed, offset: usize, scales| {
        let (a, b) = (bytes.slice(offset..offset + m * k)?, bytes.slice(..n * k)?);
        let (gemm, c) = (Gemm::new(m, n, k).transpose_b(transposed), &mut sums.slice_mut(..m * n)?);
        dnn.blas_mut().gemm_fp8(&gemm, c, &a, &b, scales, Epilogue::new())
    };
    let scales = || Scales::per_tensor(&one, &one);
    invalid(fp8([3, 16, 16], false, 0, scales()), &["stored along k", "transpose B"]);
    invalid(fp8([3, 16, 24], true, 0, scales()), &["width of A must be a multiple of 16, not 24"]);
    invalid(fp8([3, 12, 16], true, 0, scales()), &["width of C must be a multiple of 8, not 12"]);
    invalid(fp8([3, 16, 16], true, 8, scales()), &["address of A", "16 bytes"]);
    invalid(fp8([3, 16, 16], true, 0, Scales::per_row(&one, &one)), &["scale of A (m) has 3"]);

    let (blas, gemm) = (dnn.blas_mut(), Gemm::new(1, 16, 16).transpose_b(true));
    let (a, b) = (of::<F8E5M2>(rig, 16), of::<F8E5M2>(rig, 256));
    let outcome = blas.gemm_fp8(&gemm, &mut of::<f32>(rig, 16), &a, &b, scales(), Epilogue::new());
    invalid(outcome, &["both be of F8E5M2"]);
    invalid(
        blas.gemm_i8(&gemm.alpha(2.0), &mut of(rig, 16), &of(rig, 16), &of(rig, 256)),
        &["alpha must be 1"],
    );
    let odd = Gemm::new(1, 4, 6).transpose_b(true);
    invalid(
        blas.gemm_i8(&odd, &mut of(rig, 4), &of(rig, 6), &of(rig, 24)),
        &["multiple of 4, not 6"],
    );
    Ok(())
}

/// One buffer of each request has 7 elements and no stride, which none of these shapes has.
fn no_shape_of_rows_makes_a_check_panic() -> Outcome {
    const SIZES: [usize; 7] = [0, 1, 2, 1 << 16, (1 << 31) - 1, 1 << 32, usize::MAX];
    let rig = &Rig::new()?;
    let (mut dnn, x, mut y, indices) =
        (DnnHandle::with_stream(&rig.a)?, of::<f32>(rig, 7), of(rig, 7), of(rig, 7));
    for [a, b, c, d] in super::reference::indices([SIZES.len(); 4]).map(|at| at.map(|i| SIZES[i])) {
        invalid(dnn.norm(&Norm::layer(a, b), &mut y, &x, NormTerms::new()), &[]);
        invalid(
            dnn.gated(&Gated::new(Activation::Gelu, a, b).input_stride(c), &mut y, &x, &x),
            &[],
        );
        invalid(dnn.rotary(&Rotary::new(a, b, c).token_stride(d), &mut y, &indices, &x), &[]);
        let rows = IndexedRows::new(a, b, c).stride(d).table_stride(d);
        invalid(dnn.gather(&rows, &mut y, &x, &indices), &[]);
    }
    Ok(())
}
