//! Does what a convolution's descriptor says, and has the twin of the kernel for a bias's gradient.

use cuda_safe::sys::cudnn::{
    cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Type,
};
use cuda_safe_sim::{Kernel, register_kernel};

use super::graph::{Run, one, shape};
use super::{Element, get};
use crate::dnn::convolution::Geometry;
use crate::dnn::reference::Tensor;

/// The window, the input, the filter and the output, in each pass. Each of the last three is the
/// result of the pass that has its index.
const PARTS: [[Name; 4]; 3] = [
    [
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
    ],
    [
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
    ],
    [
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
    ],
];

fn numbers(object: usize, name: Name) -> Vec<usize> {
    get(object, name.0).into_iter().map(|number| number as usize).collect()
}

impl Run<'_, '_> {
    pub(super) fn conv(&mut self, kind: Type, node: usize) {
        let wanted = match kind {
            Type::CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR => 0,
            Type::CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR => 1,
            _ => 2,
        };
        let [window, names @ ..] = PARTS[wanted];
        let [stride, padding, dilation] = [
            Name::CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
            Name::CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS,
            Name::CUDNN_ATTR_CONVOLUTION_DILATIONS,
        ]
        .map(|name| numbers(one(node, window), name));
        let [x, w, y] =
            names.map(|name| numbers(one(node, name), Name::CUDNN_ATTR_TENSOR_DIMENSIONS));
        let geometry = Geometry::new(&x, &w, [&stride, &padding, &dilation]);
        assert_eq!(geometry.output(), Geometry::new(&y, &w, [&[]; 3]).input);
        let load = |i| if i == wanted { Vec::new() } else { self.load(node, names[i]).values };
        let [x, w, y] = [0, 1, 2].map(load);
        let (shape, values) =
            (shape(one(node, names[wanted])), geometry.solve(wanted, [&x, &w, &y]));
        self.store(node, names[wanted], Tensor { shape, values });
    }
}

pub(super) fn install() {
    let elements = [(Element::F16, "f16"), (Element::Bf16, "bf16"), (Element::F32, "float")];
    for (to, first) in elements {
        for (from, second) in elements {
            let name = format!("dnn_channel_sums<{first}, {second}>");
            register_kernel(&name, move |k| channel_sums(k, to, from));
        }
    }
}

fn channel_sums(k: &Kernel, to: Element, from: Element) {
    let [terms, channels, inner] = [2, 3, 4].map(|index| k.arg::<u32>(index) as usize);
    let parts = k.grid()[1] as usize;
    let mut sums = vec![0.0; parts * channels];
    for (at, term) in from.read(k, k.arg(1), terms * channels).into_iter().enumerate() {
        sums[at % parts * channels + at / inner % channels] += term;
    }
    to.write(k, k.arg(0), &sums);
}
