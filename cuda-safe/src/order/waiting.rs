//! Things that wait, on the host, for work to end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Pending, Point, Queue};
use crate::sync::{Mutex, lock};

/// How many streams may be asked in vain by one [`Effort::Some`].
const FEW: usize = if cfg!(test) { 1 } else { 4 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Ask a few streams, and others next time.
    Some,
    /// Ask them all.
    All,
}

/// Each item is filed under the first stream that it waits for, in that stream's order. So one
/// question settles a whole line, and a slow stream holds up only its own.
pub(crate) struct Waiting<T> {
    state: Mutex<State<T>>,
    is_empty: AtomicBool,
}

/// Twice a timeline's id, and one more for the items that wait for other streams too.
type Line = u64;

struct State<T> {
    /// By line, operation and arrival.
    items: BTreeMap<(Line, u64, u64), (Pending, T)>,
    arrivals: u64,
    /// The line to ask next.
    next: Line,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        let state = State { items: BTreeMap::new(), arrivals: 0, next: 0 };
        Self { state: Mutex::new(state), is_empty: AtomicBool::new(true) }
    }
}

impl<T> Waiting<T> {
    pub(crate) fn push(&self, work: Pending, item: T) {
        let (line, number) = match work.points() {
            [] => (0, 0),
            [first, rest @ ..] => (2 * first.lane.id + Line::from(!rest.is_empty()), first.number),
        };
        self.edit(|state| {
            state.arrivals += 1;
            state.items.insert((line, number, state.arrivals), (work, item));
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.is_empty.load(Relaxed)
    }

    /// Takes items whose work has ended. It never waits.
    pub(crate) fn take_ended(&self, effort: Effort) -> Vec<T> {
        let mut ended = Vec::new();
        if self.is_empty() {
            return ended;
        }
        let (start, mut misses) = (lock(&self.state).next, 0);
        for mut lines in [start..Line::MAX, 0..start] {
            while (effort == Effort::All || misses < FEW)
                && let Some((key, first)) = self.first_in(&lines)
            {
                if !first.is_none_or(|point| point.poll()) {
                    (lines.start, misses) = (key.0 + 1, misses + 1);
                    lock(&self.state).next = lines.start;
                } else if let Some((work, item)) = self.edit(|state| state.items.remove(&key)) {
                    match work.poll() {
                        true => ended.push(item),
                        false => self.push(work.points().iter().collect(), item),
                    }
                }
            }
        }
        ended
    }

    /// Takes the items that wait for this stream alone.
    pub(crate) fn take_behind(&self, queue: &Queue) -> Vec<(Pending, T)> {
        if self.is_empty() {
            return Vec::new();
        }
        let line = 2 * queue.timeline.id;
        let keys = (line, 0, 0)..(line + 1, 0, 0);
        self.edit(|state| state.items.extract_if(keys, |_, _| true).map(|(_, all)| all).collect())
    }

    /// All that its items wait for.
    pub(crate) fn work(&self) -> Pending {
        lock(&self.state).items.values().flat_map(|(work, _)| work.points()).collect()
    }

    /// The work of the item that has waited longest, among those that `filter` accepts.
    pub(super) fn oldest(&self, filter: impl Fn(&T) -> bool) -> Option<Pending> {
        let state = lock(&self.state);
        let accepted = state.items.iter().filter(|(_, (_, item))| filter(item));
        accepted.min_by_key(|(key, _)| key.2).map(|(_, (work, _))| work.clone())
    }

    /// Gives up on the items that are left, whose work can't be shown to have ended.
    pub(super) fn leak(&self) {
        let items = self.edit(|state| std::mem::take(&mut state.items));
        items.into_values().for_each(|(_, item)| std::mem::forget(item));
    }

    fn first_in(&self, lines: &std::ops::Range<Line>) -> Option<((Line, u64, u64), Option<Point>)> {
        let state = lock(&self.state);
        let (key, (work, _)) = state.items.range((lines.start, 0, 0)..).next()?;
        lines.contains(&key.0).then(|| (*key, work.points().first().cloned()))
    }

    fn edit<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        self.is_empty.store(state.items.is_empty(), Relaxed);
        result
    }
}

impl<T> Drop for Waiting<T> {
    fn drop(&mut self) {
        self.leak();
    }
}
