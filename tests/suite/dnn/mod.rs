//! `DnnHandle`. On the simulator the libraries are stand-ins, and no test there vouches for what
//! NVIDIA's kernels compute.

mod attention;
mod casts;
mod convolution;
mod handle;
mod large;
mod layers;
mod mixed;
mod overlap;
mod products;
mod reference;
mod refusals;
mod rows;
mod shapes;
mod sheet;
mod stand_in;

use cuda_safe::{Library, sys};

use crate::harness::*;
use sheet::Sheet;

type Check = fn(&mut Sheet) -> Outcome;

pub fn tests() -> Vec<Test> {
    let sums = vec![
        // Each has a process to itself, so that a fault in one library's kernel fails only it.
        case!(products_agree_with_f64).alone(),
        case!(convolutions_agree_with_f64).alone(),
        case!(pooling_agrees_with_f64).alone(),
        case!(softmax_agrees_with_f64).alone(),
        case!(activations_agree_with_f64).alone(),
        case!(second_passes_agree_with_f64).alone(),
        case!(mixed_products_agree_with_f64).alone(),
        case!(norms_agree_with_f64).alone(),
        case!(rotary_embeddings_agree_with_f64).alone(),
        case!(indexed_rows_agree_with_f64).alone(),
        case!(our_kernels_compile_and_are_told_what_was_asked_for).simulated(|simulator| simulator),
        case!(the_descriptors_say_what_was_asked_for).simulated(|simulator| simulator),
        case!(the_real_libraries_take_each_descriptor_and_cudnn_plans_for_an_h100)
            .simulated(|simulator| simulator),
    ];
    let own = [casts::tests(), mixed::tests(), overlap::tests(), refusals::tests(), rows::tests()];
    [sums, large::tests(), shapes::tests(), handle::tests()]
        .into_iter()
        .chain(own)
        .chain([attention::tests(), convolution::tests()])
        .flatten()
        .collect()
}

/// Readies both libraries: the real ones on a GPU, and else the stand-ins.
fn needs_libraries() -> Outcome {
    if on_simulator() {
        stand_in::install();
    }
    needs_library(Library::CublasLt).and_then(|()| needs_library(Library::Cudnn))
}

/// Readies what our own kernels need. It may set a variable, so the test must be alone.
fn needs_kernels() -> Outcome {
    if on_simulator() {
        stand_in::install();
    }
    crate::nvrtc::needs_nvrtc().map(drop)
}

/// One that is there and doesn't load is a failure.
fn needs_library(library: Library) -> Outcome {
    needs(library.locate().is_some(), &library.to_string())?;
    Ok(library.load().map(drop)?)
}

fn on_a_gpu(library: Library, check: Check) -> Outcome {
    needs(!on_simulator(), "a GPU")?;
    needs_library(library)?;
    println!("{}", library.load()?);
    let mut sheet = Sheet::new()?;
    check(&mut sheet).and_then(|()| sheet.judge())
}

fn products_agree_with_f64() -> Outcome {
    on_a_gpu(Library::CublasLt, |sheet| sheet.run(products::check))
}

fn convolutions_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(layers::check_convolutions))
}

fn pooling_agrees_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(layers::check_pooling))
}

fn softmax_agrees_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(layers::check_softmax))
}

fn activations_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Nvrtc, |sheet| sheet.run(rows::check_activations))
}

fn second_passes_agree_with_f64() -> Outcome {
    on_a_gpu(Library::CublasLt, |sheet| sheet.run(products::check_second_pass))
}

fn mixed_products_agree_with_f64() -> Outcome {
    on_a_gpu(Library::CublasLt, |sheet| sheet.run(mixed::check))
}

fn norms_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Nvrtc, |sheet| sheet.run(rows::check_norms))
}

fn rotary_embeddings_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Nvrtc, |sheet| sheet.run(rows::check_rotary))
}

fn indexed_rows_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Nvrtc, |sheet| sheet.run(rows::check_indexed))
}

/// The checks that need no NVRTC.
const OF_LIBRARIES: &[Check] =
    &[products::check, layers::check_convolutions, layers::check_softmax];

const WITH_OUR_KERNELS: &[Check] = &[
    layers::check_pooling,
    products::check_second_pass,
    mixed::check,
    rows::check_activations,
    rows::check_norms,
    rows::check_rotary,
    rows::check_indexed,
];

fn check_all(checks: &[Check]) -> Outcome {
    let mut sheet = Sheet::new()?;
    checks.iter().try_for_each(|&check| sheet.run(check))?;
    sheet.judge()?;
    assert_eq!(stand_in::live_objects(), 0);
    Ok(())
}

fn the_descriptors_say_what_was_asked_for() -> Outcome {
    stand_in::install();
    check_all(OF_LIBRARIES)
}

fn our_kernels_compile_and_are_told_what_was_asked_for() -> Outcome {
    needs_kernels()?;
    check_all(WITH_OUR_KERNELS)
}

fn the_real_libraries_take_each_descriptor_and_cudnn_plans_for_an_h100() -> Outcome {
    needs_driver(13, 0)?;
    needs(
        [Library::Cudnn, Library::CublasLt, Library::Nvrtc].iter().all(|l| l.locate().is_some()),
        "cuDNN, cuBLASLt and NVRTC",
    )?;
    // cuDNN compiles only once it has found a driver, though it needs no device.
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/references/lib/13.2/libcuda.so.1");
    let driver = unsafe { libloading::Library::new(driver) };
    needs(driver.is_ok(), "a real driver's library: run scripts/fetch-references")?;
    std::mem::forget(driver);
    stand_in::install_over_real(sys::cublas_lt::load()?, sys::cudnn::load()?);
    check_all(&[OF_LIBRARIES, WITH_OUR_KERNELS, attention::CHECKS, convolution::CHECKS].concat())
}
