//! Threads that do random work on shared streams and memory, and hold it against a plain model.

pub mod action;
mod operation;
mod slot;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};
use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::{Part, VirtualBuffer};
use fastrand::Rng;

use crate::harness::*;
use crate::vmm::{mapped, page};
use action::{Action, Step};
use operation::Operation;
use slot::{LEN, Memory, Slot};

/// The slots that one graph works on.
const CAPTURED: usize = 4;
/// The most that a temporary takes.
pub const LARGEST: usize = 48 * MIB;

pub struct Machine<'a> {
    rig: &'a Rig,
    page: usize,
    streams: Vec<Mutex<Stream>>,
    slots: Vec<RwLock<Slot>>,
    /// Unused parts of a device buffer, and of a pinned one, whose other parts are in slots.
    parts: [Mutex<Vec<Part<u32>>>; 2],
    /// How many of the first streams, and of the first slots, are never replaced.
    pub lasting: usize,
    pub steps: AtomicUsize,
    /// Host closures that have been queued, and that have run.
    closures: (AtomicUsize, Arc<AtomicUsize>),
}

impl<'a> Machine<'a> {
    pub fn new(rig: &'a Rig, (streams, slots): (usize, usize), random: &mut Rng) -> Outcome<Self> {
        let streams = (0..streams).map(|_| Stream::new(&rig.ctx).map(Mutex::new));
        let (streams, page) = (streams.collect::<CudaResult<_>>()?, page(rig)?);
        let (steps, closures, parts) = Default::default();
        let mut machine =
            Self { rig, page, streams, slots: Vec::new(), lasting: 0, steps, closures, parts };
        for _ in 0..slots {
            machine.slots.push(RwLock::new(machine.new_slot(random.u8(..), random)?));
        }
        Ok(machine)
    }

    /// Has a thread take each program's steps. One that finds its slots taken picks others.
    pub fn run(&self, programs: Vec<impl Iterator<Item = Step> + Send>) -> CudaResult<()> {
        let work = |(action, seed): Step| {
            let mut random = Rng::with_seed(seed.into());
            while !self.step(action, &mut random)? {}
            self.steps.fetch_add(1, Relaxed);
            Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (programs.into_iter())
                .map(|mut program| scope.spawn(move || program.try_for_each(work)))
                .collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }

    pub fn check_slots(&self) -> CudaResult<()> {
        self.slots.iter().try_for_each(|slot| slot.read().unwrap().check())
    }

    pub fn check(&self) -> CudaResult<()> {
        self.check_slots()?;
        self.rig.ctx.synchronize()?;
        assert_eq!(self.closures.0.load(Relaxed), self.closures.1.load(Relaxed));
        Ok(())
    }

    /// Gives it the same kinds and sizes of memory each time, and keeps what is lasting.
    pub fn standardise(&self, random: &mut Rng) -> CudaResult<()> {
        self.parts.iter().for_each(|parts| parts.lock().unwrap().clear());
        for (index, slot) in self.slots.iter().enumerate() {
            let slot = &mut *slot.write().unwrap();
            match &mut slot.memory {
                _ if index >= self.lasting => *slot = self.new_slot(index as u8, random)?,
                Memory::Elastic(buffer) => buffer.resize(LEN)?,
                _ => {}
            }
        }
        self.rig.ctx.synchronize().and_then(|()| self.rig.ctx.trim())
    }

    fn stream(&self, random: &mut Rng) -> Stream {
        self.streams[random.usize(..self.streams.len())].lock().unwrap().clone()
    }

    fn part(&self, pinned: bool, random: &mut Rng) -> CudaResult<Part<u32>> {
        let parts = &mut *self.parts[usize::from(pinned)].lock().unwrap();
        if parts.is_empty() {
            let whole = match pinned {
                true => PinnedBuffer::alloc(&self.rig.ctx, 4 * LEN)?.into_part(),
                false => DeviceBuffer::alloc(&self.stream(random), 4 * LEN)?.into_part(),
            };
            parts.extend(whole.into_chunks(LEN)?);
        }
        Ok(parts.swap_remove(random.usize(..parts.len())))
    }

    fn new_slot(&self, kind: u8, random: &mut Rng) -> CudaResult<Slot> {
        let ctx = &self.rig.ctx;
        let memory = match kind % 8 {
            0 => Memory::Mapped(mapped(ctx, self.page)?),
            1 => {
                let mut buffer = VirtualBuffer::new(ctx, self.page)?;
                buffer.resize(LEN).map(|()| Memory::Elastic(buffer))?
            }
            2 => Memory::Pinned(PinnedBuffer::alloc(ctx, LEN)?),
            3 => Memory::PinnedPart(self.part(true, random)?),
            5 | 6 => Memory::Part(self.part(false, random)?),
            _ => Memory::Device(DeviceBuffer::alloc(&self.stream(random), LEN)?),
        };
        let value = random.u32(..);
        let mut slot = Slot { memory, model: vec![value; LEN] };
        self.stream(random).fill(&mut slot.view_mut()?, value)?;
        Ok(slot)
    }

    /// Whether it did something.
    fn step(&self, action: Action, random: &mut Rng) -> CudaResult<bool> {
        let (stream, picked) = (self.stream(random), three_of(self.slots.len(), random));
        let [to, x, y] = picked.map(|at| &self.slots[at]);
        match action {
            Action::Spin => self.rig.spin(&stream, random.u64(..400))?,
            Action::Replace if picked[0] >= self.lasting => {
                let fresh = self.new_slot(random.u8(..), random)?;
                let to = &mut *to.write().unwrap();
                // Most are dropped with their work pending, which a check would wait for.
                if random.u8(..4) == 0 {
                    to.check()?;
                }
                *to = fresh;
            }
            Action::Replace | Action::Check => to.read().unwrap().check()?,
            Action::Upload => {
                let (to, range) = (&mut *to.write().unwrap(), operation::some_of(LEN, random));
                let values = numbers(random.u64(..), range.len());
                let is_pinned = to.is_pinned();
                let mut view = to.view_mut()?.into_slice(range.clone())?;
                match is_pinned && random.bool() {
                    true => view.write()?.copy_from_slice(&values),
                    false => stream.copy(&mut view, &values)?,
                }
                to.model[range].copy_from_slice(&values);
            }
            Action::NewStream => {
                let fresh = Stream::new(&self.rig.ctx)?;
                *self.streams[random.usize(self.lasting..self.streams.len())].lock().unwrap() =
                    fresh;
            }
            Action::Trim => self.rig.ctx.trim()?,
            Action::CaptureAndReplay => return self.capture_and_replay(random),
            Action::Await => block_on(stream.completion()?)?,
            Action::Closure => {
                let ran = Arc::clone(&self.closures.1);
                stream.run_on_host_once(move || _ = ran.fetch_add(1, Relaxed))?;
                self.closures.0.fetch_add(1, Relaxed);
            }
            Action::Resize => {
                let Memory::Elastic(buffer) = &mut to.write().unwrap().memory else {
                    return Ok(true);
                };
                buffer.resize(random.usize(LEN + 1..=buffer.capacity()))?;
                stream.fill(&mut buffer.slice_mut(buffer.len() - 1..)?, 0)?;
            }
            Action::Temporary => {
                let mut large = DeviceBuffer::alloc(&stream, random.usize(2..=LARGEST))?;
                let streams = [self.stream(random), self.stream(random)];
                for (stream, at) in streams.iter().zip([0, random.usize(..2)]) {
                    stream.fill(&mut large.slice_mut(at..=at)?, 1_u8)?;
                }
                if random.bool() {
                    assert_eq!(large.slice(..1)?.to_vec()?, [1]);
                }
                drop(large);
                streams.iter().chain([&stream]).try_for_each(Stream::synchronize)?;
            }
            Action::Abandon => {
                let (held, mut slot) = (&self.rig.c, self.new_slot(random.u8(..), random)?);
                match random.bool() {
                    true => held.fill(&mut slot.view_mut()?, 0)?,
                    false => {
                        let graph = stream.capture(|s| s.fill(&mut slot.view_mut()?, 0))?;
                        held.replay(&graph.instantiate()?)?;
                    }
                }
            }
            Action::Queue => {
                // Another thread may hold them in any order, so this never waits for one.
                let (Ok(mut to), Ok(x), Ok(y)) = (to.try_write(), x.try_read(), y.try_read())
                else {
                    return Ok(false);
                };
                let operation = Operation::random(random);
                operation.queue(self.rig, &stream, &mut to, [&x, &y])?;
                operation.model(&mut to.model, [&x.model, &y.model]);
            }
        }
        Ok(true)
    }

    /// Captures a random program over a few streams, and replays it a few times. The streams are
    /// its own, since other threads' work on them would be refused.
    fn capture_and_replay(&self, random: &mut Rng) -> CudaResult<bool> {
        let some = &self.slots[random.usize(..=self.slots.len() - CAPTURED)..][..CAPTURED];
        let slots: Result<Vec<_>, _> = some.iter().map(RwLock::try_write).collect();
        let Ok(mut slots) = slots else { return Ok(false) };
        let streams: Vec<_> =
            (0..3).map(|_| Stream::new(&self.rig.ctx)).collect::<Result<_, _>>()?;
        let program: Vec<_> = (0..random.usize(..12))
            .map(|_| (Operation::random(random), three_of(CAPTURED, random)))
            .collect();
        let graph = streams[0].capture(|_| {
            program.iter().try_for_each(|&(operation, [to, x, y])| {
                let (to, inputs) = pick(&mut slots, to, [x, y]);
                let mut stream = || &streams[random.usize(..3)];
                let mut temporary = Slot {
                    memory: Memory::Device(DeviceBuffer::alloc(stream(), LEN)?),
                    model: Vec::new(),
                };
                self.rig.spin(stream(), 50)?;
                stream().copy(&mut temporary.view_mut()?, &inputs[0].view()?)?;
                // A copy within the host's memory can't be captured, so pinned memory is only read
                // by way of a temporary.
                let other = if operation.is_a_splice() { &temporary } else { inputs[1] };
                operation.queue(self.rig, stream(), to, [&temporary, other])
            })
        })?;
        let exec = graph.instantiate()?;
        for _ in 0..random.usize(..4) {
            self.stream(random).replay(&exec)?;
            for &(operation, [to, x, y]) in &program {
                let y = if operation.is_a_splice() { x } else { y };
                let (to, [x, y]) = pick(&mut slots, to, [x, y]);
                operation.model(&mut to.model, [&x.model, &y.model]);
            }
        }
        Ok(true)
    }
}

fn pick<'a>(
    slots: &'a mut [RwLockWriteGuard<'_, Slot>],
    to: usize,
    inputs: [usize; 2],
) -> (&'a mut Slot, [&'a Slot; 2]) {
    let (before, [written, after @ ..]) = slots.split_at_mut(to) else { panic!("no slot {to}") };
    (written, inputs.map(|at| if at < to { &*before[at] } else { &*after[at - to - 1] }))
}

/// One of `count` slots to write, and two others, which may be the same.
fn three_of(count: usize, random: &mut Rng) -> [usize; 3] {
    let to = random.usize(..count);
    [to, (to + random.usize(1..count)) % count, (to + random.usize(1..count)) % count]
}
