//! What each node of a hand-built graph uses and follows, so that changing one can't make a race.

use std::collections::{HashMap, HashSet};

use super::{Hazards, Node, Task};
use crate::error::{CudaResult, refuse};
use crate::kernel::LaunchOptions;
use crate::order::Footprint;

/// Each node comes after those that it depends on.
#[derive(Clone, Default)]
pub(super) struct Plan {
    entries: Vec<Entry>,
    places: HashMap<Node, usize>,
}

#[derive(Clone)]
struct Entry {
    node: Node,
    after: Vec<Node>,
    options: LaunchOptions,
    footprint: Footprint,
}

impl Plan {
    pub(super) fn push(&mut self, node: Node, after: Vec<Node>, task: Task) {
        self.places.insert(node, self.entries.len());
        self.entries.push(Entry {
            node,
            after,
            options: task.options(),
            footprint: task.footprint,
        });
    }

    /// The number of one of its nodes, in the order that they were added.
    pub(super) fn place(&self, node: Node) -> usize {
        self.places[&node]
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
        self.entries.iter().for_each(|entry| all.absorb(&entry.footprint));
        all
    }

    /// Refuses a launch whose options differ from the node's: the driver would keep the old ones.
    pub(super) fn ensure_same_options(&self, node: Node, task: &Task) -> CudaResult<()> {
        if task.kind() == node.kind() && task.options() != self.entries[self.place(node)].options {
            refuse!(
                InvalidValue,
                "a node keeps its cluster and whether it is cooperative: update the graph"
            );
        }
        Ok(())
    }

    /// Refuses new uses for `node` that conflict with a node that no path orders it with.
    pub(super) fn ensure_ordered(&self, node: Node, footprint: &Footprint) -> CudaResult<()> {
        let (earlier, later) = self.entries.split_at(self.place(node) + 1);
        let (mut ancestors, mut descendants) = (HashSet::from([node]), HashSet::from([node]));
        let mut beside = Vec::new();
        for entry in earlier.iter().rev() {
            match ancestors.contains(&entry.node) {
                true => ancestors.extend(&entry.after),
                false => beside.push(entry),
            }
        }
        for entry in later {
            match entry.after.iter().any(|other| descendants.contains(other)) {
                true => _ = descendants.insert(entry.node),
                false => beside.push(entry),
            }
        }
        let mut ours = Hazards::default();
        ours.note(footprint.uses(), 0, 0);
        let races = |entry: &&Entry| !ours.conflicts(entry.footprint.uses()).is_empty();
        if let Some(rival) = beside.into_iter().find(races) {
            refuse!(
                InvalidValue,
                "node {} would race with node {}: they share memory that one writes, and no path \
                 joins them",
                self.place(node),
                self.place(rival.node)
            );
        }
        Ok(())
    }

    pub(super) fn replace(&mut self, node: Node, footprint: Footprint) {
        let place = self.place(node);
        self.entries[place].footprint = footprint;
    }
}
