//! The rule: a read follows the last write of its bytes, and a write follows every use of them.
//!
//! It knows nothing of the driver or of threads. Work is a numbered step in a lane, and the steps
//! of one lane run in order. A lane is a stream, or one node of a graph that is built by hand.

#[cfg(all(test, not(cuda_safe_loom)))]
mod tests;

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use smallvec::SmallVec;

/// A history is tidied when it has done this much extra work, or as much as its size if that is more.
const LEAST_SLACK: isize = if cfg!(test) { 0 } else { 6 };
/// A use of more parts than this merges those that one lane has written, so that the next is cheap.
const WIDE: usize = if cfg!(test) { 2 } else { 32 };
/// Beyond this many unfinished parts, neighbours are merged and then wait for each other's users.
const MOST_PARTS: usize = if cfg!(test) { 2 } else { 1 << 16 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) trait Lane: Clone {
    /// It differs between any two lanes that exist.
    fn key(&self) -> usize;

    fn is_over(&self, _number: u64) -> bool {
        false
    }

    /// The number of this step, or of a later one that is no longer to wait for.
    fn round_up(&self, number: u64) -> u64 {
        number
    }
}

impl Lane for usize {
    fn key(&self) -> usize {
        *self
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Step<L> {
    pub(crate) lane: L,
    pub(crate) number: u64,
}

impl<L: Lane> PartialEq for Step<L> {
    fn eq(&self, other: &Self) -> bool {
        (self.lane.key(), self.number) == (other.lane.key(), other.number)
    }
}

/// The steps that have used some memory, less those that a later one stands for.
pub(crate) struct History<L> {
    /// Every use is within these bytes.
    extent: Range<usize>,
    /// The uses of the whole extent.
    whole: Users<L>,
    /// The other uses, by their first byte. No two parts overlap.
    parts: BTreeMap<usize, Part<L>>,
    /// The extra work that is left before the next [`tidy`](Self::tidy).
    slack: isize,
}

#[derive(Clone)]
struct Part<L> {
    end: usize,
    users: Users<L>,
}

/// The writers and the readers. Each list has at most one step of a lane, sorted by the lane's key.
#[derive(Clone)]
struct Users<L>([SmallVec<[Step<L>; 1]>; 2]);

impl<L: Lane> Users<L> {
    fn new() -> Self {
        Self(Default::default())
    }

    fn len(&self) -> usize {
        self.0[0].len() + self.0[1].len()
    }

    #[inline]
    fn conflicts(&self, access: Access, visit: &mut impl FnMut(&Step<L>)) {
        self.0[Access::Write as usize].iter().for_each(&mut *visit);
        if access == Access::Write {
            self.0[Access::Read as usize].iter().for_each(visit);
        }
    }

    /// Says whether that made a list longer than one.
    #[inline]
    fn add(&mut self, access: Access, lane: &L, number: u64) -> bool {
        let list = &mut self.0[access as usize];
        match list.binary_search_by_key(&lane.key(), |step| step.lane.key()) {
            Ok(at) => {
                list[at].number = list[at].number.max(number);
                false
            }
            Err(at) => {
                list.insert(at, Step { lane: lane.clone(), number });
                list.len() > 1
            }
        }
    }

    /// As [`add`](Self::add). A write also forgets the steps that it `follows`, and a read the
    /// writes that have ended.
    fn note(&mut self, access: Access, lane: &L, number: u64, follows: &impl Follows<L>) -> bool {
        let [readers, writers] = &mut self.0;
        match access {
            Access::Read => writers.retain(|step| !step.lane.is_over(step.number)),
            Access::Write => {
                readers.retain(|step| !follows(step));
                writers.retain(|step| !follows(step));
            }
        }
        self.add(access, lane, number)
    }

    /// Whether the two have at most one lane that writes between them, and one that reads.
    fn is_like(&self, other: &Self) -> bool {
        iter::zip(&self.0, &other.0).all(|(ours, theirs)| {
            let mut keys = ours.iter().chain(theirs).map(|step| step.lane.key());
            keys.next().is_none_or(|first| keys.all(|key| key == first))
        })
    }

    /// Keeps the steps that `keep` accepts, and says whether there are any.
    fn retain(&mut self, mut keep: impl FnMut(&mut Step<L>) -> bool) -> bool {
        self.0.iter_mut().for_each(|list| list.retain(&mut keep));
        self.len() > 0
    }
}

/// Says whether the step that is being noted is sure to run after an earlier one.
pub(crate) trait Follows<L>: Fn(&Step<L>) -> bool {}

impl<L, F: Fn(&Step<L>) -> bool> Follows<L> for F {}

impl<L: Lane> Default for History<L> {
    fn default() -> Self {
        Self::within(0..usize::MAX)
    }
}

impl<L: Lane> History<L> {
    pub(crate) fn within(extent: Range<usize>) -> Self {
        Self { extent, whole: Users::new(), parts: BTreeMap::new(), slack: LEAST_SLACK }
    }

    /// Visits the steps that an `access` to `bytes` must follow, some perhaps more than once.
    #[inline]
    pub(crate) fn conflicts(
        &self,
        bytes: &Range<usize>,
        access: Access,
        mut visit: impl FnMut(&Step<L>),
    ) {
        if bytes.is_empty() {
            return;
        }
        self.whole.conflicts(access, &mut visit);
        if !self.parts.is_empty() {
            let before_the_end = self.parts.range(..bytes.end).rev().map(|(_, part)| part);
            (before_the_end.take_while(|part| part.end > bytes.start))
                .for_each(|part| part.users.conflicts(access, &mut visit));
        }
    }

    /// The short way to [`note`](Self::note) a use that repeats its lane's last one, and has no
    /// conflict with another lane. It says whether this is one.
    #[inline]
    pub(crate) fn renew(
        &mut self,
        bytes: &Range<usize>,
        access: Access,
        (lane, number): (&L, u64),
    ) -> bool {
        let users = if self.parts.is_empty() && self.is_whole(bytes) {
            &mut self.whole
        } else if self.whole.len() == 0
            && let Some(part) =
                self.parts.get_mut(&bytes.start).filter(|part| part.end == bytes.end)
        {
            &mut part.users
        } else {
            return false;
        };
        let is_own = |step: &Step<L>| step.lane.key() == lane.key();
        let [readers, writers] = &mut users.0;
        let last = match (access, &mut readers[..], &mut writers[..]) {
            (Access::Write, readers, [last]) if readers.iter().all(is_own) => Some(last),
            (Access::Read, readers, writers) if writers.iter().all(is_own) => {
                let at = readers.binary_search_by_key(&lane.key(), |step| step.lane.key());
                at.ok().map(|at| &mut readers[at])
            }
            _ => None,
        };
        last.filter(|last| is_own(last)).map(|last| last.number = number).is_some()
    }

    #[inline]
    fn is_whole(&self, bytes: &Range<usize>) -> bool {
        bytes.start <= self.extent.start && bytes.end >= self.extent.end
    }

    /// Notes a use. A write takes the place of the earlier steps that it `follows`, and the others
    /// stay until it is noted again and follows them too.
    pub(crate) fn note(
        &mut self,
        bytes: &Range<usize>,
        access: Access,
        (lane, number): (&L, u64),
        follows: impl Follows<L>,
    ) {
        if bytes.is_empty() {
            return;
        }
        if self.is_whole(bytes) {
            let grew = self.whole.note(access, lane, number, &follows);
            self.slack -= isize::from(grew) + self.parts.len() as isize;
            if access == Access::Write && !self.parts.is_empty() {
                self.parts.retain(|_, part| part.users.retain(|step| !follows(step)));
            }
        } else {
            self.note_part(bytes, |users| users.note(access, lane, number, &follows));
        }
        if self.parts.range(bytes.clone()).nth(WIDE).is_some() {
            self.merge(bytes, |part, _, next| part.users.is_like(&next.users));
        }
        if self.slack < 0 {
            self.tidy();
        }
    }

    fn note_part(&mut self, bytes: &Range<usize>, note: impl Fn(&mut Users<L>) -> bool) {
        if let Some(part) = self.parts.get_mut(&bytes.start).filter(|part| part.end == bytes.end) {
            self.slack -= isize::from(note(&mut part.users));
            return;
        }
        self.cut(bytes.start);
        self.cut(bytes.end);
        let mut at = bytes.start;
        while at < bytes.end {
            let end = self.parts.range(at..bytes.end).next().map_or(bytes.end, |(&next, _)| next);
            let part = self.parts.entry(at).or_insert_with(|| Part { end, users: Users::new() });
            self.slack -= 1 + isize::from(note(&mut part.users));
            at = part.end;
        }
    }

    /// Makes two of a part that reaches over `at`.
    fn cut(&mut self, at: usize) {
        if let Some((_, part)) = self.parts.range_mut(..at).next_back()
            && part.end > at
        {
            let rest = part.clone();
            part.end = at;
            self.slack -= rest.users.len() as isize;
            self.parts.insert(at, rest);
        }
    }

    /// Forgets the steps that have ended, and merges neighbours that have the same users.
    #[cold]
    fn tidy(&mut self) {
        let simplify = |step: &mut Step<L>| {
            step.number = step.lane.round_up(step.number);
            !step.lane.is_over(step.number)
        };
        self.whole.retain(simplify);
        self.parts.retain(|_, part| part.users.retain(simplify));
        self.merge(&(0..usize::MAX), |part, start, next| {
            part.end == start && part.users.0 == next.users.0
        });
        if self.parts.len() > MOST_PARTS {
            let mut every_other = [true, false].into_iter().cycle();
            self.merge(&(0..usize::MAX), |_, _, _| every_other.next() == Some(true));
        }
        let size = self.parts.values().map(|part| part.users.len()).sum::<usize>();
        self.slack = LEAST_SLACK.max((size + self.whole.len()).min(2 * MOST_PARTS) as isize);
    }

    /// Offers `accept` each part that starts within `bytes`, with the next one and its start. Two
    /// that it accepts become one, with the users of both, and the gap between them.
    fn merge(
        &mut self,
        bytes: &Range<usize>,
        mut accept: impl FnMut(&Part<L>, usize, &Part<L>) -> bool,
    ) {
        let mut at = bytes.start;
        while let mut rest = self.parts.range(at..bytes.end)
            && let (Some((&start, part)), Some((&next, other))) = (rest.next(), rest.next())
        {
            at = next;
            if accept(part, next, other)
                && let Some(Part { end, users }) = self.parts.remove(&next)
                && let Some(part) = self.parts.get_mut(&start)
            {
                (at, part.end) = (start, end);
                for (access, list) in iter::zip([Access::Read, Access::Write], &users.0) {
                    list.iter()
                        .for_each(|step| _ = part.users.add(access, &step.lane, step.number));
                }
            }
        }
    }
}
