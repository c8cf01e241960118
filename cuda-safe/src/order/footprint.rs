//! All that some stored work uses, kept alive, so that queuing it later is one use of all of it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::{Access, Resource, Use};
use crate::context::{Context, RawEvent};
use crate::error::CudaResult;

#[derive(Clone, Default)]
pub(crate) struct Footprint {
    held: Vec<(Arc<dyn Resource>, Access, RangeSet<usize>)>,
    /// The place in `held` of each access to each resource, by the resource's address.
    places: HashMap<(usize, bool), usize>,
    /// Events from outside, which the work waits for each time.
    pub(crate) awaited: Vec<Arc<RawEvent>>,
    /// Events that the work records.
    pub(crate) recorded: Vec<Arc<RawEvent>>,
    /// Some of its launches have priorities of their own.
    pub(crate) has_priorities: bool,
    /// The arguments of each launch that has a table, which a replay holds against its buffers.
    pub(crate) table_launches: Vec<Arguments>,
}

/// The bytes that one launch is given, and how it uses them. It keeps nothing alive.
pub(crate) type Arguments = Arc<[((usize, Range<usize>), Access)]>;

fn key(resource: &Arc<dyn Resource>, access: Access) -> (usize, bool) {
    (Arc::as_ptr(resource).addr(), access == Access::Write)
}

impl Footprint {
    pub(crate) fn add(&mut self, used: Use<'_>) {
        let place = *self.places.entry(key(used.resource, used.access)).or_insert(self.held.len());
        if place == self.held.len() {
            self.held.push((Arc::clone(used.resource), used.access, RangeSet::new()));
        }
        self.held[place].2.insert(used.addresses());
    }

    /// Takes out a use that it has, less the addresses that are `kept`.
    pub(crate) fn remove(&mut self, used: Use<'_>, kept: impl Iterator<Item = Range<usize>>) {
        let Some(&place) = self.places.get(&key(used.resource, used.access)) else { return };
        let runs = &mut self.held[place].2;
        runs.remove(used.addresses());
        kept.for_each(|addresses| runs.insert(addresses));
        if runs.is_empty() {
            self.places.remove(&key(used.resource, used.access));
            self.held.swap_remove(place);
            self.held
                .get(place)
                .inspect(|moved| _ = self.places.insert(key(&moved.0, moved.1), place));
        }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        other.uses().for_each(|used| self.add(used));
        self.awaited.extend_from_slice(&other.awaited);
        self.recorded.extend_from_slice(&other.recorded);
        self.has_priorities |= other.has_priorities;
        self.table_launches.extend_from_slice(&other.table_launches);
    }

    /// One use for each run of bytes.
    pub(crate) fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        self.held.iter().flat_map(|(resource, access, runs)| {
            runs.iter().map(|run| Use {
                is_stored: true,
                ..Use::new(resource, *access, (run.start as u64, run.len()))
            })
        })
    }

    /// Refuses work that `context` may not do. Whether the memory is there is asked at each replay.
    pub(crate) fn admit(&self, context: &Context) -> CudaResult<()> {
        self.uses().try_for_each(|used| Use { is_stored: false, ..used }.admit(context))
    }
}

impl<'a> FromIterator<Use<'a>> for Footprint {
    fn from_iter<I: IntoIterator<Item = Use<'a>>>(uses: I) -> Self {
        let mut footprint = Self::default();
        uses.into_iter().for_each(|used| footprint.add(used));
        footprint
    }
}
