//! One attention with its operands, and its result by the definition.

use cuda_safe::VirtualBuffer;
use cuda_safe::dnn::{Attention, AttentionElement, DnnHandle, DnnResult, Mask, Sequences};
use cuda_safe::prelude::*;

use crate::dnn::reference::indices;
use crate::dnn::sheet::{Real, Sheet};
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrangement {
    Packed,
    /// Other elements follow each head, token and sequence.
    Gaps,
    /// Each head's tokens are together.
    ByHeads,
    /// Each token's sequences are together.
    ByTokens,
    /// The sequences are all in one place, so the first must be the longest.
    Shared,
    /// Likewise, with each head's tokens together.
    SharedByHeads,
    /// The last sequence or page ends near element 2³¹.
    FarApart,
}

/// A list that is empty is not given.
#[derive(Clone, Debug)]
pub struct Case {
    pub query: [usize; 4],
    pub key: [usize; 4],
    pub mask: Mask,
    pub scale: Option<f32>,
    pub arrangement: Arrangement,
    pub query_lengths: Vec<u32>,
    pub key_lengths: Vec<u32>,
    pub page_table: Vec<u32>,
    /// How many elements the operands are off their alignment.
    pub offset: usize,
}

pub fn case(query: [usize; 4], key: [usize; 4], mask: Mask) -> Case {
    let [query_lengths, key_lengths, page_table] = Default::default();
    let (scale, arrangement, offset) = (None, Arrangement::Packed, 0);
    Case { query, key, mask, scale, arrangement, query_lengths, key_lengths, page_table, offset }
}

impl Case {
    pub fn lengths(self, queries: &[u32], keys: &[u32]) -> Self {
        Self { query_lengths: queries.into(), key_lengths: keys.into(), ..self }
    }

    pub fn pages(self, table: &[u32]) -> Self {
        Self { page_table: table.into(), ..self }
    }

    pub fn arranged(self, arrangement: Arrangement) -> Self {
        Self { arrangement, ..self }
    }

    pub fn check<T: Real + AttentionElement>(&self, sheet: &mut Sheet) -> Outcome {
        let operands = Operands::<T>::new(sheet, self)?;
        let expected = self.expected(&operands.values);
        let mut output = sheet.poisoned(expected.len())?;
        let outcome = operands.attend(&mut sheet.dnn, &mut output.view_mut());
        sheet.note(self, (outcome, &output), &expected, T::TOLERANCE)
    }

    /// Where a sequence's queries and keys are, as indices of tokens in operands with no gaps.
    fn tokens(&self, sequence: usize) -> [Vec<usize>; 2] {
        let ([batch, queries, ..], [pages, page_size, ..]) = (self.query, self.key);
        let row = match self.page_table.len() / batch {
            0 => &[sequence as u32][..],
            width => &self.page_table[sequence * width..][..width],
        };
        let starts = row.iter().map(|&page| (page as usize).min(pages - 1) * page_size);
        let keys = starts.flat_map(|start| start..start + page_size);
        let length = |of: &[u32]| of.get(sequence).map_or(usize::MAX, |&length| length as usize);
        [
            (sequence * queries..).take(queries.min(length(&self.query_lengths))).collect(),
            keys.take(length(&self.key_lengths)).collect(),
        ]
    }

    pub fn expected(&self, [q, k, v]: &[Vec<f64>; 3]) -> Vec<f64> {
        let ([batch, _, heads, size], key_heads) = (self.query, self.key[2]);
        let scale = self.scale.map_or((size as f64).powf(-0.5), f64::from);
        let mut output = vec![0.0; q.len()];
        for sequence in 0..batch {
            let [queries, keys] = self.tokens(sequence);
            for [place, head] in indices([queries.len(), heads]) {
                let end = (place + 1 + keys.len()).saturating_sub(queries.len());
                let seen = match self.mask {
                    Mask::Causal => &keys[..end],
                    Mask::SlidingWindow(window) => &keys[end.saturating_sub(window)..end],
                    _ => &keys[..],
                };
                let at = (queries[place] * heads + head) * size;
                let of = |key: usize| (key * key_heads + head / (heads / key_heads)) * size;
                let score = |key| (0..size).map(|i| q[at + i] * k[of(key) + i]).sum::<f64>();
                let powers = Vec::from_iter(seen.iter().map(|&key| (scale * score(key)).exp()));
                let sum: f64 = powers.iter().sum();
                for (&key, power) in seen.iter().zip(powers) {
                    (0..size).for_each(|i| output[at + i] += power / sum * v[of(key) + i]);
                }
            }
        }
        output
    }

    fn strides(&self, [outer, tokens, heads, size]: [usize; 4]) -> [usize; 3] {
        let packed = [tokens * heads * size, heads * size, size];
        match self.arrangement {
            Arrangement::Packed => packed,
            Arrangement::Gaps => {
                let token = heads * (size + 8) + 24;
                [tokens * token + 8, token, size + 8]
            }
            Arrangement::ByHeads => [packed[0], size, tokens * size],
            Arrangement::ByTokens => [packed[1], outer * packed[1], size],
            Arrangement::Shared => [0, packed[1], size],
            Arrangement::SharedByHeads => [0, size, tokens * size],
            Arrangement::FarApart => {
                [(i32::MAX as usize - packed[0]) / (outer - 1) / 8 * 8, packed[1], size]
            }
        }
    }
}

/// Elements that end where the mapped memory does, so that a read beyond them faults.
struct Fenced<T: Real>(VirtualBuffer<T>, std::ops::Range<usize>);

impl<T: Real> Fenced<T> {
    /// The gaps within a sequence or page are NaNs.
    fn new(stream: &Stream, case: &Case, shape: [usize; 4], values: &[f64]) -> Outcome<Self> {
        let ([outer, tokens, heads, size], [step, token, head]) = (shape, case.strides(shape));
        let one = (tokens - 1) * token + (heads - 1) * head + size;
        // Sequences that lie among each other are uploaded as one part.
        let (span, together) = ((outer - 1) * step + one, if step < one { outer } else { 1 });
        let mut part = vec![T::round(f64::NAN); (together - 1) * step + one];
        let len = (span + case.offset).next_multiple_of(1 << 20);
        let mut buffer = VirtualBuffer::new(stream.context(), len + (1 << 28))?;
        buffer.resize(len)?;
        let start = len - span - case.offset;
        for (index, values) in values.chunks(together * tokens * heads * size).enumerate() {
            for ([s, t, h, i], &value) in indices([together, tokens, heads, size]).zip(values) {
                part[s * step + t * token + h * head + i] = T::round(value);
            }
            let at = start + index * step;
            stream.copy(&mut buffer.slice_mut(at..at + part.len())?, &part)?;
        }
        Ok(Self(buffer, start..start + span))
    }
}

pub struct Operands<T: Real> {
    attention: Attention,
    /// The query, the key and the value, with no gaps. Tokens that no sequence has are NaNs.
    pub values: [Vec<f64>; 3],
    buffers: Vec<Fenced<T>>,
    /// The query lengths, the key lengths and the page table.
    pub lists: [DeviceBuffer<u32>; 3],
}

impl<T: Real + AttentionElement> Operands<T> {
    pub fn new(sheet: &mut Sheet, case: &Case) -> Outcome<Self> {
        sheet.offset = case.offset;
        let (stream, shapes) = (sheet.dnn.stream().clone(), [case.query, case.key, case.key]);
        let mut values = shapes.map(|shape| vec![f64::NAN; shape.iter().product()]);
        for sequence in 0..case.query[0] {
            let [queries, keys] = case.tokens(sequence);
            for (operand, tokens) in [queries, keys.clone(), keys].into_iter().enumerate() {
                let width = shapes[operand][2] * shapes[operand][3];
                let fresh = match operand {
                    // Large scores, so that a few keys matter to each query.
                    0 => sheet.input::<T>(tokens.len() * width).iter().map(|x| x * 8.0).collect(),
                    _ => sheet.values::<T>(tokens.len() * width),
                };
                for (token, fresh) in tokens.into_iter().zip(fresh.chunks(width)) {
                    values[operand][token * width..][..width].copy_from_slice(fresh);
                }
            }
        }
        for (values, shape) in values.iter_mut().zip(shapes) {
            if case.strides(shape)[0] == 0 {
                *values = values[..values.len() / shape[0]].repeat(shape[0]);
            }
        }
        let buffers = shapes.into_iter().zip(&values);
        let buffers = buffers.map(|(shape, values)| Fenced::new(&stream, case, shape, values));
        let buffers = buffers.collect::<Outcome<_>>()?;
        let mut attention = Attention::new(case.query, case.key).mask(case.mask);
        attention = case.scale.into_iter().fold(attention, Attention::scale);
        if case.arrangement != Arrangement::Packed {
            let [query, key] = [case.query, case.key].map(|shape| case.strides(shape));
            attention = attention.query_strides(query).key_strides(key);
        }
        let list = |values| DeviceBuffer::from_slice(&stream, values);
        let lists = [list(&case.query_lengths)?, list(&case.key_lengths)?, list(&case.page_table)?];
        Ok(Self { attention, values, buffers, lists })
    }

    pub fn attend(&self, dnn: &mut DnnHandle, output: &mut ViewMut<T>) -> DnnResult<()> {
        let [q, k, v] = [0, 1, 2].map(|i| self.buffers[i].0.slice(self.buffers[i].1.clone()));
        let given = |index: usize| Some(&self.lists[index]).filter(|list| !list.is_empty());
        let mut sequences = given(0).into_iter().fold(Sequences::new(), Sequences::query_lengths);
        sequences = given(1).into_iter().fold(sequences, Sequences::key_lengths);
        sequences = given(2).into_iter().fold(sequences, Sequences::page_table);
        dnn.attention(&self.attention, output, &q?, &k?, &v?, sequences)
    }
}
