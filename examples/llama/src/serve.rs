//! Continuous batching. No choice here depends on timing, so all ranks make the same ones.

use std::mem;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::prelude::*;

use crate::Engine;

/// A prompt to answer.
pub struct Request {
    /// What events and errors call it.
    pub id: usize,
    /// Its tokens.
    pub prompt: Vec<u32>,
    /// The most tokens of its answer. The model's context may allow fewer.
    pub most_tokens: usize,
    /// With the prompt it decides the samples, whatever else is in the batch.
    pub seed: u64,
}

/// Progress on the request with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Its next token.
    Token(usize, u32),
    /// It has no more.
    End(usize),
}

#[derive(Clone, Copy)]
struct Running {
    /// Its place among the requests.
    place: usize,
    steps_left: usize,
    /// The bytes that its cache may grow to.
    promised: usize,
}

/// A step that has been queued: who was in each slot, and where their tokens will be.
struct Flight {
    slots: Vec<Option<Running>>,
    tokens: PinnedBuffer<u32>,
}

/// Answers requests, as many at a time as its engine has slots and memory for.
pub struct Server<'a> {
    /// A run takes all its slots.
    pub engine: &'a mut Engine,
    /// The tokens that end an answer.
    pub ends: &'a [u32],
}

impl Server<'_> {
    /// Answers them all, or refuses before it starts. They join in order, each when a slot is free
    /// and the budget can promise its longest answer, so none is ever stopped half-way.
    pub fn run(
        &mut self,
        requests: &[Request],
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let plan = |(place, request): (usize, &Request)| {
            self.plan(place, request).with_context(|| format!("prompt {}", request.id))
        };
        let mut waiting = requests
            .iter()
            .enumerate()
            .map(plan)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .peekable();
        let (stream, batch) = (self.engine.stream().clone(), self.engine.slots.tokens.len());
        (0..batch).try_for_each(|slot| self.engine.leave(slot))?;
        let flight = || {
            anyhow::Ok(Flight {
                slots: vec![None; batch],
                tokens: PinnedBuffer::zeroed(stream.context(), batch)?,
            })
        };
        let (mut newer, mut older, mut slots) =
            (flight()?, flight()?, vec![None::<Running>; batch]);
        let (budget, mut has_ended) =
            (self.engine.pool.usage().budget, vec![false; requests.len()]);
        loop {
            for (slot, seat) in slots.iter_mut().enumerate() {
                if seat.take_if(|it| it.steps_left == 0 || has_ended[it.place]).is_some() {
                    self.engine.leave(slot)?;
                }
            }
            let mut room = budget - slots.iter().flatten().map(|it| it.promised).sum::<usize>();
            for (slot, seat) in slots.iter_mut().enumerate().filter(|(_, seat)| seat.is_none()) {
                let Some(next) = waiting.next_if(|next| next.promised <= room) else { break };
                let Request { prompt, seed, .. } = &requests[next.place];
                self.engine.join(slot, prompt, next.steps_left, *seed)?;
                (room, *seat) = (room - next.promised, Some(next));
            }

            let is_busy = slots.iter().any(Option::is_some);
            if is_busy {
                self.engine.step()?;
                stream.copy(&mut newer.tokens, &self.engine.slots.tokens)?;
                slots.iter_mut().flatten().for_each(|it| it.steps_left -= 1);
            }
            newer.slots.clone_from(&slots);

            // This waits for the step before, while the GPU has the next. So a sequence that ends by
            // itself takes one step too many, whose token is left out.
            for (seat, &token) in older.slots.iter().zip(&*older.tokens.read()?) {
                let Some(Running { place, steps_left, .. }) =
                    seat.filter(|it| !has_ended[it.place])
                else {
                    continue;
                };
                let (id, is_end) = (requests[place].id, self.ends.contains(&token));
                if !is_end {
                    report(Event::Token(id, token))?;
                }
                if is_end || steps_left == 0 {
                    has_ended[place] = true;
                    report(Event::End(id))?;
                }
            }
            if !is_busy {
                return Ok(());
            }
            mem::swap(&mut newer, &mut older);
        }
    }

    fn plan(&self, place: usize, Request { prompt, most_tokens, .. }: &Request) -> Result<Running> {
        let (config, len) = (&self.engine.weights.config, prompt.len());
        let context = config.max_position_embeddings;
        ensure!(len > 0 && *most_tokens > 0, "it is empty, or asks for no tokens");
        ensure!(
            len < context,
            "it has {len} tokens, and the model's context has room for {context}"
        );
        let unknown = prompt.iter().find(|&&token| token as usize >= config.vocab_size);
        ensure!(unknown.is_none(), "the model has no token {}", unknown.unwrap_or(&0));
        let steps_left = (context - len).min(*most_tokens);
        let (promised, budget) =
            (self.engine.cache_bytes(len - 1 + steps_left), self.engine.pool.usage().budget);
        ensure!(
            promised <= budget,
            "its cache needs {} MiB, and the budget is {}",
            promised >> 20,
            budget >> 20
        );
        Ok(Running { place, steps_left, promised })
    }
}
