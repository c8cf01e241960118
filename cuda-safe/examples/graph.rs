//! Graphs: one captured from two streams and then updated, and one built by hand and awaited.
//!
//! Run it with `cargo run --release --example graph`. A graph owns all that it touches, and each
//! replay is ordered against other work like any other use of those buffers.

mod common;

use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};

use common::scale::{self, Scale};
use common::{Outcome, Steps};
use cuda_safe::prelude::*;
use cuda_safe::{GraphBuilder, Task};

const LEN: usize = 1 << 16;

fn captured(context: &Context, scale: &Scale, steps: &mut Steps) -> Outcome {
    let (transfer, compute) = (Stream::new(context)?, Stream::new(context)?);
    let mut numbers = scale::numbers(LEN);
    let mut host = PinnedBuffer::zeroed(context, LEN)?;

    // Ordinary code. Inside a capture it is written down, and doesn't run.
    let capture = |host: &mut PinnedBuffer<f32>, factor| {
        transfer.capture(|transfer| {
            let mut x = DeviceBuffer::alloc(transfer, LEN)?;
            let mut y = DeviceBuffer::alloc(&compute, LEN)?;
            transfer.copy(&mut x, host)?;
            scale.launch(&compute, &mut y, &x, factor, LEN)?; // The second stream joins by itself.
            transfer.copy(host, &y) // `x` and `y` are dropped here, and live on in the graph.
        })
    };

    let mut graph = capture(&mut host, 3.0)?.instantiate()?;
    steps.done("Captured an upload, a kernel on a second stream, and a download");

    for _ in 0..3 {
        numbers.rotate_left(1);
        host.write()?.copy_from_slice(&numbers);
        transfer.replay(&graph)?;
        scale::check(&host.read()?, &numbers, 3.0)?; // `read` waits for the replay.
    }
    steps.done("Replayed it on three inputs, and checked each result");

    let in_place = graph.update(&capture(&mut host, 0.5)?)?;
    host.write()?.copy_from_slice(&numbers);
    transfer.replay(&graph)?;
    scale::check(&host.read()?, &numbers, 0.5)?;
    let how = if in_place { "in place" } else { "by instantiating it again" };
    steps.done(format_args!("Updated it to another factor {how}, and checked a replay"));
    Ok(())
}

async fn by_hand(context: &Context, scale: &Scale, steps: &mut Steps) -> Outcome {
    let stream = Stream::new(context)?;
    let (mut x, mut y) = (DeviceBuffer::alloc(&stream, LEN)?, DeviceBuffer::alloc(&stream, LEN)?);
    let mut host = PinnedBuffer::zeroed(context, LEN)?;

    // No edges are given: they follow from the buffers that the nodes share.
    let mut builder = GraphBuilder::new(context)?;
    let fill = builder.add(Task::fill(&mut x, 1.0_f32)?, &[])?;
    builder.add(scale.task(&mut y, &x, 7.0, LEN)?, &[])?;
    builder.add(Task::copy(&mut host, &y)?, &[])?;
    let mut graph = builder.build().instantiate()?;
    steps.done("Built a fill, a kernel and a download by hand");

    for value in [2.0, 4.0] {
        graph.set(fill, Task::fill(&mut x, value)?)?;
        stream.replay(&graph)?;
        stream.completion()?.await?; // The executor is free until the GPU is done.
        scale::check(&host.read()?, &vec![value; LEN], 7.0)?;
        steps.done(format_args!("Set the fill to {value}, awaited a replay, and checked it"));
    }
    Ok(())
}

fn graphs(steps: &mut Steps) -> Outcome {
    let context = Context::primary(&Device::best()?)?;
    let scale = scale::load(&context)?;
    steps.done("Opened the GPU, and loaded a kernel");

    captured(&context, &scale, steps)?;
    block_on(by_hand(&context, &scale, steps))?;
    println!("\nAll results are right.");
    Ok(())
}

fn main() -> ExitCode {
    common::run(graphs, scale::stand_in)
}

/// The smallest executor. Any other, such as tokio's, does as well.
fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
