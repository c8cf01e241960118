//! Events. One is complete as soon as the work before its record has run.

use std::ffi::c_char;

use cuda_sys::{CUevent, CUevent_flags, CUevent_record_flags, CUipcEventHandle};

use crate::abi::Out;
use crate::capture::Position;
use crate::graph::Work;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::Clock;

/// Simulated time moves by this much with each operation and each record.
const MILLISECONDS_A_SERIAL: f32 = 0.002;

/// An interprocess handle is this, then the exporter's process id.
const SIGNATURE: &[u8] = b"cuda-safe-sim event";

pub struct Event {
    pub context: Id,
    pub record: Option<Record>,
    timed: bool,
    interprocess: bool,
    polls: u32,
}

#[derive(Clone)]
pub enum Record {
    Queued { work: Clock, serial: u64 },
    Captured(Position),
}

fn own_handle() -> CUipcEventHandle {
    let mut bytes = SIGNATURE.iter().copied().chain(std::process::id().to_ne_bytes());
    CUipcEventHandle { reserved: std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char) }
}

impl State {
    /// The start of a query or a wait by the host: the event's context and its work.
    fn observe_event(&mut self, id: Id) -> Status<(Id, Clock)> {
        let event = self.referee.find(&mut self.events, "event", id)?;
        let (context, record) = (event.context, event.record.clone());
        self.healthy(context)?;
        match record {
            Some(Record::Captured(position)) => self.refuse_captured_event(id, &position),
            Some(Record::Queued { work, .. }) => Ok((context, work)),
            None => Ok((context, Clock::default())),
        }
    }

    fn set_record(&mut self, id: Id, record: Record) {
        self.events.entry(id).and_modify(|event| (event.record, event.polls) = (Some(record), 0));
    }

    pub fn record(&mut self, id: Id, work: Clock) {
        let serial = self.queues.tick();
        self.set_record(id, Record::Queued { work, serial });
    }

    pub fn cuEventCreate(&mut self, out: Out<CUevent>, flags: u32) -> Status {
        let context = self.current()?;
        let timed = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING.0 == 0;
        let interprocess = flags & CUevent_flags::CU_EVENT_INTERPROCESS.0 != 0;
        valid(flags < 8 && !(timed && interprocess))?;
        let id = self.new_id();
        self.events.insert(id, Event { context, record: None, timed, interprocess, polls: 0 });
        out.put(id.raw())
    }

    pub fn cuEventDestroy_v2(&mut self, id: Id) -> Status {
        let context = self.referee.find(&mut self.events, "event", id)?.context;
        self.healthy(context)?;
        self.events.remove(&id);
        Ok(())
    }

    pub fn cuEventRecord(&mut self, id: Id, stream: Id) -> Status {
        self.cuEventRecordWithFlags(id, stream, 0)
    }

    pub fn cuEventRecordWithFlags(&mut self, id: Id, stream: Id, flags: u32) -> Status {
        let (stream, context) = self.stream(stream)?;
        valid(flags <= 1)?;
        self.no_other_current(context)?;
        if self.referee.find(&mut self.events, "event", id)?.context != context {
            let problem = format!("wrong context: event {id} and stream {stream} don't share one");
            return self.referee.refuse(INVALID_HANDLE, problem);
        }
        let external = flags == CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
        match (self.position(stream)?, external) {
            (Some(_), true) => self.capture(stream, Work::Record { event: id })?,
            (Some(position), false) => self.set_record(id, Record::Captured(position)),
            (None, true) => self.referee.refuse(ILLEGAL_STATE, "external, but not in a capture")?,
            (None, false) => {
                self.follow_legacy_rules(stream)?;
                self.record(id, self.frontier(stream));
            }
        }
        Ok(())
    }

    pub fn cuCtxRecordEvent(&mut self, context: Id, id: Id) -> Status {
        let of_event = self.referee.find(&mut self.events, "event", id)?.context;
        require(of_event == context, INVALID_HANDLE).and_then(|()| self.healthy(context))?;
        let streams = self.streams_of(context);
        self.ruin_captures(CAPTURE_UNSUPPORTED, |stream, _| streams.contains(&stream))?;
        let destroyed = self.destroyed_work.get(&context).cloned();
        let ends: Vec<_> = streams.iter().map(|&id| self.frontier(id)).chain(destroyed).collect();
        self.record(id, self.queues.join(&ends));
        Ok(())
    }

    pub fn cuEventQuery(&mut self, id: Id) -> Status {
        let (context, work) = self.observe_event(id)?;
        self.forbidden_in_capture()?;
        let mut polls = self.events[&id].polls;
        let status = self.poll(context, &work, &mut polls);
        self.events.entry(id).and_modify(|event| event.polls = polls);
        status
    }

    pub fn cuEventSynchronize(&mut self, id: Id) -> Status {
        let (context, work) = self.observe_event(id)?;
        self.forbidden_in_capture()?;
        self.synchronize(context, &work)
    }

    pub fn cuEventElapsedTime(&mut self, out: Out<f32>, start: Id, end: Id) -> Status {
        let mut time = |id| {
            self.observe_event(id)?;
            let event = &self.events[&id];
            match &event.record {
                Some(Record::Queued { work, serial }) if event.timed => {
                    Ok((*serial as i64, event.context, self.queues.has_run(work)))
                }
                _ => Err(INVALID_HANDLE),
            }
        };
        let (start, end) = (time(start)?, time(end)?);
        require(start.1 == end.1, INVALID_HANDLE)?;
        require(start.2 && end.2, NOT_READY)?;
        out.put((end.0 - start.0) as f32 * MILLISECONDS_A_SERIAL)
    }

    pub fn cuIpcGetEventHandle(&mut self, out: Out<CUipcEventHandle>, id: Id) -> Status {
        self.current()?;
        require(self.referee.find(&mut self.events, "event", id)?.interprocess, INVALID_HANDLE)?;
        out.put(own_handle())
    }

    pub fn cuIpcOpenEventHandle(&mut self, _: Out<CUevent>, handle: CUipcEventHandle) -> Status {
        self.current()?;
        let own = own_handle().reserved;
        valid(handle.reserved.starts_with(&own[..SIGNATURE.len()]))?;
        Err(if handle.reserved == own { INVALID_CONTEXT } else { NOT_SUPPORTED })
    }
}
