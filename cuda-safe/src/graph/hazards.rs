//! The rule of ordering, applied inside a graph that is being made.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::ptr;

use crate::order::{Access, History, Use};

/// Some bytes of a record, which is named by its address, and how a step uses them.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) record: usize,
    pub(super) bytes: Range<usize>,
    pub(super) access: Access,
}

impl Ord for Claim {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.record, it.bytes.start, it.bytes.end, it.access);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Claim {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Claim {
    /// Every step reads this byte of no record. One that may touch any memory writes it, and so is
    /// ordered with all the others.
    pub(super) fn of_anything(access: Access) -> Self {
        Self { record: 0, bytes: 0..1, access }
    }

    pub(super) fn of(used: Use<'_>) -> Self {
        let (record, bytes) = used.locate();
        Self { record: ptr::from_ref(record).addr(), bytes, access: record.effective(used.access) }
    }

    /// Those of a step, sorted. The buffers of a table are not known before the replay.
    pub(super) fn all<'u>(uses: impl Iterator<Item = Use<'u>>) -> Vec<Self> {
        let mut has_table = false;
        let uses = uses.inspect(|used| has_table |= used.is_of_a_table());
        let mut claims: Vec<_> = uses.map(Self::of).collect();
        claims.push(Self::of_anything(if has_table { Access::Write } else { Access::Read }));
        claims.sort_unstable();
        claims
    }
}

/// For each lane, the number of the last step that something must follow.
pub(super) type Steps = BTreeMap<usize, u64>;

/// The history of each record. The caller keeps the records' addresses from being reused.
#[derive(Default)]
pub(super) struct Hazards(HashMap<usize, History<usize>>);

impl Hazards {
    /// Adds to `steps` those that the claims must follow.
    pub(super) fn conflicts(&self, claims: &[Claim], mut steps: Steps) -> Steps {
        for Claim { record, bytes, access } in claims {
            let Some(history) = self.0.get(record) else { continue };
            history.conflicts(bytes, *access, |step| {
                let number = steps.entry(step.lane).or_default();
                *number = step.number.max(*number);
            });
        }
        steps
    }

    /// Puts every later use of some bytes behind `steps`.
    pub(super) fn inherit(&mut self, Claim { record, bytes, .. }: &Claim, steps: &Steps) {
        for (lane, &number) in steps {
            let history = self.0.entry(*record).or_insert_with(|| History::within(bytes.clone()));
            history.note(bytes, Access::Write, (lane, number), |_: &_| false);
        }
    }

    /// Notes the claims of a step that follows their [`conflicts`](Self::conflicts).
    pub(super) fn note(&mut self, claims: &[Claim], lane: usize, number: u64) {
        for Claim { record, bytes, access } in claims {
            self.0.entry(*record).or_default().note(bytes, *access, (&lane, number), |_: &_| true);
        }
    }
}
