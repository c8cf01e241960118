//! All that some stored work uses, kept alive, so that queuing it later is one use of all of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, Driver};

use super::event::RawEvent;
use super::{Access, Resource, Stream, Use};
use crate::context::Context;
use crate::error::{CudaResult, call};

#[derive(Clone, Default)]
pub(crate) struct Footprint {
    held: Vec<Held>,
    /// The place in `held` of each resource, by its address.
    places: HashMap<usize, usize>,
    /// Events from outside, which the work waits for each time.
    pub(super) awaited: Vec<Arc<RawEvent>>,
    /// Events that the work records.
    pub(super) recorded: Vec<Arc<RawEvent>>,
}

#[derive(Clone)]
struct Held {
    resource: Arc<dyn Resource>,
    access: Access,
    /// The (address, bytes) that are used, if the resource can take them away.
    runs: HashSet<(CUdeviceptr, usize)>,
}

impl Footprint {
    pub(crate) fn add(&mut self, used: Use<'_>) {
        let held = self.hold(used.resource, used.access);
        if used.bytes > 0 && used.resource.is_revocable() {
            held.runs.insert((used.address, used.bytes));
        }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        for Held { resource, access, runs } in &other.held {
            self.hold(resource, *access).runs.extend(runs);
        }
        self.awaited.extend_from_slice(&other.awaited);
        self.recorded.extend_from_slice(&other.recorded);
    }

    fn hold(&mut self, resource: &Arc<dyn Resource>, access: Access) -> &mut Held {
        let place = *self.places.entry(Arc::as_ptr(resource).addr()).or_insert(self.held.len());
        if place == self.held.len() {
            self.held.push(Held { resource: Arc::clone(resource), access, runs: HashSet::new() });
        }
        let held = &mut self.held[place];
        held.access = held.access.max(access);
        held
    }

    /// One use for each resource.
    pub(crate) fn uses(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        self.held.iter().map(|held| Use::whole(&held.resource, held.access))
    }

    /// Refuses work that `context` may not do now.
    pub(crate) fn admit(&self, context: &Context) -> CudaResult<()> {
        self.uses().try_for_each(|used| used.resource.admit(context, used.access).map(drop))
    }

    /// No borrow shows that the memory is still there, so this asks.
    pub(crate) fn confirm(&self, context: &Context) -> CudaResult<()> {
        for held in self.held.iter().filter(|held| !held.runs.is_empty()) {
            held.resource.admit(context, held.access)?;
            held.runs.iter().try_for_each(|&(at, bytes)| held.resource.ensure_backed(at, bytes))?;
        }
        Ok(())
    }
}

impl<'a> FromIterator<Use<'a>> for Footprint {
    fn from_iter<I: IntoIterator<Item = Use<'a>>>(uses: I) -> Self {
        let mut footprint = Self::default();
        uses.into_iter().for_each(|used| footprint.add(used));
        footprint
    }
}

impl Stream {
    /// [`submit`](Self::submit) for stored work, and perhaps one more use.
    pub(crate) fn submit_stored(
        &self,
        footprint: &Footprint,
        also: Option<Use<'_>>,
        work: impl FnOnce(&Driver) -> CudaResult<()>,
    ) -> CudaResult<()> {
        super::capture::if_capturing(|capture| {
            capture.footprint.absorb(footprint);
            Ok(())
        })?;
        self.submit(also.into_iter().chain(footprint.uses()), |driver| {
            // Whoever takes memory away says so first and reads its record second. We go the other
            // way round, so either we are refused here or they wait for us.
            footprint.confirm(self.context())?;
            for event in &footprint.awaited {
                // SAFETY: the event and the stream are alive.
                unsafe { call!(driver.cuStreamWaitEvent(self.as_raw(), event.as_raw(), 0)) }?;
            }
            work(driver)
        })
    }
}
