//! A context's streams, taken together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::{Effort, Point, Queue, Timeline, Waiting, note_wait};
use crate::context::{Context, Patience};
use crate::error::{CudaError, CudaResult, Obstacle, call};
use crate::runtime::ensure_unpoisoned;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Streams {
    /// By their timelines' ids.
    live: Mutex<BTreeMap<u64, Weak<Queue>>>,
    /// Records forget a stream only once it is known to have ended, so dropped ones are asked.
    dropped: Waiting<()>,
    pub(super) has_shared: Arc<AtomicBool>,
    /// The timeline of [foreign](super::foreign) work, once there has been some.
    pub(super) all_work: OnceLock<Arc<Timeline>>,
    /// Our captures in progress. The count rises only while no thread is synchronising.
    captures: AtomicUsize,
    synchronising: RwLock<()>,
}

impl Streams {
    pub(super) fn add(&self, queue: &Arc<Queue>) {
        lock(&self.live).insert(queue.timeline.id, Arc::downgrade(queue));
    }

    pub(super) fn remove(&self, last: Point) {
        lock(&self.live).remove(&last.lane.id);
        self.dropped.push(last.into(), ());
        self.dropped.take_ended(Effort::Some);
    }

    /// Keeps our captures from beginning while the guard lives. If there is one, says `refusal`.
    pub(super) fn exclude_captures(&self, refusal: &str) -> CudaResult<RwLockReadGuard<'_, ()>> {
        let guard = self.synchronising.read().unwrap_or_else(PoisonError::into_inner);
        if self.captures.load(Relaxed) > 0 {
            let message = format!("{refusal} during a capture");
            return Err(CudaError::obstructed(Obstacle::WouldRuinCapture, message));
        }
        Ok(guard)
    }
}

/// Counts as one capture in progress.
pub(crate) struct CaptureCount(Context);

impl Drop for CaptureCount {
    fn drop(&mut self) {
        self.0.streams().captures.fetch_sub(1, Relaxed);
    }
}

impl Context {
    /// Waits for all work in the context, other libraries' included. It is refused while a thread
    /// is capturing, whose graph it would ruin.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> CudaResult<()> {
        let (current, streams) = (self.raw().enter()?, self.streams());
        // Not every driver says that it waits for green contexts' streams too.
        let whole = self.queues().into_iter().filter(|queue| queue.share().is_none());
        let lasts: Vec<_> = whole.map(|queue| queue.last()).collect();
        let synchronising = streams.exclude_captures("a context can't be waited for")?;
        note_wait();
        // SAFETY: the call takes nothing.
        unsafe { call!(current.cuCtxSynchronize()) }?;
        drop(synchronising);
        lasts.iter().for_each(Point::saw_end);
        streams.dropped.take_ended(Effort::All);
        streams.mark_foreign_work();
        // A free that fails is logged.
        _ = self.collect_caches(Patience::None);
        ensure_unpoisoned()
    }

    pub(crate) fn count_capture(&self) -> CaptureCount {
        let _alone = self.streams().synchronising.write().unwrap_or_else(PoisonError::into_inner);
        self.streams().captures.fetch_add(1, Relaxed);
        CaptureCount(self.clone())
    }

    /// Its streams that can still be given work.
    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        lock(&self.streams().live).values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn streams(&self) -> &Arc<Streams> {
        self.local()
    }
}
