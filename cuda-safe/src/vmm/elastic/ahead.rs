//! The thread that maps pages before growing buffers reach them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::space::Owner;
use crate::context::Patience;
use crate::error::{CudaError, CudaResult};
use crate::runtime::{is_forked, when_allowed};
use crate::util::lock;

/// While buffers grow, the thread looks for work this often. Waking it would cost the caller a
/// system call, which is more than the rest of a growth.
const PERIOD: Duration = Duration::from_micros(500);
/// After this long with no work, it sleeps until it is woken.
const IDLE: Duration = Duration::from_millis(100);

static MAPPER: Mutex<Mapper> =
    Mutex::new(Mapper { jobs: VecDeque::new(), started: false, asleep: false });
static WAKE: Condvar = Condvar::new();

struct Mapper {
    jobs: VecDeque<Arc<Job>>,
    started: bool,
    asleep: bool,
}

struct Job {
    /// The thread holds this lock while it works, so it is never the space's last owner.
    owner: Mutex<Option<Owner>>,
    /// How many bytes should be backed. The thread reads it under the space's lock.
    target: AtomicUsize,
    queued: AtomicBool,
}

/// One buffer's claim on the thread.
pub(super) struct Ahead(Arc<Job>);

impl Ahead {
    pub(super) fn new(owner: &Owner) -> CudaResult<Self> {
        let mut mapper = lock(&MAPPER);
        if !mapper.started {
            (thread::Builder::new().name("cuda-safe-map".into()).spawn(serve))
                .map_err(|error| CudaError::io(error, "starting the thread that maps ahead"))?;
            mapper.started = true;
        }
        let (owner, (target, queued)) = (Mutex::new(Some(owner.clone())), Default::default());
        Ok(Self(Arc::new(Job { owner, target, queued })))
    }

    /// From now on the thread backs no more than `bytes`.
    #[inline]
    pub(super) fn aim(&self, bytes: usize) {
        self.0.target.store(bytes, SeqCst);
    }

    /// Returns once the thread has stopped, until the next aim.
    pub(super) fn pause(&self) {
        self.aim(0);
        if !is_forked() {
            drop(lock(&self.0.owner));
        }
    }

    /// Has the thread work towards the aim.
    #[inline]
    pub(super) fn request(&self) {
        if !self.0.queued.swap(true, SeqCst) {
            let mut mapper = lock(&MAPPER);
            mapper.jobs.push_back(Arc::clone(&self.0));
            if std::mem::take(&mut mapper.asleep) {
                WAKE.notify_one();
            }
        }
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        self.aim(0);
        let job = Arc::clone(&self.0);
        when_allowed(move || {
            let owner = lock(&job.owner).take();
            drop(owner);
        });
    }
}

fn serve() {
    let mut last_work = Instant::now();
    loop {
        let mut mapper = lock(&MAPPER);
        if let Some(job) = mapper.jobs.pop_front() {
            drop(mapper);
            job.run();
            last_work = Instant::now();
        } else if last_work.elapsed() < IDLE {
            drop(mapper);
            thread::sleep(PERIOD);
        } else {
            mapper.asleep = true;
            drop(WAKE.wait(mapper).unwrap_or_else(PoisonError::into_inner));
        }
    }
}

impl Job {
    fn run(&self) {
        self.queued.store(false, SeqCst);
        let Some(owner) = &*lock(&self.owner) else { return };
        // One handle at a time, since a caller who needs the space waits for that.
        let step = owner.space.largest_handle;
        let next = |backed: usize| backed..self.target.load(SeqCst).min(backed + step);
        // A failure is the caller's to meet, if the buffer gets that far.
        while !next(owner.space.physical_bytes()).is_empty()
            && owner.back(Patience::None, next).is_ok()
        {}
    }
}
