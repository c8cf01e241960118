//! A set of offsets, kept as its longest runs.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each run, by its start. No two touch.
#[derive(Clone, Default)]
pub(crate) struct Runs(BTreeMap<usize, usize>);

impl Runs {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// A run that has some of `range`.
    pub(crate) fn overlap(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start && !range.is_empty()).then_some(start..end)
    }

    /// The first offset of `range` that is not in the set.
    #[cfg(feature = "elastic")]
    pub(crate) fn hole(&self, range: &Range<usize>) -> Option<usize> {
        let covered_to = self.0.range(..=range.start).next_back().map_or(0, |(_, &end)| end);
        Some(covered_to.max(range.start)).filter(|&hole| hole < range.end)
    }

    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        if start >= end {
            return;
        }
        while let Some((&first, &last)) = self.0.range(..=end).next_back()
            && last >= start
        {
            (start, end) = (start.min(first), end.max(last));
            if first == start {
                break;
            }
            self.0.remove(&first);
        }
        self.0.insert(start, end);
    }

    /// Takes out a range of which the set has all.
    pub(crate) fn remove(&mut self, range: Range<usize>) {
        if let Some(run) = self.overlap(&range) {
            self.0.remove(&run.start);
            self.insert(run.start..range.start);
            self.insert(range.end..run.end);
        }
    }
}
