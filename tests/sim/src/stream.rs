//! Streams, the legacy one among them.

use std::ops::RangeInclusive;

use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUgreenCtx, CUstream};

use crate::abi::Out;
use crate::event::Record;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::Clock;

pub const PRIORITIES: RangeInclusive<i32> = -5..=0;

pub struct Stream {
    pub context: Id,
    pub legacy: bool,
    /// The work of other streams that it has been told to wait for.
    pub after: Clock,
    /// Whether it takes turns with the legacy stream.
    blocking: bool,
    priority: i32,
    polls: u32,
}

impl State {
    pub fn add_stream(&mut self, context: Id, legacy: bool, blocking: bool, priority: i32) -> Id {
        let priority = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end());
        let (id, after) = (self.new_id(), Clock::default());
        self.streams.insert(id, Stream { context, legacy, after, blocking, priority, polls: 0 });
        id
    }

    pub fn remove_stream(&mut self, id: Id) {
        self.abandon_capture(id);
        let (context, end) = (self.streams[&id].context, self.frontier(id));
        let earlier = self.destroyed_work.remove(&context).unwrap_or_default();
        self.destroyed_work.insert(context, self.queues.join([&earlier, &end]));
        self.streams.remove(&id);
    }

    pub fn streams_of(&self, context: Id) -> Vec<Id> {
        let own = self.streams.iter().filter(|(_, stream)| stream.context == context);
        own.map(|(&id, _)| id).collect()
    }

    /// The stream that a handle names, and its context, which must not have faulted.
    pub fn stream(&mut self, handle: Id) -> Status<(Id, Id)> {
        require(handle.raw() != CU_STREAM_PER_THREAD, NOT_SUPPORTED)?;
        if handle != Id::NULL && handle.raw() != CU_STREAM_LEGACY {
            let context = self.referee.find(&mut self.streams, "stream", handle)?.context;
            return self.healthy(context).map(|()| (handle, context));
        }
        let context = self.current()?;
        let known = self.contexts[&context].legacy_stream;
        let id = known.unwrap_or_else(|| self.add_stream(context, true, true, 0));
        self.current_mut()?.legacy_stream = Some(id);
        Ok((id, context))
    }

    /// All that has been queued on `stream`, and all that it waits for.
    pub fn frontier(&self, stream: Id) -> Clock {
        self.queues.join([&self.streams[&stream].after, &self.queues.tail(stream)])
    }

    pub fn wait(&mut self, stream: Id, clock: &Clock) {
        if let Some(stream) = self.streams.get_mut(&stream) {
            stream.after = self.queues.join([&stream.after, clock]);
        }
    }

    /// The legacy stream waits for its context's blocking streams, and they wait for it.
    pub fn follow_legacy_rules(&mut self, id: Id) -> Status {
        let Stream { context, legacy, blocking, .. } = self.streams[&id];
        if !blocking {
            return Ok(());
        }
        let others: Vec<Id> = (self.streams.iter())
            .filter(|(_, other)| other.context == context && other.blocking)
            .filter_map(|(&id, other)| (other.legacy != legacy).then_some(id))
            .collect();
        self.ruin_captures(CAPTURE_IMPLICIT, |stream, _| others.contains(&stream))?;
        for other in others {
            self.wait(id, &self.frontier(other));
        }
        Ok(())
    }

    /// The start of a query or a wait by the host.
    fn observe_stream(&mut self, handle: Id) -> Status<(Id, Id)> {
        let (id, context) = self.stream(handle)?;
        self.not_capturing(id)?;
        self.forbidden_in_capture()?;
        if self.streams[&id].legacy {
            self.follow_legacy_rules(id)?;
        }
        Ok((id, context))
    }

    pub fn cuStreamCreateWithPriority(
        &mut self,
        out: Out<CUstream>,
        flags: u32,
        priority: i32,
    ) -> Status {
        let context = self.current()?;
        valid(flags <= 1)?;
        out.put(self.add_stream(context, false, flags == 0, priority).raw())
    }

    pub fn cuStreamDestroy_v2(&mut self, id: Id) -> Status {
        let context = self.referee.find(&mut self.streams, "stream", id)?.context;
        self.healthy(context)?;
        self.remove_stream(id);
        Ok(())
    }

    pub fn cuStreamGetPriority(&mut self, handle: Id, out: Out<i32>) -> Status {
        let (id, _) = self.stream(handle)?;
        out.put(self.streams[&id].priority)
    }

    pub fn cuStreamGetCtx(&mut self, handle: Id, out: Out<CUcontext>) -> Status {
        let (id, context) = self.stream(handle)?;
        out.put(self.green_of(id).unwrap_or(context).raw())
    }

    pub fn cuStreamGetCtx_v2(
        &mut self,
        handle: Id,
        out: Out<CUcontext>,
        green: Out<CUgreenCtx>,
    ) -> Status {
        let (id, context) = self.stream(handle)?;
        out.put(context.raw()).and_then(|()| green.put(self.green_of(id).unwrap_or(Id::NULL).raw()))
    }

    pub fn cuStreamQuery(&mut self, handle: Id) -> Status {
        let (id, context) = self.observe_stream(handle)?;
        let mut polls = self.streams[&id].polls;
        let status = self.poll(context, &self.frontier(id), &mut polls);
        self.streams.entry(id).and_modify(|stream| stream.polls = polls);
        status
    }

    pub fn cuStreamSynchronize(&mut self, handle: Id) -> Status {
        let (id, context) = self.observe_stream(handle)?;
        self.streams.entry(id).and_modify(|stream| stream.polls = 0);
        self.synchronize(context, &self.frontier(id))
    }

    pub fn cuStreamWaitEvent(&mut self, handle: Id, event: Id, flags: u32) -> Status {
        let (id, _) = self.stream(handle)?;
        valid(flags <= 1)?;
        require(flags == 0, NOT_SUPPORTED)?;
        let event = self.referee.find(&mut self.events, "event", event)?;
        match event.record.clone() {
            Some(Record::Captured(position)) => self.join_capture(id, &position)?,
            Some(Record::Queued { work, .. }) => {
                self.ruin_captures(CAPTURE_ISOLATION, |stream, _| stream == id)?;
                self.wait(id, &work);
            }
            None => {}
        }
        Ok(())
    }
}
