//! What an attention is asked to compute, and the checks of that.

use crate::dnn::DnnResult;
use crate::dnn::error::invalid;
use crate::dnn::shape::MAX;
use crate::memory::{Buffer, View};

/// cuDNN moves 16 bytes at a time, which is this many elements.
pub(in crate::dnn) const PACK: usize = 8;
/// The limit of a grid's second and third dimensions.
pub(super) const MOST_BLOCKS: usize = 65_535;
const MOST_TOKENS: usize = 1 << 24;
const MOST_HEAD_SIZE: usize = 256;

/// Which keys a query sees. A sequence's last query is in the place of its last key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mask {
    /// All of them.
    #[default]
    None,
    /// The key in its own place, and all before it.
    Causal,
    /// The last this many of the keys that `Causal` gives it.
    SlidingWindow(usize),
}

/// The shape of an [attention](crate::DnnHandle::attention).
///
/// ```
/// use cuda_safe::dnn::{Attention, Mask};
///
/// // 32 heads of queries share 8 of keys and values. Each token has all 48 side by side.
/// let strides = [100 * 48 * 64, 48 * 64, 64];
/// let prefill = Attention::new([2, 100, 32, 64], [2, 100, 8, 64]).mask(Mask::Causal);
/// let fused = prefill.query_strides(strides).key_strides(strides);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    query: [usize; 4],
    key: [usize; 4],
    query_strides: Option<[usize; 3]>,
    key_strides: Option<[usize; 3]>,
    mask: Mask,
    scale: Option<f32>,
}

impl Attention {
    /// The `query` is `[batch, queries, heads, head size]`, and so is the output. The `key` is
    /// `[batch, keys, key heads, head size]`, and so is the value. With a
    /// [page table](Sequences::page_table) they are `[pages, page size, key heads, head size]`.
    ///
    /// Each key head serves `heads / key heads` neighbouring heads. The head size is a multiple of
    /// 8, up to 256.
    pub fn new(query: [usize; 4], key: [usize; 4]) -> Self {
        Self { query, key, query_strides: None, key_strides: None, mask: Mask::None, scale: None }
    }

    /// Hides keys from queries. The default is [`Mask::None`].
    pub fn mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    /// The positive factor of the scores. The default is `1 / √head size`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The elements from one sequence of the query to the next, from one token to the next, and
    /// from one head to the next. Each is a multiple of 8. The buffer may then go on after the last
    /// element. The default has no gaps.
    pub fn query_strides(self, strides: [usize; 3]) -> Self {
        Self { query_strides: Some(strides), ..self }
    }

    /// As [`query_strides`](Self::query_strides), for both the key and the value. With a page table
    /// the first is from one page to the next.
    pub fn key_strides(self, strides: [usize; 3]) -> Self {
        Self { key_strides: Some(strides), ..self }
    }

    /// The lengths are those of the buffers: the output, the query, the key and the value.
    pub(super) fn check(&self, lengths: [usize; 4], sequences: &Sequences) -> DnnResult<Checked> {
        let ([batch, queries, heads, head_size], [outer, tokens, key_heads, key_size]) =
            (self.query, self.key);
        if key_size != head_size {
            invalid!("the query's head size is {head_size}, and the key's {key_size}");
        }
        if !head_size.is_multiple_of(PACK) || head_size > MOST_HEAD_SIZE {
            invalid!(
                "the head size must be a multiple of {PACK} up to {MOST_HEAD_SIZE}, not {head_size}"
            );
        }
        if !heads.is_multiple_of(key_heads) {
            invalid!("{heads} heads can't be shared evenly among {key_heads} key heads");
        }
        if let Some(scale) = self.scale.filter(|scale| !(scale.is_normal() && *scale > 0.0)) {
            invalid!("the scale must be positive and finite, not {scale}");
        }
        let columns = sequences.columns(batch)?;
        if columns.is_none() && outer != batch {
            invalid!("the query's batch is {batch}, and with no page table the key's is {outer}");
        }
        let keys = columns.map_or(tokens, |columns| columns.saturating_mul(tokens));
        for (name, size, most) in [
            ("batch", batch, MOST_BLOCKS),
            ("heads", heads, MOST_BLOCKS),
            ("queries of a sequence", queries, MOST_TOKENS),
            ("keys of a sequence", keys, MOST_TOKENS),
        ] {
            if size > most {
                invalid!("the {name} must be at most {most}, not {size}");
            }
        }
        Strided::new("output", self.query, None, lengths[0])?;
        let query = Strided::new("query", self.query, self.query_strides, lengths[1])?;
        let key = Strided::new("key", self.key, self.key_strides, lengths[2])?;
        Strided::new("value", self.key, self.key_strides, lengths[3])?;
        let window = match self.mask {
            Mask::SlidingWindow(window) if window < keys => Some(window),
            _ => None,
        };
        let scale = self.scale.unwrap_or((head_size as f32).sqrt().recip());
        Ok(Checked { query, key, keys, columns, causal: self.mask != Mask::None, window, scale })
    }
}

/// What an [attention](crate::DnnHandle::attention) reads on the device about each sequence, so that
/// one graph serves every step. A wrong value there is clamped: it gives a wrong result for that
/// sequence, and nothing worse.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sequences<'a> {
    pub(super) query_lengths: Option<View<'a, u32>>,
    pub(super) key_lengths: Option<View<'a, u32>>,
    pub(super) page_table: Option<View<'a, u32>>,
}

impl<'a> Sequences<'a> {
    /// Each sequence has all the queries and keys of the shape.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many queries each sequence has, from its first. The outputs of the rest are zeros.
    pub fn query_lengths(self, lengths: &'a impl Buffer<Elem = u32>) -> Self {
        Self { query_lengths: Some(lengths.as_view()), ..self }
    }

    /// How many keys and values each sequence has, from its first. The rest may hold anything.
    pub fn key_lengths(self, lengths: &'a impl Buffer<Elem = u32>) -> Self {
        Self { key_lengths: Some(lengths.as_view()), ..self }
    }

    /// Makes the key and the value pools of pages. The table has a row for each sequence, with the
    /// numbers of its pages in order. Entries beyond a sequence's keys may hold anything.
    pub fn page_table(self, table: &'a impl Buffer<Elem = u32>) -> Self {
        Self { page_table: Some(table.as_view()), ..self }
    }

    pub(super) fn has_lengths(&self) -> bool {
        self.query_lengths.is_some() || self.key_lengths.is_some()
    }

    /// Checks the buffers against the batch, and gives the width of any page table.
    fn columns(&self, batch: usize) -> DnnResult<Option<usize>> {
        for (name, lengths) in [("query", &self.query_lengths), ("key", &self.key_lengths)] {
            if let Some(len) = lengths.as_ref().map(Buffer::len).filter(|&len| len != batch) {
                invalid!("the batch is {batch}, and there are {len} {name} lengths");
            }
        }
        let Some(len) = self.page_table.as_ref().map(Buffer::len) else { return Ok(None) };
        if !len.is_multiple_of(batch) {
            invalid!("a page table of {len} entries has no equal rows for a batch of {batch}");
        }
        Ok(Some(len / batch.max(1)))
    }
}

/// An attention that fits its buffers.
#[derive(Clone, Copy)]
pub(super) struct Checked {
    pub(super) query: Strided,
    pub(super) key: Strided,
    /// The most that a sequence can have.
    pub(super) keys: usize,
    /// The width of the page table.
    pub(super) columns: Option<usize>,
    pub(super) causal: bool,
    /// Only one that can hide a key.
    pub(super) window: Option<usize>,
    pub(super) scale: f32,
}

/// An operand that fits its buffer.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub(super) shape: [usize; 4],
    /// That of a dimension of 1 is the one with no gaps, whatever was asked for.
    pub(super) strides: [usize; 3],
    /// The elements from its first to its last.
    pub(super) span: usize,
}

impl Strided {
    fn new(
        operand: &str,
        shape @ [_, tokens, heads, head_size]: [usize; 4],
        given: Option<[usize; 3]>,
        len: usize,
    ) -> DnnResult<Self> {
        let token = heads.saturating_mul(head_size);
        let packed = [tokens.saturating_mul(token), token, head_size];
        let mut strides = given.unwrap_or(packed);
        let mut span = 0;
        if !shape.contains(&0) {
            span = head_size;
            for (axis, name) in ["sequences or pages", "tokens", "heads"].into_iter().enumerate() {
                // Sequences may share their elements.
                let least = if axis == 0 { 0 } else { head_size };
                let stride = if shape[axis] == 1 { packed[axis] } else { strides[axis] };
                span = span.saturating_add((shape[axis] - 1).saturating_mul(stride));
                if span > MAX {
                    invalid!("the {operand} ({shape:?}) spans over {MAX} elements");
                }
                if !stride.is_multiple_of(PACK) || stride < least {
                    invalid!(
                        "the stride between the {operand}'s {name} must be a multiple of {PACK} \
                         from {least} up, not {stride}"
                    );
                }
                strides[axis] = stride;
            }
        }
        if len < span || given.is_none() && len != span {
            invalid!("the {operand} ({shape:?}) spans {span} elements, and its buffer has {len}");
        }
        Ok(Self { shape, strides, span })
    }
}
