//! The cases that are held against the definition. Each new kind compiles a kernel, so they take
//! the two types in turn.

use cuda_safe::dnn::Mask::{self, Causal, SlidingWindow};
use cuda_safe::dnn::{bf16, f16};

use super::case::Arrangement::{ByHeads, ByTokens, FarApart, Gaps, Shared, SharedByHeads};
use super::case::{Case, case};
use crate::dnn::sheet::Sheet;
use crate::harness::*;

const WILD: u32 = u32::MAX;

fn check(sheet: &mut Sheet, cases: &[Case]) -> Outcome {
    cases.iter().enumerate().try_for_each(|(index, case)| match index % 2 {
        0 => case.check::<f16>(sheet),
        _ => case.check::<bf16>(sheet),
    })
}

pub fn whole_sequences(sheet: &mut Sheet) -> Outcome {
    let cases = [
        // The first three are not rounded.
        case([2, 128, 2, 16], [2, 128, 1, 16], Causal),
        case([1, 128, 2, 8], [1, 128, 2, 8], Mask::None).arranged(Gaps),
        Case { offset: 3, ..case([2, 128, 2, 8], [2, 128, 2, 8], Causal).arranged(ByHeads) },
        case([3, 13, 6, 24], [3, 29, 2, 24], Mask::None),
        case([1, 131, 2, 128], [1, 131, 1, 128], Causal).arranged(Gaps),
        Case { offset: 1, ..case([2, 7, 4, 64], [2, 150, 2, 64], Causal).arranged(Gaps) },
        case([3, 19, 2, 8], [3, 5, 2, 8], Causal).arranged(ByHeads),
        Case { scale: Some(0.03), ..case([1, 3, 2, 256], [1, 70, 1, 256], Causal) },
        case([2, 2, 1, 8], [2, 1, 1, 8], Mask::None),
        case([1, 300, 2, 8], [1, 333, 1, 8], SlidingWindow(37)),
        case([2, 9, 2, 16], [2, 9, 2, 16], SlidingWindow(1)),
    ];
    check(sheet, &cases)
}

pub fn padded_batches(sheet: &mut Sheet) -> Outcome {
    let (bert, lengths) = ([5, 37, 3, 32], [37, 1, 0, 20, 36]);
    let llama = |mask| case([5, 21, 4, 64], [5, 140, 1, 64], mask).arranged(Gaps);
    let cases = [
        case(bert, bert, Mask::None).lengths(&lengths, &lengths).arranged(Gaps),
        case(bert, bert, Mask::None).lengths(&[], &lengths),
        llama(Causal).lengths(&[21, 3, 9, 0, 1], &[140, 129, 4, 7, 1]),
        llama(SlidingWindow(10)).lengths(&[21, 3, 9, 0, 1], &[140, 129, 4, 7, 1]),
        llama(Causal).lengths(&[WILD, 22, 1 << 31, 5, WILD], &[141, WILD, 1 << 31, 0, WILD]),
        llama(SlidingWindow(10)).lengths(&[0; 5], &[]),
    ];
    check(sheet, &cases)
}

pub fn decoding(sheet: &mut Sheet) -> Outcome {
    let step = |batch, keys, mask| case([batch, 1, 4, 64], [batch, keys, 2, 64], mask);
    let cases = [
        step(1, 512, Causal).lengths(&[], &[300]),
        step(3, 333, Mask::None).arranged(Gaps),
        step(4, 144, Causal).lengths(&[1, 1, 0, 1], &[144, 0, 9, 17]).arranged(ByHeads),
        Case { offset: 5, ..step(5, 128, Causal).lengths(&[], &[1, WILD, 0, 129, 127]) },
        step(3, 256, SlidingWindow(50)).lengths(&[WILD; 3], &[256, 49, 51]),
        case([2, 1, 3, 24], [2, 77, 3, 24], Causal).lengths(&[], &[0, 70]),
        case([2, 1, 4, 128], [2, 256, 4, 128], Causal).lengths(&[], &[3, 130]),
        case([2, 1, 4, 256], [2, 256, 4, 256], Causal).lengths(&[], &[3, 130]),
        case([1, 1, 2, 256], [1, 5000, 1, 256], Causal),
        case([2, 1, 1, 8], [2, 1, 1, 8], Causal),
    ];
    check(sheet, &cases)
}

pub fn pages(sheet: &mut Sheet) -> Outcome {
    let paged = |queries, page_size: u32, mask| {
        case([3, queries, 4, 32], [9, page_size as usize, 2, 32], mask)
            .pages(&[7, 2, 5, 0, WILD, WILD, 7, 3, WILD])
            .lengths(&[], &[3 * page_size - 1, page_size.div_ceil(2), 2 * page_size])
    };
    let wrong = |case: Case| {
        case.pages(&[9, 1 << 31, WILD, 0, 1 << 28, 1, WILD, 9, 10]).lengths(&[WILD; 3], &[WILD; 3])
    };
    let cases = [
        paged(1, 16, Causal),
        paged(1, 256, Causal).arranged(ByHeads),
        paged(1, 5, Causal).arranged(Gaps),
        paged(1, 16, SlidingWindow(21)),
        wrong(paged(1, 16, Causal)),
        paged(11, 16, Causal),
        Case { offset: 2, ..paged(11, 7, SlidingWindow(9)).arranged(Gaps) },
        wrong(paged(11, 16, Causal)),
        paged(2, 1, Mask::None),
    ];
    check(sheet, &cases)
}

pub fn layouts(sheet: &mut Sheet) -> Outcome {
    let of = |queries, keys| case([3, queries, 4, 16], [3, keys, 2, 16], Causal);
    let cases = [
        of(7, 40).arranged(Shared).lengths(&[7, 2, 5], &[40, 9, 33]),
        of(1, 40).arranged(Shared).lengths(&[], &[40, 9, 33]),
        // It would not be rounded, but for its strides.
        case([2, 128, 4, 16], [2, 128, 2, 16], Causal).arranged(Shared),
        of(1, 40).arranged(SharedByHeads).lengths(&[], &[40, 9, 33]),
        of(7, 40).arranged(SharedByHeads).lengths(&[7, 2, 5], &[40, 9, 33]),
        Case { offset: 1, ..of(1, 41).arranged(ByTokens) },
        of(7, 40).arranged(ByTokens).lengths(&[7, 0, WILD], &[1, 9, WILD]),
        // These keys are not copied.
        of(1, 1024).arranged(ByHeads).lengths(&[], &[40, 200, 0]),
        of(7, 1024).arranged(ByHeads).lengths(&[], &[40, 200, 0]),
    ];
    check(sheet, &cases)
}

/// Each has too large a table for one call of cuDNN, and a last part that is not full.
pub fn parts(sheet: &mut Sheet) -> Outcome {
    let paged = |queries| {
        let table = Vec::from_iter((0..6 * 110_000).map(|entry| entry % 7));
        let case = case([6, queries, 2, 8], [7, 5, 1, 8], Causal).pages(&table);
        case.lengths(&[3, 1, 2, 3, 0, 2], &[9, 1, 14, 3, 7, 12])
    };
    let lengths = Vec::from_iter((0..1030).map(|sequence| sequence % 4));
    let many = case([1030, 1, 1, 8], [1030, 3, 1, 8], Causal).lengths(&[], &lengths);
    check(sheet, &[paged(3), paged(1), many.arranged(Gaps)])
}

/// Too large for the simulator.
pub fn large(sheet: &mut Sheet) -> Outcome {
    let lengths = Vec::from_iter((0..20_000).map(|sequence| sequence % 4));
    let far =
        |queries, keys| case([2, queries, 2, 16], [2, keys, 1, 16], Causal).arranged(FarApart);
    let cases = [
        far(128, 128),
        far(9, 200),
        far(1, 256),
        far(9, 64).pages(&[1, 0, 0, 1]),
        case([1, 1, 2, 16], [1, 140_001, 1, 16], Causal),
        case([1, 9001, 1, 8], [1, 20_000, 1, 8], SlidingWindow(100)),
        case([20_000, 3, 2, 8], [20_000, 3, 1, 8], Causal).lengths(&lengths, &lengths),
        case([20_000, 1, 2, 8], [20_000, 3, 1, 8], Causal).lengths(&[], &lengths),
    ];
    check(sheet, &cases)
}
