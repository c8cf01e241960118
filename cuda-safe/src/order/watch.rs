//! Drops of the caller's own values, which wait for work. They can't be left for a later call, and
//! may hold the context, so threads of ours see to them.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread};

use super::{Effort, Record, Resource, Waiting, resource};
use crate::context::Context;
use crate::runtime::{DROPS, Job, WATCHES, quietly};
use crate::util::lock;

/// The driver is asked after the first of these, and then less and less often. A callback would be
/// prompter, but could be held up behind any other stream's host closure.
const PAUSES: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

#[derive(Default)]
struct Watched {
    drops: Waiting<Job>,
    /// Whether the thread has a round to make. It is held during each, so none outlasts the context.
    is_due: Mutex<bool>,
}

#[derive(Default)]
struct OfContext(Arc<Watched>);

/// A resource that keeps `value` until its own drop and the end of its uses.
pub(crate) fn keeper(
    context: &Context,
    record: Record,
    value: impl Send + Sync + 'static,
) -> Arc<dyn Resource> {
    resource(context, record, move |context, work| {
        if work.poll() {
            return drop(value);
        }
        if !quietly("putting off a drop", || DROPS.start().and_then(|()| WATCHES.start())) {
            return mem::forget(value);
        }
        let watched = &context.local::<OfContext>().0;
        watched.drops.push(work, Box::new(move || drop(value)));
        if !mem::replace(&mut *lock(&watched.is_due), true) {
            Arc::clone(watched).ask_after(PAUSES[0]);
        }
    })
}

impl Watched {
    fn ask_after(self: Arc<Self>, pause: Duration) {
        WATCHES.send(Box::new(move || {
            thread::sleep(pause);
            if self.round() {
                self.ask_after(PAUSES[1].min(2 * pause));
            }
        }));
    }

    /// Says whether any drop is left.
    fn round(&self) -> bool {
        let mut is_due = lock(&self.is_due);
        self.drops.take_ended(Effort::All).into_iter().for_each(|job| DROPS.send(job));
        *is_due = !self.drops.is_empty();
        *is_due
    }
}

impl Drop for OfContext {
    fn drop(&mut self) {
        let is_due = lock(&self.0.is_due);
        quietly("waiting for the work on what was dropped", || self.0.drops.work().wait());
        drop(is_due);
        self.0.round();
        self.0.drops.leak();
    }
}
