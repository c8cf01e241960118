//! `DnnHandle::attention`.

mod case;
mod results;

use std::sync::atomic::Ordering::Relaxed;

use cuda_safe::dnn::{Attention, DnnError, DnnHandle, DnnResult, Mask, Sequences, f16};
use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Library};

use super::sheet::{Real, Sheet};
use super::{Check, check_all, needs_kernels, needs_library, on_a_gpu, stand_in};
use crate::harness::*;
use case::{Arrangement, Operands, case};

pub const CHECKS: &[Check] = &[
    results::whole_sequences,
    results::padded_batches,
    results::decoding,
    results::pages,
    results::layouts,
];

pub fn tests() -> Vec<Test> {
    vec![
        case!(whole_sequences_agree_with_f64).alone(),
        case!(padded_batches_agree_with_f64).alone(),
        case!(decoding_agrees_with_f64).alone(),
        case!(pages_agree_with_f64).alone(),
        case!(shared_and_transposed_layouts_agree_with_f64).alone(),
        case!(a_batch_that_is_taken_in_parts_is_right).alone(),
        case!(a_table_is_bounded_and_held_to_the_workspace_limit).alone(),
        case!(large_ones_agree_with_f64).alone(),
        case!(the_graphs_say_what_was_asked_for).simulated(|simulator| simulator),
        case!(a_graph_of_the_first_use_follows_the_lengths_on_the_device).alone(),
        case!(slices_of_one_buffer_wait_for_its_writer_and_timing_plans_is_harmless).alone(),
        case!(many_lengths_and_batches_share_a_few_plans).alone(),
        case!(a_short_prompt_with_gaps_has_the_plan_of_a_longer_one).alone(),
        case!(an_old_cudnn_is_refused_with_the_release_that_is_needed)
            .simulated(|simulator| simulator),
        case!(no_keys_give_zeros_and_no_queries_nothing),
        case!(an_attention_that_does_not_fit_says_why),
        case!(no_shape_makes_a_check_panic),
    ]
}

fn whole_sequences_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(results::whole_sequences))
}

fn padded_batches_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(results::padded_batches))
}

fn decoding_agrees_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(results::decoding))
}

fn pages_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(results::pages))
}

fn shared_and_transposed_layouts_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(results::layouts))
}

fn a_batch_that_is_taken_in_parts_is_right() -> Outcome {
    let mut sheet = start()?;
    results::parts(&mut sheet).and_then(|()| sheet.judge())
}

fn a_table_is_bounded_and_held_to_the_workspace_limit() -> Outcome {
    needs_driver(11, 3)?;
    let mut dnn = start()?.dnn;
    // Each of 257 sequences has room for 131,072 keys, and has one.
    let table = DeviceBuffer::<u32>::zeroed(dnn.stream(), 257 * 512)?;
    let ones = DeviceBuffer::from_slice(dnn.stream(), &[1; 257])?;
    let sequences = Sequences::new().page_table(&table).key_lengths(&ones);
    let attention = Attention::new([257, 2, 1, 8], [1, 256, 1, 8]);
    let lengths = [257 * 16, 257 * 16, 2048, 2048];
    let (outcome, output) = attend(&mut dnn, attention, lengths, sequences.clone());
    outcome?;
    assert!(output == [f16::ONE; 257 * 16]);
    let peak = dnn.stream().context().pool_usage()?.peak_used;
    assert!(peak < 20 * MIB, "it took {peak} bytes");

    dnn.set_workspace_limit(500_000);
    let (outcome, _) = attend(&mut dnn, attention, lengths, sequences);
    fails(outcome, ErrorCode::InvalidValue, &["524288 bytes", "workspace limit of 500000"]);
    Ok(())
}

fn large_ones_agree_with_f64() -> Outcome {
    needs(!under_sanitizer(), "a GPU at full speed")?;
    on_a_gpu(Library::Cudnn, results::large)
}

fn the_graphs_say_what_was_asked_for() -> Outcome {
    needs_kernels()?;
    check_all(CHECKS)
}

fn start() -> Outcome<Sheet> {
    needs_kernels()?;
    needs_library(Library::Cudnn)?;
    Sheet::new()
}

fn a_graph_of_the_first_use_follows_the_lengths_on_the_device() -> Outcome {
    let mut sheet = start()?;
    let stream = sheet.dnn.stream().clone();
    for full in [
        case([3, 1, 4, 16], [3, 48, 2, 16], Mask::Causal),
        case([3, 5, 4, 16], [6, 24, 2, 16], Mask::SlidingWindow(9)).pages(&[4, 1, 0, 5, 3, 2]),
    ] {
        let full = full.arranged(Arrangement::Gaps).lengths(&[5; 3], &[48; 3]);
        let mut operands = Operands::<f16>::new(&mut sheet, &full)?;
        let mut output = sheet.poisoned(operands.values[0].len())?;
        let graph =
            stream.capture(|_| Ok(operands.attend(&mut sheet.dnn, &mut output.view_mut())?))?;
        let graph = graph.instantiate()?;
        for [queries, keys] in [[[5, 1, 2], [5, 1, 30]], [[1, 5, 0], [48, 3, 31]], [[5; 3], [0; 3]]]
        {
            stream.copy(&mut operands.lists[0], &queries[..])?;
            stream.copy(&mut operands.lists[1], &keys[..])?;
            stream.replay(&graph)?;
            let step = full.clone().lengths(&queries, &keys);
            sheet.note(
                &step,
                (Ok(()), &output),
                &step.expected(&operands.values),
                f16::TOLERANCE,
            )?;
        }
    }
    sheet.judge()
}

fn slices_of_one_buffer_wait_for_its_writer_and_timing_plans_is_harmless() -> Outcome {
    let (mut sheet, rig) = (start()?, Rig::new()?);
    sheet.dnn.set_autotune(true);
    // A token has two heads of queries, a key and a value.
    let (case, strides) = (case([2, 5, 2, 8], [2, 5, 1, 8], Mask::Causal), [5 * 32, 32, 8]);
    let attention = Attention::new(case.query, case.key).mask(case.mask);
    let attention = attention.query_strides(strides).key_strides(strides);
    let mut fused = DeviceBuffer::<f16>::zeroed(&rig.a, 10 * 32)?;
    // In the second round nothing is compiled, which would outlast the writer.
    for _ in 0..2 {
        let values = sheet.values::<f16>(fused.len());
        let parts = [0..16, 16..24, 24..32]
            .map(|part| values.chunks(32).flat_map(|token| token[part.clone()].to_vec()).collect());
        let (source, mut output) = (sheet.upload::<f16>(&values)?, sheet.poisoned(10 * 16)?);
        rig.spin(&rig.a, 50_000)?;
        rig.a.copy(&mut fused, &source.view())?;
        let (k, v, all) = (fused.slice(16..)?, fused.slice(24..)?, Sequences::new());
        let outcome = sheet.dnn.attention(&attention, &mut output.view_mut(), &fused, &k, &v, all);
        sheet.note(attention, (outcome, &output), &case.expected(&parts), f16::TOLERANCE)?;
    }
    sheet.judge()
}

fn many_lengths_and_batches_share_a_few_plans() -> Outcome {
    let mut sheet = start()?;
    for (batch, length) in (3..=4).flat_map(|batch| (2..100).step_by(8).map(move |n| (batch, n))) {
        for queries in [1, length] {
            let (query, key) = ([batch, queries, 2, 8], [batch, length + 1, 2, 8]);
            for layout in [Arrangement::Packed, Arrangement::ByHeads, Arrangement::ByTokens] {
                case(query, key, Mask::Causal).arranged(layout).check::<f16>(&mut sheet)?;
            }
        }
    }
    assert_eq!(sheet.dnn.cached_plans(), 2);
    sheet.judge()
}

fn a_short_prompt_with_gaps_has_the_plan_of_a_longer_one() -> Outcome {
    let mut sheet = start()?;
    for shape in [2, 3, 4, 50].map(|length| [1, length, 2, 8]) {
        case(shape, shape, Mask::Causal).arranged(Arrangement::Gaps).check::<f16>(&mut sheet)?;
    }
    assert_eq!(sheet.dnn.cached_plans(), 1);
    sheet.judge()
}

/// An attention whose buffers have these lengths: the output, the query, the key and the value.
/// It gives the output, which was all ones.
fn attend(
    dnn: &mut DnnHandle,
    attention: Attention,
    lengths: [usize; 4],
    sequences: Sequences,
) -> (DnnResult<()>, Vec<f16>) {
    let [mut output, q, k, v] =
        lengths.map(|len| DeviceBuffer::from_slice(dnn.stream(), &vec![f16::ONE; len]).unwrap());
    (dnn.attention(&attention, &mut output, &q, &k, &v, sequences), output.to_vec().unwrap())
}

fn an_old_cudnn_is_refused_with_the_release_that_is_needed() -> Outcome {
    stand_in::install();
    stand_in::CUDNN_VERSION.store(91002, Relaxed);
    let (mut dnn, shape) = (Sheet::new()?.dnn, [1, 2, 1, 8]);
    let (outcome, output) =
        attend(&mut dnn, Attention::new(shape, shape), [16; 4], Sequences::new());
    fails(outcome, ErrorCode::NotSupported, &["needs cuDNN 9.14.0", "this is 9.10.2"]);
    assert_eq!(output, [f16::ONE; 16]);
    Ok(())
}

fn no_keys_give_zeros_and_no_queries_nothing() -> Outcome {
    let mut dnn = Sheet::new()?.dnn;
    let table = DeviceBuffer::<u32>::zeroed(dnn.stream(), 4)?;
    let (shape, no_entries, all) = ([2, 3, 2, 8], table.slice(..0)?, Sequences::new);
    for (query, key, mask, sequences) in [
        ([0, 3, 2, 8], [0, 3, 2, 8], Mask::None, all().key_lengths(&no_entries)),
        ([2, 0, 2, 8], shape, Mask::Causal, all()),
        ([2, 3, 0, 8], [2, 3, 0, 8], Mask::None, all()),
        ([2, 3, 2, 0], [2, 3, 2, 0], Mask::None, all()),
        (shape, [2, 0, 2, 8], Mask::Causal, all()),
        (shape, shape, Mask::SlidingWindow(0), all()),
        (shape, [0, 4, 2, 8], Mask::None, all().page_table(&table)),
        (shape, [5, 0, 2, 8], Mask::None, all().page_table(&table)),
        (shape, [5, 4, 2, 8], Mask::None, all().page_table(&no_entries)),
    ] {
        let lengths = [query, query, key, key].map(|shape| shape.iter().product());
        let attention = Attention::new(query, key).mask(mask);
        let (outcome, output) = attend(&mut dnn, attention, lengths, sequences);
        outcome?;
        assert_eq!(output, vec![f16::ZERO; lengths[0]], "{attention:?}");
    }
    Ok(())
}

fn an_attention_that_does_not_fit_says_why() -> Outcome {
    let mut dnn = Sheet::new()?.dnn;
    let three = DeviceBuffer::<u32>::zeroed(dnn.stream(), 3)?;
    let (query, right, all) = ([2, 3, 4, 8], [192, 192, 160, 160], Sequences::new);
    let (fits, with_key) = (Attention::new(query, [2, 5, 2, 8]), |key| Attention::new(query, key));
    let square = |shape| Attention::new(shape, shape);
    for (attention, lengths, sequences, words) in [
        (fits, [191, 192, 160, 160], all(), "output ([2, 3, 4, 8]) spans 192 elements"),
        (fits, [192, 193, 160, 160], all(), "query ([2, 3, 4, 8]) spans 192 elements"),
        (fits, [192, 192, 160, 152], all(), "value ([2, 5, 2, 8]) spans 160 elements"),
        (fits.key_strides([88, 16, 8]), right, all(), "key ([2, 5, 2, 8]) spans 168 elements"),
        (fits.key_strides([80, 12, 8]), right, all(), "key's tokens must be a multiple of 8"),
        (fits.query_strides([96, 32, 0]), right, all(), "query's heads must be"),
        (fits.key_strides([1 << 31, 16, 8]), right, all(), "spans over 2147483647"),
        (fits.scale(0.0), right, all(), "scale must be positive"),
        (fits.scale(f32::NAN), right, all(), "not NaN"),
        (with_key([2, 5, 3, 8]), right, all(), "4 heads can't be shared evenly among 3"),
        (with_key([2, 5, 0, 8]), right, all(), "among 0 key heads"),
        (with_key([2, 5, 2, 16]), right, all(), "head size is 8, and the key's 16"),
        (with_key([1, 5, 2, 8]), right, all(), "no page table the key's is 1"),
        (square([1, 1, 1, 12]), [12; 4], all(), "multiple of 8 up to 256, not 12"),
        (square([1, 1, 1, 264]), [264; 4], all(), "not 264"),
        (square([65_536, 1, 1, 8]), right, all(), "batch must be at most 65535"),
        (fits, right, all().query_lengths(&three), "batch is 2, and there are 3 query lengths"),
        (fits, right, all().key_lengths(&three), "3 key lengths"),
        (fits, right, all().page_table(&three), "3 entries has no equal rows"),
    ] {
        let (outcome, output) = attend(&mut dnn, attention, lengths, sequences);
        assert!(matches!(outcome, Err(DnnError::Invalid { .. })), "{outcome:?}");
        fails(outcome, ErrorCode::InvalidValue, &[words]);
        assert_eq!(output, vec![f16::ONE; lengths[0]]);
    }
    Ok(())
}

/// No output has 7 elements.
fn no_shape_makes_a_check_panic() -> Outcome {
    fn sizes<const N: usize>() -> [usize; N] {
        let sizes = [0, 1, 1, 8, 8, 8, 65_535, 1 << 24, 1 << 32, usize::MAX - 7];
        [(); N].map(|()| fastrand::choice(sizes).unwrap())
    }
    let mut dnn = Sheet::new()?.dnn;
    let buffer = |len| DeviceBuffer::<f16>::zeroed(dnn.stream(), len);
    let (mut output, x, table) = (buffer(7)?, buffer(64)?, DeviceBuffer::zeroed(dnn.stream(), 8)?);
    for _ in 0..20_000 {
        let [batch, queries, keys, heads, size, window] = sizes();
        let attention = Attention::new([batch, queries, heads, size], [batch, keys, heads, size]);
        let attention = attention.mask(Mask::SlidingWindow(window)).key_strides(sizes());
        let table = fastrand::bool().then_some(&table);
        let sequences = table.into_iter().fold(Sequences::new(), Sequences::page_table);
        let outcome = dnn.attention(&attention, &mut output, &x, &x, &x, sequences);
        assert!(matches!(outcome, Err(DnnError::Invalid { .. })), "{outcome:?}");
    }
    Ok(())
}
