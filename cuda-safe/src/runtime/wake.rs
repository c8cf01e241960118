//! Waking futures. A waker runs an executor's code, which may call the driver, and the driver's own
//! thread may not. So that thread passes each future's end to one of ours.

use std::pin::Pin;
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{mem, thread};

use cuda_sys::CUresult;
use futures_channel::oneshot;

use super::workers::{Worker, contain};
use crate::error::{CudaResult, check, refuse};

/// How long the thread stays awake for a callback that is expected. It covers the wait for a short
/// kernel, to which waking a second thread would add much. The thread yields meanwhile: spinning
/// holds up the driver's thread where cores are few.
pub(crate) const LINGER: Duration = Duration::from_micros(50);

static WAKES: Worker<Message> = Worker::new("cuda-safe-wake", serve);

enum Message {
    /// Word that a future is being waited for.
    Expect,
    /// A future's end.
    Raise(Signal, CUresult),
}

/// The right to end a future.
pub(crate) struct Signal(oneshot::Sender<CudaResult<()>>);

impl Signal {
    pub(crate) fn new() -> CudaResult<(Self, End)> {
        let (sender, receiver) = WAKES.start().map(|()| oneshot::channel())?;
        Ok((Self(sender), End { receiver, status: Poll::Pending, is_awaited: false }))
    }

    /// Has our thread end the future. The driver's thread may call this.
    pub(crate) fn raise(self, status: CUresult) {
        WAKES.send(Message::Raise(self, status));
    }

    /// Sets the status and calls the waker. The caller is a thread of ours, and holds no lock.
    pub(crate) fn end(self, status: CudaResult<()>) {
        contain("a waker", move || _ = self.0.send(status));
    }
}

/// What a future polls. It keeps its status, so the future can be polled after its end.
pub(crate) struct End {
    receiver: oneshot::Receiver<CudaResult<()>>,
    status: Poll<CudaResult<()>>,
    is_awaited: bool,
}

impl End {
    pub(crate) fn poll(&mut self, task: &mut Context<'_>) -> Poll<CudaResult<()>> {
        if self.status.is_pending() {
            let lost = |_| refuse!(IllegalState, "the thread that wakes futures has ended");
            self.status = Pin::new(&mut self.receiver).poll(task).map(|s| s.unwrap_or_else(lost));
        }
        if self.status.is_pending() && !mem::replace(&mut self.is_awaited, true) {
            WAKES.send(Message::Expect);
        }
        self.status.clone()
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
