//! Random growth, shrinking, mapping, sleep and work on elastic memory agree with a plain model,
//! and the bookkeeping with the driver's.

use std::collections::BTreeMap;

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ErrorCode, SharedMemoryPool, Sleep, VirtualBuffer, VirtualMemoryPool};
use cuda_safe_sim as sim;
use fastrand::Rng;

use crate::failures::forgive_failed_clean_ups;
use crate::harness::*;
use crate::vmm::page;

const PAGES: usize = 6;
const BUDGET: usize = 7;
/// The work touches this many words at the start of a page.
const WORDS: usize = 4;

pub fn tests() -> Vec<Test> {
    vec![
        case!(random_programs_agree_with_the_model).alone(),
        case!(random_programs_agree_with_the_model_when_calls_fail).simulated(|sim| sim).leaking(),
    ]
}

enum Memory {
    Buffer(VirtualBuffer<u8>),
    Sparse(VirtualMemoryPool),
}

/// Some memory, and what it must be like.
struct Subject {
    memory: Memory,
    /// The pages that it has, each with the value of its first words if that is known.
    model: BTreeMap<usize, Option<u32>>,
    asleep: bool,
    /// A graph that sets one page's words to a value.
    graph: Option<(GraphExec, usize, u32)>,
}

struct Machine<'a> {
    rig: &'a Rig,
    page: usize,
    random: Rng,
    pool: SharedMemoryPool,
    /// Whether a driver call fails now and then.
    hostile: bool,
    /// The driver's figures before the program, which earlier failed releases have raised.
    before: [usize; 2],
    /// Whether the driver has refused to release something of this program's.
    has_leaked: bool,
}

fn driver_figures() -> [usize; 2] {
    [sim::vmm_usage().physical_bytes, sim::vmm_usage().mapped_bytes]
}

impl Subject {
    fn words(&mut self, offset: usize) -> CudaResult<ViewMut<'_, u32>> {
        match &mut self.memory {
            Memory::Buffer(buffer) => buffer.slice_mut(offset..offset + 4 * WORDS)?.into_cast(),
            Memory::Sparse(pool) => pool.view_mut(offset, 4 * WORDS),
        }
    }

    fn is_asleep(&self) -> bool {
        match &self.memory {
            Memory::Buffer(buffer) => buffer.is_asleep(),
            Memory::Sparse(pool) => pool.is_asleep(),
        }
    }
}

impl Machine<'_> {
    /// Runs a change, perhaps with a driver call failing, and says whether it worked.
    fn attempt(&mut self, allowed: bool, change: impl FnOnce() -> CudaResult<()>) -> bool {
        let injected = self.hostile && self.random.u8(..3) == 0;
        if injected {
            sim::fail_call(self.random.usize(..60), CUresult::CUDA_ERROR_UNKNOWN);
        }
        let outcome = change();
        let struck = injected && !sim::clear_failures();
        if struck {
            self.has_leaked |= forgive_failed_clean_ups().unwrap().contains("releasing physical");
        }
        match &outcome {
            Ok(()) => assert!(allowed, "a change that the model forbids worked"),
            Err(error) if struck && error.code() == ErrorCode::Unknown => {}
            Err(error) if error.code() == ErrorCode::OutOfMemory => {
                assert!(error.to_string().contains("budget"), "{error}");
            }
            Err(error) => assert!(!allowed && error.call().is_none(), "{error}"),
        }
        outcome.is_ok()
    }

    fn reshape(&mut self, Subject { memory, model, asleep, .. }: &mut Subject) {
        let (page, start) = (self.page, self.random.usize(..PAGES));
        let pages = start..self.random.usize(start + 1..=PAGES.min(start + 3));
        let have = model.range(pages.clone()).count();
        let (offset, size) = (start * page, pages.len() * page);
        match memory {
            Memory::Buffer(buffer) => {
                if self.attempt(!*asleep, || buffer.resize(offset)) {
                    *model = (0..start).map(|at| (at, model.get(&at).copied().flatten())).collect();
                }
                assert_eq!(buffer.len(), model.len() * page);
            }
            Memory::Sparse(pool) if self.random.bool() => {
                if self.attempt(!*asleep && have == 0, || pool.back(offset, size)) {
                    model.extend(pages.map(|at| (at, None)));
                }
            }
            Memory::Sparse(pool) => {
                if self.attempt(!*asleep && have == pages.len(), || pool.release(offset, size)) {
                    model.retain(|at, _| !pages.contains(at));
                }
            }
        }
    }

    fn sleep_or_wake(&mut self, subject: &mut Subject) {
        let contents = if self.random.bool() { Sleep::Park } else { Sleep::Discard };
        let worked = self.attempt(true, || match (&mut subject.memory, subject.asleep) {
            (Memory::Buffer(buffer), false) => buffer.sleep(contents),
            (Memory::Buffer(buffer), true) => buffer.wake(),
            (Memory::Sparse(pool), false) => pool.sleep(contents),
            (Memory::Sparse(pool), true) => pool.wake(),
        });
        assert_eq!(subject.is_asleep(), subject.asleep != worked);
        if worked && !subject.asleep && contents == Sleep::Discard {
            subject.model.values_mut().for_each(|value| *value = None);
        }
        subject.asleep = subject.is_asleep();
    }

    fn step(&mut self, subject: &mut Subject, scratch: &mut DeviceBuffer<u32>) -> CudaResult<()> {
        let (rig, at, value) = (self.rig, self.random.usize(..PAGES), self.random.u32(..));
        let (stream, offset) = ([&rig.a, &rig.b, &rig.c][self.random.usize(..3)], at * self.page);
        let usable = |subject: &Subject, at| !subject.asleep && subject.model.contains_key(&at);
        match self.random.u8(..100) {
            0..30 => self.reshape(subject),
            30..60 if subject.asleep => self.sleep_or_wake(subject),
            30..33 => self.sleep_or_wake(subject),
            33..60 => {
                rig.spin(stream, self.random.u64(..200))?;
                stream.fill(scratch, value)?;
                let written = subject
                    .words(offset)
                    .and_then(|mut to| rig.affine(stream, scratch, &mut to, (1, 0)));
                assert_eq!(written.is_ok(), usable(subject, at), "{written:?}");
                subject.model.entry(at).and_modify(|known| *known = Some(value));
            }
            60..65 if usable(subject, at) => {
                let graph = stream.capture(|s| s.fill(&mut subject.words(offset)?, value))?;
                subject.graph = Some((graph.instantiate()?, at, value));
            }
            65..80 => {
                if let Some((exec, at, value)) = &subject.graph {
                    let replayed = stream.replay(exec);
                    assert_eq!(replayed.is_ok(), usable(subject, *at), "{replayed:?}");
                    _ = replayed.map(|()| subject.model.insert(*at, Some(*value)));
                }
            }
            80..95 if usable(subject, at) => {
                let seen = subject.words(offset)?.to_vec()?;
                assert!(subject.model[&at].is_none_or(|known| seen == [known; WORDS]));
            }
            95 => self.pool.trim()?,
            96 => rig.ctx.trim()?,
            _ => {}
        }
        Ok(())
    }

    /// `settled` says that nothing is waiting to be unmapped.
    fn audit(&self, subjects: &[Subject], settled: bool) {
        let [
            Memory::Buffer(plain),
            Memory::Buffer(one),
            Memory::Buffer(two),
            Memory::Sparse(sparse),
        ] = [0, 1, 2, 3].map(|index| &subjects[index].memory)
        else {
            panic!("the subjects have changed");
        };
        let [in_plain, in_one, in_two, in_sparse] = [0, 1, 2, 3].map(|index| {
            let Subject { model, asleep, .. } = &subjects[index];
            if *asleep { 0 } else { model.len() * self.page }
        });
        let (shared, usage) = (self.pool.usage(), sparse.usage());
        assert!(plain.physical_bytes() >= in_plain);
        assert_eq!([one.physical_bytes(), two.physical_bytes()], [in_one, in_two]);
        assert_eq!([shared.used, usage.mapped_pages * self.page], [in_one + in_two, in_sparse]);
        assert_eq!(
            sparse.mapped_ranges().into_iter().map(|run| run.len()).sum::<usize>(),
            in_sparse
        );
        assert!(shared.used + shared.cached <= shared.budget);
        if on_simulator() {
            let ours = [
                plain.physical_bytes() + shared.used + shared.cached + usage.physical_bytes,
                plain.physical_bytes() + shared.used + in_sparse,
            ];
            let driver = [0, 1].map(|index| driver_figures()[index] - self.before[index]);
            let agree = if settled && !self.has_leaked {
                driver == ours
            } else {
                driver[0] >= ours[0] && driver[1] >= ours[1]
            };
            assert!(
                agree,
                "the driver has {driver:?} physical and mapped bytes, and we count {ours:?}"
            );
        }
    }
}

fn run_programs(hostile: bool) -> Outcome {
    let rig = Rig::new()?;
    let (page, mut scratch) = (page(&rig)?, rig.filled(0, WORDS)?);
    for seed in 0..if under_sanitizer() { 2 } else { 8 } {
        let pool = SharedMemoryPool::new(&rig.ctx, BUDGET * page)?;
        let before = if on_simulator() { driver_figures() } else { [0; 2] };
        let memories = [
            Memory::Buffer(VirtualBuffer::new(&rig.ctx, PAGES * page)?),
            Memory::Buffer(pool.register("one")?.buffer(PAGES * page)?),
            Memory::Buffer(pool.register("two")?.buffer(PAGES * page)?),
            Memory::Sparse(VirtualMemoryPool::new(&rig.ctx, PAGES * page)?),
        ];
        let mut subjects = memories.map(|memory| Subject {
            memory,
            model: BTreeMap::new(),
            asleep: false,
            graph: None,
        });
        let mut machine = Machine {
            rig: &rig,
            page,
            random: Rng::with_seed(seed),
            pool,
            hostile,
            before,
            has_leaked: false,
        };
        for _ in 0..400 {
            let index = machine.random.usize(..subjects.len());
            machine.step(&mut subjects[index], &mut scratch)?;
            // Half the programs settle at every step, and the rest leave work pending to race with.
            let settled = seed % 2 == 0;
            if settled {
                rig.ctx.trim()?;
            }
            machine.audit(&subjects, settled);
        }
        rig.ctx.trim()?;
        machine.audit(&subjects, true);
        drop((subjects, machine));
        rig.ctx.trim()?;
    }
    Ok(())
}

fn random_programs_agree_with_the_model() -> Outcome {
    run_programs(false)
}

fn random_programs_agree_with_the_model_when_calls_fail() -> Outcome {
    run_programs(true)
}
