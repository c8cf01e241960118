//! A batch of sequences on the GPU. A step is only queued, so the host can run ahead.

use anyhow::{Context as _, Result};
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::nccl::Communicator;
use cuda_safe::prelude::*;
use cuda_safe::{PointerTable, SharedMemoryPool, Tenant, VirtualBuffer};

use crate::Weights;
use crate::decode::{self, Slots};
use crate::prefill::prefill;

/// How an [`Engine`] runs.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The most sequences at a time.
    pub batch: usize,
    /// The bytes for all their caches.
    pub budget: usize,
    /// 0 takes the likeliest token.
    pub temperature: f32,
}

/// A model, and slots for the sequences that it is decoding.
pub struct Engine {
    step: GraphExec,
    pub(crate) slots: Slots,
    caches: Vec<Option<VirtualBuffer<bf16>>>,
    pub(crate) pool: SharedMemoryPool,
    tenant: Tenant,
    pub(crate) weights: Weights,
    frequencies: DeviceBuffer<f32>,
    dnn: DnnHandle,
    world: Option<Communicator>,
}

impl Engine {
    /// Captures the step. With a `world`, every rank makes the same calls from here on.
    pub fn new(
        dnn: DnnHandle,
        weights: Weights,
        settings: Settings,
        world: Option<Communicator>,
    ) -> Result<Self> {
        let (stream, Settings { batch, budget, temperature }) = (dnn.stream(), settings);
        let mut slots = Slots {
            caches: PointerTable::new(stream, batch)?,
            tokens: DeviceBuffer::zeroed(stream, batch)?,
            seeds: DeviceBuffer::zeroed(stream, batch)?,
            logits: DeviceBuffer::zeroed(stream, batch * weights.config.vocab_size)?,
        };
        let frequencies = DeviceBuffer::from_slice(stream, &weights.config.frequencies()?)?;
        let step = decode::capture(
            &dnn,
            (&weights, &frequencies),
            &mut slots,
            temperature,
            world.as_ref(),
        )?;
        let pool = SharedMemoryPool::new(dnn.context(), budget)?;
        let (tenant, caches) = (pool.register("caches")?, (0..batch).map(|_| None).collect());
        Ok(Self { step, slots, caches, pool, tenant, weights, frequencies, dnn, world })
    }

    /// The stream that has all its work.
    pub fn stream(&self) -> &Stream {
        self.dnn.stream()
    }

    /// The logits that the last step gave in a slot.
    pub fn logits(&self, slot: usize) -> Result<Vec<f32>> {
        let vocabulary = self.weights.config.vocab_size;
        Ok(self.slots.logits.slice(slot * vocabulary..(slot + 1) * vocabulary)?.to_vec()?)
    }

    /// The bytes that a cache of this many tokens takes, on the rank where that is most.
    pub(crate) fn cache_bytes(&self, tokens: usize) -> usize {
        let Weights { config, share, layers, .. } = &self.weights;
        let each = layers.len() * 2 * share.most_key_heads * config.head_size() * size_of::<bf16>();
        (tokens * each).next_multiple_of(self.pool.page_size())
    }

    /// Puts a prompt in a slot. The next step gives its first token, and it may take `steps`.
    pub(crate) fn join(
        &mut self,
        slot: usize,
        prompt: &[u32],
        steps: usize,
        seed: u64,
    ) -> Result<()> {
        let (&last, earlier) = prompt.split_last().context("the prompt is empty")?;
        let width = self.weights.cache_width();
        // So far it is only addresses.
        let cache = self.caches[slot].insert(self.tenant.buffer((earlier.len() + steps) * width)?);
        self.slots.caches.follow(slot, cache)?;
        if !earlier.is_empty() {
            cache.resize(earlier.len() * width)?;
            prefill(
                &mut self.dnn,
                (&self.weights, &self.frequencies),
                cache,
                earlier,
                self.world.as_ref(),
            )?;
        }
        self.dnn.stream().copy(&mut self.slots.seeds.slice_mut(slot..=slot)?, &[seed])?;
        self.feed(slot, last)
    }

    /// Sets the token that the slot's next step starts from.
    pub(crate) fn feed(&mut self, slot: usize, token: u32) -> Result<()> {
        Ok(self.dnn.stream().copy(&mut self.slots.tokens.slice_mut(slot..=slot)?, &[token])?)
    }

    /// Empties a slot. Its pages go to the next cache that grows, behind the steps that are queued.
    pub(crate) fn leave(&mut self, slot: usize) -> Result<()> {
        self.caches[slot] = None;
        Ok(self.slots.caches.clear(slot)?)
    }

    /// Queues one more token for every sequence.
    pub(crate) fn step(&mut self) -> Result<()> {
        let width = self.weights.cache_width();
        self.caches.iter_mut().flatten().try_for_each(|cache| cache.resize(cache.len() + width))?;
        Ok(self.dnn.stream().replay(&self.step)?)
    }

    /// Waits for its work, and ends its communicator.
    pub fn close(self) -> Result<()> {
        let Self { step, dnn, world, .. } = self;
        dnn.stream().synchronize()?;
        drop(step);
        Ok(world.map_or(Ok(()), |world| world.close())?)
    }
}
