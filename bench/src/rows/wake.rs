//! The time from a launch until a parked thread knows that the kernel has ended, for one kernel
//! and for many at once.

use std::ffi::c_void;
use std::pin::pin;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::prelude::*;
use cuda_safe::sys::{CUresult, CUstream, Driver};

use super::launch::{BYTES, Common, Lane, PTX, THREADS};
use crate::data;
use crate::raw::{self, call};
use crate::row::{Api, Bound, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::slow::{SlowAdd, WORDS, plus};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[
    Row {
        name: "await",
        unit: "us",
        contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(1.25),
        run: launch_and_wait,
    },
    Row {
        name: "await_events",
        unit: "ms",
        contenders: &[OURS, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(1.25),
        run: await_many,
    },
];

const CALLS: u32 = 100;
const EVENTS: u32 = 10_000;
const ALL_KERNELS: Duration = Duration::from_millis(500);

/// The timed kernel is empty. Each turn ends with one that writes pinned memory, and its words must
/// be there as soon as the thread wakes.
fn launch_and_wait(trial: &Trial) -> Result<Figures> {
    let (driver, common) = (cuda_safe::try_driver()?, Common::new(trial.context)?);
    let increment = Module::from_ptx(trial.context, PTX)?.get_function("increment")?;
    let (mut lane, mut expected) = (Lane::new(&common)?, data::random(BYTES));
    let mut seen = PinnedBuffer::from_slice(trial.context, &expected)?;
    let stream = lane.stream.clone();

    let sleeper = Arc::new(Sleeper { thread: thread::current(), status: Mutex::new(None) });
    let waker = Waker::from(Arc::clone(&sleeper));
    let wait = |api| match api {
        Api::Ours => block_on(stream.completion()?, &waker),
        _ => sleeper.wait_for(driver, stream.as_raw()),
    };

    trial.measure(|who| {
        let micros = micros_per_call(CALLS, || {
            lane.launch(who.api, &common.empty)?;
            anyhow::Ok(wait(who.api)?)
        })?;
        // SAFETY: there is a word for each thread. The host reads them after the wait, and past
        // the guard, which would itself wait.
        let got = unsafe {
            stream.launch(&increment, Launch::new(1, THREADS), (&mut seen,))?;
            wait(who.api)?;
            slice::from_raw_parts(raw::host_pointer(&seen).cast::<u32>(), seen.len()).to_vec()
        };
        stream.synchronize()?;
        expected.iter_mut().for_each(|word| *word = word.wrapping_add(1));
        data::check(&got, &expected).map(|()| micros)
    })
}

/// Each kernel is followed by an event with a future, or by a callback. All are queued before any
/// is waited for.
fn await_many(trial: &Trial) -> Result<Figures> {
    static TOLD: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: CUstream, status: CUresult, _: *mut c_void) {
        TOLD.fetch_add(usize::from(status == CUresult::CUDA_SUCCESS), SeqCst);
    }
    let (driver, stream) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let slow = SlowAdd::taking(trial.context, ALL_KERNELS / EVENTS)?;
    let events = (0..EVENTS).map(|_| Event::new(trial.context)).collect::<CudaResult<Vec<_>>>()?;
    let mut expected = data::random(WORDS * size_of::<u32>());
    let mut sums = DeviceBuffer::from_slice(&stream, &expected)?;
    let sleeper = Arc::new(Sleeper { thread: thread::current(), status: Mutex::new(None) });
    let waker = Waker::from(Arc::clone(&sleeper));

    trial.measure(|who| {
        let (start, target) = (Instant::now(), Use::write(&mut sums));
        if who.api == Api::Ours {
            let queue = |event: &Event| {
                // SAFETY: the buffer has the kernel's words.
                unsafe { slow.ours(&stream, [target; 2], 1) }?;
                stream.record(event).and_then(|()| event.completion())
            };
            let futures = events.iter().map(queue).collect::<CudaResult<Vec<_>>>()?;
            futures.into_iter().try_for_each(|future| block_on(future, &waker))?;
        } else {
            // SAFETY: only this stream uses the buffer, and the callback makes no driver call.
            (0..EVENTS).try_for_each(|_| unsafe {
                slow.raw(&stream, [target.as_raw(); 2], 1)?;
                call!(driver.cuStreamAddCallback(
                    stream.as_raw(),
                    Some(count),
                    std::ptr::null_mut(),
                    0
                ))
            })?;
            sleeper.wait_for(driver, stream.as_raw())?;
            ensure!(TOLD.swap(0, SeqCst) == events.len(), "a callback is missing");
        }
        let time = start.elapsed();
        ensure!(time >= ALL_KERNELS, "the wait ended before the kernels could have");
        expected = plus(&expected, EVENTS);
        data::check_device(&stream, &sums, &expected).map(|()| time.as_secs_f64() * 1e3)
    })
}

/// The smallest executor: it parks until `waker` unparks it.
fn block_on<F: Future>(future: F, waker: &Waker) -> F::Output {
    let (mut future, mut context) = (pin!(future), task::Context::from_waker(waker));
    loop {
        match future.as_mut().poll(&mut context) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// The measuring thread, and what the driver last told it.
struct Sleeper {
    thread: Thread,
    status: Mutex<Option<CUresult>>,
}

impl Sleeper {
    fn wait_for(self: &Arc<Self>, driver: &Driver, stream: CUstream) -> CudaResult<()> {
        unsafe extern "C" fn tell(_: CUstream, status: CUresult, sleeper: *mut c_void) {
            // SAFETY: this is the count that was given up for the one call.
            let sleeper = unsafe { Arc::from_raw(sleeper.cast::<Sleeper>()) };
            *sleeper.status.lock().unwrap_or_else(PoisonError::into_inner) = Some(status);
            sleeper.thread.unpark();
        }
        let theirs = Arc::into_raw(Arc::clone(self)).cast_mut().cast();
        // SAFETY: the stream is alive, and the callback makes no driver call.
        unsafe { call!(driver.cuStreamAddCallback(stream, Some(tell), theirs, 0)) }?;
        loop {
            let status = self.status.lock().unwrap_or_else(PoisonError::into_inner).take();
            match status {
                Some(status) => return cuda_safe::check(status, "cuStreamAddCallback"),
                None => thread::park(),
            }
        }
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.thread.unpark();
    }
}
