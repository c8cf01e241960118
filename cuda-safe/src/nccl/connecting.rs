//! Keeps NCCL from aborting work before the peers have been [warned](super::failure).
//!
//! NCCL connects ranks in the first call that needs them to be. If a group connects several
//! communicators and one fails, NCCL itself aborts the earlier work of them all. So a group that may
//! connect waits until there is none. What a communicator must connect follows from its own calls in
//! the group, so only calls that it has not had together before may.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr;
use std::sync::Mutex;

use super::NcclResult;
use super::call::Call;
use super::link::Link;
use crate::order::{Record, is_capturing};
use crate::util::lock;

/// A communicator that has had this many different lists of calls forgets them.
const MOST_KNOWN: usize = 1 << 16;

/// Hashes of the lists of calls that a communicator is connected for.
#[derive(Default)]
pub(super) struct Connected(Mutex<HashSet<u64>>);

/// Runs `queue`, which makes the `calls` as one group of these `links`, when that is safe.
pub(super) fn when_safe(
    (links, calls): (&[&Link], &[Call<'_>]),
    queue: impl FnOnce() -> NcclResult<()>,
) -> NcclResult<()> {
    if links.len() == 1 {
        return queue();
    }
    let is_new = |(link, hash): &(&Link, u64)| !lock(&link.connected.0).contains(hash);
    let new = Vec::from_iter(links.iter().map(|&link| (link, hash(link, calls))).filter(is_new));
    if !new.is_empty() {
        links.iter().try_for_each(|link| link.record.pending(Record::ALL).wait())?;
    }
    queue()?;
    for (link, hash) in new {
        let mut known = lock(&link.connected.0);
        if known.len() == MOST_KNOWN {
            known.clear();
        }
        known.insert(hash);
    }
    Ok(())
}

/// Of all that NCCL chooses its algorithms and peers by.
fn hash(link: &Link, calls: &[Call<'_>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    is_capturing().hash(&mut hasher);
    for Call { operation, .. } in calls.iter().filter(|call| ptr::eq(call.link(), link)) {
        (operation.kind, operation.count).hash(&mut hasher);
    }
    hasher.finish()
}
