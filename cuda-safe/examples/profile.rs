//! Named streams and ranges, to look at in Nsight Systems. It needs a GPU.
//!
//! ```sh
//! cargo build --release --example profile --features nvtx
//! nsys profile --trace cuda,nvtx --stats true target/release/examples/profile
//! ```

use cuda_safe::nvtx::Range;
use cuda_safe::prelude::*;

fn main() -> CudaResult<()> {
    let ctx = Context::primary(&Device::get(0)?)?;
    let (compute, download) = (Stream::new(&ctx)?, Stream::new(&ctx)?);
    compute.set_name("compute");
    download.set_name("download");

    let mut x = DeviceBuffer::<u32>::alloc(&compute, 1 << 24)?;
    let mut host = PinnedBuffer::zeroed(&ctx, x.len())?;
    for step in 0..10 {
        // The profiler also draws it over the GPU's work that is queued while it lives.
        let _range = Range::new(c"step");
        compute.fill(&mut x, step)?;
        download.copy(&mut host, &x)?;
    }
    println!("the last step gave {}", host.read()?[0]);
    Ok(())
}
