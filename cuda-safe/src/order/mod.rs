//! Who waits for whom, and when something may be freed.
//!
//! The GPU runs each stream's work in order, and different streams side by side. This module makes
//! that safe: an operation declares the bytes that it reads and writes, and is put behind the
//! earlier operations on other streams that conflict with it. A read follows the last write of its
//! bytes, and a write follows every earlier use of them.
//!
//! # The pieces
//!
//! - A [`Queue`] is a stream that can still be given work. Its operations are numbered from 1, and
//!   a thread holds the stream's *turn*, a lock, while it queues one.
//! - A [`Timeline`] is what remains of a stream for others to wait for: how far it is known to have
//!   got, and its *marks*, which are events recorded after some of its operations. A [`Point`] is
//!   one operation of one timeline.
//! - A [`Resource`] is anything that work uses. Its [`Record`] holds a [`History`] of the points
//!   that used its bytes last. `History` is the rule itself, and graphs use it too.
//! - [`Queue::submit`] is the one way to queue work. [`several`] makes its steps on several streams.
//!
//! # Two streams
//!
//! Here `x` is new, and `A:2` is the second operation of stream A.
//!
//! | Call | Driver calls before the work | The record of `x` afterwards |
//! |---|---|---|
//! | `alloc(&a)` | | written `A:1` |
//! | `a.fill(&mut x)` | | written `A:2` |
//! | `b.copy(&mut y, &x)` | mark A; B waits for the mark | written `A:2`, read `B:1` |
//! | `b.copy(&mut z, &x)` | none: B is known to follow `A:2` | written `A:2`, read `B:2` |
//! | `a.fill(&mut x)` | mark B; A waits for the mark | written `A:3` |
//! | `drop(x)` | the free is queued on A | |
//!
//! A mark that is made only when it is needed also stands for whatever was queued since the use.
//! So [`marking`] makes some in advance. It changes how long a wait is, and never whether it is
//! right.
//!
//! # Invariants
//!
//! 1. One lock guards every record. An operation checks and notes all its uses in one hold of it,
//!    so operations have one order, and each waits only for earlier ones. No cycle can form.
//! 2. A record forgets a use only when that use has ended, or a use that stays is known to follow
//!    it. So after any failure a record says too much, never too little.
//! 3. Uses are noted before the work is queued. An operation counts as queued however its turn
//!    ends, and nobody marks it before then.
//! 4. Whoever takes memory away says so first, and reads the record second. So an operation is
//!    either refused the memory, or waited for.
//! 5. A turn is taken before the records' lock or a timeline's marks, and several turns in the
//!    order of their timelines' ids. Nothing waits under the records' lock. Drops are put off
//!    under both.
//! 6. A stream that is captured, given away or destroyed is marked first, and a borrowed one after
//!    each operation. So every point can be waited for without the stream's handle.
//!
//! # Frees
//!
//! What is dropped while work uses it is [retired](crate::context::Context::retire): it waits on
//! the host, in a [`Waiting`] list, for its own [`Pending`] points and no others.

mod capture;
mod footprint;
mod foreign;
mod history;
mod marking;
mod pending;
mod queue;
mod record;
mod resource;
mod retire;
mod several;
mod streams;
mod submit;
mod timeline;
mod waiting;
mod watch;

pub(crate) use capture::{Capture, CaptureScope, if_capturing, is_capturing, refuse_in_capture};
pub(crate) use footprint::{Arguments, Footprint};
pub(crate) use history::{Access, History};
pub(crate) use marking::note_wait;
pub(crate) use pending::Pending;
pub(crate) use queue::Queue;
pub(crate) use record::Record;
pub use resource::Use;
pub(crate) use resource::{Located, Resource, disown, have_aliases, note_alias, resource, sole};
pub(crate) use retire::Retired;
pub(crate) use several::submit_to_all;
pub(crate) use streams::CaptureCount;
pub(crate) use submit::Op;
pub(crate) use timeline::{Point, Timeline};
pub(crate) use waiting::{Effort, Waiting};
pub(crate) use watch::keeper;
