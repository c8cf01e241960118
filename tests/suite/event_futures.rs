//! Awaiting events.

use std::pin::Pin;
use std::task::{self, Waker};
use std::thread;
use std::time::Duration;

use cuda_safe::prelude::*;
use cuda_safe::{Completion, ErrorCode};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(many_futures_in_any_order_take_no_stream).counted(),
        case!(a_slow_event_holds_up_no_fast_one),
        case!(a_future_keeps_its_work_when_the_event_is_recorded_again),
        case!(a_raw_record_ends_no_future_early),
        case!(a_future_follows_a_graph_s_record),
        case!(a_dropped_future_keeps_nothing).counted(),
        case!(asking_about_an_event_ruins_no_capture),
        case!(a_fault_resolves_an_event_s_future).faulting(),
    ]
}

fn is_pending(future: &mut Completion) -> bool {
    Pin::new(future).poll(&mut task::Context::from_waker(Waker::noop())).is_pending()
}

fn stays_pending(future: &mut Completion) -> bool {
    thread::sleep(Duration::from_millis(20));
    is_pending(future)
}

fn recorded(stream: &Stream) -> CudaResult<Event> {
    let event = Event::new(stream.context())?;
    stream.record(&event).map(|()| event)
}

fn many_futures_in_any_order_take_no_stream() -> Outcome {
    let rig = Rig::new()?;
    let (streams, gate) = (Census::take().streams, Gate::close(&rig.a)?);
    let events = (0..100).map(|_| recorded(&rig.a)).collect::<CudaResult<Vec<_>>>()?;
    let futures = events.iter().rev().cycle().take(10_000).map(Event::completion);
    let mut futures = futures.collect::<CudaResult<Vec<_>>>()?;
    assert_eq!(Census::take().streams, streams);
    assert!(futures.iter_mut().all(is_pending));
    drop((events, gate));
    futures.into_iter().try_for_each(block_on)?;
    Ok(settle(&rig.a)?)
}

/// The gate holds up every stream's callbacks, too.
fn a_slow_event_holds_up_no_fast_one() -> Outcome {
    let rig = Rig::new()?;
    rig.stall(&rig.a)?;
    let early = recorded(&rig.a)?;
    held_up(&rig.a, || {
        let mut slow = recorded(&rig.a)?.completion()?;
        block_on(early.completion()?)?;
        rig.stall(&rig.b)?;
        block_on(recorded(&rig.b)?.completion()?)?;
        assert!(is_pending(&mut slow));
        Ok(())
    })?;
    Ok(settle(&rig.a)?)
}

fn a_future_keeps_its_work_when_the_event_is_recorded_again() -> Outcome {
    let rig = Rig::new()?;
    let (start, event) = (Event::with_timing(&rig.ctx)?, Event::with_timing(&rig.ctx)?);
    rig.a.record(&start)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.record(&event)?;
    let first = event.completion()?;
    held_up(&rig.a, || {
        rig.a.record(&event)?;
        let mut second = event.completion()?;
        block_on(first)?;
        assert!(stall.has_ended() && !event.is_complete()?);
        rig.b.record(&event)?;
        event.elapsed_since(&start)?;
        assert!(stays_pending(&mut second));
        Ok(())
    })?;
    Ok(settle(&rig.a)?)
}

fn a_raw_record_ends_no_future_early() -> Outcome {
    // The future of an event whose handle is out drops a stream that waits behind the gate.
    needs(!under_sanitizer(), "a stream's destruction that the sanitizer doesn't wait in")?;
    let rig = Rig::new()?;
    let (gate, event) = (Gate::close(&rig.a)?, recorded(&rig.a)?);
    let (mut before, handle) = (event.completion()?, event.as_raw());
    let mut after = event.completion()?;
    rig.ctx.with_current(|| raw!(cuEventRecord(handle, rig.b.as_raw())))??;
    event.synchronize()?;
    assert!(stays_pending(&mut before) && is_pending(&mut after));
    rig.b.record(&event)?;
    assert_eq!(event.as_raw(), handle);
    drop(gate);
    block_on(before).and(block_on(after))?;
    Ok(settle(&rig.a)?)
}

fn a_future_follows_a_graph_s_record() -> Outcome {
    let rig = Rig::new()?;
    let event = recorded(&rig.b)?;
    let graph = rig.a.capture(|a| a.record(&event))?.instantiate()?;
    rig.a.replay(&graph).and_then(|()| rig.a.synchronize())?;
    let stall = rig.stall(&rig.a)?;
    rig.a.replay(&graph)?;
    stall.assert_pending();
    block_on(event.completion()?)?;
    assert!(stall.has_ended());
    Ok(())
}

fn a_dropped_future_keeps_nothing() -> Outcome {
    let rig = Rig::new()?;
    let gate = Gate::close(&rig.a)?;
    let (before, event) = (Census::take().events, recorded(&rig.a)?);
    let record = |_| rig.a.record(&event).and_then(|()| event.completion());
    let futures = (0..50).map(record).collect::<CudaResult<Vec<_>>>()?;
    assert!(Census::take().events >= before + 50);
    drop((futures, event));
    assert_eq!(Census::take().events, before);
    drop(gate);
    Ok(settle(&rig.a)?)
}

fn asking_about_an_event_ruins_no_capture() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 4)?;
    rig.stall(&rig.a)?;
    let future = recorded(&rig.a)?.completion()?;
    let graph = rig.a.capture(|a| a.fill(&mut x, 1).and_then(|()| block_on(future)))?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(x.to_vec()?, [1; 4]);
    Ok(())
}

fn a_fault_resolves_an_event_s_future() -> Outcome {
    let rig = Rig::new()?;
    let (crash, gate) = (rig.module.get_function("crash")?, Gate::close(&rig.a)?);
    unsafe { rig.a.launch(&crash, Launch::new(1, 1), ()) }?;
    let futures = [recorded(&rig.a)?.completion()?, recorded(&rig.a)?.completion()?];
    drop((rig, crash, gate));
    for future in futures {
        assert!(fails(block_on(future), ErrorCode::IllegalAddress, &["restart"]).is_fatal());
    }
    Ok(())
}
