//! A map from ranges, in which those that overlap a range are found without a look at the rest.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

/// By an owner, the least power of two that is no less than the range's length, and the range.
#[derive(Clone)]
pub(super) struct Ranges<K, V>(BTreeMap<(K, u32, usize, usize), V>);

fn key<K>(owner: K, range: &Range<usize>) -> (K, u32, usize, usize) {
    (owner, usize::BITS - range.len().saturating_sub(1).leading_zeros(), range.start, range.end)
}

impl<K, V> Default for Ranges<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord, V: Default> Ranges<K, V> {
    pub(super) fn entry(&mut self, owner: K, range: &Range<usize>) -> &mut V {
        self.0.entry(key(owner, range)).or_default()
    }

    pub(super) fn remove(&mut self, owner: K, range: &Range<usize>) {
        self.0.remove(&key(owner, range));
    }

    pub(super) fn overlapping(
        &self,
        owner: K,
        range: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, &V)> {
        let class_from = move |least: u32| {
            let (&(found, class, ..), _) = self.0.range((owner, least, 0, 0)..).next()?;
            (found == owner).then_some(class)
        };
        let near = iter::successors(class_from(0), move |class| class_from(class + 1)).flat_map(
            move |class| {
                let first =
                    range.start.saturating_sub(1_usize.checked_shl(class).unwrap_or(usize::MAX));
                self.0.range((owner, class, first, 0)..(owner, class, range.end, 0))
            },
        );
        near.filter(move |(key, _)| key.2.max(range.start) < key.3.min(range.end))
            .map(|(&(_, _, start, end), value)| (start..end, value))
    }
}
