//! A range of addresses with one record, whatever is behind it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;
use rangemap::RangeSet;

use super::backing::{Backing, largest_handle};
use super::bank::Account;
use crate::context::Context;
use crate::context::Patience;
use crate::device::Device;
use crate::error::{CudaResult, refuse};
use crate::memory::{Span, View};
use crate::order::{Located, Record, Resource, Use, refuse_in_capture};
use crate::runtime::{ensure_usable, when_allowed};
use crate::util::lock;
use crate::vmm::grants::Grants;
use crate::vmm::{MemoryAccess, VirtualAddressRange};

pub(super) struct Space {
    range: VirtualAddressRange,
    /// Memory comes and goes in multiples of this.
    pub(super) page: usize,
    pub(super) largest_handle: usize,
    /// Whether new memory is cleared, by work that can't be captured.
    wiped: bool,
    record: Record,
    grants: Grants,
    /// Held across driver calls, and before any turn.
    backing: Mutex<Backing>,
    /// The size of its handles, as of the last change that is complete.
    physical: AtomicUsize,
    /// The bytes that replays may use. Only the owner changes them.
    pub(super) usable: Mutex<RangeSet<usize>>,
    pub(super) asleep: AtomicBool,
}

/// A space, and the same in the form that views borrow.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) space: Arc<Space>,
    pub(super) resource: Arc<dyn Resource>,
}

impl Owner {
    /// Reserves at least `bytes`. Its pages come from the account's bank, or else from the driver.
    pub(super) fn new(
        context: &Context,
        bytes: usize,
        account: Option<Arc<Account>>,
    ) -> CudaResult<Self> {
        let (device, bank) = (context.device(), account.as_ref().map(|account| &account.bank));
        let page = bank.map_or_else(|| context.raw().page(), |bank| Ok(bank.page))?;
        let Some(bytes) =
            bytes.max(1).checked_next_multiple_of(page).filter(|&all| all <= isize::MAX as usize)
        else {
            refuse!(InvalidValue, "{bytes} bytes are more than an address space holds");
        };
        let range = VirtualAddressRange::reserve(context, bytes)?;
        let space = Arc::new(Space {
            page,
            largest_handle: if bank.is_some() { page } else { largest_handle(page) },
            wiped: account.as_ref().is_some_and(|account| account.is_tenant),
            record: Record::default(),
            grants: Grants::default(),
            backing: Mutex::new(Backing::new(context, &range.reservation, account)),
            physical: AtomicUsize::new(0),
            usable: Mutex::default(),
            asleep: AtomicBool::new(false),
            range,
        });
        let resource: Arc<dyn Resource> = space.clone();
        space.grants.change(context, &resource, [], &device, MemoryAccess::ReadWrite)?;
        Ok(Self { space, resource })
    }

    /// Backs the pages that `choose` picks, given the size of the handles that there are.
    pub(super) fn back(
        &self,
        patience: Patience,
        choose: impl FnOnce(usize) -> Range<usize>,
    ) -> CudaResult<()> {
        let space = &*self.space;
        let mut backing = lock(&space.backing);
        let range = choose(backing.bytes());
        if !range.is_empty() {
            space.context().ensure_fits(range.len(), "physical memory")?;
            backing.add(range, (&self.resource, &space.grants), patience).inspect_err(|error| {
                // The pages that it had gathered may be all that the card had.
                if error.is_shortage() && patience == Patience::MayWait {
                    _ = space.context().trim();
                }
            })?;
            space.physical.store(backing.bytes(), SeqCst);
        }
        Ok(())
    }

    pub(super) fn set_peer_access(&self, peer: &Device, access: MemoryAccess) -> CudaResult<()> {
        ensure_usable()?;
        if *peer == self.space.context().device() {
            refuse!(
                InvalidDevice,
                "device {} owns this memory, and only other devices' access can be set",
                peer.ordinal()
            );
        }
        let backing = lock(&self.space.backing);
        self.space.grants.change(
            self.space.context(),
            &self.resource,
            backing.handles(),
            peer,
            access,
        )
    }

    /// The caller knows that there is memory behind these bytes, for as long as it lends the view.
    pub(super) fn view<T: Pod>(&self, bytes: Range<usize>) -> CudaResult<View<'_, T>> {
        let address = self.space.address() + bytes.start as CUdeviceptr;
        View::<u8>::borrowing(Span::new(&self.resource, address, bytes.len())).into_cast()
    }
}

impl Space {
    #[inline]
    pub(super) fn address(&self) -> CUdeviceptr {
        self.range.as_raw()
    }

    pub(super) fn capacity(&self) -> usize {
        self.range.size()
    }

    #[inline]
    pub(super) fn physical_bytes(&self) -> usize {
        self.physical.load(SeqCst)
    }

    /// Comes before every change.
    #[inline]
    pub(super) fn ensure_changeable(&self) -> CudaResult<()> {
        ensure_usable().and_then(|()| self.ensure_awake())?;
        if self.wiped { refuse_in_capture("resizing a tenant's buffer") } else { Ok(()) }
    }

    #[inline]
    pub(super) fn ensure_awake(&self) -> CudaResult<()> {
        if self.asleep.load(SeqCst) {
            refuse!(IllegalState, "the memory at {:#x} is asleep: wake it first", self.address());
        }
        Ok(())
    }

    /// Retires the handles that start within `range`, of which nothing is usable any more.
    pub(super) fn release(&self, range: Range<usize>) {
        let mut backing = lock(&self.backing);
        backing.remove(range.clone(), || self.record.pending(range));
        self.physical.store(backing.bytes(), SeqCst);
    }
}

impl Resource for Space {
    fn context(&self) -> &Context {
        &self.range.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, self.address())
    }

    fn admit(&self, context: &Context, used: &Use<'_>) -> CudaResult<Located<'_>> {
        self.ensure_awake()?;
        self.grants.admit(&context.device(), used.access)?;
        if used.is_stored {
            self.ensure_backed(used.address, used.bytes)?;
        }
        Ok(self.record())
    }
}

impl Space {
    /// Refuses bytes that are not all usable.
    pub(super) fn ensure_backed(&self, address: CUdeviceptr, bytes: usize) -> CudaResult<()> {
        let start = (address - self.address()) as usize;
        let usable = lock(&self.usable);
        if let Some(Range { start: hole, .. }) = usable.gaps(&(start..start + bytes)).next() {
            let (base, has) = (self.address(), usable.iter().map(|run| run.len()).sum::<usize>());
            refuse!(
                NotMapped,
                "{bytes} bytes at offset {start} of the range at {base:#x} are needed, but offset \
                 {hole} has no memory behind it: the range now has {has} bytes"
            );
        }
        Ok(())
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        let none = Backing::new(self.context(), &self.range.reservation, None);
        let backing = self.backing.get_mut().unwrap_or_else(|poison| poison.into_inner());
        let (mut backing, uses) = (std::mem::replace(backing, none), self.record.last_uses());
        when_allowed(move || backing.remove(Record::ALL, || uses));
    }
}
