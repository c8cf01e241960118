//! Queuing one piece of work on several streams at once.
//!
//! It is one operation of each stream. The turns are taken in the order of the timelines' ids, and
//! all the uses are noted in one hold of the records' lock, so no cycle can form.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::capture::is_capturing;
use super::record::Records;
use super::{Op, Queue, Use};
use crate::context::Context;
use crate::error::{CudaResult, refuse};
use crate::runtime::DeferDrops;

/// A stream, and what the work uses there.
struct Part<'a, 'u> {
    queue: &'a Arc<Queue>,
    context: &'a Context,
    uses: Vec<Use<'u>>,
}

/// As [`Queue::submit`], with the first stream's context current. A stream may be given twice.
pub(crate) fn submit_to_all<'a, 'u: 'a, R>(
    streams: impl Iterator<Item = (&'a Arc<Queue>, &'a Context, &'a [Use<'u>])>,
    work: impl FnOnce() -> R,
) -> CudaResult<R> {
    let mut parts = Vec::<Part>::new();
    for (queue, context, uses) in streams {
        match parts.iter_mut().find(|part| Arc::ptr_eq(part.queue, queue)) {
            Some(part) => part.uses.extend(uses),
            None => parts.push(Part { queue, context, uses: uses.to_vec() }),
        }
    }
    let context = match &parts[..] {
        [] => refuse!(InvalidValue, "work needs a stream, and none was given"),
        [only] => return only.submit(work),
        [first, ..] => first.context,
    };
    if parts.iter().any(|part| part.queue.share().is_some()) {
        refuse!(NotSupported, "work on several streams at once can't use a green context's");
    }
    if is_capturing() {
        return capture(&parts, work);
    }
    parts.sort_unstable_by_key(|part| part.queue.timeline.id);
    let (_current, _drops) = (context.raw().enter()?, DeferDrops::begin());
    let turns =
        parts.iter().map(|part| part.queue.take_turn(&*part.context.raw().enter()?, Op::Plain));
    let mut turns = turns.collect::<CudaResult<Vec<_>>>()?;

    let mut records = Records::lock();
    for (part, turn) in parts.iter().zip(&mut turns) {
        for used in &part.uses {
            turn.state.uses.push(records.admit(part.context, used)?);
        }
    }
    let wanted_marks: Vec<_> =
        turns.iter_mut().map(|turn| turn.begin_among(&mut records)).collect();
    drop(records);
    for ((part, turn), wanted_mark) in parts.iter().zip(&mut turns).zip(wanted_marks) {
        let timeline = &part.queue.timeline;
        part.queue.last_work.store(timeline.last() + 1, Relaxed);
        timeline.mark_in_advance(wanted_mark)?;
        turn.follow_all_but(|lane| parts.iter().any(|part| part.queue.timeline.id == lane.id))?;
    }
    Ok(work())
}

impl Part<'_, '_> {
    fn submit<R>(&self, work: impl FnOnce() -> R) -> CudaResult<R> {
        self.queue.submit(self.context, Op::Plain, self.uses.iter(), |_| Ok(work()))
    }
}

/// A capture takes one stream at a time. So each gets an empty step before the work, which has its
/// edges, and one after, which later steps follow.
fn capture<R>(parts: &[Part], work: impl FnOnce() -> R) -> CudaResult<R> {
    parts.iter().try_for_each(|part| part.submit(|| ()))?;
    scopeguard::defer! {
        for part in parts.iter().filter(|part| part.submit(|| ()).is_err()) {
            // The graph might lack an edge. A query makes the driver fail the capture.
            _ = part.queue.timeline.query();
        }
    }
    parts[0].submit(work)
}
