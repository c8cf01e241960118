//! A tour of the crate: an upload, a kernel on a second stream, and memory mapped by hand.
//!
//! Run it with `cargo run --release --example tour`. There is no event and no `synchronize` here:
//! each buffer knows who used it last, and the host waits only when it looks at a result. The
//! kernel's declaration, which is the one `unsafe`, is in `common/scale.rs`.

mod common;

use std::process::ExitCode;

use common::scale::{self, check};
use common::{Outcome, Steps};
use cuda_safe::prelude::*;
use cuda_safe::{MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};

const LEN: usize = 1 << 20;
const BYTES: usize = LEN * size_of::<f32>();

fn main() -> ExitCode {
    common::run(tour, scale::stand_in)
}

fn tour(steps: &mut Steps) -> Outcome {
    let device = Device::best()?;
    let context = Context::primary(&device)?;
    let (transfer, compute) = (Stream::new(&context)?, Stream::new(&context)?);
    steps.done(format_args!("Opened {}, and made two streams", device.info()?));

    let scale = scale::load(&context)?;
    steps.done("Loaded a kernel from PTX");

    let input: Vec<f32> = (0..LEN).map(|index| index as f32).collect();
    let mut host = PinnedBuffer::from_slice(&context, &input)?;
    let mut x = DeviceBuffer::alloc(&transfer, LEN)?;
    let mut y = DeviceBuffer::alloc(&compute, LEN)?;
    steps.done(format_args!("Allocated {LEN} floats in pinned memory, and twice that on the GPU"));

    transfer.copy(&mut x, &host)?;
    scale.launch(&compute, &mut y, &x, 3.0, LEN)?; // The GPU waits for the upload.
    drop(x); // It is freed after the kernel.
    transfer.copy(&mut host, &y)?; // The GPU waits for the kernel.
    steps.done("Queued an upload, a kernel on the other stream, and a download");

    let tripled = host.read()?; // The host waits for the download.
    steps.done("Waited for them");
    check(&tripled, &input, 3.0)?;
    steps.done("Checked that every element is tripled");

    if !device.is_vmm_supported()? {
        steps.done("Left out mapped memory, which this GPU doesn't have");
        return Ok(());
    }

    // Addresses cost no memory until some is mapped at them.
    let size = BYTES.next_multiple_of(PhysicalMemoryHandle::granularity(&device)?);
    let range = VirtualAddressRange::reserve(&context, 256 * size)?;
    let memory = PhysicalMemoryHandle::new(&context, size)?;
    let mut mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;
    steps.done(format_args!("Mapped {} MiB of {} reserved", size >> 20, range.size() >> 20));

    // A mapping gives ordinary views, which are ordered like any buffer.
    let mut z = mapping.cast_mut::<f32>()?.into_slice(..LEN)?;
    scale.launch(&compute, &mut z, &y, 0.5, LEN)?;
    let halved = z.to_vec()?;
    steps.done("Ran the kernel into the mapping, and copied that to a Vec");
    check(&halved, &tripled, 0.5)?;
    steps.done("Checked that every element is halved");

    println!("\nAll results are right.");
    Ok(())
}
