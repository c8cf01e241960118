//! Looking for NaNs and infinities, on the device.

use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use cuda_sys::CUmod_st;

use crate::context::{Context, RawContext};
use crate::error::{CudaResult, call};
use crate::kernel::{Function, Launch, Module};
use crate::memory::{Buffer, DeviceBuffer};
use crate::order::{Use, refuse_in_capture};
use crate::runtime::ensure_usable;
use crate::stream::Stream;
use crate::util::{Handle, lock};

/// What [`scan`] takes: `f32`, `f64` and, with the feature `dnn`, the `f16` and `bf16` of the crate
/// `half`. It is sealed.
pub trait Float: Pod + Format {}

impl<T: Pod + Format> Float for T {}

pub trait Format {
    /// With the sign left out, any greater pattern is a NaN.
    const INFINITY_BITS: u64;
}

macro_rules! formats {
    ($($float:ty),*) => {$(
        impl Format for $float {
            const INFINITY_BITS: u64 = <$float>::INFINITY.to_bits() as u64;
        }
    )*};
}

formats!(f32, f64);
#[cfg(feature = "dnn")]
formats!(half::f16, half::bf16);

/// What [`scan`] found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NonFinite {
    /// The number of NaNs.
    pub nans: usize,
    /// The number of infinities, of either sign.
    pub infinities: usize,
    /// The lowest index of a NaN.
    pub first_nan: Option<usize>,
    /// The lowest index of an infinity.
    pub first_infinity: Option<usize>,
}

impl NonFinite {
    /// The lowest index of either, or `None` if every element is finite.
    pub fn first(&self) -> Option<usize> {
        self.first_nan.into_iter().chain(self.first_infinity).min()
    }
}

/// Counts a buffer's NaNs and infinities with a kernel on `stream`, and waits for the answer. The
/// first scan in a context loads that kernel, which may wait for the others that are running.
///
/// ```no_run
/// # use cuda_safe::{debug, prelude::*};
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let x = DeviceBuffer::from_slice(stream, &[1.0, f32::INFINITY, f32::NAN, f32::NAN])?;
/// let found = debug::scan(stream, &x)?;
/// assert_eq!((found.nans, found.first_nan, found.first()), (2, Some(2), Some(1)));
/// # Ok(()) }
/// ```
pub fn scan<B>(stream: &Stream, buffer: &B) -> CudaResult<NonFinite>
where
    B: Buffer<Elem: Float> + ?Sized,
{
    ensure_usable().and_then(|()| refuse_in_capture("a scan"))?;
    if buffer.is_empty() {
        return Ok(NonFinite::default());
    }
    let (kernel, len) = (kernel(stream.context())?, buffer.len());
    let (size, infinity) = (size_of::<B::Elem>() as u64, B::Elem::INFINITY_BITS);
    let mut tally = DeviceBuffer::<u64>::zeroed(stream, 4)?;
    let args = (Use::read(buffer), len as u64, size, infinity, &mut tally);
    // SAFETY: the kernel reads `len` elements of `size` bytes, and writes four `u64`s.
    unsafe { stream.launch(&kernel, Launch::striding(len), args) }?;
    let mut found = [0; 4];
    stream.copy(&mut found, &tally)?;
    let [nans, infinities, nan_to_end, infinity_to_end] = found.map(|number| number as usize);
    let index = |to_end| len.checked_sub(to_end).filter(|_| to_end > 0);
    let (first_nan, first_infinity) = (index(nan_to_end), index(infinity_to_end));
    Ok(NonFinite { nans, infinities, first_nan, first_infinity })
}

/// A context keeps the bare module, since a `Module` would keep the context.
#[derive(Default)]
struct Loaded(Mutex<Option<(Handle<CUmod_st>, Arc<RawContext>)>>);

fn kernel(context: &Context) -> CudaResult<Function> {
    let loaded = context.local::<Loaded>();
    let mut loaded = lock(&loaded.0);
    let module = match &*loaded {
        // SAFETY: the module is the context's, and is given back below. It has no variables, so
        // its launches need no order among themselves.
        Some((raw, _)) => unsafe { Module::from_raw(context, raw.get()) },
        None => Module::from_ptx(context, include_str!("scan.ptx"))?,
    };
    let kernel = module.get_function("cuda_safe_scan");
    *loaded = Some((Handle::new(module.into_raw()), Arc::clone(context.raw())));
    kernel
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some((module, context)) = lock(&self.0).take() {
            // SAFETY: the module is ours, and each scan has waited for its launch.
            context.on_drop("unloading the scan", move |driver| unsafe {
                call!(driver.cuModuleUnload(module.get()))
            });
        }
    }
}
