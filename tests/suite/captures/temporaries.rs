//! The memory of buffers that are allocated inside a capture.

use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Temporaries};

use crate::failures::sweep;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(dropped_buffers_give_their_bytes_to_later_ones_of_any_size),
        case!(small_temporaries_share_too_and_a_small_graph_takes_no_page),
        case!(tiny_buffers_that_live_long_hold_no_pages_of_larger_ones),
        case!(another_stream_gets_the_bytes_behind_an_edge),
        case!(a_buffer_that_escapes_keeps_what_it_is_given),
        case!(graphs_share_temporaries_and_keep_their_results),
        case!(all_of_it_goes_back_after_the_last_replay),
        case!(a_capture_gives_a_value_or_the_caller_s_own_error),
        case!(a_capture_s_buffer_is_closed_to_other_threads_until_it_ends),
        case!(an_escaped_buffer_can_be_given_away),
        case!(any_call_for_a_temporary_can_fail).simulated(|sim| sim).leaking(),
    ]
}

const WORDS_IN_A_MIB: usize = MIB / 4;

fn filled(stream: &Stream, mebibytes: usize, value: u32) -> CudaResult<DeviceBuffer<u32>> {
    let mut buffer = DeviceBuffer::alloc(stream, mebibytes * WORDS_IN_A_MIB)?;
    stream.fill(&mut buffer, value).map(|()| buffer)
}

fn copy_last(stream: &Stream, mut to: ViewMut<u32>, from: &DeviceBuffer<u32>) -> CudaResult<()> {
    stream.copy(&mut to, &from.slice(from.len() - 1..)?)
}

fn dropped_buffers_give_their_bytes_to_later_ones_of_any_size() -> Outcome {
    let rig = Rig::new()?;
    let mut out = rig.filled(0, 9)?;
    let graph = rig.a.capture(|s| {
        copy_last(s, out.slice_mut(..1)?, &filled(s, 32, 1)?)?;
        let many = (2..9).map(|value| filled(s, 4, value)).collect::<CudaResult<Vec<_>>>()?;
        for (buffer, to) in many.iter().zip(out.slice_mut(1..8)?.chunks_mut(1)?) {
            copy_last(s, to, buffer)?;
        }
        drop(many);
        copy_last(s, out.slice_mut(8..)?, &filled(s, 31, 9)?)
    })?;
    let exec = graph.instantiate()?;
    assert_eq!((exec.memory().temporaries, graph.memory().buffers), (32 * MIB, 36));
    rig.a.replay(&exec).and_then(|()| rig.b.replay(&exec))?;
    assert_eq!(out.to_vec()?, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    Ok(())
}

fn small_temporaries_share_too_and_a_small_graph_takes_no_page() -> Outcome {
    let rig = Rig::new()?;
    let mut out = rig.filled(0, 1)?;
    let mut layers = |count: u32| {
        rig.a.capture(|s| {
            let mut x = DeviceBuffer::<u32>::zeroed(s, 75_001)?;
            for _ in 0..count {
                let mut y = DeviceBuffer::alloc(s, x.len())?;
                rig.affine(s, &x.slice(75_000..)?, &mut y.slice_mut(75_000..)?, (1, 1))?;
                x = y;
            }
            copy_last(s, out.as_view_mut(), &x)
        })
    };
    let (short, long) = (layers(3)?, layers(300)?);
    assert_eq!(short.memory().temporaries, 0);
    assert!(long.memory().temporaries <= 4 * MIB, "{:?}", long.memory());
    rig.a.replay(&long.instantiate()?)?;
    assert_eq!(out.to_vec()?, [300]);
    Ok(())
}

fn another_stream_gets_the_bytes_behind_an_edge() -> Outcome {
    let rig = Rig::new()?;
    let mut out = rig.filled(0, 2)?;
    let graph = rig.a.capture(|a| {
        let first = filled(a, 4, 1)?;
        rig.spin(a, 20_000).and_then(|()| copy_last(a, out.slice_mut(..1)?, &first))?;
        drop(first);
        drop(DeviceBuffer::<u8>::alloc(&rig.c, 4 * MIB)?); // It passes the edge on, though unused.
        copy_last(&rig.b, out.slice_mut(1..)?, &filled(&rig.b, 4, 2)?)
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!((graph.memory().temporaries, out.to_vec()?), (4 * MIB, vec![1, 2]));
    Ok(())
}

fn a_buffer_that_escapes_keeps_what_it_is_given() -> Outcome {
    let rig = Rig::new()?;
    let (mut out, mut escaped) = (rig.filled(0, 2)?, Vec::new());
    let mut capture = |outcome: CudaResult<()>| {
        rig.a.capture(|s| {
            drop(filled(s, 8, 1)?);
            for (len, to) in [5 * WORDS_IN_A_MIB, 10].into_iter().zip(out.chunks_mut(1)?) {
                drop(filled(s, 1, 2)?);
                let input = DeviceBuffer::<u32>::alloc(s, len)?;
                copy_last(s, to, &input).and_then(|()| filled(s, 1, 3))?;
                escaped.push(input);
            }
            escaped.push(DeviceBuffer::zeroed(s, WORDS_IN_A_MIB)?);
            outcome
        })
    };
    let graph = capture(Ok(()))?.instantiate()?;
    assert!(capture(Err(CudaError::new(ErrorCode::Unknown, "mine"))).is_err());
    assert!([2, 5].iter().all(|&at| escaped[at].to_vec().unwrap().iter().all(|&word| word == 0)));
    escaped.iter_mut().try_for_each(|input| input.fill(7))?;
    rig.b.replay(&graph)?;
    assert_eq!(out.to_vec()?, [7, 7]);
    drop(graph);
    rig.ctx.trim()?;
    assert!(
        [0, 1, 3, 4].iter().all(|&at| escaped[at].to_vec().unwrap().iter().all(|&word| word == 7))
    );
    Ok(())
}

fn graphs_share_temporaries_and_keep_their_results() -> Outcome {
    let rig = Rig::new()?;
    let shared = Temporaries::new(&rig.ctx);
    let steps = [16, 8, 24].map(|size| {
        let (graph, result) = shared.capture(&rig.a, |s| {
            let hidden = filled(s, size, size as u32)?;
            drop(filled(s, 4, 0)?);
            let mut result = DeviceBuffer::alloc(s, 3 * WORDS_IN_A_MIB)?;
            rig.spin(s, 5000)
                .and_then(|()| s.copy(&mut result, &hidden.slice(..3 * WORDS_IN_A_MIB)?))?;
            CudaResult::Ok(result)
        })?;
        CudaResult::Ok((graph.instantiate()?, result, size as u32))
    });
    let mut steps = steps.into_iter().collect::<CudaResult<Vec<_>>>()?;
    assert_eq!(shared.bytes(), 28 * MIB);
    for ((step, ..), stream) in steps.iter().zip([&rig.a, &rig.b, &rig.c]) {
        stream.replay(step)?;
    }
    for (_, result, size) in &steps {
        assert!(result.to_vec()?.iter().all(|word| word == size));
    }
    steps.pop();
    assert_eq!(shared.bytes(), 20 * MIB);
    Ok(())
}

fn all_of_it_goes_back_after_the_last_replay() -> Outcome {
    let rig = Rig::new()?;
    let (mut out, free) =
        (rig.filled(0, 1)?, || rig.ctx.trim().and_then(|()| rig.ctx.memory_info()));
    rig.warm_up()?;
    let before = free()?.free;
    let (graph, kept) = rig.a.capture_with(|s| {
        copy_last(s, out.as_view_mut(), &filled(s, 200, 5)?).and_then(|()| filled(s, 100, 6))
    })?;
    let (exec, held) = (graph.instantiate()?, before - free()?.free);
    assert!((300 * MIB..340 * MIB).contains(&held), "{held}");
    let stall = rig.stall(&rig.a)?;
    rig.a.replay(&exec)?;
    drop((graph, exec, kept));
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [5]);
    assert!(before.saturating_sub(free()?.free) < 40 * MIB);
    Ok(())
}

fn a_capture_gives_a_value_or_the_caller_s_own_error() -> Outcome {
    type Mine = Box<dyn std::error::Error>;
    let rig = Rig::new()?;
    let count = |text: &str| rig.a.capture_with(|s| Ok::<_, Mine>(filled(s, 1, text.parse()?)?));
    assert!(count("x").unwrap_err().is::<std::num::ParseIntError>());
    let (graph, result) = count("4").unwrap();
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(result.slice(..2)?.to_vec()?, [4, 4]);
    Ok(())
}

fn a_capture_s_buffer_is_closed_to_other_threads_until_it_ends() -> Outcome {
    let rig = Rig::new()?;
    let (_, mut x) = rig.a.capture_with(|s| {
        let mut x = DeviceBuffer::<u32>::alloc(s, WORDS_IN_A_MIB * 4)?;
        let refused = thread::scope(|scope| scope.spawn(|| rig.b.fill(&mut x, 1)).join().unwrap());
        fails(refused, ErrorCode::IllegalState, &["capture that hasn't ended"]);
        fails(DeviceBuffer::<u8>::alloc(s, 1 << 50), ErrorCode::OutOfMemory, &["whole device"]);
        CudaResult::Ok(x)
    })?;
    rig.b.fill(&mut x, 1)?;
    assert_eq!(x.slice(..1)?.to_vec()?, [1]);
    Ok(())
}

fn an_escaped_buffer_can_be_given_away() -> Outcome {
    let rig = Rig::new()?;
    let (graph, x) = rig.a.capture_with(|s| filled(s, 4, 3))?;
    rig.a.replay(&graph.instantiate()?)?;
    let x = x.into_raw().unwrap_err().into_inner();
    drop(graph);
    let x = unsafe { DeviceBuffer::<u32>::from_raw(&rig.a, x.into_raw()?, 4 * WORDS_IN_A_MIB) }?;
    assert!(x.to_vec()?.iter().all(|&word| word == 3));
    Ok(())
}

fn any_call_for_a_temporary_can_fail() -> Outcome {
    sweep(|| {
        let (stream, mut escaped) = (Stream::new(&Context::primary(&Device::get(0)?)?)?, None);
        let graph = stream.capture(|s| {
            drop(DeviceBuffer::<u8>::alloc(s, 2 * MIB)?);
            let mut words = [(); 2].map(|()| DeviceBuffer::<u32>::alloc(s, 2 * WORDS_IN_A_MIB));
            let [Ok(first), Ok(second)] = &mut words else {
                return words.into_iter().try_for_each(|it| it.map(drop));
            };
            s.fill(&mut first.slice_mut(..1)?, 1)
                .and_then(|()| s.copy(&mut second.slice_mut(..1)?, &first.slice(..1)?))?;
            let [_, second] = words;
            escaped = second.ok();
            Ok(())
        });
        let used = escaped.as_mut().map_or(Ok(()), |x| stream.fill(&mut x.slice_mut(..1)?, 2));
        stream.replay(&graph?.instantiate()?).and(used)?;
        assert_eq!(escaped.unwrap().slice(..1)?.to_vec()?, [1]);
        Ok(())
    })
}

fn tiny_buffers_that_live_long_hold_no_pages_of_larger_ones() -> Outcome {
    let rig = Rig::new()?;
    let mut out = rig.filled(0, 1)?;
    let graph = rig.a.capture(|s| {
        let mut kept = Vec::new();
        for layer in 0..100 {
            let mut tiny = DeviceBuffer::alloc(s, 1)?;
            copy_last(s, tiny.as_view_mut(), &filled(s, 1, layer)?)?;
            kept.push(tiny);
        }
        copy_last(s, out.as_view_mut(), &kept[57])
    })?;
    assert!(graph.memory().temporaries <= 6 * MIB, "{:?}", graph.memory());
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(out.to_vec()?, [57]);
    Ok(())
}
