//! The few shapes that cuDNN compiles for, and the scratch memory that tells it the true ones.
//!
//! A rounded shape is larger than the operands. cuDNN stays inside them since it finds each sequence
//! by an offset or through a table, and stops at its length. `attention.cu` writes those.

use super::request::{Checked, MOST_BLOCKS, PACK};
use crate::dnn::DnnResult;
use crate::dnn::error::invalid;

const LEAST_QUERIES: usize = 128;
const LEAST_KEYS: usize = 4096;
/// A table of this many bytes has keys enough to fill a GPU. A greater batch is taken in parts.
const MOST_TABLE: usize = 16 << 20;

/// How cuDNN finds the queries and the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dnn) enum Form {
    /// Nothing is rounded, and there is no scratch memory. It is the fastest.
    Exact,
    /// Each sequence has an offset.
    Ragged,
    /// One query for each sequence, copied to the scratch memory. Only with no offsets and no mask
    /// does cuDNN split a sequence's keys among blocks.
    Decode,
}

/// All that a plan depends on, besides the element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dnn) struct Rounded {
    pub(in crate::dnn) form: Form,
    pub(in crate::dnn) query: [usize; 4],
    pub(in crate::dnn) key: [usize; 4],
    pub(in crate::dnn) query_strides: [usize; 3],
    pub(in crate::dnn) key_strides: [usize; 3],
    pub(in crate::dnn) causal: bool,
    pub(in crate::dnn) has_window: bool,
    /// If the keys are found through a table, how many follow each of its entries. An entry is an
    /// offset in packs, so the pages that cuDNN is told of overlap, and any layout has a table.
    pub(in crate::dnn) run: Option<usize>,
}

/// Where each array is in the scratch memory, in bytes.
#[derive(Clone, Copy)]
pub(in crate::dnn) struct Places {
    pub(in crate::dnn) query_lengths: u64,
    pub(in crate::dnn) key_lengths: u64,
    pub(in crate::dnn) output_offsets: u64,
    pub(in crate::dnn) query_offsets: u64,
    pub(in crate::dnn) key_offsets: u64,
    pub(in crate::dnn) table: u64,
    pub(in crate::dnn) queries: u64,
    pub(in crate::dnn) end: u64,
}

impl Places {
    /// The `Places` of `attention.cu`.
    pub(super) fn for_kernels(self) -> [u64; 7] {
        let Self { query_lengths, key_lengths, table, queries, .. } = self;
        let Self { output_offsets, query_offsets, key_offsets, .. } = self;
        [query_lengths, key_lengths, output_offsets, query_offsets, key_offsets, table, queries]
    }
}

fn power_of_4(size: usize) -> usize {
    1 << size.next_power_of_two().ilog2().next_multiple_of(2)
}

impl Rounded {
    /// The operands' own shapes, if those are few enough to have plans of their own.
    pub(super) fn exact(checked: &Checked, has_lengths: bool) -> Option<Self> {
        let Checked { query, key, keys, columns, window, .. } = *checked;
        let [batch, queries, ..] = query.shape;
        let is_round = batch.is_power_of_two() && queries.is_power_of_two();
        let is_plain = !has_lengths && columns.is_none() && window.is_none();
        let is_shared = query.strides[0] == 0 || key.strides[0] == 0;
        let is_square = queries >= LEAST_QUERIES && keys == queries;
        (is_round && is_plain && !is_shared && is_square).then(|| Self::as_it_is(checked))
    }

    fn as_it_is(&Checked { query, key, causal, window, .. }: &Checked) -> Self {
        Self {
            form: Form::Exact,
            query: query.shape,
            key: key.shape,
            query_strides: query.strides,
            key_strides: key.strides,
            causal,
            has_window: window.is_some(),
            run: None,
        }
    }

    /// The attention has queries and keys. The result's table is within `limit` bytes, so its batch
    /// may be less than the attention's.
    pub(super) fn new(checked: &Checked, limit: usize) -> DnnResult<Self> {
        let Checked { query, key, keys, columns, window, .. } = *checked;
        let ([batch, queries, heads, head_size], [_, page_size, key_heads, _]) =
            (query.shape, key.shape);
        let exact = Self::as_it_is(checked);
        let shapes = |batch: usize, queries, keys: usize| {
            let (batch, keys) = (batch.min(MOST_BLOCKS), keys.max(LEAST_KEYS).next_power_of_two());
            ([batch, queries, heads, head_size], [batch, keys, key_heads, head_size])
        };
        let strides = |first, [_, token, head]: [usize; 3]| [first, token, head];
        let mut rounded = if queries == 1 {
            // The table starts where the window does, and a run may not cross the end of a page.
            let fits = |run: &usize| window.is_none() && page_size.is_multiple_of(*run);
            let (query, key) = shapes(batch.next_power_of_two(), 1, window.unwrap_or(keys));
            Self {
                form: Form::Decode,
                query,
                key,
                query_strides: [heads * head_size, heads * head_size, head_size],
                key_strides: strides(PACK, exact.key_strides),
                causal: false,
                has_window: false,
                run: Some([128, 16].into_iter().find(fits).unwrap_or(1)),
            }
        } else {
            let queries = LEAST_QUERIES * power_of_4(queries.div_ceil(LEAST_QUERIES));
            let (query, key) = shapes(power_of_4(batch), queries, keys);
            let sequence = |shape: [usize; 4]| shape[1..].iter().product();
            let key_step = if columns.is_some() { PACK } else { sequence(key) };
            Self {
                form: Form::Ragged,
                query,
                key,
                query_strides: strides(sequence(query), exact.query_strides),
                key_strides: strides(key_step, exact.key_strides),
                // With longer runs cuDNN 9.19 reads the last one whole, and so its unused values.
                run: columns.map(|_| 1),
                ..exact
            }
        };
        let row = 4 * rounded.entries();
        if row > limit {
            invalid!(
                "a sequence of up to {keys} keys needs a table of {row} bytes, which is over the \
                 workspace limit of {limit}"
            );
        }
        if let Some(rows) = limit.min(MOST_TABLE).checked_div(row) {
            let bits = rows.max(1).ilog2();
            let most = 1 << if queries == 1 { bits } else { bits / 2 * 2 };
            rounded.query[0] = rounded.query[0].min(most);
            rounded.key[0] = rounded.query[0];
        }
        Ok(rounded)
    }

    /// The width of the table.
    pub(in crate::dnn) fn entries(&self) -> usize {
        self.run.map_or(0, |run| self.key[1] / run)
    }

    pub(in crate::dnn) fn places(&self) -> Places {
        let ([batch, _, heads, head_size], mut end) = (self.query, 0);
        let mut next = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(256) as u64;
            start
        };
        Places {
            query_lengths: next(4 * batch),
            key_lengths: next(4 * batch),
            output_offsets: next(8 * (batch + 1)),
            query_offsets: next(8 * (batch + 1)),
            key_offsets: next(8 * (batch + 1)),
            table: next(4 * batch * self.entries()),
            queries: next(if self.form == Form::Decode {
                2 * batch * heads * head_size
            } else {
                0
            }),
            end,
        }
    }
}
