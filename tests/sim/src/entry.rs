//! What every call passes through: the lock, the counters and injected failures.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::{ManuallyDrop, swap, take};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use cuda_sys::CUresult;

use crate::state::State;
use crate::status::{NOT_INITIALIZED, NOT_PERMITTED, SUCCESS, Status, UNKNOWN, require};

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static HOST_CALL_ENDED: Condvar = Condvar::new();
static FORKED: AtomicBool = AtomicBool::new(false);

type Guard = MutexGuard<'static, State>;

// These have no destructors, so they still work while other thread-locals are being dropped.
thread_local! {
    static THREAD: Cell<u64> = const { Cell::new(0) };
    static LOCKED: Cell<bool> = const { Cell::new(false) };
    static GUARD: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
    static IN_HOST_CALL: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Calls {
    pub total: usize,
    pub by_name: BTreeMap<&'static str, usize>,
    pub failures: Vec<(Trigger, CUresult)>,
}

pub enum Trigger {
    /// The call that arrives when the total stands at this number.
    Number(usize),
    Name(&'static str),
    /// Every call from this number on.
    From(usize),
}

impl Calls {
    fn count(&mut self, name: &'static str) -> Status {
        let due = self.failures.iter().position(|(trigger, _)| match *trigger {
            Trigger::Number(number) => number == self.total,
            Trigger::Name(wanted) => wanted == name,
            Trigger::From(number) => number <= self.total,
        });
        self.total += 1;
        *self.by_name.entry(name).or_default() += 1;
        due.map_or(Ok(()), |index| match self.failures[index] {
            (Trigger::From(_), status) => Err(status),
            _ => Err(self.failures.remove(index).1),
        })
    }
}

/// The state, held by this thread. It is moved out of the mutex, so that [`State::pause`] can put
/// it back and unlock in the middle of a call.
pub struct Locked(State);

impl std::ops::Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl std::ops::DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        drop(put_back(&mut self.0));
        LOCKED.set(false);
    }
}

fn put_back(state: &mut State) -> Guard {
    let mut guard = ManuallyDrop::into_inner(GUARD.take().expect("this thread has the lock"));
    swap(state, &mut guard);
    guard
}

fn take_out(mut guard: Guard) -> State {
    let state = take(&mut *guard);
    GUARD.set(Some(ManuallyDrop::new(guard)));
    state
}

pub fn lock() -> Locked {
    assert!(!LOCKED.replace(true), "a kernel's body can't call the simulator");
    Locked(take_out(STATE.lock().unwrap_or_else(PoisonError::into_inner)))
}

impl State {
    /// Lets other calls in until a host function returns. Anything may have changed afterwards.
    pub fn pause(&mut self) {
        assert!(!IN_HOST_CALL.get(), "a host function can't wait for the simulator");
        let call = self.referee.call;
        let woken = HOST_CALL_ENDED.wait(put_back(self));
        *self = take_out(woken.unwrap_or_else(PoisonError::into_inner));
        self.referee.call = call;
    }
}

pub fn resume_waiters() {
    HOST_CALL_ENDED.notify_all();
}

/// Marks this thread as a host function's.
pub fn forbid_calls() {
    IN_HOST_CALL.set(true);
}

pub fn call(name: &'static str, model: impl FnOnce(&mut State) -> Status) -> CUresult {
    if LOCKED.get() {
        return NOT_PERMITTED;
    }
    let forked = FORKED.load(Relaxed);
    // The thread that held the lock at the fork doesn't exist in the child.
    if forked && STATE.try_lock().is_err() {
        return NOT_INITIALIZED;
    }
    let mut state = lock();
    state.referee.call = name;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        state.calls.count(name)?;
        if IN_HOST_CALL.get() {
            return state.referee.refuse(NOT_PERMITTED, "called from inside a host function");
        }
        let ready = state.initialised || name == "cuInit";
        require(ready && !forked || name == "cuDriverGetVersion", NOT_INITIALIZED)?;
        model(&mut state)
    }));
    let status = outcome.unwrap_or_else(|panic| {
        state.referee.refuse(UNKNOWN, format!("the simulator panicked: {}", message(&*panic)))
    });
    status.err().unwrap_or(SUCCESS)
}

pub fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A number that only the calling thread has.
pub fn thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

/// Makes calls fail in a child forked after `cuInit`.
pub fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(STATE.try_lock().map_or(true, |state| state.initialised), Relaxed);
        }
        // SAFETY: the hook neither blocks nor allocates.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
