//! A convolution, or one of its gradients, as a graph.

use cuda_sys::cudnn::{cudnnConvolutionMode_t, cudnnPointwiseMode_t as Pointwise};

use super::descriptor::{Descriptor, attribute, describe, kind};
use super::graph::{Builder, FIRST_VIRTUAL, INPUT, KEEP_NAN, OUTPUT};
use super::node::{FLOAT, Node, pointwise, wide};
use crate::dnn::{Conv3d, DnnResult};

const SECOND_INPUT: usize = 2;
const BIAS: usize = 3;
const RESIDUAL: usize = 4;

/// What is computed. A gradient's first input is the output's gradient.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) enum Pass {
    /// It adds the bias and the residual that are among the operands.
    Forward {
        relu: bool,
    },
    InputGradient,
    FilterGradient,
}

impl Builder {
    /// The groups follow from the input's channels and the filter's.
    pub(super) fn conv(
        &self,
        conv: Conv3d,
        output: [usize; 5],
        pass: Pass,
    ) -> DnnResult<Vec<Node>> {
        // cuDNN has two or three axes, and more engines for two.
        let is_flat =
            [conv.input[2], conv.filter[2], output[2]] == [1; 3] && conv.window.padding[0] == 0;
        let image = |id, shape @ [batch, channels, _, height, width]: [usize; 5]| match is_flat {
            true => self.image(id, [batch, channels, height, width], conv.layout),
            false => self.image(id, shape, conv.layout),
        };
        let [stride, padding, dilation] =
            [conv.window.stride, conv.window.padding, conv.window.dilation]
                .map(|along| wide(&along[is_flat.into()..]));
        let window = describe!(
            self.cudnn,
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR {
                CUDNN_ATTR_CONVOLUTION_COMP_TYPE: FLOAT,
                CUDNN_ATTR_CONVOLUTION_CONV_MODE: cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
                CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS: stride.len() as i64,
                CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES: stride[..],
                CUDNN_ATTR_CONVOLUTION_DILATIONS: dilation[..],
                CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS: padding[..],
                CUDNN_ATTR_CONVOLUTION_POST_PADDINGS: padding[..],
            }
        );
        let (mut nodes, result) = match pass {
            Pass::Forward { relu } => self.epilogue(image, output, relu)?,
            Pass::InputGradient => (Vec::new(), image(OUTPUT, conv.input)?),
            Pass::FilterGradient => (Vec::new(), image(OUTPUT, conv.filter)?),
        };
        let first = match pass {
            Pass::Forward { .. } => describe!(
                self.cudnn,
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR {
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X: image(INPUT, conv.input)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W: image(SECOND_INPUT, conv.filter)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y: result,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC: window,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA: 1_f32,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA: 0_f32,
                }
            ),
            Pass::InputGradient => describe!(
                self.cudnn,
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR {
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY: image(INPUT, output)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W: image(SECOND_INPUT, conv.filter)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX: result,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC: window,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA: 1_f32,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA: 0_f32,
                }
            ),
            Pass::FilterGradient => describe!(
                self.cudnn,
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR {
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY: image(INPUT, output)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X: image(SECOND_INPUT, conv.input)?,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW: result,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC: window,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA: 1_f32,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA: 0_f32,
                }
            ),
        };
        nodes.insert(0, first);
        Ok(nodes)
    }

    /// The steps after a convolution, and the tensor that it writes. Precompiled engines match them
    /// in this order: residual, bias, ReLU.
    fn epilogue(
        &self,
        image: impl Fn(usize, [usize; 5]) -> DnnResult<Node>,
        output: [usize; 5],
        relu: bool,
    ) -> DnnResult<(Vec<Node>, Node)> {
        let mut steps = Vec::new();
        for (id, shape) in [(RESIDUAL, output), (BIAS, [1, output[1], 1, 1, 1])] {
            if self.problem.alignments[id].is_some() {
                steps.push((Pointwise::CUDNN_POINTWISE_ADD, Some(image(id, shape)?)));
            }
        }
        steps.extend(relu.then_some((Pointwise::CUDNN_POINTWISE_RELU_FWD, None)));
        let ids = (FIRST_VIRTUAL..).take(steps.len()).chain([OUTPUT]);
        let mut results = ids.map(|id| image(id, output)).collect::<DnnResult<Vec<_>>>()?;
        let mut nodes = Vec::new();
        for ((mode, addend), pair) in steps.into_iter().zip(results.windows(2)) {
            let function = describe!(
                self.cudnn,
                CUDNN_BACKEND_POINTWISE_DESCRIPTOR {
                    CUDNN_ATTR_POINTWISE_MODE: mode,
                    CUDNN_ATTR_POINTWISE_MATH_PREC: FLOAT,
                    CUDNN_ATTR_POINTWISE_NAN_PROPAGATION: KEEP_NAN,
                }
            );
            let inputs = Vec::from_iter([&pair[0]].into_iter().chain(&addend));
            nodes.push(pointwise(self.cudnn, &function, &inputs, &pair[1])?);
        }
        Ok((nodes, results.swap_remove(0)))
    }
}
