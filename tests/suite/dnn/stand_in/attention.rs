//! Does what a graph of attention says, and has the twins of the kernels around it.
//!
//! It takes one head of one sequence at a time, with only the rows and columns that the products'
//! lengths leave. So it reads no more than cuDNN's kernels were seen to.

use std::collections::BTreeMap;

use cuda_safe::sys::cudnn::{
    cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Type, cudnnDataType_t,
    cudnnPointwiseMode_t as Mode, cudnnReduceTensorOp_t as Reduce,
};
use cuda_safe_sim::{Kernel, register_kernel};

use super::graph::{element, list, one};
use super::{MADE_WITH, get};

/// Rows of numbers. A single row or column is broadcast.
type Matrix = Vec<Vec<f64>>;

fn nodes(graph: usize) -> impl Iterator<Item = (Type, usize)> {
    let nodes = get(graph, Name::CUDNN_ATTR_OPERATIONGRAPH_OPS.0).into_iter();
    nodes.map(|node| (Type(get(node as usize, MADE_WITH)[0] as u32), node as usize))
}

fn optional(object: usize, name: Name) -> Option<usize> {
    get(object, name.0).first().map(|&value| value as usize)
}

fn id(tensor: usize) -> i64 {
    one(tensor, Name::CUDNN_ATTR_TENSOR_UNIQUE_ID) as i64
}

fn data_type(tensor: usize) -> cudnnDataType_t {
    cudnnDataType_t(one(tensor, Name::CUDNN_ATTR_TENSOR_DATA_TYPE) as u32)
}

fn sizes(tensor: usize) -> [usize; 4] {
    list(tensor, Name::CUDNN_ATTR_TENSOR_DIMENSIONS)
}

fn is_product(kind: Type) -> bool {
    kind == Type::CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR
}

/// An attention that has been queued.
pub(super) struct Job {
    graph: usize,
    addresses: BTreeMap<i64, i64>,
    /// The tensors that were passed by value.
    scalars: BTreeMap<i64, Matrix>,
}

impl Job {
    /// Unless the graph is of something else.
    pub(super) unsafe fn new(graph: usize, addresses: &BTreeMap<i64, i64>) -> Option<Self> {
        nodes(graph).find(|(kind, _)| is_product(*kind))?;
        let second = |(_, node)| optional(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
        let by_value = nodes(graph).filter_map(second);
        let by_value =
            by_value.filter(|&it| optional(it, Name::CUDNN_ATTR_TENSOR_IS_BY_VALUE).is_some());
        let scalars = by_value.map(|tensor| {
            let address = addresses[&id(tensor)] as usize;
            let value = match data_type(tensor) {
                cudnnDataType_t::CUDNN_DATA_INT32 => f64::from(*(address as *const i32)),
                _ => f64::from(*(address as *const f32)),
            };
            (id(tensor), vec![vec![value]])
        });
        Some(Self { graph, addresses: addresses.clone(), scalars: scalars.collect() })
    }

    pub(super) fn run(&self, kernel: &Kernel) {
        let (_, first) = nodes(self.graph).find(|(kind, _)| is_product(*kind)).unwrap();
        let [batch, heads, rows, columns] =
            sizes(one(first, Name::CUDNN_ATTR_OPERATION_MATMUL_CDESC));
        for (sequence, head) in (0..batch).flat_map(|b| (0..heads).map(move |head| (b, head))) {
            let (known, lengths) = (self.scalars.clone(), [rows, columns]);
            let mut run = Run { job: self, kernel, sequence, head: [head, heads], lengths, known };
            run.lengths = [
                (Name::CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, rows),
                (Name::CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, columns),
            ]
            .map(|(name, most)| {
                let length = optional(first, name).map_or(most, |tensor| run.integer(tensor, 0));
                assert!(length <= most);
                length
            });
            nodes(self.graph).for_each(|(kind, node)| run.step(kind, node));
        }
    }
}

struct Run<'a, 'k> {
    job: &'a Job,
    kernel: &'a Kernel<'k>,
    sequence: usize,
    /// Which, of how many.
    head: [usize; 2],
    /// The sequence's queries and keys.
    lengths: [usize; 2],
    known: BTreeMap<i64, Matrix>,
}

impl Run<'_, '_> {
    /// An entry in the sequence's row of an array of lengths, offsets or pages.
    fn integer(&self, tensor: usize, entry: usize) -> usize {
        let [step, _, next, _] = list(tensor, Name::CUDNN_ATTR_TENSOR_STRIDES);
        let (at, index) =
            (self.job.addresses[&id(tensor)] as u64, self.sequence * step + entry * next);
        match data_type(tensor) {
            cudnnDataType_t::CUDNN_DATA_INT32 => {
                self.kernel.read::<i32>(at + 4 * index as u64, 1)[0].try_into().unwrap()
            }
            _ => self.kernel.read::<i64>(at + 8 * index as u64, 1)[0].try_into().unwrap(),
        }
    }

    /// The address of a token's head in a sequence or a page, and the head's size.
    fn token(&self, tensor: usize, outer: usize, token: usize) -> (u64, usize) {
        let [step, head, row, column] = list(tensor, Name::CUDNN_ATTR_TENSOR_STRIDES);
        let [count, heads, rows, columns] = sizes(tensor);
        let (next, size) = if column == 1 { (row, columns) } else { (column, rows) };
        assert!(outer < count);
        let offsets = optional(tensor, Name::CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
        let start = offsets.map_or(outer * step, |offsets| self.integer(offsets, 0));
        let offset = start + self.head[0] / (self.head[1] / heads) * head + token * next;
        let address = self.job.addresses[&id(tensor)] as u64 + 2 * offset as u64;
        assert!(address.is_multiple_of(16));
        (address, size)
    }

    fn read(&self, tensor: usize, outer: usize, token: usize) -> Vec<f64> {
        let (address, size) = self.token(tensor, outer, token);
        element(data_type(tensor).0.into()).read(self.kernel, address, size)
    }

    /// A factor of a product, with a row for each token.
    fn tokens(&self, tensor: usize, count: usize) -> Matrix {
        let read = || (0..count).map(|token| self.read(tensor, self.sequence, token)).collect();
        self.known.get(&id(tensor)).cloned().unwrap_or_else(read)
    }

    fn step(&mut self, kind: Type, node: usize) {
        let (result, matrix) = match kind {
            Type::CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR => self.product(node),
            Type::CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR => self.reduction(node),
            Type::CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR => self.pointwise(node),
            _ => self.paged_load(node),
        };
        self.known.insert(id(one(node, result)), matrix);
    }

    fn paged_load(&self, node: usize) -> (Name, Matrix) {
        let pages = one(node, Name::CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC);
        let table = one(node, Name::CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC);
        let lengths = one(node, Name::CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC);
        let (size, keys) = (sizes(pages)[2], 0..self.integer(lengths, 0));
        let keys = keys.map(|key| self.read(pages, self.integer(table, key / size), key % size));
        (Name::CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC, keys.collect())
    }

    fn product(&self, node: usize) -> (Name, Matrix) {
        const RESULT: Name = Name::CUDNN_ATTR_OPERATION_MATMUL_CDESC;
        let a = self.tokens(one(node, Name::CUDNN_ATTR_OPERATION_MATMUL_ADESC), self.lengths[0]);
        let b = self.tokens(one(node, Name::CUDNN_ATTR_OPERATION_MATMUL_BDESC), self.lengths[1]);
        let c = one(node, RESULT);
        if optional(c, Name::CUDNN_ATTR_TENSOR_IS_VIRTUAL).is_some() {
            let dot = |q: &[f64], k: &[f64]| q.iter().zip(k).map(|(q, k)| q * k).sum();
            return (RESULT, a.iter().map(|q| b.iter().map(|k| dot(q, k)).collect()).collect());
        }
        // Without offsets, the rows beyond the length are zeroed.
        let is_ragged = optional(c, Name::CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC).is_some();
        for row in 0..if is_ragged { a.len() } else { sizes(c)[2] } {
            let (address, size) = self.token(c, self.sequence, row);
            let mut sums = vec![0.0; size];
            for (weight, value) in a.get(row).into_iter().flatten().zip(&b) {
                sums.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
            }
            element(data_type(c).0.into()).write(self.kernel, address, &sums);
        }
        (RESULT, Matrix::new())
    }

    fn reduction(&self, node: usize) -> (Name, Matrix) {
        let how = one(node, Name::CUDNN_ATTR_OPERATION_REDUCTION_DESC);
        let reduce =
            |row: &Vec<f64>| match Reduce(one(how, Name::CUDNN_ATTR_REDUCTION_OPERATOR) as u32) {
                Reduce::CUDNN_REDUCE_TENSOR_MAX => {
                    vec![row.iter().copied().fold(f64::MIN, f64::max)]
                }
                _ => vec![row.iter().sum()],
            };
        let x = &self.known[&id(one(node, Name::CUDNN_ATTR_OPERATION_REDUCTION_XDESC))];
        (Name::CUDNN_ATTR_OPERATION_REDUCTION_YDESC, x.iter().map(reduce).collect())
    }

    fn pointwise(&mut self, node: usize) -> (Name, Matrix) {
        let function = one(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        let mode = Mode(one(function, Name::CUDNN_ATTR_POINTWISE_MODE) as u32);
        let is_of_rows = optional(function, Name::CUDNN_ATTR_POINTWISE_AXIS) == Some(2);
        let first = one(node, Name::CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
        let [second, third] = [
            Name::CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            Name::CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ]
        .map(|name| optional(node, name).unwrap_or(first));
        if !self.known.contains_key(&id(second)) {
            self.known.insert(id(second), vec![vec![self.integer(second, 0) as f64]]);
        }
        let [x, b, t] = [first, second, third].map(|tensor| &self.known[&id(tensor)]);
        let row = |(row, x): (usize, &Vec<f64>)| {
            let (b, t) = (&b[row % b.len()], &t[row]);
            let value = |(column, &x): (usize, &f64)| {
                let b = b[column % b.len()];
                match mode {
                    Mode::CUDNN_POINTWISE_ADD => x + b,
                    Mode::CUDNN_POINTWISE_SUB => x - b,
                    Mode::CUDNN_POINTWISE_MUL | Mode::CUDNN_POINTWISE_LOGICAL_AND => x * b,
                    Mode::CUDNN_POINTWISE_DIV => x / b,
                    Mode::CUDNN_POINTWISE_EXP => x.exp(),
                    Mode::CUDNN_POINTWISE_LOG => x.ln(),
                    Mode::CUDNN_POINTWISE_CMP_LT => (x < b).into(),
                    Mode::CUDNN_POINTWISE_CMP_GT => (x > b).into(),
                    Mode::CUDNN_POINTWISE_CMP_GE => (x >= b).into(),
                    Mode::CUDNN_POINTWISE_GEN_INDEX => {
                        [column, row][usize::from(is_of_rows)] as f64
                    }
                    Mode::CUDNN_POINTWISE_BINARY_SELECT => [b, x][t[column] as usize],
                    _ => unimplemented!("{mode:?}"),
                }
            };
            x.iter().enumerate().map(value).collect()
        };
        (Name::CUDNN_ATTR_OPERATION_POINTWISE_YDESC, x.iter().enumerate().map(row).collect())
    }
}

type Pack = [u32; 4];

pub(super) fn install() {
    register_kernel("dnn_attention_start", |k| start(k));
    register_kernel("dnn_attention_end", |k| end(k));
    register_kernel("dnn_attention_repack", |k| repack(k));
}

fn repack(k: &Kernel) {
    let [to, from, lengths] = [0, 1, 2].map(|index| k.arg::<u64>(index));
    let [tokens, heads, size, step, token_step, head_step] = k.arg::<[u32; 6]>(3).map(u64::from);
    for sequence in 0..u64::from(k.grid()[1]) {
        let length = (lengths != 0).then(|| k.read::<u32>(lengths + 4 * sequence, 1)[0].into());
        for (token, head) in
            (0..tokens.min(length.unwrap_or(tokens))).flat_map(|t| (0..heads).map(move |h| (t, h)))
        {
            let from = from + 16 * (sequence * step + token * token_step + head * head_step);
            let to = to + 16 * ((sequence * tokens + token) * heads + head) * size;
            k.write(to, &k.read::<Pack>(from, size as usize));
        }
    }
}

fn start(k: &Kernel) {
    let (shape, places) = (k.arg::<[u32; 17]>(5).map(u64::from), k.arg::<[u64; 7]>(6));
    let [batch, most, heads, size, query_step, query_token, query_head, rest @ ..] = shape;
    let [pages, page_size, columns, key_step, key_token, rest @ ..] = rest;
    let [is_causal, is_decoding, window, entries, run] = rest;
    let [query_lengths, key_lengths, offsets @ .., table, copy] =
        places.map(|place| k.arg::<u64>(0) + place);
    let given = |argument, index: u64| {
        let address = Some(k.arg::<u64>(argument)).filter(|&address| address != 0)?;
        Some(u64::from(k.read::<u32>(address + 4 * index, 1)[0]))
    };
    for sequence in 0..u64::from(k.grid()[1]) {
        let length = |argument, most: u64| match sequence < batch {
            true => given(argument, sequence).map_or(most, |length| length.min(most)),
            false => 0,
        };
        let (end, keys) = (length(2, most), length(3, columns * page_size));
        let queries = if is_causal == 1 || keys == 0 { end.min(keys) } else { end };
        let (first_query, first_key) = (end - queries, keys.saturating_sub(window));
        let keys = if queries > 0 { keys - first_key } else { 0 };
        k.write(query_lengths + 4 * sequence, &[queries as u32]);
        k.write(key_lengths + 4 * sequence, &[keys as u32]);
        let packs = [
            (sequence * most + first_query) * heads * size,
            sequence * query_step + first_query * query_token,
            sequence * key_step,
        ];
        for (offsets, packs) in offsets.into_iter().zip(packs) {
            k.write(offsets + 8 * sequence, &[if queries > 0 { 8 * packs } else { 0 }, 0]);
        }
        let entry = |key: u64| {
            let page = given(4, sequence * columns + key / page_size);
            let page = page.map_or(sequence, |page| page.min(pages - 1));
            (page * key_step + key % page_size * key_token) as u32
        };
        if entries > 0 {
            let mut row =
                Vec::from_iter((first_key..first_key + keys).step_by(run as usize).map(entry));
            assert!(row.len() <= entries as usize);
            row.resize(entries as usize, row.last().copied().unwrap_or(0));
            k.write(table + 4 * sequence * entries, &row);
        }
        for head in (0..heads).filter(|_| is_decoding == 1 && sequence < batch) {
            let from = k.arg::<u64>(1) + 16 * (sequence * query_step + head * query_head);
            let to = copy + 16 * (sequence * heads + head) * size;
            k.write(to, &k.read::<Pack>(from, size as usize));
        }
    }
}

fn end(k: &Kernel) {
    let [_, queries, heads, size, ..] = k.arg::<[u32; 17]>(3).map(u64::from);
    let [lengths, _, offsets, ..] = k.arg::<[u64; 7]>(4).map(|place| k.arg::<u64>(2) + place);
    let ([output, results], token) = ([0, 1].map(|index| k.arg::<u64>(index)), heads * size);
    for sequence in 0..u64::from(k.grid()[1]) {
        let first = k.read::<u64>(offsets + 8 * sequence, 1)[0] / 8;
        let done = first..first + u64::from(k.read::<u32>(lengths + 4 * sequence, 1)[0]) * token;
        for pack in (sequence * queries..(sequence + 1) * queries).map(|row| row * token) {
            if !done.contains(&pack) {
                k.write(output + 16 * pack, &vec![Pack::default(); token as usize]);
            } else if results != 0 {
                k.write(output + 16 * pack, &k.read::<Pack>(results + 16 * pack, token as usize));
            }
        }
    }
}
