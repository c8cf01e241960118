//! Each operation as a graph of cuDNN's. A tensor's id is its operand's place.

use cuda_sys::cudnn::{
    Table, cudnnDataType_t, cudnnNanPropagation_t, cudnnPaddingMode_t as Padding,
    cudnnResampleMode_t as Resample,
};

use super::descriptor::{Descriptor, attribute, describe, kind};
use super::node::{FLOAT, Node, tensor, wide};
use super::{Pass, attention};
use crate::dnn::attention::Rounded;
use crate::dnn::element::Type;
use crate::dnn::plan::Each;
use crate::dnn::{Conv3d, DnnResult, Layout, Pool2d, Pooling};

pub(super) const OUTPUT: usize = 0;
pub(super) const INPUT: usize = 1;
pub(super) const FIRST_VIRTUAL: usize = 5;

/// A maximum keeps a NaN only when it is told to.
pub(super) const KEEP_NAN: cudnnNanPropagation_t = cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) enum Operation {
    Conv {
        conv: Conv3d,
        output: [usize; 5],
        pass: Pass,
    },
    Pool {
        pool: Pool2d,
        output: [usize; 4],
    },
    /// It has ids and an alignment of its own.
    Attention(Rounded),
}

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) struct Problem {
    pub(super) operation: Operation,
    pub(super) element: Type,
    /// `None` for the operands that it doesn't have.
    pub(super) alignments: Each<Option<usize>>,
}

pub(super) fn data_type(element: Type) -> cudnnDataType_t {
    match element {
        Type::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
        Type::Bf16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
        Type::F32 => FLOAT,
        Type::F64 => unreachable!("f64 is no `DnnElement`"),
    }
}

/// The graph's operations, in order.
pub(super) fn operations(cudnn: &'static Table, problem: Problem) -> DnnResult<Vec<Node>> {
    let builder = Builder { cudnn, problem };
    match problem.operation {
        Operation::Conv { conv, output, pass } => builder.conv(conv, output, pass),
        Operation::Pool { pool, output } => builder.pool(pool, output),
        Operation::Attention(shape) => {
            attention::operations(cudnn, data_type(problem.element), shape)
        }
    }
}

pub(super) struct Builder {
    pub(super) cudnn: &'static Table,
    pub(super) problem: Problem,
}

impl Builder {
    /// An id that is no operand's makes a virtual tensor, which is never stored.
    pub(super) fn image<const N: usize>(
        &self,
        id: usize,
        shape: [usize; N],
        layout: Layout,
    ) -> DnnResult<Node> {
        let alignment = self.problem.alignments.get(id).copied().flatten();
        let element = alignment.map_or(FLOAT, |_| data_type(self.problem.element));
        let extent = [&shape[..], &layout.strides(shape)];
        let mut image = tensor(self.cudnn, (id as i64, element), extent, alignment.unwrap_or(256))?;
        image.set(attribute!(CUDNN_ATTR_TENSOR_IS_VIRTUAL), &alignment.is_none())?;
        image.finalize()
    }

    fn pool(&self, pool: Pool2d, output: [usize; 4]) -> DnnResult<Vec<Node>> {
        let mode = match pool.pooling {
            Pooling::Max => Resample::CUDNN_RESAMPLE_MAXPOOL,
            Pooling::Average => Resample::CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING,
            Pooling::AverageWithoutPadding => Resample::CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING,
        };
        let padding = match pool.pooling {
            Pooling::Max => Padding::CUDNN_NEG_INF_PAD,
            _ => Padding::CUDNN_ZERO_PAD,
        };
        let window = describe!(
            self.cudnn,
            CUDNN_BACKEND_RESAMPLE_DESCRIPTOR {
                CUDNN_ATTR_RESAMPLE_MODE: mode,
                CUDNN_ATTR_RESAMPLE_COMP_TYPE: FLOAT,
                CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION: KEEP_NAN,
                CUDNN_ATTR_RESAMPLE_PADDING_MODE: padding,
                CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS: 2_i64,
                CUDNN_ATTR_RESAMPLE_WINDOW_DIMS: wide(&pool.window.size)[..],
                CUDNN_ATTR_RESAMPLE_STRIDES: wide(&pool.window.stride)[..],
                CUDNN_ATTR_RESAMPLE_PRE_PADDINGS: wide(&pool.window.padding)[..],
                CUDNN_ATTR_RESAMPLE_POST_PADDINGS: wide(&pool.window.padding)[..],
            }
        );
        let layout = pool.described_layout();
        let image = |id, shape| self.image(id, shape, layout);
        Ok(vec![describe!(
            self.cudnn,
            CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR {
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC: image(INPUT, pool.input)?,
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC: image(OUTPUT, output)?,
                CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC: window,
            }
        )])
    }
}
