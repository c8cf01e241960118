//! Parked threads that help callers with large copies.
//!
//! A caller does its own work, and offers a share of it meanwhile. It waits only for the helpers
//! that have begun, so a copy is never held up because they are busy with others. That is why this
//! is no general thread pool, whose scopes end only when every task has had its turn.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use crate::util::lock;

/// How long a caller stays awake for its helpers' last pieces.
const LINGER: Duration = Duration::from_micros(500);

static CREW: Mutex<Crew> = Mutex::new(Crew { offers: Vec::new(), threads: 0, busy: 0 });
static OFFERED: Condvar = Condvar::new();
/// How many offers there have been. It changes under the lock of [`CREW`].
static OPENED: AtomicUsize = AtomicUsize::new(0);

/// A helper's part. Between pieces it asks its argument whether to go on, and it says whether any
/// work is left.
type Help<'a> = dyn Fn(&dyn Fn() -> bool) -> bool + Sync + 'a;

struct Crew {
    offers: Vec<Arc<Offer>>,
    threads: usize,
    /// The callers and helpers at work.
    busy: usize,
}

struct Offer {
    /// It may be called by those who count as `inside`.
    help: *const Help<'static>,
    helpers: usize,
    most_busy: usize,
    /// The helpers that have begun and not ended. It changes under the lock of [`CREW`].
    inside: AtomicUsize,
    emptied: Condvar,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to something that is `Sync`, and the rest is `Send` and `Sync`.
unsafe impl Send for Offer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Offer {}

/// Runs `own`, and meanwhile `help` on up to `helpers` other threads, which have ended on return.
/// They help only while the process has at most `most_busy` callers and helpers at work.
pub(crate) fn with_help<R>(
    helpers: usize,
    most_busy: usize,
    help: &Help<'_>,
    own: impl FnOnce() -> R,
) -> R {
    // SAFETY: only the lifetime changes, and the offer is closed before that ends.
    let help = unsafe { mem::transmute::<*const Help<'_>, *const Help<'static>>(help) };
    let (inside, emptied, panic) = Default::default();
    let offer = Arc::new(Offer { help, helpers, most_busy, inside, emptied, panic });
    offer.open();
    let outcome = catch_unwind(AssertUnwindSafe(own));
    offer.close();
    let panic = lock(&offer.panic).take();
    panic.map_or(outcome, Err).unwrap_or_else(|panic| resume_unwind(panic))
}

impl Offer {
    fn open(self: &Arc<Self>) {
        let mut crew = lock(&CREW);
        crew.offers.push(Arc::clone(self));
        crew.busy += 1;
        OPENED.fetch_add(1, Relaxed);
        let room = self.most_busy.saturating_sub(crew.busy);
        let wanted: usize = crew.offers.iter().map(|offer| offer.helpers).sum();
        // If the system has no thread to give, the others do its share.
        while crew.threads < wanted.min(self.most_busy.saturating_sub(1))
            && thread::Builder::new().name("cuda-safe-copy".into()).spawn(serve).is_ok()
        {
            crew.threads += 1;
        }
        let threads = crew.threads;
        drop(crew);
        match self.helpers.min(room) {
            all if all >= threads => OFFERED.notify_all(),
            some => (0..some).for_each(|_| OFFERED.notify_one()),
        }
    }

    fn close(self: &Arc<Self>) {
        lock(&CREW).withdraw(self);
        let start = Instant::now();
        while self.inside.load(Relaxed) > 0 && start.elapsed() < LINGER {
            thread::yield_now();
        }
        let crew = self.emptied.wait_while(lock(&CREW), |_| self.inside.load(Relaxed) > 0);
        let mut crew = crew.unwrap_or_else(PoisonError::into_inner);
        crew.busy -= 1;
        if crew.neediest().is_some() {
            OFFERED.notify_one();
        }
    }
}

impl Crew {
    fn withdraw(&mut self, offer: &Arc<Offer>) {
        self.offers.retain(|other| !Arc::ptr_eq(other, offer));
    }

    /// Of the offers that have room, the one with the fewest helpers.
    fn neediest(&self) -> Option<&Arc<Offer>> {
        let has_room = |offer: &&Arc<Offer>| {
            offer.inside.load(Relaxed) < offer.helpers && self.busy < offer.most_busy
        };
        self.offers.iter().filter(has_room).min_by_key(|offer| offer.inside.load(Relaxed))
    }
}

fn serve() {
    let mut crew = lock(&CREW);
    loop {
        let Some(offer) = crew.neediest().cloned() else {
            crew = OFFERED.wait(crew).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        offer.inside.fetch_add(1, Relaxed);
        crew.busy += 1;
        let opened = OPENED.load(Relaxed);
        drop(crew);
        // A new offer makes the helpers stop and choose again, which shares them out.
        let may_go_on = || OPENED.load(Relaxed) == opened;
        // SAFETY: the offer was open, and its caller now waits until we are no longer inside.
        let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { (*offer.help)(&may_go_on) }));
        let has_more = outcome.map_err(|panic| *lock(&offer.panic) = Some(panic)) == Ok(true);
        crew = lock(&CREW);
        if !has_more {
            crew.withdraw(&offer);
        }
        crew.busy -= 1;
        if offer.inside.fetch_sub(1, Relaxed) == 1 {
            offer.emptied.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// One test, since the crew is the process's.
    #[test]
    fn helpers_are_shared_and_only_those_that_began_are_waited_for() {
        let (all_began, may_end, ended) = (Barrier::new(3), Barrier::new(3), AtomicUsize::new(0));
        let help = |_: &dyn Fn() -> bool| {
            all_began.wait();
            may_end.wait();
            thread::sleep(4 * LINGER);
            ended.fetch_add(1, Relaxed);
            false
        };
        with_help(2, 3, &help, || {
            all_began.wait();
            with_help(2, 3, &|_| panic!("every helper is taken"), || ());
            may_end.wait();
        });
        assert_eq!(ended.load(Relaxed), 2);

        // The first offer's helpers stay until they are told to stop, and then one moves over.
        let (began, moved) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let until = |done: &dyn Fn() -> bool| {
            while !done() {
                thread::yield_now();
            }
        };
        let first = |may_go_on: &dyn Fn() -> bool| {
            began.fetch_add(1, Relaxed);
            until(&|| !may_go_on() || moved.load(Relaxed) > 0);
            moved.load(Relaxed) == 0
        };
        with_help(3, 4, &first, || {
            until(&|| began.load(Relaxed) == 3);
            let second = |_: &dyn Fn() -> bool| moved.fetch_add(1, Relaxed) > 9;
            with_help(3, 4, &second, || until(&|| moved.load(Relaxed) > 0));
        });
        assert_eq!(lock(&CREW).threads, 3);

        let began = Barrier::new(2);
        let fails = |_: &dyn Fn() -> bool| {
            began.wait();
            resume_unwind(Box::new("on purpose"))
        };
        let outcome = catch_unwind(|| with_help(1, 2, &fails, || _ = began.wait()));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"on purpose"));
    }
}
