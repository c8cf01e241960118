//! What has been dropped while work may still use it.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{mem, thread};

use super::{Effort, Pending, Record, Resource, Waiting, resource};
use crate::context::{Cache, Context, Patience, PutOff, Release};
use crate::error::CudaResult;
use crate::runtime::{DROPS, Job, WATCHES, ensure_usable, quietly};
use crate::util::lock;

/// The thread that watches for work's end asks after the first of these, and then less and less often.
const PAUSES: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

struct Retired {
    waiting: Waiting<Release>,
    put_off: Arc<PutOff>,
}

impl Retired {
    fn release(&self, effort: Effort) -> CudaResult<()> {
        let ended = self.waiting.take_ended(effort).into_iter();
        ended.map(|item| self.put_off.release(item)).fold(Ok(()), Result::and)
    }
}

impl Cache for Retired {
    fn collect(&self, patience: Patience) -> CudaResult<()> {
        let waited =
            if patience == Patience::MayWait { self.waiting.work().wait() } else { Ok(()) };
        waited.and(self.release(Effort::All))
    }
}

impl Drop for Retired {
    fn drop(&mut self) {
        quietly("waiting for the work on what was dropped", || self.waiting.work().wait());
        _ = self.release(Effort::All);
    }
}

impl Context {
    /// Makes a free once `work` has ended: now, or at a later drop, allocation or trim.
    pub(crate) fn retire(&self, work: Pending, item: Release) {
        self.collect(Effort::Some);
        match work.poll() {
            true => _ = self.put_off().release(item),
            false => self.retired().waiting.push(work, item),
        }
    }

    /// Makes the frees whose work has ended. A failure is logged.
    #[inline]
    pub(crate) fn collect(&self, effort: Effort) {
        _ = self.retired().release(effort);
    }

    /// Runs an allocation of `bytes` of `what`, which gets the room of all that has been dropped.
    #[inline]
    pub(crate) fn allocate<R>(
        &self,
        bytes: usize,
        what: &str,
        attempt: impl FnMut() -> CudaResult<R>,
    ) -> CudaResult<R> {
        ensure_usable()?;
        self.collect(Effort::Some);
        self.reclaiming_for(bytes, what, attempt)
    }

    fn retired(&self) -> &Arc<Retired> {
        self.locals().get().unwrap_or_else(|| {
            let (waiting, put_off) = (Waiting::default(), Arc::clone(self.put_off()));
            self.locals().insert(self.add_cache(Retired { waiting, put_off }))
        })
    }
}

/// A resource that keeps `value` until its own drop and the end of its uses. The value's drop is
/// the caller's code, which can't be left for a later call and may hold the context. So it is made
/// at once, or else by a thread of ours.
pub(crate) fn keeper(
    context: &Context,
    record: Record,
    value: impl Send + Sync + 'static,
) -> Arc<dyn Resource> {
    resource(context, record, move |_, work| {
        if work.poll() {
            return drop(value);
        }
        if !quietly("putting off a drop", || DROPS.start().and_then(|()| WATCHES.start())) {
            return mem::forget(value);
        }
        WATCHED.push(work, Box::new(move || drop(value)));
        if !mem::replace(&mut *lock(&IS_WATCHING), true) {
            WATCHES.send(Box::new(watch));
        }
    })
}

static WATCHED: LazyLock<Waiting<Job>> = LazyLock::new(Waiting::default);
static IS_WATCHING: Mutex<bool> = Mutex::new(false);

/// It polls, since a callback could be held up behind any other stream's host closure.
fn watch() {
    let [mut pause, longest] = PAUSES;
    loop {
        thread::sleep(pause);
        pause = longest.min(pause * 2);
        WATCHED.take_ended(Effort::All).into_iter().for_each(|job| DROPS.send(job));
        let mut is_watching = lock(&IS_WATCHING);
        *is_watching = !WATCHED.is_empty();
        if !*is_watching {
            return;
        }
    }
}
