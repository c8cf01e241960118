//! Waking futures. A waker runs an executor's code, which may call the driver, and the driver's own
//! thread may not. So that thread passes each future's end to one of ours.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

use cuda_sys::CUresult;

use super::workers::{Worker, contain};
use crate::error::{CudaResult, check};
use crate::util::lock;

/// How long the thread stays awake for a callback that is expected. It covers the wait for a short
/// kernel, to which waking a second thread would add much. The thread yields meanwhile: spinning
/// holds up the driver's thread where cores are few.
pub(crate) const LINGER: Duration = Duration::from_micros(50);

static WAKES: Worker<Message> = Worker::new("cuda-safe-wake", serve);

enum Message {
    /// Word that a future is being waited for.
    Expect,
    /// A future's end.
    Raise(Arc<Signal>, CUresult),
}

/// What a future shares with the thread that wakes it. Cloning, dropping or calling a waker runs the
/// executor's code, so none of those happens under the lock.
pub(crate) struct Signal(Mutex<State>);

#[derive(Default)]
struct State {
    status: Option<CudaResult<()>>,
    waker: Option<Waker>,
}

impl Signal {
    pub(crate) fn new() -> CudaResult<Arc<Self>> {
        WAKES.start().map(|()| Arc::new(Self(Mutex::default())))
    }

    /// Has our thread set the status and call the waker. The driver's thread may call this.
    pub(crate) fn raise(self: Arc<Self>, status: CUresult) {
        WAKES.send(Message::Raise(self, status));
    }

    /// The status or, if there is none yet, a promise to call `waker` when there is.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<CudaResult<()>> {
        if let Some(status) = lock(&self.0).status.clone() {
            return Poll::Ready(status);
        }
        let waker = waker.clone();
        let mut state = lock(&self.0);
        if let Some(status) = state.status.clone() {
            return Poll::Ready(status);
        }
        let earlier = state.waker.replace(waker);
        drop(state);
        if earlier.is_none() {
            WAKES.send(Message::Expect);
        }
        Poll::Pending
    }

    pub(crate) fn drop_waker(&self) {
        let waker = lock(&self.0).waker.take();
        drop(waker);
    }

    /// Sets the status and calls the waker, on a thread of ours.
    pub(crate) fn end(&self, status: CudaResult<()>) {
        let ended = State { status: Some(status), waker: None };
        let State { waker, .. } = mem::replace(&mut *lock(&self.0), ended);
        contain("a waker", move || waker.into_iter().for_each(Waker::wake));
    }
}

fn serve(messages: Receiver<Message>) {
    let mut awake_until = Instant::now();
    loop {
        let message = match messages.try_recv() {
            Ok(message) => message,
            Err(_) if Instant::now() < awake_until => {
                thread::yield_now();
                continue;
            }
            Err(_) => {
                let Ok(message) = messages.recv() else { return };
                message
            }
        };
        // One short wait is usually followed by another, which then finds the thread awake.
        let expects_more = matches!(message, Message::Expect) || Instant::now() < awake_until;
        if let Message::Raise(signal, status) = message {
            signal.end(check(status, "cuStreamAddCallback"));
        }
        if expects_more {
            awake_until = Instant::now() + LINGER;
        }
    }
}
