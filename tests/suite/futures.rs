//! Awaiting the GPU, and closures that the host runs in a stream's order.

use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Wake, Waker};
use std::time::Duration;
use std::{fs, mem, panic, thread};

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{Completion, ContextFlags, ErrorCode};

use crate::harness::*;

const N: usize = 1024;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_future_is_pending_until_the_work_ends_and_is_woken_once),
        case!(the_waking_thread_sleeps_through_a_long_wait_after_short_ones).alone(),
        case!(an_event_s_future_ignores_later_work),
        case!(a_guard_after_an_await_does_not_wait_for_later_work),
        case!(a_waker_may_call_the_driver),
        case!(a_trim_after_an_await_gives_the_memory_back),
        case!(tasks_on_tokio_share_streams),
        case!(a_dropped_future_lets_its_waker_go),
        case!(a_forgotten_future_frees_nothing_early).leaking(),
        case!(a_fault_resolves_a_pending_future).faulting(),
        case!(a_future_that_the_driver_refuses_is_an_error_and_the_next_works).simulated(|sim| sim),
        case!(closures_run_in_stream_order),
        case!(a_closure_cannot_call_the_driver_but_can_drop),
        case!(a_closure_s_drop_holds_up_no_future).simulated(|sim| sim),
        case!(a_panic_in_a_closure_is_logged_and_goes_no_further),
    ]
}

/// Sends word of each wake, with whether the driver could be called there.
struct Probe(mpsc::Sender<bool>, Context);

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(self.1.memory_info().is_ok());
    }
}

fn probe(rig: &Rig) -> (Waker, mpsc::Receiver<bool>) {
    let (sender, receiver) = mpsc::channel();
    (Arc::new(Probe(sender, rig.ctx.clone())).into(), receiver)
}

fn is_pending(future: &mut Completion, waker: &Waker) -> bool {
    Pin::new(future).poll(&mut task::Context::from_waker(waker)).is_pending()
}

fn a_future_is_pending_until_the_work_ends_and_is_woken_once() -> Outcome {
    let rig = Rig::new()?;
    let (gate, (first, unheard), (waker, wakes)) = (Gate::close(&rig.a)?, probe(&rig), probe(&rig));
    let mut future = rig.a.completion()?;
    assert!(is_pending(&mut future, &first) && is_pending(&mut future, &waker));
    assert!(wakes.recv_timeout(Duration::from_millis(20)).is_err(), "it asked to be polled again");
    drop(gate);
    wakes.recv()?;
    assert!(!is_pending(&mut future, &waker) && rig.a.is_idle().is_ok());
    settle(&rig.a)?;
    assert_eq!((wakes.try_iter().count(), unheard.try_iter().count()), (0, 0));
    Ok(())
}

fn the_waking_thread_sleeps_through_a_long_wait_after_short_ones() -> Outcome {
    needs(cfg!(target_os = "linux"), "Linux, to see a thread's state")?;
    let rig = Rig::new()?;
    (0..100).try_for_each(|_| block_on(rig.a.completion()?))?;
    let (gate, (waker, wakes)) = (Gate::close(&rig.a)?, probe(&rig));
    let mut future = rig.a.completion()?;
    assert!(is_pending(&mut future, &waker));

    let mut statuses = fs::read_dir("/proc/self/task")?.flatten().map(|t| t.path().join("status"));
    let has = |status: &Path, text| fs::read_to_string(status).is_ok_and(|all| all.contains(text));
    let status = statuses.find(|status| has(status, "cuda-safe-wake")).expect("no such thread");
    let sleeps = |_| {
        thread::sleep(Duration::from_millis(5));
        has(&status, "(sleeping)")
    };
    assert!((0..400).any(sleeps), "it is still running");
    drop(gate);
    wakes.recv()?;
    Ok(settle(&rig.a)?)
}

fn an_event_s_future_ignores_later_work() -> Outcome {
    let rig = Rig::new()?;
    let event = Event::new(&rig.ctx)?;
    block_on(event.completion()?)?;
    rig.stall(&rig.a)?.assert_pending();
    rig.a.record(&event)?;
    let (future, later) = (event.completion()?, rig.stall(&rig.a)?);
    block_on(future)?;
    assert!(event.is_complete()?);
    later.assert_pending();
    Ok(())
}

fn a_guard_after_an_await_does_not_wait_for_later_work() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut host) = (rig.filled(4, N)?, PinnedBuffer::zeroed(&rig.ctx, N)?);
    rig.a.copy(&mut host, &x)?;
    let (future, later) = (rig.a.completion()?, rig.stall(&rig.a)?);
    block_on(future)?;
    assert!(*host.read()? == [4; N]);
    later.assert_pending();
    Ok(())
}

fn a_waker_may_call_the_driver() -> Outcome {
    let rig = Rig::new()?;
    let (gate, (waker, wakes)) = (Gate::close(&rig.a)?, probe(&rig));
    let mut future = rig.a.completion()?;
    assert!(is_pending(&mut future, &waker));
    drop(gate);
    assert!(wakes.recv()?);
    Ok(settle(&rig.a)?)
}

fn tasks_on_tokio_share_streams() -> Outcome {
    let rig = Arc::new(Rig::new()?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build()?;
    let serve = |task: u32| {
        let rig = Arc::clone(&rig);
        runtime.spawn(async move {
            let stream = [&rig.a, &rig.b, &rig.c][task as usize % 3];
            let (mut x, mut out) =
                (DeviceBuffer::alloc(stream, N)?, PinnedBuffer::alloc(&rig.ctx, N)?);
            for round in 0..10 {
                stream.fill(&mut x, task)?;
                rig.affine(stream, &x, &mut out, (100, round))?;
                stream.completion()?.await?;
                assert!(*out.read()? == [task * 100 + round; N]);
            }
            CudaResult::Ok(())
        })
    };
    let tasks: Vec<_> = (0..32).map(serve).collect();
    tasks.into_iter().try_for_each(|task| Ok(runtime.block_on(task)??))
}

fn a_dropped_future_lets_its_waker_go() -> Outcome {
    let rig = Rig::new()?;
    let (gate, (waker, wakes)) = (Gate::close(&rig.a)?, probe(&rig));
    let mut future = rig.a.completion()?;
    assert!(is_pending(&mut future, &waker));
    drop((future, waker));
    assert_eq!(wakes.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    drop(gate);
    Ok(settle(&rig.a)?)
}

fn a_forgotten_future_frees_nothing_early() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, host) = (rig.filled(0, N)?, PinnedBuffer::from_slice(&rig.ctx, &[1; N])?);
    let gate = Gate::close(&rig.a)?;
    rig.a.copy(&mut x, &host)?;
    mem::forget(rig.a.completion()?);
    drop(host);
    let _next = PinnedBuffer::from_slice(&rig.ctx, &[2_u32; N])?;
    drop(gate);
    assert!(x.to_vec()? == [1; N]);
    Ok(())
}

fn a_fault_resolves_a_pending_future() -> Outcome {
    let (rig, ran) = (Rig::new()?, Arc::new(AtomicUsize::new(0)));
    let (crash, theirs) = (rig.module.get_function("crash")?, Arc::clone(&ran));
    let gate = Gate::close(&rig.a)?;
    unsafe { rig.a.launch(&crash, Launch::new(1, 1), ()) }?;
    rig.a.run_on_host(move || _ = theirs.fetch_add(1, SeqCst))?;
    let future = rig.a.completion()?;
    drop((rig, crash, gate));
    assert!(fails(block_on(future), ErrorCode::IllegalAddress, &["restart"]).is_fatal());
    assert_eq!((ran.load(SeqCst), Arc::strong_count(&ran)), (0, 1));
    Ok(())
}

fn a_future_that_the_driver_refuses_is_an_error_and_the_next_works() -> Outcome {
    let rig = Rig::new()?;
    cuda_safe_sim::fail_next("cuStreamAddCallback", CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    fails(rig.a.completion(), ErrorCode::OutOfMemory, &["cuStreamAddCallback"]);
    Ok(block_on(rig.a.completion()?)?)
}

fn closures_run_in_stream_order() -> Outcome {
    let (rig, seen) = (Rig::new()?, Arc::new(Mutex::new(Vec::new())));
    let note = |stream: &Stream, number| {
        let seen = Arc::clone(&seen);
        stream.run_on_host(move || {
            thread::sleep(Duration::from_millis(2));
            seen.lock().unwrap().push(number);
        })
    };
    let mut x = rig.filled(0, N)?;
    rig.spin(&rig.a, 10_000)?;
    note(&rig.a, 1)?;
    rig.a.fill(&mut x, 1)?;
    rig.b.fill(&mut x, 2)?;
    note(&rig.b, 2)?;
    note(&rig.b, 3)?;
    rig.b.synchronize()?;
    assert_eq!(*seen.lock().unwrap(), [1, 2, 3]);
    Ok(settle(&rig.b)?)
}

fn a_closure_cannot_call_the_driver_but_can_drop() -> Outcome {
    let (rig, (sender, receiver)) = (Rig::new()?, mpsc::channel());
    let (x, pinned) = (rig.filled(1, N)?, PinnedBuffer::<u32>::zeroed(&rig.ctx, N)?);
    let (stream, module) = (Stream::new(&rig.ctx)?, Module::from_ptx(&rig.ctx, PTX)?);
    rig.a.run_on_host_once(move || {
        let calls = [x.to_vec().map(drop), pinned.read().map(drop), stream.synchronize()];
        drop((x, pinned, stream, module));
        sender.send(calls).unwrap();
    })?;
    for call in receiver.recv()? {
        fails(call, ErrorCode::NotPermitted, &["host function"]);
    }
    settle(&rig.a)?;
    assert_eq!(rig.ctx.cached_pinned_bytes(), 4 * N);
    Ok(())
}

fn a_panic_in_a_closure_is_logged_and_goes_no_further() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, N)?;
    rig.a.run_on_host(|| panic::resume_unwind(Box::new("on purpose")))?;
    rig.a.fill(&mut x, 1)?;
    settle(&rig.a)?;
    assert!(x.to_vec()? == [1; N]);
    assert_eq!(take_warnings(), ["a host function panicked: on purpose"]);
    Ok(())
}

fn a_closure_s_drop_holds_up_no_future() -> Outcome {
    let rig = Rig::new()?;
    let other = Stream::new(&Context::new(&rig.ctx.device(), ContextFlags::empty())?)?;
    let mut host = PinnedBuffer::<u32>::zeroed(other.context(), N)?;
    let gate = Gate::close(&other)?;
    other.fill(&mut host, 1)?;
    // These are their context's last holders, so their drop waits for the fill.
    rig.a.run_on_host_once(move || drop((host, other)))?;
    let (mut future, (waker, wakes)) = (rig.a.completion()?, probe(&rig));
    let ready = Pin::new(&mut future).poll(&mut task::Context::from_waker(&waker)).is_ready();
    let woken = ready || wakes.recv_timeout(Duration::from_secs(2)).is_ok();
    // The wake comes from inside a callback, which is on the stream until it returns.
    let idle = comes_about(|| rig.a.is_idle().unwrap());
    drop(gate);
    settle(&rig.a)?;
    assert!(idle, "the future's own work has not ended");
    assert!(woken, "the future waited for another context's work");
    Ok(())
}

/// The host has then seen the free end only through a callback, which the pool may not count.
fn a_trim_after_an_await_gives_the_memory_back() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    drop(DeviceBuffer::<u8>::zeroed(&rig.a, 64 * MIB)?);
    block_on(rig.a.completion()?)?;
    rig.ctx.trim()?;
    assert_eq!(rig.ctx.pool_usage()?.reserved, 0);
    Ok(())
}
