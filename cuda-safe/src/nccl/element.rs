//! The types that NCCL reduces, and how.

use bytemuck::Pod;
use cuda_sys::nccl::{ncclDataType_t, ncclRedOp_t};
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ncclRedOp_t")]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// Their sum, divided by the number of ranks.
    Average,
}

impl Reduction {
    pub(super) fn as_raw(self) -> ncclRedOp_t {
        match self {
            Self::Sum => ncclRedOp_t::ncclSum,
            Self::Product => ncclRedOp_t::ncclProd,
            Self::Max => ncclRedOp_t::ncclMax,
            Self::Min => ncclRedOp_t::ncclMin,
            Self::Average => ncclRedOp_t::ncclAvg,
        }
    }
}

/// What NCCL can reduce: integers of 8, 32 and 64 bits, and floats of 8 to 64. It is sealed.
/// Floats of 8 bits need compute capability 9.0 on every rank. Operations that only move data take
/// any element.
#[doc(alias = "ncclDataType_t")]
pub trait NcclElement: Pod + Typed {}

/// Seals it.
pub trait Typed {
    const TYPE: ncclDataType_t;
}

macro_rules! elements {
    ($($element:ty = $name:ident,)*) => {$(
        impl Typed for $element {
            const TYPE: ncclDataType_t = ncclDataType_t::$name;
        }

        impl NcclElement for $element {}
    )*};
}

elements! {
    i8 = ncclInt8,
    u8 = ncclUint8,
    i32 = ncclInt32,
    u32 = ncclUint32,
    i64 = ncclInt64,
    u64 = ncclUint64,
    F8E4M3 = ncclFloat8e4m3,
    F8E5M2 = ncclFloat8e5m2,
    f16 = ncclFloat16,
    bf16 = ncclBfloat16,
    f32 = ncclFloat32,
    f64 = ncclFloat64,
}
