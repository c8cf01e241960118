//! The types that the libraries compute with.

use bytemuck::Pod;
use cuda_sys::cublas_lt::cudaDataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use crate::debug::Float;

/// What a [`Gemm`](super::Gemm) takes: [`f16`](struct@f16), [`bf16`], `f32` or `f64`. It is sealed.
pub trait BlasElement: Pod + Typed {}

/// What most operations take: [`f16`](struct@f16), [`bf16`] or `f32`. It is sealed.
pub trait DnnElement: BlasElement {}

/// What an [8-bit product](super::BlasHandle::gemm_fp8) takes: [`F8E4M3`] or [`F8E5M2`]. It is sealed.
pub trait Fp8Element: CastElement {}

/// What a [cast](super::DnnHandle::cast) takes and gives: every [`BlasElement`] and [`Fp8Element`],
/// `i8` and `i32`. It is sealed.
pub trait CastElement: Pod + Named {}

/// Seals them all.
pub trait Named {
    /// Its name in our kernels.
    const CPP: &str;
    const BLAS: cudaDataType;
}

pub trait Typed: Float + CastElement {
    const TYPE: Type;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    F16,
    Bf16,
    F32,
    F64,
}

macro_rules! elements {
    ($($element:ty = $name:ident),*) => {$(
        impl Typed for $element {
            const TYPE: Type = Type::$name;
        }

        impl BlasElement for $element {}
    )*};
}

elements!(f16 = F16, bf16 = Bf16, f32 = F32, f64 = F64);

impl DnnElement for f16 {}
impl DnnElement for bf16 {}
impl DnnElement for f32 {}

impl Fp8Element for F8E4M3 {}
impl Fp8Element for F8E5M2 {}

macro_rules! names {
    ($($element:ty = $cpp:literal, $blas:ident;)*) => {$(
        impl Named for $element {
            const CPP: &str = $cpp;
            const BLAS: cudaDataType = cudaDataType::$blas;
        }

        impl CastElement for $element {}
    )*};
}

names! {
    f16 = "f16", CUDA_R_16F;
    bf16 = "bf16", CUDA_R_16BF;
    f32 = "float", CUDA_R_32F;
    f64 = "double", CUDA_R_64F;
    F8E4M3 = "e4m3", CUDA_R_8F_E4M3;
    F8E5M2 = "e5m2", CUDA_R_8F_E5M2;
    i8 = "i8", CUDA_R_8I;
    i32 = "int", CUDA_R_32I;
}
