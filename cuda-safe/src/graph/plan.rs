//! What each node of a hand-built graph uses and follows, so that changing one can't make a race.
//!
//! A node's *place* is its number in the order that they were added. Any two nodes that conflict are
//! joined by a path, from the lower place to the higher.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use super::ranges::Ranges;
use super::{Claim, Node, Task};
use crate::error::{CudaResult, refuse};
use crate::kernel::LaunchOptions;
use crate::order::{Access, Footprint, Use};

#[derive(Clone, Default)]
pub(super) struct Plan {
    entries: Vec<Entry>,
    places: HashMap<Node, usize>,
    /// The places that read, and those that write, just these bytes of a record.
    users: Ranges<usize, [BTreeSet<usize>; 2]>,
    /// How many nodes make each use, by its resource, its access and its addresses.
    counts: Ranges<(usize, Access), usize>,
}

#[derive(Clone)]
struct Entry {
    node: Node,
    after: Vec<usize>,
    /// Nodes that have the same number here are on one path.
    path: usize,
    ends_its_path: bool,
    options: LaunchOptions,
    uses: Arc<(Footprint, Vec<Claim>)>,
}

fn owner(used: &Use<'_>) -> (usize, Access) {
    (Arc::as_ptr(used.resource).addr(), used.access)
}

impl Plan {
    /// `after` are rising places, and `claims` are those of the task.
    pub(super) fn push(&mut self, node: Node, after: Vec<usize>, task: Task, claims: Vec<Claim>) {
        let place = self.entries.len();
        let previous = after.iter().rfind(|&&other| self.entries[other].ends_its_path);
        let path = previous.map_or(place, |&other| {
            self.entries[other].ends_its_path = false;
            self.entries[other].path
        });
        self.places.insert(node, place);
        claims.iter().for_each(|claim| self.add_user(claim, place));
        task.footprint
            .uses()
            .for_each(|used| *self.counts.entry(owner(&used), &used.addresses()) += 1);
        let (options, uses) = (task.options(), Arc::new((task.footprint, claims)));
        self.entries.push(Entry { node, after, path, ends_its_path: true, options, uses });
    }

    /// It refuses the kernel that tests a condition, which `Graph::nodes` lists too.
    pub(super) fn place(&self, node: Node) -> CudaResult<usize> {
        match self.places.get(&node) {
            Some(&place) => Ok(place),
            None => {
                refuse!(
                    InvalidValue,
                    "the node is part of a condition, and has no task that could be changed"
                )
            }
        }
    }

    pub(super) fn node(&self, place: usize) -> Node {
        self.entries[place].node
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// All that the nodes use.
    pub(super) fn footprint(&self) -> Footprint {
        let mut all = Footprint::default();
        self.entries.iter().for_each(|entry| all.absorb(&entry.uses.0));
        all
    }

    /// Refuses a launch whose options differ from the node's: the driver would keep the old ones.
    pub(super) fn ensure_same_options(&self, node: Node, task: &Task) -> CudaResult<()> {
        if task.kind() == node.kind() && task.options() != self.entries[self.places[&node]].options
        {
            refuse!(
                InvalidValue,
                "`set` can't change a node's cluster, its priority or whether it is cooperative: \
                 update the graph from a new one"
            );
        }
        Ok(())
    }

    /// Refuses new claims for `node` that conflict with a node that no path joins it with.
    pub(super) fn ensure_ordered(&self, node: Node, claims: &[Claim]) -> CudaResult<()> {
        let place = self.places[&node];
        for claim in missing(claims, &self.entries[place].uses.1) {
            for (_, [readers, writers]) in self.users.overlapping(claim.record, claim.bytes.clone())
            {
                // The nearest writers stand for all that is beyond them.
                let (before, after) =
                    (writers.range(..place).next_back(), writers.range(place + 1..).next());
                let between =
                    before.map_or(0, |&first| first)..after.map_or(usize::MAX, |&last| last);
                let readers = readers.range(between).take_while(|_| claim.access == Access::Write);
                let mut rivals = before.into_iter().chain(after).chain(readers);
                if let Some(rival) =
                    rivals.find(|&&other| !self.has_path(place.min(other), place.max(other)))
                {
                    refuse!(
                        InvalidValue,
                        "node {place} would race with node {rival}: they share memory that one \
                         writes, and no path joins them"
                    );
                }
            }
        }
        Ok(())
    }

    fn has_path(&self, from: usize, to: usize) -> bool {
        let (mut pending, mut seen) = (vec![to], HashSet::new());
        while let Some(Entry { path, after, .. }) = pending.pop().map(|place| &self.entries[place])
        {
            if *path == self.entries[from].path {
                return true;
            }
            // The lowest comes off first, as the likeliest to be near.
            pending
                .extend(after.iter().rev().filter(|&&other| other >= from && seen.insert(other)));
        }
        false
    }

    /// Gives a node other uses, and changes `all`, the uses of every node, to match.
    pub(super) fn replace(
        &mut self,
        node: Node,
        uses: (Footprint, Vec<Claim>),
        all: &mut Footprint,
    ) {
        let (place, new) = (self.places[&node], Arc::new(uses));
        let old = mem::replace(&mut self.entries[place].uses, Arc::clone(&new));
        missing(&new.1, &old.1).for_each(|claim| self.add_user(claim, place));
        for Claim { record, bytes, access } in missing(&old.1, &new.1) {
            let users = self.users.entry(*record, bytes);
            users[*access as usize].remove(&place);
            if users.iter().all(BTreeSet::is_empty) {
                self.users.remove(*record, bytes);
            }
        }
        for gone in &old.0.table_launches {
            let place = all.table_launches.iter().position(|other| Arc::ptr_eq(other, gone));
            place.inspect(|&place| drop(all.table_launches.swap_remove(place)));
        }
        all.table_launches.extend_from_slice(&new.0.table_launches);
        for used in new.0.uses() {
            *self.counts.entry(owner(&used), &used.addresses()) += 1;
            all.add(used);
        }
        for used in old.0.uses() {
            let (owner, addresses) = (owner(&used), used.addresses());
            let count = self.counts.entry(owner, &addresses);
            *count -= 1;
            if *count == 0 {
                self.counts.remove(owner, &addresses);
                all.remove(used, self.counts.overlapping(owner, addresses).map(|(kept, _)| kept));
            }
        }
    }

    fn add_user(&mut self, claim: &Claim, place: usize) {
        self.users.entry(claim.record, &claim.bytes)[claim.access as usize].insert(place);
    }
}

/// The claims that `other` lacks.
fn missing<'a>(claims: &'a [Claim], other: &'a [Claim]) -> impl Iterator<Item = &'a Claim> {
    claims.iter().filter(|claim| other.binary_search(claim).is_err())
}
