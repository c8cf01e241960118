//! Putting handles behind a space's addresses, and taking them away.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::bank::{Account, Withdrawal};
use crate::context::{Context, Cost, Patience, Release};
use crate::error::{CudaResult, call};
use crate::order::{Access, Op, Pending, Record, Resource, Use};
use crate::stream::Stream;
use crate::vmm::grants::Grants;
use crate::vmm::physical::{Physical, PhysicalOptions};
use crate::vmm::range::{Leaving, Place, Reservation};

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
    foreign: RangeSet<usize>,
}

impl Backing {
    pub(super) fn new(
        context: &Context,
        reservation: &Arc<Reservation>,
        account: Option<Arc<Account>>,
    ) -> Self {
        let (context, reservation) = (context.clone(), Arc::clone(reservation));
        Self { context, reservation, account, live: BTreeMap::new(), wiper: None, bytes: 0 }
    }

    /// The size of all its handles.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Each handle, and its address.
    pub(super) fn handles(&self) -> impl Iterator<Item = (u64, &Physical)> {
        self.live
            .iter()
            .map(|(&at, piece)| (self.reservation.address + at as u64, &*piece.physical))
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
        let (mut step, (record, _)) = (Step::default(), owner.record());
        let outcome = self
            .map(&mut step, range.clone(), (record, grants), patience)
            .and_then(|()| self.wipe(&step, owner));
        if outcome.is_ok() {
            self.bytes += step.pieces.values().map(|piece| piece.physical.bytes).sum::<usize>();
            self.live.extend(step.pieces);
        } else {
            // These may lack their access, or hold another tenant's bytes: they are never revived.
            let uses = record.pending(range.start..usize::MAX);
            self.retire(step.pieces, range.len(), uses, false);
        }
        outcome
    }

    fn map(
        &self,
        step: &mut Step,
        range: Range<usize>,
        (record, grants): (&Record, &Grants),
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
                    let (physical, former_work) = self.obtain(range.end - at, patience)?;
                    record.inherit(at..at + physical.bytes, &former_work);
                    Piece { physical, place: None }
                }
            };
            let piece = step.pieces.entry(at).or_insert(piece);
            let (address, bytes) = (self.reservation.address + at as u64, piece.physical.bytes);
            if is_new {
                piece.place = Some(self.reservation.map(at, &piece.physical, patience)?);
                step.foreign.insert(at..at + bytes);
            }
            grants.extend_to(&self.context, address, &piece.physical, is_new)?;
            at += bytes;
        }
        Ok(())
    }

    /// A handle of at most `room` bytes.
    fn obtain(&self, room: usize, patience: Patience) -> CudaResult<Withdrawal> {
        let create = |bytes| {
            let attempt = || Physical::create(&self.context, bytes, PhysicalOptions::new());
            match patience {
                Patience::MayWait => self.context.allocate(bytes, "physical memory", attempt),
                Patience::None => attempt(),
            }
        };
        let Some(Account { bank, .. }) = self.account.as_deref() else {
            let physical = create(room.min(largest_handle(self.reservation.page)))?;
            return Ok((Arc::new(physical), Pending::default()));
        };
        bank.take(|| create(bank.page))
    }

    /// Clears what other tenants left in the pages, after their work.
    fn wipe(&mut self, step: &Step, owner: &Arc<dyn Resource>) -> CudaResult<()> {
        if !self.account.as_ref().is_some_and(|account| account.is_tenant) {
            return Ok(());
        }
        let stream = self.wiper.take().map_or_else(|| Stream::new(&self.context), Ok)?;
        let stream = self.wiper.insert(stream);
        step.foreign.iter().try_for_each(|run| {
            let (address, words) = (self.reservation.address + run.start as u64, run.len() / 4);
            let used = Use::new(owner, Access::Write, (address, run.len()));
            // SAFETY: the run is mapped, and the stream is behind all who have used its pages.
            stream.submit(Op::Plain, iter::once(used), |driver| unsafe {
                call!(driver.cuMemsetD32Async(address, 0, words, stream.as_raw()))
            })
        })
    }

    /// Lets go of the handles that start within `range`, once their `uses` have ended.
    pub(super) fn remove(&mut self, range: Range<usize>, uses: impl FnOnce() -> Pending) {
        let pieces: BTreeMap<_, _> = self.live.extract_if(range, |_, _| true).collect();
        let bytes = pieces.values().map(|piece| piece.physical.bytes).sum();
        self.bytes -= bytes;
        if bytes > 0 {
            self.retire(pieces, bytes, uses(), true);
        }
    }

    fn retire(
        &self,
        pieces: BTreeMap<usize, Piece>,
        charged: usize,
        uses: Pending,
        revivable: bool,
    ) {
        let places: Vec<_> = pieces.values().filter_map(|piece| piece.place).collect();
        let receipt =
            self.account.as_ref().map_or(0, |account| account.refund(charged, pieces, &uses));
        let reservation = Arc::clone(&self.reservation);
        reservation
            .leave(&places, Leaving { after: uses.clone(), receipt: revivable.then_some(receipt) });
        // SAFETY: our callers have made the places unusable, and `uses` is all their work. A place
        // that has been revived since names nothing.
        let unmap = move |driver: &_| unsafe {
            places.iter().try_for_each(|&place| reservation.unmap(driver, place))
        };
        self.context.retire(uses, Release::new(Cost::Nothing, unmap));
    }
}
