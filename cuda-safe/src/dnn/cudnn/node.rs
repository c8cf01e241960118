//! The descriptors that all of our graphs are made of.

use std::sync::Arc;

use cuda_sys::cudnn::{Table, cudnnDataType_t};

use super::descriptor::{Descriptor, attribute, kind};
use crate::dnn::DnnResult;

/// What is computed in, whatever is stored.
pub(super) const FLOAT: cudnnDataType_t = cudnnDataType_t::CUDNN_DATA_FLOAT;

pub(super) type Node = Arc<Descriptor>;

pub(super) fn wide(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// A tensor that can take further attributes.
pub(super) fn tensor(
    cudnn: &'static Table,
    (id, data): (i64, cudnnDataType_t),
    [sizes, strides]: [&[usize]; 2],
    alignment: usize,
) -> DnnResult<Descriptor> {
    let mut tensor = Descriptor::new(cudnn, kind!(CUDNN_BACKEND_TENSOR_DESCRIPTOR))?;
    tensor.set(attribute!(CUDNN_ATTR_TENSOR_UNIQUE_ID), &id)?;
    tensor.set(attribute!(CUDNN_ATTR_TENSOR_DATA_TYPE), &data)?;
    tensor.set(attribute!(CUDNN_ATTR_TENSOR_DIMENSIONS), &wide(sizes)[..])?;
    tensor.set(attribute!(CUDNN_ATTR_TENSOR_STRIDES), &wide(strides)[..])?;
    tensor.set(attribute!(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT), &(alignment as i64))?;
    Ok(tensor)
}

/// The operation that applies `function` to up to three `inputs`.
pub(super) fn pointwise(
    cudnn: &'static Table,
    function: &Node,
    inputs: &[&Node],
    result: &Node,
) -> DnnResult<Node> {
    let mut node = Descriptor::new(cudnn, kind!(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR))?;
    node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR), function)?;
    node.set(attribute!(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), result)?;
    let places = [
        attribute!(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
        attribute!(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
        attribute!(CUDNN_ATTR_OPERATION_POINTWISE_TDESC),
    ];
    places.into_iter().zip(inputs).try_for_each(|(place, input)| node.set(place, *input))?;
    node.finalize()
}
