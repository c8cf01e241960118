//! The rule, held against a model that keeps every use of every byte.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::Access::{Read, Write};
use super::*;

const BYTES: usize = 12;

fn conflicts(history: &History<usize>, bytes: Range<usize>, access: Access) -> Vec<(usize, u64)> {
    let mut steps = BTreeSet::new();
    history.conflicts(&bytes, access, |step| _ = steps.insert((step.lane, step.number)));
    steps.into_iter().collect()
}

fn history(uses: &[(Range<usize>, Access, usize)]) -> History<usize> {
    let mut history = History::within(0..BYTES);
    for (number, (bytes, access, lane)) in (1..).zip(uses) {
        history.note(bytes, *access, (lane, number), |_: &_| true);
    }
    history
}

#[test]
fn a_read_follows_the_last_write_and_a_write_follows_all() {
    let uses = [(Write, 7), (Read, 6), (Write, 5), (Read, 4), (Read, 3), (Read, 4)];
    let history = history(&uses.map(|(access, lane)| (0..BYTES, access, lane)));
    assert_eq!(conflicts(&history, 0..BYTES, Read), [(5, 3)]);
    assert_eq!(conflicts(&history, 2..3, Write), [(3, 5), (4, 6), (5, 3)]);
}

#[test]
fn only_uses_of_the_same_bytes_conflict() {
    let history = history(&[(0..4, Write, 1), (4..8, Write, 2)]);
    assert_eq!(conflicts(&history, 0..4, Write), [(1, 1)]);
    assert_eq!(conflicts(&history, 3..5, Read), [(1, 1), (2, 2)]);
    assert_eq!(conflicts(&history, 8..BYTES, Write), []);
    assert_eq!(conflicts(&history, 2..2, Write), []);
}

#[test]
fn a_whole_write_merges_the_parts() {
    let history = history(&[(0..4, Write, 1), (4..8, Read, 2), (0..BYTES, Write, 3)]);
    assert_eq!((conflicts(&history, 0..8, Write), history.parts.len()), (vec![(3, 3)], 0));
}

#[test]
fn a_write_that_could_not_wait_leaves_the_earlier_uses() {
    let mut history = history(&[(0..BYTES, Write, 1)]);
    history.note(&(0..BYTES), Write, (&2, 9), |_: &_| false);
    assert_eq!(conflicts(&history, 0..1, Read), [(1, 1), (2, 9)]);
}

#[test]
fn the_number_of_parts_is_bounded() {
    let mut history = History::default();
    for start in (0..1000).map(|index| index * 2) {
        history.note(&(start..start + 1), Write, (&(start % 6), 1), |_: &_| true);
        assert!(history.parts.len() <= 5 * MOST_PARTS);
    }
}

#[test]
fn a_wide_read_merges_one_lane_s_scattered_writes() {
    let mut history = History::default();
    (0..2).for_each(|at| history.note(&(4 * at..4 * at + 1), Write, (&1, at as u64), |_: &_| true));
    history.note(&(0..8), Read, (&1, 2), |_: &_| true);
    assert_eq!((history.parts.len(), conflicts(&history, 0..1, Read)), (1, vec![(1, 1)]));
}

fn any_use() -> impl Strategy<Value = (Range<usize>, Access, usize, bool)> {
    let bytes =
        prop_oneof![Just(0..BYTES), (0..=BYTES, 0..=BYTES).prop_map(|(a, b)| a.min(b)..a.max(b))];
    (bytes, prop_oneof![Just(Read), Just(Write)], 0..4_usize, prop::bool::weighted(0.8))
}

proptest! {
    /// Each step waits for what the history names, unless its waits fail. It then runs no work.
    #[test]
    fn conflicting_uses_are_always_ordered(uses in prop::collection::vec(any_use(), 0..40)) {
        let mut history = History::within(0..BYTES);
        // For each step, all the steps that are sure to run before it.
        let mut before: Vec<BTreeSet<usize>> = Vec::new();
        for (index, (bytes, access, lane, waits)) in uses.iter().enumerate() {
            let named = conflicts(&history, bytes.clone(), *access).into_iter().filter(|_| *waits);
            let in_lane = uses[..index].iter().rposition(|other| other.2 == *lane);
            let direct = named.map(|(_, number)| number as usize).chain(in_lane);
            let all: BTreeSet<_> =
                direct.flat_map(|step| before[step].iter().copied().chain([step])).collect();
            for (earlier, (theirs, their_access, _, ran)) in uses[..index].iter().enumerate() {
                let meet = bytes.start.max(theirs.start) < bytes.end.min(theirs.end);
                let conflict = meet && (*access).max(*their_access) == Write;
                prop_assert!(!(conflict && *waits && *ran) || all.contains(&earlier));
            }
            let follows = |step: &Step<usize>| all.contains(&(step.number as usize));
            if history.renew(bytes, *access, (lane, index as u64)) {
                let others = conflicts(&history, bytes.clone(), *access);
                prop_assert!(others.iter().all(|(other, _)| other == lane));
            } else {
                history.note(bytes, *access, (lane, index as u64), follows);
            }
            before.push(all);
        }
    }
}
