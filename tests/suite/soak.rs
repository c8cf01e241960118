//! Long random work on many threads gives no wrong byte, never hangs, and leaves nothing behind.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use cuda_safe::prelude::*;
use fastrand::Rng;

use crate::harness::*;
use crate::machine::Machine;
use crate::machine::action::{EVERYTHING, random_step};

const THREADS: usize = 16;
const STREAMS: usize = 8;
const SLOTS: usize = 64;
/// With no step for this long, the threads count as deadlocked.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn tests() -> Vec<Test> {
    vec![case!(sixteen_threads_leave_everything_flat).counted()]
}

/// What the process holds, at rest.
#[derive(Debug)]
struct Holdings {
    heap: usize,
    resident: usize,
    device: usize,
    handles: Census,
}

impl Holdings {
    fn of(ctx: &Context) -> Outcome<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        let resident = resident.trim_end_matches("kB").trim().parse::<usize>()? << 10;
        let info = ctx.memory_info()?;
        Ok(Self {
            heap: heap_bytes(),
            resident,
            device: info.total - info.free,
            handles: Census::take(),
        })
    }

    /// Memory's handles must be the very same in number. Streams and events are kept for reuse, up
    /// to the most that were ever in use at once, and records keep the streams that they name.
    fn assert_flat_since(&self, first: &Self) {
        let Census { streams, events, .. } = first.handles;
        let flat = self.heap <= first.heap + MIB
            && self.resident <= first.resident + 32 * MIB
            && self.device <= first.device + 32 * MIB
            && self.handles.streams <= streams + 2 * THREADS as i64
            && self.handles.events <= events + 64 * STREAMS as i64
            && Census { streams, events, ..self.handles } == first.handles;
        assert!(flat, "after a tenth it held {first:#?}, and at the end {self:#?}");
    }
}

fn sixteen_threads_leave_everything_flat() -> Outcome {
    needs(cfg!(target_os = "linux"), "Linux, to read the resident memory")?;
    let short = if under_sanitizer() { 1_600 } else { 16_000 };
    let steps = env::var("CUDA_SAFE_SOAK").map_or(Ok(short), |steps| steps.parse::<usize>())?;
    let (rig, mut random) = (Rig::new()?, Rng::with_seed(1));
    let mut machine = Machine::new(&rig, (STREAMS, SLOTS), &mut random)?;
    // The first slots get one kind of memory each, and then stay.
    machine.standardise(&mut random)?;
    machine.lasting = 5;
    let (machine, start, (alive, ended)) = (&machine, Instant::now(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let _alive = alive;
        scope.spawn(move || {
            let mut seen = 0;
            while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut seen, machine.steps.load(Relaxed)) == seen {
                    println!("a deadlock: no step for {PATIENCE:?}, after {seen}");
                    process::abort();
                }
            }
        });
        let mut tenths = Vec::with_capacity(10);
        for _ in 0..10 {
            let program = |mut random: Rng| {
                (0..steps.div_ceil(10 * THREADS)).map(move |_| random_step(EVERYTHING, &mut random))
            };
            machine.run((0..THREADS).map(|_| program(random.fork())).collect())?;
            machine.check().and_then(|()| machine.standardise(&mut random))?;
            let holdings = Holdings::of(&rig.ctx)?;
            println!(
                "{} steps, {:.0?}: {holdings:?}",
                machine.steps.load(Relaxed),
                start.elapsed()
            );
            tenths.push(holdings);
        }
        tenths[9].assert_flat_since(&tenths[0]);
        Ok(())
    })
}
