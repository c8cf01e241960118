//! Holding a stream for as long as a test likes, and waiting for futures with no runtime.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use cuda_safe::{CudaResult, Stream, Task};

use super::under_sanitizer;

/// Holds up a stream, and every stream's host functions, until it is dropped.
pub struct Gate(#[expect(dead_code)] mpsc::Sender<()>);

impl Gate {
    pub fn close(stream: &Stream) -> CudaResult<Self> {
        let (sender, receiver) = mpsc::channel();
        stream.run_on_host_once(move || _ = receiver.recv())?;
        Ok(Self(sender))
    }
}

/// Runs `work` while `stream` is held up, and fails if it can't finish until the stream goes on.
pub fn held_up<R>(stream: &Stream, work: impl FnOnce() -> CudaResult<R>) -> CudaResult<R> {
    let (gate, (finished, word)) = (Gate::close(stream)?, mpsc::channel::<()>());
    thread::scope(|scope| {
        let keeper = scope.spawn(move || {
            let _gate = gate;
            word.recv_timeout(Duration::from_secs(if under_sanitizer() { 120 } else { 20 }))
        });
        let outcome = work();
        drop(finished);
        let waited = keeper.join().unwrap() == Err(mpsc::RecvTimeoutError::Timeout);
        assert!(!waited, "it waited for the stream that was held up");
        outcome
    })
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Waits for the stream, and for the drops that its host functions put off.
pub fn settle(stream: &Stream) -> CudaResult<()> {
    // Drops that were put off run in order, and a graph's closure is one that can be seen.
    let (sender, receiver) = mpsc::channel::<()>();
    let last = Task::host(stream.context(), move || _ = sender.send(()))?;
    stream.run_on_host_once(move || drop(last))?;
    block_on(stream.completion()?).map(|()| _ = receiver.recv())
}

/// Whether `condition` comes about, by the doing of one of the library's threads.
pub fn comes_about(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() && start.elapsed() < Duration::from_secs(10) {
        thread::sleep(Duration::from_millis(1));
    }
    condition()
}
