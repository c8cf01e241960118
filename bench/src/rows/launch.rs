//! The host's time for a launch. The timed kernel is empty, so each turn ends by launching one that
//! adds its inputs, by the same code and with the same arguments, and checks the sums.

use std::hint::black_box;
use std::iter;

use anyhow::{Result, bail};
use cuda_safe::VirtualBuffer;
use cuda_safe::prelude::*;
use cuda_safe::sys::Driver;
use cudarc::driver::{CudaFunction, CudaSlice, LaunchConfig, PushKernelArg};

use crate::data::{self, GIB};
use crate::raw::{self, PAGE};
use crate::row::{Api, Bound, CUDARC, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

const LAUNCH: Row = Row {
    name: "launch",
    unit: "us",
    contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN, CUDARC],
    against: RAW,
    bound: Bound::AtMost(1.05),
    run: launch,
};
pub const ROWS: &[Row] = &[
    LAUNCH,
    Row {
        name: "launch_vmm",
        contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN],
        run: launch_vmm,
        ..LAUNCH
    },
    Row { name: "launch_typed", contenders: &[OURS, RAW, RAW_AGAIN], run: launch_typed, ..LAUNCH },
];

pub const PTX: &str = include_str!("../../ptx/launch.ptx");
const CALLS: u32 = 300;
pub const THREADS: u32 = 32;
pub const BYTES: usize = THREADS as usize * size_of::<u32>();
const GROWN_BYTES: usize = 8 * GIB;

fn launch(trial: &Trial) -> Result<Figures> {
    let _others = [Stream::new(trial.context)?, Stream::new(trial.context)?];
    let common = Common::new(trial.context)?;
    let mut lane = Lane::new(&common)?;
    let mut peer = PeerLane::new(trial)?;
    trial.measure(|who| if who.api == Api::Cudarc { peer.turn() } else { lane.turn(who.api) })
}

/// The output is all of a buffer that has a handle for each page.
fn launch_vmm(trial: &Trial) -> Result<Figures> {
    let _others = [Stream::new(trial.context)?, Stream::new(trial.context)?];
    let common = Common::new(trial.context)?;
    let mut lane = Lane::with_output(&common, |stream| {
        let mut output = VirtualBuffer::new(trial.context, GROWN_BYTES / size_of::<u32>())?;
        for pages in 1..=GROWN_BYTES / PAGE {
            output.resize(pages * PAGE / size_of::<u32>())?;
        }
        // SAFETY: these are the buffer's bytes, and nothing else uses them.
        unsafe { raw::check_pages(stream, output.as_raw(), GROWN_BYTES) }?;
        Ok(output)
    })?;
    trial.measure(|who| lane.turn(who.api))
}

kernel! {
    // SAFETY: it touches nothing.
    unsafe fn empty(a: &[u32], b: &[u32], out: &mut [u32]) with(n: u32)
    where a.len() >= n, b.len() >= n, out.len() >= n;
    launch Launch::new(1, n);

    // SAFETY: thread i reads a[i] and b[i], and writes out[i].
    unsafe fn add(a: &[u32], b: &[u32], out: &mut [u32]) with(n: u32)
    where a.len() >= n, b.len() >= n, out.len() >= n;
    launch Launch::new(1, n)
}

fn launch_typed(trial: &Trial) -> Result<Figures> {
    let _others = [Stream::new(trial.context)?, Stream::new(trial.context)?];
    let common = Common::new(trial.context)?;
    let (empty, add) = (empty::load(&common.module)?, add::load(&common.module)?);
    let (mut lane, a, n) = (Lane::new(&common)?, &common.input, black_box(THREADS));
    trial.measure(|who| {
        if who.api == Api::Raw {
            return lane.turn(who.api);
        }
        let Lane { stream, input, output, expected, .. } = &mut lane;
        let micros = micros_per_call(CALLS, || empty.launch(stream, a, &*input, &mut *output, n))?;
        stream.fill(output, 0).and_then(|()| add.launch(stream, a, &*input, &mut *output, n))?;
        data::check_device(stream, output, expected).map(|()| micros)
    })
}

fn sums(a: &[u32], b: &[u32]) -> Vec<u32> {
    iter::zip(a, b).map(|(a, b)| a.wrapping_add(*b)).collect()
}

/// The kernels, and the input that all lanes read.
pub struct Common {
    module: Module,
    pub empty: Function,
    add: Function,
    words: Vec<u32>,
    input: DeviceBuffer<u32>,
}

impl Common {
    pub fn new(context: &Context) -> Result<Self> {
        let (module, words) = (Module::from_ptx(context, PTX)?, data::random(BYTES));
        let input = DeviceBuffer::from_slice(&Stream::new(context)?, &words)?;
        input.synchronize()?; // Raw reads it on other streams.
        let (empty, add) = (module.get_function("empty")?, module.get_function("add")?);
        Ok(Self { module, empty, add, words, input })
    }
}

/// A stream, with a second input and an output of its own.
pub struct Lane<'a, Output = DeviceBuffer<u32>> {
    driver: &'static Driver,
    common: &'a Common,
    pub stream: Stream,
    input: DeviceBuffer<u32>,
    output: Output,
    expected: Vec<u32>,
}

impl<'a> Lane<'a> {
    pub fn new(common: &'a Common) -> Result<Self> {
        Self::with_output(common, |stream| Ok(DeviceBuffer::alloc(stream, THREADS as usize)?))
    }
}

impl<'a, Output: BufferMut<Elem = u32>> Lane<'a, Output> {
    fn with_output(
        common: &'a Common,
        output: impl FnOnce(&Stream) -> Result<Output>,
    ) -> Result<Self> {
        let (stream, words) = (Stream::new(common.input.context())?, data::random(BYTES));
        Ok(Self {
            driver: cuda_safe::try_driver()?,
            common,
            output: output(&stream)?,
            input: DeviceBuffer::from_slice(&stream, &words)?,
            expected: sums(&common.words, &words),
            stream,
        })
    }

    /// Launches one of the [`Common`] kernels.
    #[inline]
    pub fn launch(&mut self, api: Api, kernel: &Function) -> Result<()> {
        let (stream, a, b, out) = (&self.stream, &self.common.input, &self.input, &mut self.output);
        // SAFETY: for each thread, either kernel at most reads a word of `a` and `b` and writes one
        // of `out`. Only this stream uses `out`, and nothing writes the others.
        unsafe {
            match api {
                Api::Ours => {
                    stream.launch(kernel, Launch::new(1, THREADS), (a, b, Use::write(out)))?
                }
                Api::Raw => {
                    let args = [a.as_raw(), b.as_raw(), out.as_raw()];
                    raw::launch(self.driver, stream.as_raw(), kernel.as_raw(), (1, THREADS), args)?;
                }
                Api::Cudarc => bail!("cudarc has a lane of its own"),
            }
        }
        Ok(())
    }

    /// Waits for the stream, and checks that launches through `api` compute what they should.
    pub fn check(&mut self, api: Api) -> Result<()> {
        let written = ..self.expected.len();
        self.stream.fill(&mut self.output.slice_mut(written)?, 0)?;
        self.launch(api, &self.common.add)?;
        data::check_device(&self.stream, &self.output.slice(written)?, &self.expected)
    }

    fn turn(&mut self, api: Api) -> Result<f64> {
        let micros = micros_per_call(CALLS, || self.launch(api, &self.common.empty))?;
        self.check(api).map(|()| micros)
    }
}

struct PeerLane {
    empty: CudaFunction,
    add: CudaFunction,
    inputs: [CudaSlice<u32>; 2],
    output: CudaSlice<u32>,
    expected: Vec<u32>,
}

impl PeerLane {
    fn new(trial: &Trial) -> Result<Self> {
        let (stream, module) = (trial.peer.new_stream()?, trial.peer.load_module(PTX.into())?);
        let (a, b) = (data::random(BYTES), data::random(BYTES));
        let lane = Self {
            empty: module.load_function("empty")?,
            add: module.load_function("add")?,
            inputs: [stream.clone_htod(&a)?, stream.clone_htod(&b)?],
            output: stream.alloc_zeros(a.len())?,
            expected: sums(&a, &b),
        };
        stream.synchronize()?;
        Ok(lane)
    }

    fn turn(&mut self) -> Result<f64> {
        let ([a, b], out) = (&self.inputs, &mut self.output);
        let stream = a.stream();
        let shape =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: for each thread, either kernel at most reads a word of `a` and `b` and writes one
        // of `out`.
        let launch = |kernel: &CudaFunction, out: &mut CudaSlice<u32>| unsafe {
            stream.launch_builder(kernel).arg(a).arg(b).arg(out).launch(shape).map(drop)
        };
        let micros = micros_per_call(CALLS, || launch(&self.empty, out))?;
        stream.memset_zeros(out)?;
        launch(&self.add, out)?;
        data::check_peer(out, &self.expected)?;
        Ok(micros)
    }
}
