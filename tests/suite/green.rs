//! Green contexts.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cuda_safe::prelude::*;
use cuda_safe::{ContextFlags, DeviceAttribute, ErrorCode, GreenContext};

use crate::failures::sweep;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_split_accounts_for_every_multiprocessor),
        case!(a_split_that_cannot_be_made_says_why),
        case!(green_streams_are_ordered_with_the_others),
        case!(one_thread_at_a_time_calls_on_a_green_context)
            .simulated(|sim| sim.driver_version(13000)),
        case!(a_wait_for_a_green_stream_holds_up_no_other),
        case!(threads_share_a_green_context),
        case!(kernels_stay_on_their_part),
        case!(a_green_context_outlives_its_work_and_graphs),
        case!(a_green_context_is_destroyed_only_when_nothing_needs_it)
            .simulated(|sim| sim.driver_version(13000)),
        case!(any_call_on_a_green_context_can_fail)
            .simulated(|sim| sim.driver_version(13000))
            .leaking(),
        case!(an_old_driver_has_no_green_contexts).simulated(|sim| sim.driver_version(12040)),
    ]
}

fn all_multiprocessors(rig: &Rig) -> CudaResult<u32> {
    Ok(rig.ctx.device().attribute(DeviceAttribute::MultiprocessorCount)? as u32)
}

fn a_split_accounts_for_every_multiprocessor() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let split = GreenContext::split(&rig.ctx, 2, 7)?;
    let sizes: Vec<_> = split.parts.iter().map(GreenContext::multiprocessors).collect();
    assert!(matches!(sizes[..], [a, b] if a == b && a >= 7), "{sizes:?}");
    let rest = split.rest.as_ref().map_or(0, GreenContext::multiprocessors);
    assert_eq!(sizes[0] * 2 + rest, all_multiprocessors(&rig)?);
    let most_urgent = *rig.ctx.stream_priorities()?.start();
    let stream = split.parts[0].stream_with_priority(i32::MIN)?;
    assert_eq!((stream.priority()?, stream.context()), (most_urgent, &rig.ctx));
    fails(stream.into_raw(), ErrorCode::NotSupported, &["green"]);
    Ok(())
}

fn a_split_that_cannot_be_made_says_why() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let all = all_multiprocessors(&rig)?;
    for (parts, each) in [(0, 8), (1, 0), (2, all), (u32::MAX, u32::MAX)] {
        let split = GreenContext::split(&rig.ctx, parts, each);
        fails(split, ErrorCode::InvalidValue, &[&all.to_string()]);
    }
    let too_fine = GreenContext::split(&rig.ctx, all, 1);
    fails(too_fine, ErrorCode::InvalidResourceConfiguration, &["allows only"]);
    let own = Context::new(&rig.ctx.device(), ContextFlags::empty())?;
    fails(GreenContext::split(&own, 1, 8), ErrorCode::InvalidContext, &["primary"]);
    Ok(())
}

fn green_streams_are_ordered_with_the_others() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let parts = GreenContext::split(&rig.ctx, 2, 8)?.parts;
    let (one, two) = (parts[0].stream()?, parts[1].stream()?);
    let (mut x, mut y) = (rig.filled(0, 999)?, DeviceBuffer::zeroed(&one, 999)?);
    let mut z = DeviceBuffer::zeroed(&two, 999)?;
    let stall = rig.stall(&one)?;
    one.fill(&mut x, 2)?;
    rig.affine(&rig.b, &x, &mut y, (3, 1))?;
    stall.assert_pending();
    rig.affine(&two, &y, &mut z, (10, 0))?;
    drop((x, y));
    assert_eq!(z.to_vec()?, [70; 999]);
    Ok(())
}

fn one_thread_at_a_time_calls_on_a_green_context() -> Outcome {
    type Call = fn(Stream, &mut DeviceBuffer<u32>) -> CudaResult<()>;
    let calls: [Call; 7] = [
        |stream, x| stream.fill(x, 1),
        |stream, _| stream.synchronize(),
        |stream, _| stream.is_idle().map(drop),
        |stream, _| stream.priority().map(drop),
        |stream, x| stream.copy(&mut [0], x),
        |stream, x| stream.capture(|s| s.fill(x, 1)).map(drop),
        |_, _| Ok(()),
    ];
    let rig = Rig::new()?;
    let (parts, mut x) = (GreenContext::split(&rig.ctx, 2, 8)?.parts, rig.filled(0, 1)?);
    let (owned, apart) = (parts[0].stream()?, parts[1].stream()?);
    let first = unsafe { Stream::borrow_raw(&rig.ctx, owned.as_raw()) }?;
    for call in calls {
        let (second, (inside, has_left)) =
            (parts[0].stream()?, (Barrier::new(2), AtomicBool::new(false)));
        let slow_call = |_| {
            inside.wait();
            inside.wait();
            thread::sleep(Duration::from_millis(30));
            has_left.store(true, SeqCst);
        };
        thread::scope(|scope| {
            scope.spawn(|| unsafe { first.enqueue(&[], slow_call) }.unwrap());
            inside.wait();
            let elsewhere = apart.fill(&mut x, 2).and_then(|()| apart.synchronize());
            inside.wait();
            elsewhere.and(call(second, &mut x)).map(|()| assert!(has_left.load(SeqCst)))
        })?;
    }
    Ok(())
}

fn a_wait_for_a_green_stream_holds_up_no_other() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let part = GreenContext::split(&rig.ctx, 1, 8)?.parts.remove(0);
    let (slow, quick, mut x) = (part.stream()?, part.stream()?, rig.filled(0, 1)?);
    quick.fill(&mut x, 1).and_then(|()| quick.synchronize())?;
    thread::scope(|scope| {
        held_up(&slow, || {
            scope.spawn(|| slow.synchronize().unwrap());
            thread::sleep(Duration::from_millis(30));
            quick.fill(&mut x, 2)
        })
    })?;
    assert_eq!(x.to_vec()?, [2]);
    Ok(())
}

fn threads_share_a_green_context() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let part = GreenContext::split(&rig.ctx, 1, 8)?.parts.remove(0);
    let work = |seed| {
        for round in 0..20 {
            let (stream, words) = (part.stream()?, numbers(seed, [9, 40_000][round % 2]));
            let x = DeviceBuffer::from_slice(&stream, &words)?;
            let (mut y, mut back) = (DeviceBuffer::alloc(&stream, x.len())?, vec![0; x.len()]);
            rig.affine(&stream, &x, &mut y, (1, 0)).and_then(|()| stream.copy(&mut back, &y))?;
            assert!(back == words);
        }
        CudaResult::Ok(())
    };
    Ok(thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|seed| scope.spawn(move || work(seed)))
            .into_iter()
            .try_for_each(|it| it.join().unwrap())
    })?)
}

fn kernels_stay_on_their_part() -> Outcome {
    const BLOCKS: u32 = 4096;
    needs_driver(12, 5)?;
    needs(!on_simulator(), "a GPU, to say which multiprocessor runs a block")?;
    let rig = Rig::new()?;
    let locate = Module::from_ptx(&rig.ctx, include_str!("fixtures/locate.ptx"))?;
    let locate = locate.get_function("locate")?;
    let split = GreenContext::split(&rig.ctx, 2, 8)?;
    let mut taken = BTreeSet::new();
    for part in split.parts.iter().chain(&split.rest) {
        let stream = part.stream()?;
        let mut places = DeviceBuffer::<u32>::zeroed(&stream, BLOCKS as usize)?;
        unsafe { stream.launch(&locate, Launch::new(BLOCKS, 1024), (&mut places,)) }?;
        let used = BTreeSet::from_iter(places.to_vec()?);
        assert_eq!(used.len(), part.multiprocessors() as usize, "{part:?} ran on {used:?}");
        assert!(used.is_disjoint(&taken), "{used:?} meets {taken:?}");
        taken.extend(used);
    }
    Ok(())
}

fn a_green_context_outlives_its_work_and_graphs() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::new()?;
    let split = GreenContext::split(&rig.ctx, 1, 8)?;
    let stream = split.parts[0].stream()?;
    let (mut x, mut y) = (rig.filled(0, 8)?, rig.filled(0, 8)?);
    let graph = stream.capture(|s| rig.affine(s, &x, &mut y, (2, 1)))?.instantiate()?;
    let stall = rig.stall(&stream)?;
    stream.fill(&mut x, 4)?;
    drop((split, stream));
    stall.assert_outlives_its_stream();
    rig.ctx.trim()?;
    rig.a.replay(&graph)?;
    drop(graph);
    assert_eq!(y.to_vec()?, [9; 8]);
    Ok(())
}

fn a_green_context_is_destroyed_only_when_nothing_needs_it() -> Outcome {
    let rig = Rig::new()?;
    let destroyed = || rig.ctx.trim().map(|()| cuda_safe_sim::calls_to("cuGreenCtxDestroy"));
    let stream = GreenContext::split(&rig.ctx, 1, 8)?.parts[0].stream()?;
    assert_eq!(destroyed()?, 1, "the rest has gone");
    let graph = stream.capture(|s| rig.spin(s, 1))?.instantiate()?;
    drop(stream);
    assert_eq!(destroyed()?, 1, "only the graph holds it");
    rig.a.replay(&graph)?;
    drop(graph);
    assert_eq!(destroyed()?, 2);
    Ok(())
}

fn any_call_on_a_green_context_can_fail() -> Outcome {
    sweep(|| {
        let rig = Rig::new()?;
        let stream = GreenContext::split(&rig.ctx, 2, 8)?.parts[1].stream()?;
        let (x, mut y) = (rig.filled(2, 9)?, DeviceBuffer::alloc(&stream, 9)?);
        rig.affine(&stream, &x, &mut y, (2, 1))?;
        drop((stream, x));
        assert_eq!(y.to_vec()?, [5; 9]);
        Ok(())
    })
}

fn an_old_driver_has_no_green_contexts() -> Outcome {
    let split = GreenContext::split(&Rig::new()?.ctx, 1, 8);
    fails(split, ErrorCode::CallRequiresNewerDriver, &["green context", "12.5", "12.4"]);
    Ok(())
}
