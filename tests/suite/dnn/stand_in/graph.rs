//! Does what a graph of cuDNN's descriptors says.

use std::collections::BTreeMap;

use cuda_safe::dnn::{Activation, Pooling};
use cuda_safe::sys::cudnn::{
    cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Type, cudnnDataType_t,
    cudnnPointwiseMode_t as Pointwise, cudnnResampleMode_t as Resample,
};
use cuda_safe_sim::Kernel;

use super::{Element, MADE_WITH, get};
use crate::dnn::reference::{self, Tensor, Window, activate, indices};

pub(super) fn element(raw: i64) -> Element {
    match cudnnDataType_t(raw as u32) {
        cudnnDataType_t::CUDNN_DATA_HALF => Element::F16,
        cudnnDataType_t::CUDNN_DATA_BFLOAT16 => Element::Bf16,
        _ => Element::F32,
    }
}

pub(super) fn one(object: usize, name: Name) -> usize {
    get(object, name.0)[0] as usize
}

/// An attribute's numbers, after as many ones as are needed.
pub(super) fn list<const N: usize>(object: usize, name: Name) -> [usize; N] {
    let mut numbers = [1; N];
    let given = get(object, name.0).into_iter().rev();
    numbers.iter_mut().rev().zip(given).for_each(|(number, given)| *number = given as usize);
    numbers
}

/// A tensor's sizes, with any depth folded into the height.
pub(super) fn shape(tensor: usize) -> [usize; 4] {
    match get(tensor, Name::CUDNN_ATTR_TENSOR_DIMENSIONS.0)[..] {
        [n, c, d, h, w] => [n, c, d * h, w].map(|size| size as usize),
        _ => list(tensor, Name::CUDNN_ATTR_TENSOR_DIMENSIONS),
    }
}

pub(super) struct Run<'a, 'k> {
    kernel: &'a Kernel<'k>,
    addresses: &'a BTreeMap<i64, i64>,
    /// The virtual tensors, by id.
    unstored: BTreeMap<usize, Tensor>,
}

impl Run<'_, '_> {
    /// A stored tensor's type and address, and where each of its elements is.
    fn place(&self, tensor: usize) -> (Element, u64, Vec<usize>) {
        let address =
            self.addresses[&(one(tensor, Name::CUDNN_ATTR_TENSOR_UNIQUE_ID) as i64)] as u64;
        assert!(address.is_multiple_of(one(tensor, Name::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) as u64));
        let strides = list::<5>(tensor, Name::CUDNN_ATTR_TENSOR_STRIDES);
        let offset = |index: [usize; 5]| index.iter().zip(strides).map(|(i, s)| i * s).sum();
        let offsets =
            indices(list(tensor, Name::CUDNN_ATTR_TENSOR_DIMENSIONS)).map(offset).collect();
        (element(one(tensor, Name::CUDNN_ATTR_TENSOR_DATA_TYPE) as i64), address, offsets)
    }

    pub(super) fn load(&self, node: usize, name: Name) -> Tensor {
        let tensor = one(node, name);
        if one(tensor, Name::CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 1 {
            return self.unstored[&one(tensor, Name::CUDNN_ATTR_TENSOR_UNIQUE_ID)].clone();
        }
        let (element, address, offsets) = self.place(tensor);
        let stored = element.read(self.kernel, address, offsets[offsets.len() - 1] + 1);
        let values = offsets.into_iter().map(|offset| stored[offset]).collect();
        Tensor { shape: shape(tensor), values }
    }

    pub(super) fn store(&mut self, node: usize, name: Name, result: Tensor) {
        let tensor = one(node, name);
        assert_eq!(result.shape, shape(tensor));
        if one(tensor, Name::CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 1 {
            self.unstored.insert(one(tensor, Name::CUDNN_ATTR_TENSOR_UNIQUE_ID), result);
            return;
        }
        let (element, address, offsets) = self.place(tensor);
        let mut stored = vec![f64::NAN; offsets.len()];
        offsets.into_iter().zip(result.values).for_each(|(offset, value)| stored[offset] = value);
        element.write(self.kernel, address, &stored);
    }

    fn pool(&mut self, node: usize) {
        let pool = one(node, Name::CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC);
        let window = Window {
            stride: list(pool, Name::CUDNN_ATTR_RESAMPLE_STRIDES),
            padding: list(pool, Name::CUDNN_ATTR_RESAMPLE_PRE_PADDINGS),
            dilation: [1; 2],
        };
        assert_eq!(one(pool, Name::CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION), 1);
        let pooling = match Resample(one(pool, Name::CUDNN_ATTR_RESAMPLE_MODE) as u32) {
            Resample::CUDNN_RESAMPLE_MAXPOOL => Pooling::Max,
            Resample::CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING => Pooling::Average,
            _ => Pooling::AverageWithoutPadding,
        };
        let x = self.load(node, Name::CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC);
        let y =
            reference::pool(&x, pooling, list(pool, Name::CUDNN_ATTR_RESAMPLE_WINDOW_DIMS), window);
        self.store(node, Name::CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, y);
    }

    fn pointwise(&mut self, node: usize) {
        let x = self.load(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
        let function = one(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        let y = match Pointwise(one(function, Name::CUDNN_ATTR_POINTWISE_MODE) as u32) {
            Pointwise::CUDNN_POINTWISE_RELU_FWD => x.map(|value| activate(Activation::Relu, value)),
            _ => x.plus(&self.load(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_BDESC)),
        };
        self.store(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    }
}

pub(super) fn run(kernel: &Kernel, graph: usize, addresses: &BTreeMap<i64, i64>) {
    let mut run = Run { kernel, addresses, unstored: BTreeMap::new() };
    for node in get(graph, Name::CUDNN_ATTR_OPERATIONGRAPH_OPS.0).into_iter().map(|n| n as usize) {
        match Type(get(node, MADE_WITH)[0] as u32) {
            Type::CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR => run.pool(node),
            Type::CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR => run.pointwise(node),
            kind => run.conv(kind, node),
        }
    }
}
