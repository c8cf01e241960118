//! Each operation as a graph of cuDNN's. A tensor's id is its operand's place.

use std::sync::Arc;

use cuda_sys::cudnn::{
    Table, cudnnConvolutionMode_t, cudnnDataType_t, cudnnNanPropagation_t,
    cudnnPaddingMode_t as Padding, cudnnPointwiseMode_t as Pointwise,
    cudnnResampleMode_t as Resample,
};

use super::descriptor::{Descriptor, attribute, describe, kind};
use crate::dnn::element::Type;
use crate::dnn::plan::Each;
use crate::dnn::{Conv2d, DnnResult, Layout, Pool2d, Pooling};

const OUTPUT: usize = 0;
const INPUT: usize = 1;
const FILTER: usize = 2;
const BIAS: usize = 3;
const RESIDUAL: usize = 4;
const FIRST_VIRTUAL: usize = 5;

/// What is computed in, whatever is stored.
const FLOAT: cudnnDataType_t = cudnnDataType_t::CUDNN_DATA_FLOAT;

/// A maximum keeps a NaN only when it is told to.
const KEEP_NAN: cudnnNanPropagation_t = cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN;

type Node = Arc<Descriptor>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) enum Operation {
    /// It adds the bias and the residual that are among the operands.
    Conv {
        conv: Conv2d,
        output: [usize; 4],
        relu: bool,
    },
    Pool {
        pool: Pool2d,
        output: [usize; 4],
    },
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
        Operation::Conv { conv, output, relu } => builder.conv(conv, output, relu),
        Operation::Pool { pool, output } => builder.pool(pool, output),
    }
}

fn wide<const N: usize>(sizes: [usize; N]) -> [i64; N] {
    sizes.map(|size| size as i64)
}

struct Builder {
    cudnn: &'static Table,
    problem: Problem,
}

impl Builder {
    /// An id that is no operand's makes a virtual tensor, which is never stored.
    fn tensor<const N: usize>(
        &self,
        id: usize,
        sizes: [usize; N],
        strides: [usize; N],
    ) -> DnnResult<Node> {
        let alignment = self.problem.alignments.get(id).copied().flatten();
        let element = alignment.map_or(FLOAT, |_| data_type(self.problem.element));
        Ok(describe!(
            self.cudnn,
            CUDNN_BACKEND_TENSOR_DESCRIPTOR {
                CUDNN_ATTR_TENSOR_UNIQUE_ID: id as i64,
                CUDNN_ATTR_TENSOR_DATA_TYPE: element,
                CUDNN_ATTR_TENSOR_DIMENSIONS: wide(sizes)[..],
                CUDNN_ATTR_TENSOR_STRIDES: wide(strides)[..],
                CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT: alignment.unwrap_or(256) as i64,
                CUDNN_ATTR_TENSOR_IS_VIRTUAL: alignment.is_none(),
            }
        ))
    }

    fn image(&self, id: usize, shape: [usize; 4], layout: Layout) -> DnnResult<Node> {
        self.tensor(id, shape, layout.strides(shape))
    }

    fn pointwise(
        &self,
        mode: Pointwise,
        x: Node,
        addend: Option<Node>,
        y: Node,
    ) -> DnnResult<Node> {
        let function = describe!(
            self.cudnn,
            CUDNN_BACKEND_POINTWISE_DESCRIPTOR {
                CUDNN_ATTR_POINTWISE_MODE: mode,
                CUDNN_ATTR_POINTWISE_MATH_PREC: FLOAT,
                CUDNN_ATTR_POINTWISE_NAN_PROPAGATION: KEEP_NAN,
                CUDNN_ATTR_POINTWISE_ELU_ALPHA: 1_f64,
                CUDNN_ATTR_POINTWISE_SWISH_BETA: 1_f64,
            }
        );
        let mut node =
            Descriptor::new(self.cudnn, kind!(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR))?;
        node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR), &function)?;
        node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_XDESC), &x)?;
        node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), &y)?;
        if let Some(addend) = addend {
            node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_BDESC), &addend)?;
        }
        node.finalize()
    }

    /// Precompiled engines match these steps in this order: residual, bias, ReLU.
    fn conv(&self, conv: Conv2d, output: [usize; 4], relu: bool) -> DnnResult<Vec<Node>> {
        let (image, mut steps) = (|id, shape| self.image(id, shape, conv.layout), Vec::new());
        for (id, shape) in [(RESIDUAL, output), (BIAS, [1, output[1], 1, 1])] {
            if self.problem.alignments[id].is_some() {
                steps.push((Pointwise::CUDNN_POINTWISE_ADD, Some(image(id, shape)?)));
            }
        }
        steps.extend(relu.then_some((Pointwise::CUDNN_POINTWISE_RELU_FWD, None)));
        let mut ids = (FIRST_VIRTUAL..).take(steps.len());
        let mut next_result = || image(ids.next().unwrap_or(OUTPUT), output);

        let window = describe!(
            self.cudnn,
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR {
                CUDNN_ATTR_CONVOLUTION_COMP_TYPE: FLOAT,
                CUDNN_ATTR_CONVOLUTION_CONV_MODE: cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
                CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS: 2_i64,
                CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES: wide(conv.window.stride)[..],
                CUDNN_ATTR_CONVOLUTION_DILATIONS: wide(conv.window.dilation)[..],
                CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS: wide(conv.window.padding)[..],
                CUDNN_ATTR_CONVOLUTION_POST_PADDINGS: wide(conv.window.padding)[..],
            }
        );
        let mut result = next_result()?;
        // The groups follow from the input's channels and the filter's.
        let first = describe!(
            self.cudnn,
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR {
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X: image(INPUT, conv.input)?,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W: image(FILTER, conv.filter)?,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y: result,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC: window,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA: 1_f32,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA: 0_f32,
            }
        );
        let mut nodes = vec![first];
        for (mode, addend) in steps {
            let before = std::mem::replace(&mut result, next_result()?);
            nodes.push(self.pointwise(mode, before, addend, Arc::clone(&result))?);
        }
        Ok(nodes)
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
                CUDNN_ATTR_RESAMPLE_WINDOW_DIMS: wide(pool.window.size)[..],
                CUDNN_ATTR_RESAMPLE_STRIDES: wide(pool.window.stride)[..],
                CUDNN_ATTR_RESAMPLE_PRE_PADDINGS: wide(pool.window.padding)[..],
                CUDNN_ATTR_RESAMPLE_POST_PADDINGS: wide(pool.window.padding)[..],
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
