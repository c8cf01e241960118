//! The rule of ordering, applied inside a graph that is being made.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use crate::order::{History, Use};

/// The history of each record, by its address. The caller keeps the records alive.
#[derive(Default)]
pub(super) struct Hazards(HashMap<usize, History<usize>>);

impl Hazards {
    /// The lanes and numbers of the steps that these uses must follow: the last of each lane.
    pub(super) fn conflicts<'u>(
        &self,
        uses: impl Iterator<Item = Use<'u>>,
    ) -> BTreeMap<usize, u64> {
        let mut steps = BTreeMap::new();
        for used in uses {
            let (record, bytes) = used.locate();
            let Some(history) = self.0.get(&ptr::from_ref(record).addr()) else { continue };
            history.conflicts(&bytes, record.effective(used.access), |step| {
                let number = steps.entry(step.lane).or_default();
                *number = step.number.max(*number);
            });
        }
        steps
    }

    /// Notes the uses of a step that follows their [`conflicts`](Self::conflicts).
    pub(super) fn note<'u>(
        &mut self,
        uses: impl Iterator<Item = Use<'u>>,
        lane: usize,
        number: u64,
    ) {
        for used in uses {
            let (record, bytes) = used.locate();
            let history = self.0.entry(ptr::from_ref(record).addr()).or_default();
            history.note(&bytes, record.effective(used.access), (&lane, number), |_: &_| true);
        }
    }
}
