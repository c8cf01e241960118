//! Futures for events. The driver calls back only from a stream, which costs half a MiB of the
//! device's memory and serves one wait at a time. So a thread of ours asks about the events instead.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::event::Setting;
use crate::error::CudaResult;
use crate::order::{Pending, Point};
use crate::runtime::{LINGER, Signal, Worker, is_forked};
use crate::util::lock;

/// The thread pauses for this fraction of the time since anything happened, within these limits.
const PAUSE_DIVISOR: u32 = 32;
const PAUSES: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(1)];

/// It is told when a stream has a new first event to ask about.
static POLLS: Worker<()> = Worker::new("cuda-safe-poll", serve);
/// A stream's events are in its order, so one question settles them all while the first is pending.
/// Each is here only while its future lives, which keeps the context, and is asked under the lock.
static AWAITED: Mutex<BTreeMap<Key, Awaited>> = Mutex::new(BTreeMap::new());

/// The address of the stream's timeline, the operation's number, and a serial number.
type Key = (usize, u64, usize);

struct Awaited {
    setting: Arc<Setting>,
    point: Point,
    signal: Signal,
}

/// A future's place among those that are asked about.
pub(super) struct Ticket(Key);

impl Ticket {
    /// Has `signal` ended with the work before an event, which was recorded as `point`.
    pub(super) fn new(setting: Arc<Setting>, point: Point, signal: Signal) -> CudaResult<Self> {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        POLLS.start()?;
        let key = (Arc::as_ptr(&point.lane).addr(), point.number, SERIAL.fetch_add(1, Relaxed));
        let mut all = lock(&AWAITED);
        let is_first = all.range((key.0, 0, 0)..=(key.0, key.1, usize::MAX)).next().is_none();
        all.insert(key, Awaited { setting, point, signal });
        drop(all);
        if is_first {
            POLLS.send(());
        }
        Ok(Self(key))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !is_forked() {
            let awaited = lock(&AWAITED).remove(&self.0);
            drop(awaited);
        }
    }
}

impl Awaited {
    fn has_ended(&self) -> CudaResult<bool> {
        // Once others have the handle they may record it anew, and only the stream can tell.
        let by_stream = || Pending::from(self.point.clone()).poll();
        let is_complete = self.setting.raw.is_complete()?;
        Ok(if self.setting.is_exposed() { by_stream() } else { is_complete })
    }
}

/// Ends the futures whose work has ended, and says whether there were any.
fn round() -> bool {
    let (mut stream, mut any) = (0, false);
    loop {
        let mut all = lock(&AWAITED);
        let Some((&key, first)) = all.range((stream, 0, 0)..).next() else { return any };
        let outcome = first.has_ended();
        if matches!(outcome, Ok(false)) {
            stream = key.0 + 1;
            continue;
        }
        let Some(signal) = all.remove(&key).map(|awaited| awaited.signal) else { continue };
        drop(all);
        signal.end(outcome.map(drop));
        any = true;
    }
}

fn serve(news: Receiver<()>) {
    while news.recv().is_ok() {
        let (mut told, mut changed) = (Instant::now(), Instant::now());
        while !lock(&AWAITED).is_empty() {
            if round() {
                changed = Instant::now();
            }
            let is_told = if told.elapsed() < LINGER {
                thread::yield_now();
                news.try_recv().is_ok()
            } else {
                let pause = (changed.elapsed() / PAUSE_DIVISOR).clamp(PAUSES[0], PAUSES[1]);
                news.recv_timeout(pause).is_ok()
            };
            if is_told {
                news.try_iter().for_each(drop);
                (told, changed) = (Instant::now(), Instant::now());
            }
        }
    }
}
