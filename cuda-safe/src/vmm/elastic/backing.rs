//! Putting handles behind a space's addresses, and taking them away.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::bank::Account;
use super::departures::Departures;
use super::runs::Runs;
use crate::context::Context;
use crate::error::{CudaResult, call};
use crate::stream::{Access, Point, Resource, Stream, Use};
use crate::vmm::grants::Grants;
use crate::vmm::physical::{Physical, PhysicalOptions};
use crate::vmm::range::{Leaving, Patience, Place, Reservation};

/// The driver's cost follows the number of handles, and a shrink can't split one.
pub(super) fn largest_handle(page: usize) -> usize {
    (64_usize << 20).next_multiple_of(page)
}

/// The handles that are mapped in a range and wanted there.
pub(super) struct Backing {
    context: Context,
    reservation: Arc<Reservation>,
    account: Option<Arc<Account>>,
    live: BTreeMap<usize, Piece>,
    departures: Departures,
    /// The stream that clears a tenant's pages. It waits for this space's work, so no other uses it.
    wiper: Option<Stream>,
    bytes: usize,
}

pub(super) struct Piece {
    pub(super) physical: Arc<Physical>,
    /// There is none if mapping it failed.
    place: Option<Place>,
}

/// What one call to [`Backing::add`] has done so far.
#[derive(Default)]
struct Step {
    pieces: BTreeMap<usize, Piece>,
    /// The bytes that were not this space's before.
    foreign: Runs,
    /// The work of those who had the pieces before.
    inherited: Vec<Point>,
}

impl Backing {
    pub(super) fn new(
        context: &Context,
        reservation: &Arc<Reservation>,
        account: Option<Arc<Account>>,
    ) -> Self {
        let (context, reservation) = (context.clone(), Arc::clone(reservation));
        let (departures, live) = (Departures::new(&reservation), BTreeMap::new());
        Self { context, reservation, account, live, departures, wiper: None, bytes: 0 }
    }

    /// The size of all its handles.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address and the size of each handle.
    pub(super) fn handles(&self) -> impl Iterator<Item = (u64, usize)> {
        self.live
            .iter()
            .map(|(&at, piece)| (self.reservation.address + at as u64, piece.physical.bytes))
    }

    /// Backs whole pages that have no memory, or nothing at all. A handle that is revived may reach
    /// beyond them.
    pub(super) fn add(
        &mut self,
        range: Range<usize>,
        (owner, grants): (&Arc<dyn Resource>, &Grants),
        patience: Patience,
    ) -> CudaResult<()> {
        self.account.iter().try_for_each(|account| account.charge(range.len()))?;
        let mut step = Step::default();
        let outcome = self
            .map(&mut step, range.clone(), grants, patience)
            .and_then(|()| self.wipe(&step, owner));
        if outcome.is_ok() {
            self.bytes += step.pieces.values().map(|piece| piece.physical.bytes).sum::<usize>();
            self.live.extend(step.pieces);
        } else {
            // These may lack their access, or hold another tenant's bytes: they are never revived.
            step.inherited.extend(owner.record().pending(Access::Write));
            self.retire(step.pieces, range.len(), step.inherited, false);
        }
        outcome
    }

    fn map(
        &self,
        step: &mut Step,
        range: Range<usize>,
        grants: &Grants,
        patience: Patience,
    ) -> CudaResult<()> {
        let mut at = range.start;
        while at < range.end {
            let revived = self.reservation.revive(at, |receipt| match &self.account {
                Some(account) => account.bank.take_back(receipt, at).is_some(),
                None => true,
            });
            let is_new = revived.is_none();
            let piece = match revived {
                Some((place, physical)) => Piece { physical, place: Some(place) },
                None => {
                    Piece { physical: self.obtain(range.end - at, step, patience)?, place: None }
                }
            };
            let piece = step.pieces.entry(at).or_insert(piece);
            let (address, bytes) = (self.reservation.address + at as u64, piece.physical.bytes);
            if is_new {
                piece.place = Some(self.reservation.map(at, &piece.physical, patience)?);
                step.foreign.insert(at..at + bytes);
            }
            grants.extend_to(&self.context, address, bytes, is_new)?;
            at += bytes;
        }
        Ok(())
    }

    /// A handle of at most `room` bytes.
    fn obtain(
        &self,
        room: usize,
        step: &mut Step,
        patience: Patience,
    ) -> CudaResult<Arc<Physical>> {
        let create = |bytes| {
            let attempt = || Physical::create(&self.context, bytes, PhysicalOptions::new());
            match patience {
                Patience::MayWait => self.context.allocate(bytes, "physical memory", attempt),
                Patience::None => attempt(),
            }
        };
        let Some(Account { bank, .. }) = self.account.as_deref() else {
            return create(room.min(largest_handle(self.reservation.page))).map(Arc::new);
        };
        let (physical, after) = bank.take(|| create(bank.page))?;
        step.inherited.extend(after.into_iter().filter(|point| !point.has_ended()));
        Ok(physical)
    }

    /// Puts the owner's later work behind the former owners', and clears what they left.
    fn wipe(&mut self, step: &Step, owner: &Arc<dyn Resource>) -> CudaResult<()> {
        // With no other account, the former owner had the same record.
        if !self.account.as_ref().is_some_and(|account| account.is_tenant) {
            return Ok(());
        }
        let stream = self.wiper.take().map_or_else(|| Stream::new(&self.context), Ok)?;
        let stream = self.wiper.insert(stream);
        stream.follow(&step.inherited)?;
        step.foreign.iter().try_for_each(|run| {
            let (address, words) = (self.reservation.address + run.start as u64, run.len() / 4);
            // SAFETY: the run is mapped, and the stream is behind all who have used its pages.
            stream.submit(iter::once(Use::whole(owner, Access::Write)), |driver| unsafe {
                call!(driver.cuMemsetD32Async(address, 0, words, stream.as_raw()))
            })
        })
    }

    /// Lets go of the handles that start within `range`, once `uses` have ended.
    pub(super) fn remove(&mut self, range: Range<usize>, uses: Vec<Point>) {
        // `collect` would compile a sort for what is in order already.
        let mut pieces = BTreeMap::new();
        pieces.extend(self.live.extract_if(range, |_, _| true));
        let bytes = pieces.values().map(|piece| piece.physical.bytes).sum();
        self.bytes -= bytes;
        if bytes > 0 {
            self.retire(pieces, bytes, uses, true);
        }
    }

    fn retire(
        &self,
        pieces: BTreeMap<usize, Piece>,
        charged: usize,
        uses: Vec<Point>,
        revivable: bool,
    ) {
        let places: Vec<_> = pieces.values().filter_map(|piece| piece.place).collect();
        let receipt =
            self.account.as_ref().map_or(0, |account| account.refund(charged, pieces, &uses));
        let leaving = Leaving { after: uses, receipt: revivable.then_some(receipt) };
        // SAFETY: our callers have made the places unusable, and `uses` is all their work.
        unsafe { self.departures.add(&self.context, places, leaving) };
    }
}
