//! Queued work, and the order between its pieces.
//!
//! Every operation takes the next *serial* of one global counter when it is queued. Operation A
//! is ordered before B if they share a stream, if B's stream had waited for A (B's [`Clock`] has
//! it), or if A had run before B was queued. The last is the host's part of the order: work runs
//! only when the host waits for it or a host function follows it, so what has run is what the host
//! can know to be done.
//!
//! So a clock needs only the streams that still have work pending, and stays small. And work always
//! runs in an order that the rules allow, so an access races exactly when an earlier one that
//! conflicts with it isn't ordered before it.
//!
//! A graph's nodes are queued like other operations. Where the graph forks, a branch gets a *lane*:
//! a queue that belongs to no stream.

mod clock;
mod host;
mod op;
mod queues;

use std::collections::BTreeSet;

pub use clock::{Actor, Clock, Stamp};
pub use host::{HostCall, HostCalls};
pub use op::Op;
pub use queues::Queues;

use crate::state::{Id, State};
use crate::status::{INVALID_CONTEXT, NOT_READY, Status, require};

/// The poll that runs the work it asks about, so that spin loops end.
const PATIENCE: u32 = 64;

impl State {
    fn actor(&self, stream: Id, context: Id, after: Clock) -> Actor {
        let device = self.contexts[&context].device;
        Actor { stream, context, device, serial: self.queues.now + 1, after }
    }

    /// Who the next operation on `stream` will be.
    pub fn next_actor(&self, stream: Id) -> Actor {
        let found = &self.streams[&stream];
        self.actor(stream, found.context, found.after.clone())
    }

    /// Who a graph's node in `context` would be, if it were launched now.
    pub fn node_actor(&mut self, context: Id) -> Status<Actor> {
        self.live(context, INVALID_CONTEXT)?;
        self.healthy(context).map(|()| self.actor(Id::NULL, context, Clock::default()))
    }

    fn push(&mut self, actor: Actor, op: Op) {
        let awaited = matches!(op, Op::Host(_)).then(|| actor.inclusive());
        self.queues.push(actor, op);
        if let Some(clock) = awaited {
            self.run_soon(&clock);
        }
    }

    /// Queues `op`, or adds it to the stream's capture.
    pub fn submit(&mut self, stream: Id, op: Op) -> Status {
        if self.is_capturing(stream) {
            return self.capture(stream, self.work(op, self.streams[&stream].context));
        }
        self.follow_legacy_rules(stream)?;
        self.push(self.next_actor(stream), op);
        self.make_room();
        Ok(())
    }

    /// Queues `op` behind `after` and nothing else, and returns both. It goes on `stream` or on a
    /// lane, whichever has nothing else pending.
    pub fn submit_beside(&mut self, stream: Id, context: Id, after: Clock, op: Op) -> Clock {
        let idle = self.queues.last(stream).is_none() && self.streams[&stream].context == context;
        let continued = after.iter().find(|&(queue, serial)| {
            let last = self.queues.last(queue);
            (queue == stream || !self.streams.contains_key(&queue))
                && last.is_some_and(|last| last.serial == serial && last.context == context)
        });
        let queue = idle.then_some(stream).or(continued.map(|(queue, _)| queue));
        let queue = queue.unwrap_or_else(|| self.new_id());
        let actor = self.actor(queue, context, after);
        let done = actor.inclusive();
        self.push(actor, op);
        done
    }

    /// Keeps the queues within their bounds, as far as host functions allow.
    pub fn make_room(&mut self) {
        while self.queues.is_overfull() && self.run_oldest() {}
    }

    /// Runs the first operation of `stream`. A host function is only started.
    fn run(&mut self, stream: Id) {
        if let Op::Host(call) = self.queues.first(stream).1
            && self.start_host_call(stream, call)
        {
            return;
        }
        if let Some((actor, op)) = self.queues.pop(stream) {
            self.execute(&actor, &op);
        }
    }

    /// The driver's pools reuse such memory for any stream, though the host hasn't waited for it.
    pub fn run_frees_that_wait_for_nothing(&mut self) {
        let streams: Vec<_> = self.queues.lasts().map(|actor| actor.stream).collect();
        for stream in streams {
            while self.queues.last(stream).is_some()
                && let (actor, Op::Free { .. }) = self.queues.first(stream)
                && self.queues.has_run(&actor.after)
            {
                self.run(stream);
            }
        }
    }

    pub fn run_oldest(&mut self) -> bool {
        self.queues.oldest().map(|stream| self.run(stream)).is_some()
    }

    /// Runs the work in `clock` that no host function holds up, oldest first, and says whether that
    /// was all. A clock includes all that its work waits for.
    fn advance(&mut self, clock: &Clock) -> bool {
        let due = |queues: &Queues, (stream, last)| Some((queues.due(stream, last)?, stream, last));
        let mut next: BTreeSet<_> =
            clock.iter().filter_map(|entry| due(&self.queues, entry)).collect();
        while let Some((_, stream, last)) = next.pop_first() {
            if !self.queues.is_held(stream) {
                self.run(stream);
                next.extend(due(&self.queues, (stream, last)));
            }
        }
        self.queues.has_run(clock)
    }

    /// Runs all the work in `clock`. Other calls go on while it waits for a host function.
    pub fn run_until(&mut self, clock: &Clock) {
        while !self.advance(clock) {
            self.pause();
        }
    }

    pub fn run_context(&mut self, context: Id) {
        let queued = (self.queues.lasts().filter(|actor| actor.context == context))
            .flat_map(|actor| actor.after.iter().chain([(actor.stream, actor.serial)]));
        let awaited = (self.streams.values().filter(|stream| stream.context == context))
            .flat_map(|stream| stream.after.iter());
        self.run_until(&queued.chain(awaited).collect());
    }

    /// A host wait for `clock`.
    pub fn synchronize(&mut self, context: Id, clock: &Clock) -> Status {
        self.run_until(clock);
        self.release_pool_surplus();
        self.healthy(context)
    }

    /// A query of `clock`. `polls` counts those that have found it pending in a row.
    pub fn poll(&mut self, context: Id, clock: &Clock, polls: &mut u32) -> Status {
        *polls = polls.saturating_add(1);
        let done = if *polls < PATIENCE { self.queues.has_run(clock) } else { self.advance(clock) };
        require(done, NOT_READY)?;
        *polls = 0;
        self.healthy(context)
    }
}
