//! The serving loop. In each step every running sequence gains tokens, and reads all that it has.
//!
//! Every step is a replay of one graph, which reaches the caches through a table. Sequences join and
//! leave by changing the table.

use std::time::{Duration, Instant};

use cuda_safe::PointerTable;
use cuda_safe::prelude::*;

use crate::caches::{Caches, MAP_AHEAD, Seat};
use crate::common::Outcome;
use crate::kernels::{self, News, append, attend};
use crate::trace::{Request, Trace};

pub struct Server<'a> {
    trace: &'a Trace,
    page: usize,
    stream: Stream,
    kernels: (append, attend),
}

struct Sequence<Cache> {
    request: Request,
    cache: Cache,
    slot: usize,
    tokens: usize,
}

impl<'a> Server<'a> {
    pub fn new(context: &Context, trace: &'a Trace, page: usize) -> CudaResult<Self> {
        Ok(Self { trace, page, stream: Stream::new(context)?, kernels: kernels::load(context)? })
    }

    /// Serves the whole trace, and checks the data and the memory after each step.
    pub fn serve<C: Caches>(&self, caches: C) -> Outcome<Report> {
        let Self { trace, stream, kernels: (append, attend), .. } = self;
        let (mut waiting, mut running) = (trace.requests.iter().peekable(), Vec::new());
        let (mut report, mut intact) = (Report::default(), DeviceBuffer::alloc(stream, 1)?);

        let table = &mut PointerTable::new(stream, trace.batch)?;
        let (mut empty_slots, mut news) =
            (Vec::from_iter(0..trace.batch), vec![[0; 2]; trace.batch]);
        let mut news_on_device = DeviceBuffer::<News>::alloc(stream, trace.batch)?;
        let step = stream.capture(|s| {
            s.fill(&mut intact, 0)?;
            append.launch(s, table, &news_on_device, trace.batch as u32)?;
            attend.launch(s, table, &news_on_device, trace.batch as u32, &mut intact)
        })?;
        let step = step.instantiate()?;

        while waiting.peek().is_some() || !running.is_empty() {
            let start = Instant::now();
            while let Some(&slot) = empty_slots.last()
                && let Some(&request) = waiting.next_if(|next| self.has_room(&running, next))
            {
                let longest = request.words(trace.max_tokens);
                let cache = caches.open(Seat { stream, table, slot }, request.model, longest)?;
                running.push(Sequence { request, cache, slot, tokens: 0 });
                empty_slots.pop();
            }

            let (mut words, sequences) = (0, running.len());
            for Sequence { request, cache, slot, tokens } in &mut running {
                news[*slot] = [request.words(*tokens) as u32, request.key];
                *tokens = request.prompt.max(*tokens + 1); // The whole prompt, then one at a time.
                caches.grow(Seat { stream, table, slot: *slot }, cache, request.words(*tokens))?;
                words += request.words(*tokens);
            }
            stream.copy(&mut news_on_device, &news[..])?;
            stream.replay(&step)?;
            let mut found = [0_u64];
            stream.copy(&mut found, &intact)?; // It waits, as a server does for the next tokens.
            let mut latency = start.elapsed();

            if found != [words as u64] {
                return Err(format!("only {} of {words} words are right", found[0]).into());
            }
            let (in_use, physical) = (words * size_of::<u32>(), caches.physical()?);
            caches.check(in_use, sequences)?;
            report.peak_in_use = report.peak_in_use.max(in_use);
            report.most_unused = report.most_unused.max(physical.now.saturating_sub(in_use));
            report.peak_physical = physical.peak;

            let start = Instant::now();
            for finished in running.extract_if(.., |it| it.tokens == it.request.tokens) {
                table.clear(finished.slot)?;
                empty_slots.push(finished.slot);
                caches.close(finished.cache)?;
            }
            latency += start.elapsed();
            report.latencies.push(latency);
        }
        report.latencies.sort();
        Ok(report)
    }

    /// Whether the budget has the pages to see `next` to its end. This doesn't ask the caches, so
    /// every way serves the same batches.
    fn has_room<Cache>(&self, running: &[Sequence<Cache>], next: &Request) -> bool {
        let most = |request: &Request| {
            (request.words(request.tokens) * size_of::<u32>()).next_multiple_of(self.page)
                + MAP_AHEAD.next_multiple_of(self.page)
        };
        let promised: usize = running.iter().map(|sequence| most(&sequence.request)).sum();
        running.is_empty() || promised + most(next) <= self.trace.budget
    }
}

/// Bytes, and the time of each step less its checks.
#[derive(Default)]
pub struct Report {
    pub peak_in_use: usize,
    pub peak_physical: usize,
    /// The most physical memory that held no token, after any one step.
    pub most_unused: usize,
    latencies: Vec<Duration>,
}

impl Report {
    pub fn latency_ms(&self, percentile: usize) -> f64 {
        self.latencies[(self.latencies.len() * percentile).div_ceil(100) - 1].as_secs_f64() * 1e3
    }
}
