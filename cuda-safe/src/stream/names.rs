//! Names for a profiler's timeline.

use nvtx::{CudaResource, Str};

use super::Stream;

impl Stream {
    /// Gives its row in Nsight Systems a name. Without a profiler it does nothing.
    #[doc(alias = "nvtxNameCuStream")]
    pub fn set_name(&self, name: &str) {
        nvtx::name_cuda_resource(
            CudaResource::Stream(self.as_raw().cast()),
            Str::from_str_lossy(name),
        );
    }
}
