//! Another crate's test of code that compiles CUDA C++. It needs NVRTC, and no GPU.

use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, PtxCache};

const SOURCE: &str = "#include <cuda_bf16.h>\n\
                      template <class T> __global__ void twice(T *x) { x[threadIdx.x] *= 2; }";

/// The code under test, which knows nothing of the simulator.
fn twice(values: &[f32]) -> CudaResult<Vec<f32>> {
    let stream = Stream::new(&Context::primary(&Device::get(0)?)?)?;
    let source = CudaSource::new(SOURCE).instantiate("twice<float>");
    let twice = PtxCache::new().load_cuda(stream.context(), &source)?.get_function("twice")?;
    let mut x = DeviceBuffer::from_slice(&stream, values)?;
    // SAFETY: each thread doubles one float.
    unsafe { stream.launch(&twice, Launch::new(1, values.len() as u32), (&mut x,)) }?;
    x.to_vec()
}

#[test]
fn doubles() -> CudaResult<()> {
    cuda_safe_sim::Simulator::new().install();
    cuda_safe_sim::register_kernel("twice<float>", |kernel| {
        let address = kernel.arg::<u64>(0);
        let values = kernel.read::<f32>(address, kernel.threads());
        kernel.write(address, &values.iter().map(|x| x * 2.0).collect::<Vec<_>>());
    });
    assert_eq!(twice(&[1.0, 2.0])?, [2.0, 4.0]);
    cuda_safe_sim::finish();
    assert_eq!(cuda_safe_sim::violations(), [""; 0]);
    Ok(())
}
