//! What most tests start from.

use cuda_safe::prelude::*;

use super::{PTX, under_sanitizer};

pub const MIB: usize = 1 << 20;

/// A context, three of its streams, and the suite's kernels.
pub struct Rig {
    pub ctx: Context,
    pub a: Stream,
    pub b: Stream,
    pub c: Stream,
    pub module: Module,
    spin: Function,
    affine: Function,
    accumulate: Function,
}

/// The end of a stall.
pub struct Stall(Event);

impl Stall {
    /// Shows that the calls so far didn't wait for it, and that the next one races with it.
    #[track_caller]
    pub fn assert_pending(&self) {
        assert!(!self.has_ended(), "the stall has ended");
    }

    /// Shows that destroying its stream didn't wait. The sanitizer itself makes that call wait.
    #[track_caller]
    pub fn assert_outlives_its_stream(&self) {
        assert!(under_sanitizer() || !self.has_ended(), "the stall has ended");
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_complete().unwrap()
    }
}

/// `len` numbers that depend on `seed`.
pub fn numbers(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..)).collect()
}

impl Rig {
    pub fn new() -> CudaResult<Self> {
        Self::of(Context::primary(&Device::get(0)?)?)
    }

    pub fn of(ctx: Context) -> CudaResult<Self> {
        let module = Module::from_ptx(&ctx, PTX)?;
        Ok(Self {
            a: Stream::new(&ctx)?,
            b: Stream::new(&ctx)?,
            c: Stream::new(&ctx)?,
            spin: module.get_function("spin")?,
            affine: module.get_function("affine")?,
            accumulate: module.get_function("accumulate")?,
            module,
            ctx,
        })
    }

    /// The driver loads its own kernels on first use, which would wait a stall out.
    pub fn warm_up(&self) -> CudaResult<()> {
        let mut x = DeviceBuffer::<u32>::zeroed(&self.a, 1000)?;
        let mut y = DeviceBuffer::from_slice(&self.a, &x.to_vec()?)?;
        x.fill(1)?;
        self.a.copy(&mut y, &x)?;
        self.ctx.synchronize()
    }

    /// Puts a 50 ms kernel on the stream. The sanitizer slows every call, so there it is longer.
    pub fn stall(&self, stream: &Stream) -> CudaResult<Stall> {
        let end = Event::new(stream.context())?;
        self.spin(stream, if under_sanitizer() { 400_000 } else { 50_000 })?;
        stream.record(&end)?;
        Ok(Stall(end))
    }

    pub fn spin(&self, stream: &Stream, microseconds: u64) -> CudaResult<()> {
        unsafe { stream.launch(&self.spin, Launch::new(1, 1), (microseconds * 1000,)) }
    }

    /// `y = x * a + b`
    pub fn affine(
        &self,
        stream: &Stream,
        x: &impl Buffer<Elem = u32>,
        y: &mut impl BufferMut<Elem = u32>,
        (a, b): (u32, u32),
    ) -> CudaResult<()> {
        let n = x.len().min(y.len()) as u32;
        let args = (Use::read(x), Use::write(y), a, b, n);
        unsafe { stream.launch(&self.affine, Launch::elements(n), args) }
    }

    /// `sum += x + y`
    pub fn accumulate(
        &self,
        stream: &Stream,
        (x, y): (&impl Buffer<Elem = u32>, &impl Buffer<Elem = u32>),
        sum: &mut impl BufferMut<Elem = u32>,
    ) -> CudaResult<()> {
        let n = x.len().min(y.len()).min(sum.len()) as u32;
        let args = (Use::read(x), Use::read(y), Use::write(sum), n);
        unsafe { stream.launch(&self.accumulate, Launch::elements(n), args) }
    }

    /// `len` elements that are all `value`, made on stream `a` and ready.
    pub fn filled(&self, value: u32, len: usize) -> CudaResult<DeviceBuffer<u32>> {
        let buffer = DeviceBuffer::from_slice(&self.a, &vec![value; len])?;
        self.a.synchronize().map(|()| buffer)
    }

    /// The driver's current context on this thread.
    pub fn current() -> cuda_safe::sys::CUcontext {
        let mut current = std::ptr::null_mut();
        let status = unsafe { cuda_safe::try_driver().unwrap().cuCtxGetCurrent(&mut current) };
        cuda_safe::check(status, "cuCtxGetCurrent").unwrap();
        current
    }
}
