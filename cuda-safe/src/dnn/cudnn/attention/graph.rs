//! Attention as a graph of products, masks and a softmax. cuDNN makes one kernel of it only if it
//! recognises the steps, so none may be simplified. Tensors are `[batch, heads, rows, columns]`.

use cuda_sys::cudnn::{
    Table, cudnnDataType_t as Data, cudnnPointwiseMode_t as Mode, cudnnReduceTensorOp_t as Reduce,
};

use super::Id;
use crate::dnn::DnnResult;
use crate::dnn::attention::{Form, PACK, Rounded};
use crate::dnn::cudnn::descriptor::{Descriptor, attribute, describe, kind};
use crate::dnn::cudnn::node::{FLOAT, Node, pointwise, tensor};
use crate::dnn::shape::MAX;

const INT: Data = Data::CUDNN_DATA_INT32;
const BOOL: Data = Data::CUDNN_DATA_BOOLEAN;

pub(in crate::dnn::cudnn) fn operations(
    cudnn: &'static Table,
    element: Data,
    shape: Rounded,
) -> DnnResult<Vec<Node>> {
    let next_id = Id::FirstVirtual as i64;
    let mut graph = Graph { cudnn, element, shape, next_id, operations: Vec::new() };
    graph.attention().map(|()| graph.operations)
}

struct Graph {
    cudnn: &'static Table,
    element: Data,
    shape: Rounded,
    next_id: i64,
    operations: Vec<Node>,
}

/// Sizes and strides.
type Extent = [[usize; 4]; 2];

fn packed(sizes @ [_, heads, rows, columns]: [usize; 4]) -> Extent {
    [sizes, [heads * rows * columns, rows * columns, columns, 1]]
}

/// From the order of an operand's shape and strides to cuDNN's.
fn by_heads([outer, tokens, heads, size]: [usize; 4], [step, token, head]: [usize; 3]) -> Extent {
    [[outer, heads, tokens, size], [step, head, token, 1]]
}

fn transposed(extent: Extent) -> Extent {
    extent.map(|[outer, heads, rows, columns]| [outer, heads, columns, rows])
}

impl Graph {
    fn attention(&mut self) -> DnnResult<()> {
        let Rounded { form, query: shape @ [batch, queries, heads, size], .. } = self.shape;
        let of_each = |id| self.array(id, INT, [batch, 1, 1, 1]);
        let lengths = match form {
            Form::Exact => None,
            _ => Some([of_each(Id::QueryLengths)?, of_each(Id::KeyLengths)?]),
        };
        let [rows, columns] = [0, 1].map(|axis| lengths.as_ref().map(|lengths| &lengths[axis]));
        let extent = by_heads(shape, self.shape.query_strides);
        let query = self.operand((Id::Query, Id::QueryOffsets), extent)?;
        let key = self.cached([Id::Key, Id::KeyOffsets, Id::KeyTable], columns, transposed)?;
        let products = self.unstored(FLOAT, self.scores())?;
        self.product([&query, &key, &products], [rows, columns, None])?;
        let scale = self.scalar(Id::Scale, FLOAT)?;
        let scores = self.apply(Mode::CUDNN_POINTWISE_MUL, FLOAT, &[&products, &scale])?;
        let scores = self.masked(scores, lengths.as_ref())?;
        let weights = self.softmax(&scores)?;
        let value = self.cached([Id::Value, Id::ValueOffsets, Id::ValueTable], columns, |it| it)?;
        let extent = by_heads(shape, [queries * heads * size, heads * size, size]);
        let output = self.operand((Id::Output, Id::OutputOffsets), extent)?;
        self.product([&weights, &value, &output], [rows, None, columns])
    }

    /// The key or the value, as it is or through its table.
    fn cached(
        &mut self,
        [id, offsets, table]: [Id; 3],
        lengths: Option<&Node>,
        orient: fn(Extent) -> Extent,
    ) -> DnnResult<Node> {
        let Rounded { key: shape @ [batch, keys, heads, size], key_strides, run, .. } = self.shape;
        let (Some(run), Some(lengths)) = (run, lengths) else {
            return self.operand((id, offsets), orient(by_heads(shape, key_strides)));
        };
        let extent = by_heads([MAX.div_ceil(PACK), run, heads, size], key_strides);
        let pages = self.tensor(id as i64, self.element, extent)?.finalize()?;
        let table = self.array(table, INT, [batch, 1, self.shape.entries(), 1])?;
        let gathered = self.unstored(self.element, orient(packed([batch, heads, keys, size])))?;
        self.operations.push(describe!(
            self.cudnn,
            CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR {
                CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC: pages,
                CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC: table,
                CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC: *lengths,
                CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC: gathered,
            }
        ));
        Ok(gathered)
    }

    /// Hides the padding, then the later keys, then those before the window.
    fn masked(&mut self, mut scores: Node, lengths: Option<&[Node; 2]>) -> DnnResult<Node> {
        const ADD: Mode = Mode::CUDNN_POINTWISE_ADD;
        const SUB: Mode = Mode::CUDNN_POINTWISE_SUB;
        const SELECT: Mode = Mode::CUDNN_POINTWISE_BINARY_SELECT;
        let hidden = self.scalar(Id::Hidden, FLOAT)?;
        if let Some([queries, keys]) = lengths {
            let [row, column] = self.indices(&scores)?;
            let is_query = self.apply(Mode::CUDNN_POINTWISE_CMP_LT, BOOL, &[&row, queries])?;
            let is_key = self.apply(Mode::CUDNN_POINTWISE_CMP_LT, BOOL, &[&column, keys])?;
            let sees =
                self.apply(Mode::CUDNN_POINTWISE_LOGICAL_AND, BOOL, &[&is_query, &is_key])?;
            scores = self.apply(SELECT, FLOAT, &[&scores, &hidden, &sees])?;
        }
        if self.shape.causal {
            let [mut row, column] = self.indices(&scores)?;
            if let Some([queries, keys]) = lengths {
                row = self.apply(ADD, INT, &[&row, keys])?;
                row = self.apply(SUB, INT, &[&row, queries])?;
            }
            let sees = self.apply(Mode::CUDNN_POINTWISE_CMP_GE, BOOL, &[&row, &column])?;
            scores = self.apply(SELECT, FLOAT, &[&scores, &hidden, &sees])?;
        }
        if let Some([queries, keys]) = lengths.filter(|_| self.shape.has_window) {
            let ([row, mut end], window) = (self.indices(&scores)?, self.scalar(Id::Window, INT)?);
            for (mode, term) in [(ADD, &window), (SUB, keys), (ADD, queries)] {
                end = self.apply(mode, INT, &[&end, term])?;
            }
            let sees = self.apply(Mode::CUDNN_POINTWISE_CMP_GT, BOOL, &[&end, &row])?;
            scores = self.apply(SELECT, FLOAT, &[&scores, &hidden, &sees])?;
        }
        Ok(scores)
    }

    fn softmax(&mut self, scores: &Node) -> DnnResult<Node> {
        let greatest = self.reduce(Reduce::CUDNN_REDUCE_TENSOR_MAX, scores)?;
        let lowered = self.apply(Mode::CUDNN_POINTWISE_SUB, FLOAT, &[scores, &greatest])?;
        let powers = self.apply(Mode::CUDNN_POINTWISE_EXP, FLOAT, &[&lowered])?;
        let sum = self.reduce(Reduce::CUDNN_REDUCE_TENSOR_ADD, &powers)?;
        // Nothing reads these two, which are what a backward pass would need.
        let (log, total) = (self.unstored(FLOAT, self.rows())?, self.unstored(FLOAT, self.rows())?);
        self.pointwise((Mode::CUDNN_POINTWISE_LOG, None), FLOAT, &[&sum], &log)?;
        self.pointwise((Mode::CUDNN_POINTWISE_ADD, None), FLOAT, &[&greatest, &log], &total)?;
        let weights = self.unstored(self.element, self.scores())?;
        self.pointwise((Mode::CUDNN_POINTWISE_DIV, None), FLOAT, &[&powers, &sum], &weights)?;
        Ok(weights)
    }

    /// A number for each query and key.
    fn scores(&self) -> Extent {
        let Rounded { query: [batch, queries, heads, _], key, .. } = self.shape;
        packed([batch, heads, queries, key[1]])
    }

    /// A number for each query.
    fn rows(&self) -> Extent {
        let [batch, queries, heads, _] = self.shape.query;
        packed([batch, heads, queries, 1])
    }

    /// Each score's row and column.
    fn indices(&mut self, scores: &Node) -> DnnResult<[Node; 2]> {
        let mut along = |axis| {
            let index = self.unstored(INT, self.scores())?;
            let step = (Mode::CUDNN_POINTWISE_GEN_INDEX, Some(axis));
            self.pointwise(step, INT, &[scores], &index).map(|()| index)
        };
        Ok([along(2)?, along(3)?])
    }

    fn apply(&mut self, mode: Mode, data: Data, inputs: &[&Node]) -> DnnResult<Node> {
        let result = self.unstored(data, self.scores())?;
        self.pointwise((mode, None), data, inputs, &result).map(|()| result)
    }

    fn pointwise(
        &mut self,
        (mode, axis): (Mode, Option<i64>),
        data: Data,
        inputs: &[&Node],
        result: &Node,
    ) -> DnnResult<()> {
        let mut function = Descriptor::new(self.cudnn, kind!(CUDNN_BACKEND_POINTWISE_DESCRIPTOR))?;
        function.set(attribute!(CUDNN_ATTR_POINTWISE_MODE), &mode)?;
        function.set(attribute!(CUDNN_ATTR_POINTWISE_MATH_PREC), &data)?;
        if let Some(axis) = axis {
            function.set(attribute!(CUDNN_ATTR_POINTWISE_AXIS), &axis)?;
        }
        self.operations.push(pointwise(self.cudnn, &function.finalize()?, inputs, result)?);
        Ok(())
    }

    fn reduce(&mut self, operator: Reduce, scores: &Node) -> DnnResult<Node> {
        let result = self.unstored(FLOAT, self.rows())?;
        let reduction = describe!(
            self.cudnn,
            CUDNN_BACKEND_REDUCTION_DESCRIPTOR {
                CUDNN_ATTR_REDUCTION_OPERATOR: operator,
                CUDNN_ATTR_REDUCTION_COMP_TYPE: FLOAT,
            }
        );
        self.operations.push(describe!(
            self.cudnn,
            CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR {
                CUDNN_ATTR_OPERATION_REDUCTION_DESC: reduction,
                CUDNN_ATTR_OPERATION_REDUCTION_XDESC: *scores,
                CUDNN_ATTR_OPERATION_REDUCTION_YDESC: result,
            }
        ));
        Ok(result)
    }

    /// `c = a b`. The `lengths` are each sequence's m, n and k.
    fn product(&mut self, [a, b, c]: [&Node; 3], lengths: [Option<&Node>; 3]) -> DnnResult<()> {
        let cudnn = self.cudnn;
        let sums = describe!(
            cudnn,
            CUDNN_BACKEND_MATMUL_DESCRIPTOR { CUDNN_ATTR_MATMUL_COMP_TYPE: FLOAT }
        );
        let mut node = Descriptor::new(cudnn, kind!(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR))?;
        for (attribute, part) in [
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_DESC), Some(&sums)),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_ADESC), Some(a)),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_BDESC), Some(b)),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_CDESC), Some(c)),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC), lengths[0]),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC), lengths[1]),
            (attribute!(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC), lengths[2]),
        ] {
            part.map_or(Ok(()), |part| node.set(attribute, part))?;
        }
        self.operations.push(node.finalize()?);
        Ok(())
    }

    fn operand(&self, (id, offsets): (Id, Id), extent: Extent) -> DnnResult<Node> {
        let mut tensor = self.tensor(id as i64, self.element, extent)?;
        if self.shape.form == Form::Ragged {
            let sizes = [self.shape.query[0] + 1, 1, 1, 1];
            let offsets = self.array(offsets, Data::CUDNN_DATA_INT64, sizes)?;
            tensor.set(attribute!(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC), &offsets)?;
        }
        tensor.finalize()
    }

    fn array(&self, id: Id, data: Data, sizes: [usize; 4]) -> DnnResult<Node> {
        self.tensor(id as i64, data, packed(sizes))?.finalize()
    }

    fn scalar(&self, id: Id, data: Data) -> DnnResult<Node> {
        let mut tensor = self.tensor(id as i64, data, packed([1; 4]))?;
        tensor.set(attribute!(CUDNN_ATTR_TENSOR_IS_BY_VALUE), &true)?;
        tensor.set(attribute!(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT), &4_i64)?;
        tensor.finalize()
    }

    fn unstored(&mut self, data: Data, extent: Extent) -> DnnResult<Node> {
        self.next_id += 1;
        let mut tensor = self.tensor(self.next_id, data, extent)?;
        tensor.set(attribute!(CUDNN_ATTR_TENSOR_IS_VIRTUAL), &true)?;
        tensor.finalize()
    }

    fn tensor(&self, id: i64, data: Data, [sizes, strides]: Extent) -> DnnResult<Descriptor> {
        tensor(self.cudnn, (id, data), [&sizes, &strides], 16)
    }
}
