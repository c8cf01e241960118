//! What a test asks of the simulator: verdicts, counts and injected failures.

use std::mem::take;

use cuda_sys::{CUresult, Driver};

use crate::entry::{Trigger, lock};
use crate::memory::{Kind, VmmUsage};
use crate::state::Id;

/// Takes the reports of broken rules: the first 1,000 since it was last called.
///
/// Queued work is judged when it runs, so call [`finish`] first.
pub fn violations() -> Vec<String> {
    take(&mut lock().referee.violations)
}

/// Runs all queued work and waits for its host functions, as if every context had been
/// synchronised.
pub fn finish() {
    let mut state = lock();
    while !state.queues.is_empty() {
        if !state.run_oldest() {
            state.pause();
        }
    }
}

/// Describes everything that has been created and not released.
///
/// Memory whose free is queued counts as released. So does what belongs to a faulted context,
/// since the driver refuses to release it.
pub fn leaks() -> Vec<String> {
    let state = lock();
    let healthy = |context: &Id| !state.faults.contains_key(context);
    let mut leaks = Vec::new();
    for (id, context) in &state.contexts {
        let leak = format!("context {id} of device {}", context.device);
        leaks.extend(std::iter::repeat_n(leak, context.retains));
    }
    let streams = state.streams.iter().filter(|(_, stream)| !stream.legacy);
    let owned = (streams.map(|(id, stream)| ("stream", id, stream.context)))
        .chain(state.events.iter().map(|(id, event)| ("event", id, event.context)))
        .chain(state.modules.iter().map(|(id, module)| ("module", id, module.context)));
    leaks.extend(owned.filter(|row| healthy(&row.2)).map(|(kind, id, _)| format!("{kind} {id}")));
    for (address, region) in &state.memory.regions {
        let kind = match &region.kind {
            _ if region.freeing => continue,
            Kind::Plain { context } | Kind::Pooled { context, .. } if healthy(context) => {
                "allocation"
            }
            Kind::Pinned(pinned) if healthy(&pinned.context) => {
                if pinned.registered {
                    "registration"
                } else {
                    "pinned block"
                }
            }
            Kind::Managed { context, .. } if healthy(context) => "managed allocation",
            Kind::Mapped { .. } => "mapping",
            _ => continue,
        };
        leaks.push(format!("{kind} of {} bytes at {address:#x}", region.len));
    }
    for (address, len) in &state.memory.reservations {
        leaks.push(format!("reservation of {len} bytes at {address:#x}"));
    }
    leaks.extend(state.libraries.keys().map(|id| format!("library {id}")));
    leaks.extend(state.links.keys().map(|id| format!("link {id}")));
    let pools = state.pools.iter().filter(|(_, pool)| !pool.default && !pool.destroyed);
    leaks.extend(pools.map(|(id, _)| format!("pool {id}")));
    leaks.extend(state.memory.handles.keys().map(|id| format!("physical handle {id}")));
    leaks.extend(state.greens.alive.keys().map(|id| format!("green context {id}")));
    leaks.extend(state.graphs.keys().map(|id| format!("graph {id}")));
    leaks.extend(state.execs.keys().map(|id| format!("graph exec {id}")));
    leaks
}

/// Counts the physical handles and mappings that are alive, to hold bookkeeping against.
pub fn vmm_usage() -> VmmUsage {
    lock().vmm_usage()
}

/// How many driver calls there have been, on all threads and failed ones included.
/// `cuGetErrorName` and `cuGetErrorString` don't count.
pub fn calls() -> usize {
    lock().calls.total
}

/// How many of the [`calls`] went to one function. The `_v2` of a name may be left off.
///
/// # Panics
///
/// If the table has no such function.
pub fn calls_to(name: &str) -> usize {
    let name = exported(name);
    lock().calls.by_name.get(name).copied().unwrap_or(0)
}

/// Makes the `n`-th of the [`calls`] from now return `status` and do nothing. The next is number 0.
pub fn fail_call(n: usize, status: CUresult) {
    let calls = &mut lock().calls;
    calls.failures.push((Trigger::Number(calls.total.saturating_add(n)), status));
}

/// As [`fail_call`], for that call and every later one, until [`clear_failures`].
pub fn fail_from(n: usize, status: CUresult) {
    let calls = &mut lock().calls;
    calls.failures.push((Trigger::From(calls.total.saturating_add(n)), status));
}

/// Makes the next call of one function return `status` and do nothing. Asking twice fails two
/// calls. The `_v2` of a name may be left off.
///
/// # Panics
///
/// If the table has no such function.
pub fn fail_next(name: &str, status: CUresult) {
    let name = exported(name);
    lock().calls.failures.push((Trigger::Name(name), status));
}

/// Cancels the injected failures, and says whether any of them had not happened yet.
pub fn clear_failures() -> bool {
    let calls = &mut lock().calls;
    let has_begun = |trigger| matches!(trigger, Trigger::From(first) if first < calls.total);
    take(&mut calls.failures).into_iter().any(|(trigger, _)| !has_begun(trigger))
}

/// A misspelt name would count zero calls, and so pass a test that it should fail.
fn exported(name: &str) -> &'static str {
    let mut names = Driver::SYMBOLS.iter().map(|symbol| symbol.name);
    (names.clone().find(|&known| known == name))
        .or_else(|| names.find(|known| known.strip_suffix("_v2") == Some(name)))
        .unwrap_or_else(|| panic!("the driver's table has no function named {name}"))
}
