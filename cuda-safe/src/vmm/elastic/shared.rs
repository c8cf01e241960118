//! Several tenants under one budget of physical memory.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::VirtualBuffer;
use super::bank::{Account, Bank};
use crate::context::{Cache, Context, Patience};
use crate::error::{CudaResult, refuse};
use crate::runtime::ensure_usable;
use crate::util::lock;
use crate::vmm::some_pages;

/// A budget of a GPU's memory that named [`Tenant`]s, such as models, share page by page: a cheap
/// handle to clone and use from any thread.
///
/// A page that one tenant gives up goes to the next that needs one, with no wait on the host. It is
/// cleared on the way, after the first one's work and before the second's.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::SharedMemoryPool;
/// # fn run(ctx: &Context) -> CudaResult<()> {
/// let pool = SharedMemoryPool::new(ctx, 40 << 30)?;
/// let (small, large) = (pool.register("small")?, pool.register("large")?);
/// let weights = small.allocate::<u16>(1 << 30)?;
/// let mut cache = large.buffer::<u16>(1 << 34)?;
/// cache.resize(1 << 20)?; // takes a page from the budget
/// drop(weights); // gives these back
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SharedMemoryPool {
    bank: Arc<Bank>,
    /// Sorted by name.
    tenants: Arc<Mutex<Vec<Tenant>>>,
    context: Context,
}

/// One user of a [`SharedMemoryPool`]: a cheap handle to clone and share.
#[derive(Clone)]
pub struct Tenant {
    account: Arc<Account>,
    context: Context,
}

/// The bytes of a [`SharedMemoryPool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedPoolUsage {
    /// The most that it takes from the driver.
    pub budget: usize,
    /// In the tenants' buffers.
    pub used: usize,
    /// Given up by tenants, and kept for the next.
    pub cached: usize,
    /// The most that it has had from the driver.
    pub peak_physical: usize,
}

/// The bytes of one [`Tenant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantUsage {
    /// In its buffers, counting whole pages and those that are mapped ahead.
    pub used: usize,
    /// The most that `used` has been.
    pub peak_used: usize,
}

impl SharedMemoryPool {
    /// A pool that takes at most `budget` bytes from the driver, as they are needed, in the
    /// device's smallest pages.
    pub fn new(context: &Context, budget: usize) -> CudaResult<Self> {
        Self::with_page_size(context, budget, context.raw().page()?)
    }

    /// As [`new`](Self::new), with larger pages: a multiple of the
    /// [granularity](crate::PhysicalMemoryHandle::granularity). They are mapped as fast as small ones, but
    /// each buffer may waste most of one. The budget is rounded down to pages.
    pub fn with_page_size(context: &Context, budget: usize, page: usize) -> CudaResult<Self> {
        some_pages("a page", page, context.raw().page()?)?;
        if budget < page {
            refuse!(InvalidValue, "a budget of {budget} bytes is less than one page of {page}");
        }
        Ok(Self {
            bank: Bank::new(context, page, budget),
            tenants: Arc::default(),
            context: context.clone(),
        })
    }

    /// The unit in which its memory moves.
    pub fn page_size(&self) -> usize {
        self.bank.page
    }

    /// Adds a tenant, under a name that no other has.
    pub fn register(&self, name: &str) -> CudaResult<Tenant> {
        let account = ensure_usable().map(|()| Account::new(&self.bank, name, true))?;
        let mut tenants = lock(&self.tenants);
        let Err(place) = find(&tenants, name) else {
            refuse!(InvalidValue, "the pool already has a tenant {name:?}")
        };
        let tenant = Tenant { account, context: self.context.clone() };
        tenants.insert(place, tenant.clone());
        Ok(tenant)
    }

    /// Removes a tenant that has no memory left. Its handles and buffers can get no more.
    pub fn unregister(&self, name: &str) -> CudaResult<()> {
        ensure_usable()?;
        let mut tenants = lock(&self.tenants);
        let Ok(place) = find(&tenants, name) else {
            refuse!(NotFound, "the pool has no tenant {name:?}")
        };
        tenants[place].account.close()?;
        let removed = tenants.remove(place);
        drop((tenants, removed));
        Ok(())
    }

    /// The tenant of this name.
    pub fn tenant(&self, name: &str) -> Option<Tenant> {
        let tenants = lock(&self.tenants);
        find(&tenants, name).ok().map(|place| tenants[place].clone())
    }

    /// Every tenant, by name.
    pub fn tenants(&self) -> Vec<Tenant> {
        lock(&self.tenants).clone()
    }

    /// Its figures.
    pub fn usage(&self) -> SharedPoolUsage {
        let (figures, budget) = (self.bank.figures(), self.bank.budget);
        let (used, cached) = (figures.used, figures.physical.saturating_sub(figures.used));
        SharedPoolUsage { budget, used, cached, peak_physical: figures.peak_physical }
    }

    /// Waits for the work that used the cached pages, and gives them to the driver. So do
    /// [`Context::trim`], and any allocation that runs out of memory.
    pub fn trim(&self) -> CudaResult<()> {
        self.bank.trim(&self.context, Patience::MayWait)
    }
}

/// Where the tenant of this name is, or else where it belongs.
fn find(tenants: &[Tenant], name: &str) -> Result<usize, usize> {
    tenants.binary_search_by(|tenant| tenant.name().cmp(name))
}

impl Tenant {
    /// The name that it was registered under.
    pub fn name(&self) -> &str {
        &self.account.name
    }

    /// An empty buffer that can grow to `capacity` elements, with pages from the budget. Shrinking
    /// or dropping it, or putting it to sleep, gives them back.
    ///
    /// Growth beyond the budget is an error that changes nothing. Each new element is zero, or what
    /// this buffer held there before. A resize can't be captured. It waits for the GPU in one case:
    /// when it grows back over a page that another buffer took while this one's work was pending.
    pub fn buffer<T: Pod>(&self, capacity: usize) -> CudaResult<VirtualBuffer<T>> {
        VirtualBuffer::drawing_on(&self.context, capacity, Some(Arc::clone(&self.account)))
    }

    /// A [`buffer`](Self::buffer) that is full of `len` zeros.
    pub fn allocate<T: Pod>(&self, len: usize) -> CudaResult<VirtualBuffer<T>> {
        let mut buffer = self.buffer(len)?;
        buffer.resize(len).map(|()| buffer)
    }

    /// Its figures.
    pub fn usage(&self) -> TenantUsage {
        let Account { used, peak_used, .. } = &*self.account;
        TenantUsage { used: used.load(Relaxed), peak_used: peak_used.load(Relaxed) }
    }
}

impl fmt::Debug for SharedMemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedMemoryPool({} bytes in {:?})", self.bank.budget, self.context)
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tenant({:?} in {:?})", self.name(), self.context)
    }
}
