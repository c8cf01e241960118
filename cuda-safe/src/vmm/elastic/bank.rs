//! Pages of physical memory that are kept between uses, under a budget.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::backing::Piece;
use crate::context::{Cache, Context, Patience};
use crate::error::{CudaResult, refuse};
use crate::order::{Effort, Pending};
use crate::runtime::ensure_usable;
use crate::util::lock;
use crate::vmm::physical::Physical;

/// How many deposits one withdrawal asks whether their work has ended.
const DEPOSITS_ASKED: usize = 16;

pub(super) struct Bank {
    pub(super) page: usize,
    /// A whole number of pages.
    pub(super) budget: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first, by receipt. None is empty.
    deposits: BTreeMap<u64, Deposit>,
    receipts: u64,
    /// Where the asking goes on, so that a slow stream's deposits don't hide the others.
    next_asked: u64,
    figures: Figures,
}

/// In bytes. No page is made that would put `physical` over the budget.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    /// Charged to accounts.
    pub(super) used: usize,
    pub(super) physical: usize,
    pub(super) peak_physical: usize,
}

/// Pages that were released together, by their former offsets, and the work that may use them.
struct Deposit {
    pages: BTreeMap<usize, Piece>,
    after: Pending,
}

/// One user of a bank. Its figures change under the bank's lock.
pub(super) struct Account {
    pub(super) bank: Arc<Bank>,
    pub(super) name: String,
    /// Whether others share the bank, so that each page must be cleared for it.
    pub(super) is_tenant: bool,
    pub(super) used: AtomicUsize,
    pub(super) peak_used: AtomicUsize,
    closed: AtomicBool,
}

impl State {
    fn withdraw(&mut self, receipt: u64, offset: Option<usize>) -> Option<Withdrawal> {
        let deposit = self.deposits.get_mut(&receipt)?;
        // The last pages are the least likely to be wanted back.
        let offset = offset.or(deposit.pages.last_key_value().map(|(&last, _)| last))?;
        let withdrawal = (deposit.pages.remove(&offset)?.physical, deposit.after.clone());
        if deposit.pages.is_empty() {
            self.deposits.remove(&receipt);
        }
        Some(withdrawal)
    }

    fn find_idle(&mut self) -> Option<u64> {
        let Self { deposits, next_asked, .. } = self;
        let in_turn = deposits.range(*next_asked..).chain(deposits.range(..*next_asked));
        in_turn.take(DEPOSITS_ASKED).find_map(|(&receipt, deposit)| {
            *next_asked = receipt;
            deposit.after.poll().then_some(receipt)
        })
    }

    fn withdraw_oldest(&mut self) -> Option<Withdrawal> {
        self.withdraw(*self.deposits.first_key_value()?.0, None)
    }
}

/// A page, and its former owner's work, which may still be running.
pub(super) type Withdrawal = (Arc<Physical>, Pending);

impl Bank {
    pub(super) fn new(context: &Context, page: usize, budget: usize) -> Arc<Self> {
        context.add_cache(Self { page, budget: budget / page * page, state: Mutex::default() })
    }

    pub(super) fn figures(&self) -> Figures {
        lock(&self.state).figures
    }

    /// A page that has been charged for: an idle one, else a new one, else one still in use.
    pub(super) fn take(
        &self,
        create: impl FnOnce() -> CudaResult<Physical>,
    ) -> CudaResult<Withdrawal> {
        let mut state = lock(&self.state);
        let reused = match state.find_idle() {
            Some(receipt) => state.withdraw(receipt, None),
            None if state.figures.physical == self.budget => state.withdraw_oldest(),
            None => None,
        };
        if let Some(withdrawal) = reused {
            return Ok(withdrawal);
        }
        state.figures.physical += self.page;
        drop(state);
        let (created, mut state) = (create(), lock(&self.state));
        let Figures { physical, peak_physical, .. } = &mut state.figures;
        match created {
            Ok(page) => {
                *peak_physical = (*peak_physical).max(*physical);
                Ok((Arc::new(page), Pending::default()))
            }
            Err(error) => {
                *physical -= self.page;
                error.is_shortage().then(|| state.withdraw_oldest()).flatten().ok_or(error)
            }
        }
    }

    /// Takes back the very page that was deposited from `offset`, if it is still here.
    pub(super) fn take_back(&self, receipt: u64, offset: usize) -> Option<Withdrawal> {
        lock(&self.state).withdraw(receipt, Some(offset))
    }
}

impl Cache for Bank {
    fn trim(&self, context: &Context, patience: Patience) -> CudaResult<()> {
        ensure_usable()?;
        let waiting: Vec<_> =
            lock(&self.state).deposits.iter().map(|(&at, old)| (at, old.after.clone())).collect();
        for (receipt, after) in waiting {
            match patience {
                Patience::MayWait => after.wait()?,
                Patience::None if !after.poll() => continue,
                Patience::None => {}
            }
            let mut state = lock(&self.state);
            let deposit = state.deposits.remove(&receipt);
            state.figures.physical -= deposit.as_ref().map_or(0, |old| old.pages.len() * self.page);
            drop(state);
        }
        // Their retired mappings hold them too.
        context.collect(Effort::All);
        Ok(())
    }
}

impl Account {
    pub(super) fn new(bank: &Arc<Bank>, name: &str, is_tenant: bool) -> Arc<Self> {
        let (used, peak_used, closed) = Default::default();
        Arc::new(Self {
            bank: Arc::clone(bank),
            name: name.into(),
            is_tenant,
            used,
            peak_used,
            closed,
        })
    }

    /// Gives the right to [take](Bank::take) `bytes` of pages.
    pub(super) fn charge(&self, bytes: usize) -> CudaResult<()> {
        let (Self { name, bank, .. }, mut state) = (self, lock(&self.bank.state));
        let (used, own) = (state.figures.used, self.used.load(Relaxed));
        if self.closed.load(Relaxed) {
            refuse!(IllegalState, "the tenant {name:?} has been unregistered");
        }
        let (budget, left) = (bank.budget, bank.budget - used);
        if bytes > left {
            refuse!(
                OutOfMemory,
                "the tenant {name:?} needs {bytes} more bytes, and the pool's budget of {budget} \
                 has only {left} left: this tenant holds {own}, and the others {}",
                used - own
            );
        }
        state.figures.used += bytes;
        self.used.store(own + bytes, Relaxed);
        self.peak_used.fetch_max(own + bytes, Relaxed);
        Ok(())
    }

    /// Gives up the right to `bytes`, and the `pages` of them that were taken, by offset. The
    /// receipt is for [`Bank::take_back`].
    pub(super) fn refund(
        &self,
        bytes: usize,
        pages: BTreeMap<usize, Piece>,
        after: &Pending,
    ) -> u64 {
        let mut state = lock(&self.bank.state);
        state.figures.used -= bytes;
        self.used.fetch_sub(bytes, Relaxed);
        state.receipts += 1;
        let receipt = state.receipts;
        if !pages.is_empty() {
            state.deposits.insert(receipt, Deposit { pages, after: after.clone() });
        }
        receipt
    }

    /// Refuses all later charges, unless it still has memory.
    pub(super) fn close(&self) -> CudaResult<()> {
        let _state = lock(&self.bank.state);
        match self.used.load(Relaxed) {
            0 => self.closed.store(true, Relaxed),
            bytes => refuse!(
                IllegalState,
                "the tenant {:?} still has {bytes} bytes: drop its buffers and their graphs first",
                self.name
            ),
        }
        Ok(())
    }
}
