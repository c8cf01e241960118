//! Passes GPU memory to a child process, which reads one half and writes the other, with no copy.
//!
//! Run it with `cargo run --release --example share`. The memory travels as a file descriptor, here
//! as the child's standard input. A process that is already running would get it by a Unix socket.

mod common;

use std::process::ExitCode;

#[cfg(unix)]
mod unix {
    use std::os::fd::AsFd;
    use std::process::{Command, Stdio};
    use std::{env, io};

    use cuda_safe::prelude::*;
    use cuda_safe::{MemoryAccess, PhysicalMemoryHandle, PhysicalOptions, VirtualAddressRange};

    use crate::common::scale;
    use crate::common::{Outcome, Steps};

    const LEN: usize = 1 << 18;
    const FACTOR: f32 = 3.0;

    fn parent(context: &Context, size: usize, steps: &mut Steps) -> Outcome {
        let options = PhysicalOptions::new().shareable();
        let memory = PhysicalMemoryHandle::with_options(context, size, options)?;
        let range = VirtualAddressRange::reserve(context, size)?;
        let mut mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;

        let (stream, numbers) = (Stream::new(context)?, scale::numbers(LEN));
        let mut floats = mapping.cast_mut::<f32>()?;
        stream.fill(&mut floats, 0.0)?;
        stream.copy(&mut floats.slice_mut(..LEN)?, &numbers)?; // A copy of a `Vec` waits.
        steps.done(format_args!("Wrote {LEN} floats to shareable memory"));

        // SAFETY: our work on the memory has ended, and we queue no more until the child has.
        let descriptor = unsafe { memory.export() }?;
        let mut command = Command::new(env::current_exe()?);
        let status = command.arg("child").stdin(descriptor).stdout(Stdio::null()).status()?;
        if !status.success() {
            return Err(format!("the child failed: {status}").into());
        }
        steps.done("A child process mapped it, and ran a kernel on it");

        scale::check(&floats.slice(LEN..2 * LEN)?.to_vec()?, &numbers, FACTOR)?;
        steps.done("Checked what the child wrote");
        println!("\nAll results are right.");
        Ok(())
    }

    fn child(context: &Context, size: usize) -> Outcome {
        // The driver takes a descriptor as a pointer, and standard input's own would be null.
        let descriptor = io::stdin().as_fd().try_clone_to_owned()?;
        // SAFETY: the parent leaves the memory alone until this process ends.
        let memory = unsafe { PhysicalMemoryHandle::import(context, descriptor.as_fd(), size) }?;
        let range = VirtualAddressRange::reserve(context, size)?;
        let mut mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;

        let (stream, mut floats) = (Stream::new(context)?, mapping.cast_mut::<f32>()?);
        let (input, mut output) = floats.split_at_mut(LEN)?;
        scale::load(context)?.launch(&stream, &mut output, &input, FACTOR, input.len())?;
        Ok(stream.synchronize()?) // The parent can't see our work, so it must end before we do.
    }

    pub fn share(steps: &mut Steps) -> Outcome {
        let context = Context::primary(&Device::get(0)?)?;
        let page = PhysicalOptions::new().shareable().granularity(&context.device())?;
        let size = (2 * LEN * size_of::<f32>()).next_multiple_of(page);
        match env::args_os().nth(1) {
            None => parent(&context, size, steps),
            Some(role) if role == "child" => child(&context, size),
            Some(_) => Err("this example takes no arguments".into()),
        }
    }
}

#[cfg(unix)]
fn main() -> ExitCode {
    common::run(unix::share, common::scale::stand_in)
}

#[cfg(not(unix))]
fn main() -> ExitCode {
    eprintln!("error: this example passes a file descriptor, so it needs Unix");
    ExitCode::FAILURE
}
