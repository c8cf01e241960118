//! Everything that the simulated driver knows.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use cuda_sys::CUresult;

use crate::Simulator;
use crate::capture::Capture;
use crate::context::Context;
use crate::device::Device;
use crate::entry::Calls;
use crate::event::Event;
use crate::graph::{Exec, Graph, UserObject};
use crate::green::Greens;
use crate::kernel::{Body, Function, Library, Link, Module};
use crate::memory::{Memory, Pool};
use crate::status::{INVALID_HANDLE, Status};
use crate::stream::Stream;
use crate::work::{Clock, HostCalls, Queues};

/// A loop that goes wrong on every turn must not fill the host's memory with reports.
const MOST_VIOLATIONS: usize = 1000;

/// A handle of any kind. None is given out twice, so a stale one is always recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub usize);

impl Id {
    pub const NULL: Self = Self(0);

    pub fn raw<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.0)
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Default)]
pub struct State {
    pub machine: Simulator,
    pub initialised: bool,
    pub calls: Calls,
    pub referee: Referee,
    handles: usize,
    pub devices: Vec<Device>,
    pub contexts: BTreeMap<Id, Context>,
    pub greens: Greens,
    /// Each thread's contexts, the current one last.
    pub stacks: BTreeMap<u64, Vec<Id>>,
    /// The contexts that have faulted. Nothing takes one off the list.
    pub faults: BTreeMap<Id, CUresult>,
    pub streams: BTreeMap<Id, Stream>,
    /// For each context, the work of its streams that have been destroyed.
    pub destroyed_work: BTreeMap<Id, Clock>,
    pub events: BTreeMap<Id, Event>,
    pub queues: Queues,
    pub host: HostCalls,
    pub memory: Memory,
    pub pools: BTreeMap<Id, Pool>,
    pub modules: BTreeMap<Id, Module>,
    pub functions: BTreeMap<Id, Function>,
    pub libraries: BTreeMap<Id, Library>,
    pub links: BTreeMap<Id, Link>,
    pub bodies: BTreeMap<String, Body>,
    /// By the handle that its graph will have.
    pub captures: BTreeMap<Id, Capture>,
    pub graphs: BTreeMap<Id, Graph>,
    /// The graph of each node, and its index there.
    pub nodes: BTreeMap<Id, (Id, usize)>,
    pub execs: BTreeMap<Id, Exec>,
    /// Those that the caller still has a reference to.
    pub user_objects: BTreeMap<Id, Arc<UserObject>>,
}

impl State {
    pub fn new_id(&mut self) -> Id {
        self.handles += 1;
        Id(0x1000 + self.handles * 0x10)
    }
}

#[derive(Default)]
pub struct Referee {
    /// The driver call in progress.
    pub call: &'static str,
    pub violations: Vec<String>,
}

impl Referee {
    pub fn report(&mut self, violation: String) {
        if self.violations.len() < MOST_VIOLATIONS {
            eprintln!("simulator: {violation}");
            self.violations.push(violation);
        }
    }

    /// Reports the call in progress, and fails it.
    pub fn refuse<T>(&mut self, status: CUresult, problem: impl Display) -> Status<T> {
        self.report(format!("{}: {problem}", self.call));
        Err(status)
    }

    pub fn find<'a, T>(
        &mut self,
        objects: &'a mut BTreeMap<Id, T>,
        kind: &str,
        id: Id,
    ) -> Status<&'a mut T> {
        match objects.get_mut(&id) {
            Some(object) => Ok(object),
            None => self.refuse(INVALID_HANDLE, format!("{kind} {id} is destroyed or unknown")),
        }
    }
}
