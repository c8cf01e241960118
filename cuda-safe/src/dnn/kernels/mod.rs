//! Kernels of our own, in CUDA C++. Each is compiled once for its element types: every size is an
//! argument.

use super::DnnResult;
use crate::Library;
use crate::context::Context;
use crate::kernel::{CudaSource, Function, Launch, PtxCache};

/// A kernel's name, and the text that defines it.
#[derive(Clone, Copy)]
pub(super) struct Kernel(&'static str, &'static str);

pub(super) const ACTIVATE: Kernel = Kernel("dnn_activate", include_str!("activation.cu"));
pub(super) const FINISH: Kernel = Kernel("dnn_finish", include_str!("activation.cu"));
pub(super) const ATTENTION_END: Kernel = Kernel("dnn_attention_end", include_str!("attention.cu"));
pub(super) const ATTENTION_REPACK: Kernel =
    Kernel("dnn_attention_repack", include_str!("attention.cu"));
pub(super) const ATTENTION_START: Kernel =
    Kernel("dnn_attention_start", include_str!("attention.cu"));
pub(super) const CHANNEL_SUMS: Kernel = Kernel("dnn_channel_sums", include_str!("sums.cu"));
pub(super) const CAST: Kernel = Kernel("dnn_cast", include_str!("cast.cu"));
pub(super) const COPY_ROWS: Kernel = Kernel("dnn_copy_rows", include_str!("indexed.cu"));
pub(super) const NORM: Kernel = Kernel("dnn_norm", include_str!("norm.cu"));
pub(super) const POOL: Kernel = Kernel("dnn_pool", include_str!("pool.cu"));
pub(super) const ROTARY: Kernel = Kernel("dnn_rotary", include_str!("rotary.cu"));

/// How many elements a thread takes at a time.
pub(super) const fn packed<T>() -> usize {
    16 / size_of::<T>()
}

/// The geometry for `share_out`: a thread for each `packed` columns of each row.
pub(super) fn shared_out(rows: usize, width: usize, packed: usize) -> Launch<'static> {
    Launch::elements(rows * width.div_ceil(packed))
}

/// A handle's kernels. Each is loaded when it is first needed.
pub(super) struct Kernels {
    pub(super) cache: PtxCache,
    loaded: Vec<(&'static str, Vec<&'static str>, Function)>,
}

impl Kernels {
    pub(super) fn new() -> Self {
        Self { cache: PtxCache::new(), loaded: Vec::new() }
    }

    /// The instance for these C++ types.
    pub(super) fn get(
        &mut self,
        context: &Context,
        kernel: Kernel,
        types: &[&'static str],
    ) -> DnnResult<&Function> {
        let found = self.loaded.iter().position(|(name, of, _)| *name == kernel.0 && of == types);
        if found.is_none() {
            let function = self.load(context, kernel, types)?;
            self.loaded.push((kernel.0, types.into(), function));
        }
        Ok(&self.loaded[found.unwrap_or(self.loaded.len() - 1)].2)
    }

    #[cold]
    fn load(
        &self,
        context: &Context,
        Kernel(name, text): Kernel,
        types: &[&str],
    ) -> DnnResult<Function> {
        let instance = match types {
            [] => name.into(),
            _ => format!("{name}<{}>", types.join(", ")),
        };
        let source = CudaSource::new(text)
            .name(format!("{name}.cu"))
            .header("numbers.h", include_str!("numbers.h"))
            .header("packs.h", include_str!("packs.h"))
            .option("--std=c++17")
            // NVRTC would take a generic lambda for the host's.
            .option("-default-device")
            .instantiate(&instance);
        match self.cache.load_cuda(context, &source) {
            Ok(module) => Ok(module.get_function(&instance)?),
            Err(error) => {
                let gpu = context.device().compute_capability()?;
                Library::Nvrtc.load_for([gpu.major, gpu.minor])?;
                Err(error.into())
            }
        }
    }
}
