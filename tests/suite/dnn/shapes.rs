//! Requests that are refused, or need no work, before any library is loaded.

use cuda_safe::dnn::{
    Activation, BlasStatus, Conv2d, CudnnStatus, DnnError, DnnHandle, DnnResult, Epilogue, Gemm,
    Layout, Order, Pool2d, Pooling, Softmax,
};
use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Library, sys};

use crate::cache::set_variable;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_product_that_does_not_fit_names_the_matrix_and_dimension),
        case!(a_convolution_that_does_not_fit_names_the_operand_and_dimension),
        case!(other_layers_that_do_not_fit_name_the_dimension),
        case!(a_pooling_that_would_overflow_in_cudnn_is_refused),
        case!(no_shape_makes_a_check_panic),
        case!(an_output_that_shares_memory_with_an_input_is_refused),
        case!(without_the_libraries_only_real_work_fails_and_says_what_to_install).alone(),
        case!(statuses_convert_both_ways_and_keep_unknown_numbers),
    ]
}

/// A handle, and memory to cut operands of any length from.
struct Bench(DnnHandle, DeviceBuffer<f32>, DeviceBuffer<f32>);

impl Bench {
    fn new() -> Outcome<Self> {
        let rig = Rig::new()?;
        let buffer = || DeviceBuffer::zeroed(&rig.a, 4096);
        Ok(Self(DnnHandle::with_stream(&rig.a)?, buffer()?, buffer()?))
    }

    /// The lengths are of the output, the two inputs, and any bias and residual.
    fn run(
        &mut self,
        lengths: &[usize],
        activation: Option<Activation>,
        work: impl FnOnce(
            &mut DnnHandle,
            &mut ViewMut<f32>,
            [&View<f32>; 2],
            Epilogue<f32>,
        ) -> DnnResult<()>,
    ) -> DnnResult<()> {
        let views: Vec<_> = lengths[1..].iter().map(|&len| self.2.slice(..len).unwrap()).collect();
        let mut epilogue = activation.into_iter().fold(Epilogue::new(), Epilogue::activation);
        epilogue = views.get(2).into_iter().fold(epilogue, Epilogue::bias);
        epilogue = views.get(3).into_iter().fold(epilogue, Epilogue::residual);
        work(&mut self.0, &mut self.1.slice_mut(..lengths[0])?, [&views[0], &views[1]], epilogue)
    }

    fn gemm(&mut self, gemm: Gemm, lengths: &[usize]) -> DnnResult<()> {
        self.run(lengths, None, |dnn, c, [a, b], epilogue| {
            dnn.blas_mut().gemm(&gemm, c, a, b, epilogue)
        })
    }

    fn conv(&mut self, conv: Conv2d, lengths: &[usize]) -> DnnResult<()> {
        self.run(lengths, None, |dnn, y, [x, w], epilogue| dnn.conv2d(&conv, y, x, w, epilogue))
    }

    fn pool(&mut self, pool: Pool2d, [y, x]: [usize; 2]) -> DnnResult<()> {
        self.run(&[y, x, 0], None, |dnn, y, [x, _], _| dnn.pool2d(&pool, y, x))
    }

    fn softmax(&mut self, softmax: Softmax, [y, x]: [usize; 2]) -> DnnResult<()> {
        self.run(&[y, x, 0], None, |dnn, y, [x, _], _| dnn.softmax(&softmax, y, x))
    }

    fn activation(&mut self, [y, x]: [usize; 2]) -> DnnResult<()> {
        self.run(&[y, x, 0], None, |dnn, y, [x, _], _| dnn.activation(Activation::Elu, y, x))
    }
}

#[track_caller]
pub(super) fn invalid(outcome: DnnResult<()>, words: &[&str]) {
    assert!(matches!(outcome, Err(DnnError::Invalid { .. })), "{outcome:?}");
    fails(outcome, ErrorCode::InvalidValue, words);
}

fn a_product_that_does_not_fit_names_the_matrix_and_dimension() -> Outcome {
    let (mut bench, gemm) = (Bench::new()?, Gemm::new(2, 3, 5));
    let spaced = gemm.leading_dimensions([8, 4, 4]);
    invalid(bench.gemm(gemm, &[6, 9, 15]), &["A (m 2, k 5", "spans 10 elements", "has 9"]);
    invalid(bench.gemm(gemm, &[6, 10, 16]), &["B (k 5, n 3", "spans 15 elements", "has 16"]);
    invalid(bench.gemm(spaced, &[6, 13, 19]), &["C (m 2, n 3, leading dimension 4", "spans 7"]);
    invalid(bench.gemm(spaced.transpose_b(true), &[7, 13, 99]), &["dimension of B is 4", "k = 5"]);
    invalid(bench.gemm(gemm.batch(2), &[12, 20, 15]), &["B (", "batch 2", "spans 30"]);
    invalid(bench.gemm(gemm, &[6, 10, 15, 2]), &["bias (n 3)", "its buffer 2"]);
    invalid(bench.gemm(gemm.order(Order::ColumnMajor), &[6, 10, 15, 3]), &["bias (m 2)"]);
    invalid(bench.gemm(gemm, &[6, 10, 15, 3, 5]), &["the residual (m 2, n 3", "has 5"]);
    invalid(bench.gemm(gemm.beta(1.0), &[6, 10, 15, 3, 6]), &["beta must be 0"]);
    invalid(bench.gemm(gemm.batch(2).batch_strides([0, 0, 5]), &[11, 10, 15]), &["C may overlap"]);
    invalid(bench.gemm(Gemm::new(2, 3, 0), &[6, 1, 0]), &["A (m 2, k 0", "spans 0 elements"]);
    invalid(bench.gemm(Gemm::new(1 << 31, 1, 1), &[1, 1, 1]), &["m must be", "2147483648"]);
    Ok(())
}

fn a_convolution_that_does_not_fit_names_the_operand_and_dimension() -> Outcome {
    let (mut bench, conv) = (Bench::new()?, Conv2d::new([1, 2, 4, 5], [3, 2, 3, 3]));
    let right = [18, 40, 54];
    invalid(
        bench.conv(conv, &[18, 39, 54]),
        &["input (batch 1, channels 2, height 4, width 5)", "39"],
    );
    invalid(bench.conv(conv, &[18, 40, 55]), &["filter (output channels 3", "has 54", "55"]);
    invalid(
        bench.conv(conv.padding([1, 0]), &right),
        &["output (batch 1, channels 3, height 4, width 3)"],
    );
    invalid(bench.conv(conv, &[18, 40, 54, 2]), &["bias (output channels 3)"]);
    invalid(bench.conv(conv, &[18, 40, 54, 3, 17]), &["residual (", "has 18"]);
    invalid(bench.conv(conv.groups(2), &right), &["input has 2 channels", "each of 2 groups"]);
    invalid(bench.conv(conv.stride([1, 0]), &right), &["stride in width"]);
    invalid(bench.conv(conv.dilation([2, 1]), &right), &["spans 5 in height", "only 4"]);
    let tall = |rows: usize| Conv2d::new([1, 2, 1, 4096], [2, 2, rows, 1]).padding([rows / 2, 0]);
    assert_eq!(tall(8191).output_shape()?, [1, 2, 1, 4096]);
    invalid(bench.conv(tall(8193), &right), &["padding an image has 67117056", "have 67108864"]);
    let thrice = Conv2d::new([1, 1, 4096, 4096], [1, 1, 3, 3]).dilation([4096; 2]);
    assert_eq!(thrice.padding([4096; 2]).output_shape()?, [1, 1, 4096, 4096]);
    invalid(bench.conv(thrice.padding([4096, 4097]), &right), &["may have 150994944"]);
    let grouped = Conv2d::new([1, 2, 4, 5], [3, 1, 3, 3]).groups(2);
    invalid(bench.conv(grouped, &right), &["3 output channels", "2 groups"]);
    invalid(bench.conv(Conv2d::new([1, 0, 4, 5], [3, 0, 3, 3]), &right), &["channels 0", "has 0"]);
    let gelu = bench.run(&right, Some(Activation::Gelu), |dnn, y, [x, w], epilogue| {
        dnn.conv2d(&conv, y, x, w, epilogue)
    });
    invalid(gelu, &["Relu", "not with Gelu"]);
    Ok(())
}

fn other_layers_that_do_not_fit_name_the_dimension() -> Outcome {
    let (mut bench, pool) = (Bench::new()?, Pool2d::new(Pooling::Max, [1, 2, 4, 6], [2, 2]));
    invalid(bench.pool(pool, [12, 47]), &["input (", "has 48", "47"]);
    invalid(bench.pool(pool, [13, 48]), &["output (batch 1, channels 2, height 2, width 3)"]);
    invalid(bench.pool(pool.padding([0, 2]), [12, 48]), &["padding in width is 2"]);
    let of_one_pixel = Pool2d::new(Pooling::Max, [1, 2, 1, 1], [2, 2]).stride([1, 1]);
    invalid(bench.pool(of_one_pixel.padding([1, 1]), [8, 2]), &["only in NHWC"]);
    invalid(
        bench.softmax(Softmax::new(2, 3).inner(4), [24, 6]),
        &["rows 2, length 3, inner size 4"],
    );
    invalid(bench.softmax(Softmax::new(2, 3), [5, 6]), &["output (", "its buffer 5"]);
    invalid(bench.activation([5, 6]), &["has 6", "its buffer 5"]);
    Ok(())
}

fn a_pooling_that_would_overflow_in_cudnn_is_refused() -> Outcome {
    let shape = |channels, layout, outputs: usize, window: usize| {
        let pool = Pool2d::new(Pooling::Max, [1, channels, 1, outputs + window - 1], [1, window]);
        pool.stride([1, 1]).layout(layout).output_shape()
    };
    for (window, most) in [(40, 53_687_091), (512, 4_194_303), (2049, 4_194_303)] {
        let words = [most + 1, most, window].map(|number| number.to_string());
        for (channels, layout) in [(2, Layout::Nchw), (1, Layout::Nhwc)] {
            assert_eq!(shape(channels, layout, most, window)?, [1, channels, 1, most]);
            let outcome = shape(channels, layout, most + 1, window).map(drop);
            invalid(outcome, &[&words[0], &words[1], &words[2], "in parts"]);
        }
        assert_eq!(shape(2, Layout::Nhwc, most + 1, window)?, [1, 2, 1, most + 1]);
    }
    Ok(())
}

/// The buffers have 7 elements, which none of these shapes has.
fn no_shape_makes_a_check_panic() -> Outcome {
    const SIZES: [usize; 9] =
        [0, 1, 1, 2, 1 << 16, (1 << 31) - 1, 1 << 32, usize::MAX / 2 + 1, usize::MAX];
    fn sizes<const N: usize>() -> [usize; N] {
        [(); N].map(|()| fastrand::choice(SIZES).unwrap())
    }
    let mut bench = Bench::new()?;
    for _ in 0..5000 {
        let [m, n, k, batch] = sizes();
        let gemm = Gemm::new(m, n, k).batch(batch).transpose_a(fastrand::bool());
        invalid(bench.gemm(gemm, &[7; 3]), &[]);
        // No residual fits with a beta, so this one is refused even where the matrices fit.
        let spaced = gemm.leading_dimensions(sizes()).batch_strides(sizes()).beta(1.0);
        invalid(bench.gemm(spaced, &[7, 7, 7, n.min(7), 7]), &[]);
        let conv = Conv2d::new(sizes(), sizes()).stride(sizes()).padding(sizes()).dilation(sizes());
        invalid(bench.conv(conv.groups(m), &[7; 3]), &[]);
        let pool = Pool2d::new(Pooling::Average, sizes(), sizes()).stride(sizes()).padding(sizes());
        invalid(bench.pool(pool, [7; 2]), &[]);
        invalid(bench.softmax(Softmax::new(m, n).inner(k), [7; 2]), &[]);
    }
    Ok(())
}

fn an_output_that_shares_memory_with_an_input_is_refused() -> Outcome {
    super::needs_libraries()?;
    let Bench(mut dnn, x, _) = Bench::new()?;
    let mut alias = unsafe { ViewMut::<f32>::from_raw_parts(dnn.stream(), x.as_raw() + 8, 4) }?;
    let outcome = dnn.softmax(&Softmax::new(1, 4), &mut alias, &x.slice(..4)?);
    invalid(outcome, &["output shares memory with the input"]);
    Ok(())
}

fn without_the_libraries_only_real_work_fails_and_says_what_to_install() -> Outcome {
    let empty = tempfile::tempdir()?;
    Library::ALL.iter().for_each(|library| set_variable(library.variable(), empty.path()));
    let mut bench = Bench::new()?;
    bench.gemm(Gemm::new(0, 3, 5), &[0, 0, 15])?;
    bench.gemm(Gemm::new(2, 3, 5).batch(0), &[0, 0, 0, 3])?;
    bench.conv(Conv2d::new([0, 2, 4, 5], [3, 2, 3, 3]), &[0, 0, 54, 3, 0])?;
    bench.pool(Pool2d::new(Pooling::Max, [0, 2, 4, 6], [2, 2]), [0; 2])?;
    bench.softmax(Softmax::new(0, 3), [0; 2])?;
    bench.softmax(Softmax::new(3, 0), [0; 2])?;
    bench.softmax(Softmax::new(3, 2).inner(0), [0; 2])?;
    bench.pool(Pool2d::new(Pooling::Max, [2, 0, 4, 6], [2, 2]), [0; 2])?;
    bench.pool(Pool2d::new(Pooling::Max, [2, 2, 0, 6], [3, 2]), [0; 2])?;
    bench.activation([0; 2])?;
    for (outcome, wheel) in [
        (bench.gemm(Gemm::new(2, 3, 5), &[6, 10, 15]), "nvidia-cublas"),
        (bench.softmax(Softmax::new(1, 1), [1; 2]), "nvidia-cudnn"),
        (bench.activation([1; 2]), "nvidia-cuda-nvrtc"),
    ] {
        assert!(matches!(outcome, Err(DnnError::Load(_))), "{outcome:?}");
        fails(outcome, ErrorCode::SharedObjectInitFailed, &["pip install", wheel]);
    }
    Ok(())
}

fn statuses_convert_both_ways_and_keep_unknown_numbers() -> Outcome {
    use sys::cublas_lt::cublasStatus_t;
    use sys::cudnn::cudnnStatus_t;
    let mut named = [0, 0];
    for raw in 0..6000 {
        let (blas, cudnn) =
            (BlasStatus::from(cublasStatus_t(raw)), CudnnStatus::from(cudnnStatus_t(raw)));
        assert_eq!((cublasStatus_t::from(blas).0, cudnnStatus_t::from(cudnn).0), (raw, raw));
        for (count, name) in named.iter_mut().zip([blas.to_string(), cudnn.to_string()]) {
            *count += usize::from(name.contains("_STATUS_"));
            assert!(name.contains("_STATUS_") || name.ends_with(&format!(" {raw}")), "{name}");
        }
    }
    let count = |header: &str, prefix| header.matches(prefix).count();
    let blas = count(include_str!("../../../cuda-sys/include/cublasLt.h"), "CUBLAS_STATUS_");
    assert_eq!(
        named,
        [blas, count(include_str!("../../../cuda-sys/include/cudnn.h"), "CUDNN_STATUS_")]
    );
    Ok(())
}
