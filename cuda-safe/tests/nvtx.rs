//! A profiler that NVTX loads is told of ranges, and of the names of the driver's streams.

use std::process::Command;
use std::{env, fs};

use cuda_safe::nvtx::Range;
use cuda_safe::prelude::*;

#[test]
fn a_profiler_sees_ranges_and_the_names_of_streams() -> Result<(), Box<dyn std::error::Error>> {
    let [library, log] =
        ["so", "log"].map(|end| format!("{}/profiler.{end}", env!("CARGO_TARGET_TMPDIR")));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/profiler.c");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o", &library]).status()?.success()
    );
    fs::write(&log, "")?;
    // SAFETY: this is the process's only test, and it has started no thread.
    unsafe {
        env::set_var("NVTX_INJECTION64_PATH", &library);
        env::set_var("PROFILER_LOG", &log);
    }
    cuda_safe_sim::Simulator::new().install();

    let context = Context::primary(&Device::get(0)?)?;
    let (compute, download) = (Stream::new(&context)?, Stream::new(&context)?);
    compute.set_name("compute");
    let step = Range::new(c"step");
    download.set_name("down\0load");
    drop(step);

    let (compute, download) = (compute.as_raw(), download.as_raw());
    let told =
        format!("stream {compute:p} compute\nstart 1 step\nstream {download:p} download\nend 1\n");
    assert_eq!(fs::read_to_string(log)?, told);
    Ok(())
}
