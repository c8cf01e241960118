//! Runs small races through every schedule, with loom, up to a bound on preemptions. The simulator
//! referees each: no deadlock, no unordered accesses, no leak, and a result that some order gives.
//!
//! A replay is the one use that no borrow keeps from racing with a write, so the races are made of
//! batches, which are queued as replays are. The core's thresholds are tiny in this build, so that
//! records are split, merged and pruned, and events reused, within the races.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};

use cuda_safe_sim::Simulator;
use cuda_sys::{CUdeviceptr, CUevent, CUresult, CUstream, Driver};
use loom::sync::Arc;
use loom::sync::atomic::AtomicUsize;
use loom::thread::{Builder, JoinHandle};

use crate::prelude::*;
use crate::{CopyBatch, ErrorCode};

static SIMULATED: OnceLock<Driver> = OnceLock::new();

// Loom runs all its threads on this one.
thread_local!(static CALLS: RefCell<Option<Rc<AtomicUsize>>> = const { RefCell::new(None) });

/// Lets loom switch threads before each call whose order matters.
fn with_switches(simulated: Driver) -> Driver {
    let mut table = SIMULATED.get_or_init(|| simulated).clone();
    macro_rules! switch_before {
        ($($name:ident($($argument:ident: $type:ty),*);)*) => {$({
            unsafe extern "C" fn call($($argument: $type),*) -> CUresult {
                CALLS.with_borrow(Option::clone).map(|calls| calls.fetch_add(1, Relaxed));
                // SAFETY: the arguments are the caller's, and so is the contract.
                unsafe { SIMULATED.wait().$name($($argument),*) }
            }
            table.$name = Some(call);
        })*};
    }
    switch_before! {
        cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemsetD32Async(to: CUdeviceptr, value: u32, len: usize, stream: CUstream);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    }
    table
}

fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> CudaResult<R> + Send + 'static,
) -> JoinHandle<R> {
    Builder::new().stack_size(1 << 16).spawn(move || work().unwrap()).unwrap()
}

/// Runs `race` on three new streams, in each schedule with at most this many preemptions.
fn check(preemptions: usize, race: fn([Stream; 3]) -> CudaResult<()>) {
    static INSTALL: Once = Once::new();
    static ALONE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    static SCHEDULES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let _alone = crate::util::lock(&ALONE);
    // A driver from before batched copies, so that a batch's copies are calls of their own.
    let simulator = Simulator::new().driver_version(12040);
    // SAFETY: each function passes its call on.
    INSTALL.call_once(|| unsafe { simulator.interpose(with_switches) }.install());
    let mut model = loom::model::Builder::new();
    model.max_branches = 100_000;
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        CALLS.set(Some(Rc::default()));
        let main = spawn(move || {
            let ctx = Context::primary(&Device::get(0)?)?;
            let streams = [Stream::new(&ctx)?, Stream::new(&ctx)?, Stream::new(&ctx)?];
            // Loom doesn't see the `OnceLock`s that would publish the allocator's state.
            streams.iter().try_for_each(|stream| word(stream, 0).map(drop))?;
            // The threads share one stack of contexts, so none of them may need to push.
            ctx.with_current(|| race(streams))?
        });
        main.join().unwrap();
        CALLS.set(None);
        cuda_safe_sim::finish();
        assert_eq!((cuda_safe_sim::violations(), cuda_safe_sim::leaks()), (vec![], vec![]));
        SCHEDULES.fetch_add(1, Relaxed);
    });
    println!("{} schedules", SCHEDULES.swap(0, Relaxed));
}

fn word(stream: &Stream, value: u32) -> CudaResult<DeviceBuffer<u32>> {
    let mut buffer = DeviceBuffer::alloc(stream, 1)?;
    stream.fill(&mut buffer, value).map(|()| buffer)
}

fn copy_of(to: &mut impl BufferMut<Elem = u32>, from: &DeviceBuffer<u32>) -> CudaResult<CopyBatch> {
    let mut batch = CopyBatch::new();
    batch.push(to, from).map(|()| batch)
}

/// Queues each batch on its stream, from a thread each.
fn queue_together<const N: usize>(batches: [(&Stream, CopyBatch); N]) {
    let threads = batches.map(|(stream, batch)| {
        let stream = stream.clone();
        spawn(move || stream.copy_batch(&batch))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn two_buffers_used_in_opposite_orders() {
    check(6, |[a, b, _]| {
        let (mut x, mut y) = (word(&a, 1)?, word(&b, 2)?);
        queue_together([(&a, copy_of(&mut x, &y)?), (&b, copy_of(&mut y, &x)?)]);
        assert_eq!(x.to_vec()?, y.to_vec()?, "the copies ran at once");
        Ok(())
    });
}

#[test]
fn three_streams_in_a_ring() {
    check(3, |[a, b, c]| {
        let (mut x, mut y, mut z) = (word(&a, 1)?, word(&b, 2)?, word(&c, 3)?);
        let batches = [copy_of(&mut x, &y)?, copy_of(&mut y, &z)?, copy_of(&mut z, &x)?];
        let [first, second, third] = batches;
        queue_together([(&a, first), (&b, second), (&c, third)]);
        assert_ne!(
            [x.to_vec()?, y.to_vec()?, z.to_vec()?].concat(),
            [2, 3, 1],
            "no copy was first"
        );
        Ok(())
    });
}

#[test]
fn two_threads_on_one_stream_against_a_third() {
    check(3, |[a, b, _]| {
        let (mut x, mut y, mut z) = (word(&b, 1)?, word(&b, 2)?, word(&a, 3)?);
        let batches = [copy_of(&mut y, &x)?, copy_of(&mut z, &x)?, copy_of(&mut x, &word(&b, 4)?)?];
        let [first, second, third] = batches;
        queue_together([(&a, first), (&a, second), (&b, third)]);
        assert!([y.to_vec()?, z.to_vec()?].concat().iter().all(|read| [1, 4].contains(read)));
        Ok(())
    });
}

#[test]
fn the_last_reader_frees_while_another_allocates() {
    check(3, |[a, b, c]| {
        let x = Arc::new(word(&a, 1)?);
        let readers = [(b, Arc::clone(&x)), (c, x)].map(|(stream, x)| {
            spawn(move || {
                let mut copy = DeviceBuffer::alloc(&stream, 1)?;
                stream.copy(&mut copy, &*x).map(|()| copy)
            })
        });
        drop(word(&a, 9)?);
        for reader in readers {
            assert_eq!(reader.join().unwrap().to_vec()?, [1]);
        }
        Ok(())
    });
}

#[test]
fn a_guard_waits_for_a_write_or_refuses_it() {
    check(6, |[a, b, _]| {
        let (mut host, x) = (PinnedBuffer::<u32>::zeroed(a.context(), 1)?, word(&a, 7)?);
        let download = copy_of(&mut host, &x)?;
        let writer = spawn(move || Ok(b.copy_batch(&download).map_err(|error| error.code())));
        let guard = host.read()?;
        let (seen, outcome) = (guard[0], writer.join().unwrap());
        cuda_safe_sim::finish();
        assert!(matches!((seen, outcome), (7, Ok(())) | (0, Err(ErrorCode::IllegalState))));
        assert_eq!(guard[0], seen, "it changed under the guard");
        Ok(())
    });
}

#[test]
fn a_trim_races_with_a_drop_and_an_allocation() {
    check(6, |[a, b, _]| {
        let (ctx, x, mut y) = (a.context().clone(), word(&a, 1)?, word(&b, 2)?);
        let trimmer = spawn(move || ctx.trim());
        a.copy(&mut y, &x)?;
        drop(x);
        let z = word(&a, 3)?;
        trimmer.join().unwrap();
        assert_eq!([y.to_vec()?, z.to_vec()?].concat(), [1, 3]);
        Ok(())
    });
}

#[test]
fn parts_are_written_side_by_side_while_the_whole_is_read() {
    check(3, |[a, b, c]| {
        let (mut x, mut seen) = (DeviceBuffer::zeroed(&a, 3)?, DeviceBuffer::alloc(&c, 3)?);
        let (one, two) = (word(&a, 1)?, word(&b, 2)?);
        // Three parts with different users are more than a record keeps apart here.
        c.fill(&mut x.slice_mut(1..2)?, 3)?;
        queue_together([
            (&a, copy_of(&mut x.slice_mut(..1)?, &one)?),
            (&b, copy_of(&mut x.slice_mut(2..)?, &two)?),
            (&c, copy_of(&mut seen, &x)?),
        ]);
        assert!(matches!(seen.to_vec()?[..], [0 | 1, 3, 0 | 2]));
        assert_eq!(x.to_vec()?, [1, 3, 2]);
        Ok(())
    });
}

#[test]
fn readers_are_pruned_and_their_streams_dropped_while_a_writer_comes() {
    check(3, |[a, b, c]| {
        let (mut x, two) = (word(&a, 1)?, word(&a, 2)?);
        let (write, x) = (copy_of(&mut x, &two)?, Arc::new(x));
        let readers = [(b, true), (c, false)].map(|(stream, waits)| {
            let x = Arc::clone(&x);
            spawn(move || {
                let mut copy = DeviceBuffer::alloc(&stream, 1)?;
                stream.copy(&mut copy, &*x)?;
                if waits { stream.synchronize() } else { Ok(()) }.map(|()| copy)
            })
        });
        a.copy_batch(&write)?;
        for copy in readers.map(|reader| reader.join().unwrap()) {
            assert!(matches!(copy.to_vec()?[..], [1 | 2]));
        }
        assert_eq!(x.to_vec()?, [2]);
        Ok(())
    });
}
