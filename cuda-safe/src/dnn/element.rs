//! The types that the libraries compute with.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::debug::Float;

/// What a [`Gemm`](super::Gemm) takes: [`f16`](struct@f16), [`bf16`], `f32` or `f64`. It is sealed.
pub trait BlasElement: Pod + Typed {}

/// What cuDNN's operations take: [`f16`](struct@f16), [`bf16`] or `f32`. It is sealed.
pub trait DnnElement: BlasElement {}

/// Seals the two.
pub trait Typed: Float {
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
