//! Memory that both the host and the GPU can reach, from the driver and back.

use std::alloc::{Layout, dealloc};
use std::ptr;

use cuda_sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_WRITECOMBINED,
    CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUdeviceptr, CUmemAttach_flags,
    Driver,
};

use super::host_pages::{self, HostPages};
use crate::context::ledger::{Entry, MemoryKind};
use crate::context::{Block, BlockKind, Context, Cost, Release};
use crate::device::{Device, DeviceAttribute};
use crate::error::{CudaResult, call, refuse};
use crate::order::{Effort, Located, Record, Resource, Use};
use crate::runtime::{ensure_usable, quietly, when_allowed};

const PAGE: usize = 4096;

pub(in crate::memory) struct HostBlock {
    context: Context,
    record: Record,
    /// Its address is the host's. There is none if it is empty, or has been given away.
    pub(in crate::memory) block: Option<Block>,
    /// Where the GPU sees it, which may be elsewhere if it is write-combined or registered.
    pub(in crate::memory) address: CUdeviceptr,
    /// How the global allocator gave it, if it is a `Vec`'s and so ours to free.
    pub(in crate::memory) heap: Option<Layout>,
    _entry: Entry,
}

pub(in crate::memory) fn host_pointer(address: CUdeviceptr) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl HostBlock {
    /// Takes over a block that the GPU sees at the host's address.
    pub(in crate::memory) fn new(context: &Context, block: Option<Block>) -> Self {
        let (record, address) = (Record::default(), block.map_or(0, |block| block.address));
        let kind = match block {
            Some(Block { kind: BlockKind::Managed, .. }) => MemoryKind::Managed,
            _ => MemoryKind::Pinned,
        };
        let _entry = Entry::new(context, kind, address, block.map_or(0, |block| block.bytes));
        Self { context: context.clone(), record, block, address, heap: None, _entry }
    }

    /// Initialised memory of a kind that the driver allocates, and whether it is known to be clear.
    pub(in crate::memory) fn obtain(
        context: &Context,
        kind: BlockKind,
        bytes: usize,
    ) -> CudaResult<(Self, bool)> {
        let bytes = bytes.next_multiple_of(PAGE);
        if bytes == 0 {
            return Ok((Self::new(context, None), true));
        }
        let what = if kind == BlockKind::Managed { "managed memory" } else { "pinned host memory" };
        context.wait_for_dropped_blocks()?;
        context.allocate(bytes, what, || {
            let (block, is_fresh) = obtain_block(context, kind, bytes)?;
            let mut memory = Self::new(context, Some(block));
            if kind == BlockKind::WriteCombined {
                memory.locate()?;
            }
            Ok((memory, is_fresh))
        })
    }

    /// Pins memory in place. After an error it is not pinned.
    ///
    /// # Safety
    ///
    /// `host` holds `bytes` bytes, which outlive the block and its retirement.
    pub(in crate::memory) unsafe fn register(
        context: &Context,
        host: *mut u8,
        bytes: usize,
    ) -> CudaResult<Self> {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        context.wait_for_dropped_blocks()?;
        context.put_off().free_excess();
        context.allocate(bytes, "pinned host memory", || {
            let driver = context.raw().enter_relaxed()?;
            // SAFETY: the caller vouches for the memory.
            unsafe { call!(driver.cuMemHostRegister_v2(host.cast(), bytes, flags)) }
        })?;
        let address = host.expose_provenance() as CUdeviceptr;
        let mut memory =
            Self::new(context, Some(Block::new(BlockKind::Registered, address, bytes)));
        if let Err(error) = memory.locate() {
            quietly("unpinning memory", || memory.unregister());
            memory.block = None;
            return Err(error);
        }
        Ok(memory)
    }

    /// Unpins registered memory whose work has ended, and leaves it to the caller.
    pub(in crate::memory) fn unregister(&mut self) -> CudaResult<()> {
        let driver = self.context.raw().enter_relaxed()?;
        // SAFETY: nothing uses the block.
        self.block.map_or(Ok(()), |block| unsafe { release(&driver, block) })?;
        self.block = None;
        Ok(())
    }

    /// A copy of a block whose work has ended, which the caller can free with `cuMemFreeHost`.
    pub(in crate::memory) fn copy_out(&self, block: Block) -> CudaResult<*mut u8> {
        let copy = self.context.allocate(block.bytes, "pinned host memory", || {
            allocate(&*self.context.raw().enter_relaxed()?, BlockKind::Pinned, block.bytes)
        })?;
        let (from, to) = (host_pointer(block.address), host_pointer(copy.address));
        // SAFETY: they are two blocks of this size, and nothing else uses either.
        unsafe { from.copy_to_nonoverlapping(to, block.bytes) };
        Ok(to)
    }

    fn locate(&mut self) -> CudaResult<()> {
        let (driver, host) = (self.context.raw().enter_relaxed()?, host_pointer(self.address));
        // SAFETY: the memory is pinned and mapped, and the call writes one address.
        unsafe { call!(driver.cuMemHostGetDevicePointer_v2(&mut self.address, host.cast(), 0)) }
    }

    /// Where the host sees the byte at this device address.
    pub(in crate::memory) fn host(&self, address: CUdeviceptr) -> *mut u8 {
        host_pointer(self.host_address() + (address - self.address))
    }

    fn is(&self, kind: BlockKind) -> bool {
        self.block.is_some_and(|block| block.kind == kind)
    }

    fn host_address(&self) -> CUdeviceptr {
        self.block.map_or(0, |block| block.address)
    }
}

/// One attempt at a block, and whether it is fresh from the driver, and so clear.
pub(in crate::memory) fn obtain_block(
    context: &Context,
    kind: BlockKind,
    bytes: usize,
) -> CudaResult<(Block, bool)> {
    let is_plain = !matches!(kind, BlockKind::Managed | BlockKind::WriteCombined);
    // A managed block would bring its former owner's advice.
    let reuse =
        |bytes| (kind != BlockKind::Managed).then(|| context.put_off().reuse(kind, bytes))?;
    if let Some(block) = reuse(bytes) {
        return Ok((block, false));
    }
    let pages = is_plain.then(|| HostPages::for_block(context, bytes)).flatten();
    let pages = pages.map(|pages| (pages.round_up(bytes), pages));
    if let Some(block) = pages.as_ref().and_then(|&(bytes, _)| reuse(bytes)) {
        return Ok((block, false));
    }
    if !matches!(kind, BlockKind::SharedSlots | BlockKind::OwnSlots) {
        context.put_off().free_excess();
    }
    let driver = context.raw().enter_relaxed()?;
    // Pages come from one NUMA node, which may be full, or closed to a container.
    let mapped = pages.and_then(|(bytes, pages)| {
        Some(Block { kind, address: pages.map(&driver, bytes).ok()?, bytes, is_mapped: true })
    });
    let block = mapped.map_or_else(|| allocate(&driver, kind, bytes), Ok)?;
    // SAFETY: the block is ours alone.
    unsafe { host_pointer(block.address).write_bytes(0, block.bytes) };
    Ok((block, true))
}

/// A block of unspecified bytes, from the driver's own allocator of its kind.
fn allocate(driver: &Driver, kind: BlockKind, bytes: usize) -> CudaResult<Block> {
    let (mut address, mut host) = (0, ptr::null_mut());
    let combined = if kind == BlockKind::WriteCombined { CU_MEMHOSTALLOC_WRITECOMBINED } else { 0 };
    // SAFETY: either call writes one address.
    unsafe {
        if kind == BlockKind::Managed {
            let everywhere = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
            call!(driver.cuMemAllocManaged(&mut address, bytes, everywhere))?;
        } else {
            let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | combined;
            call!(driver.cuMemHostAlloc(&mut host, bytes, flags))?;
            address = host.expose_provenance() as CUdeviceptr;
        }
    }
    Ok(Block::new(kind, address, bytes))
}

/// The free of a block, which also frees the `heap` memory that it pins.
///
/// # Safety
///
/// The block is the caller's, who retires this behind all its uses.
pub(in crate::memory) unsafe fn release_of(block: Block, heap: Option<Layout>) -> Release {
    // SAFETY: the caller vouches for it.
    Release::new(Cost::StallOrReuse(block), move |driver| unsafe {
        release(driver, block)?;
        heap.inspect(|&layout| dealloc(host_pointer(block.address), layout));
        Ok(())
    })
}

/// # Safety
///
/// The block is the caller's, and nothing uses it.
unsafe fn release(driver: &Driver, block: Block) -> CudaResult<()> {
    let host = host_pointer(block.address).cast();
    // SAFETY: each kind goes back the way that it came.
    unsafe {
        match block.kind {
            _ if block.is_mapped => host_pages::unmap(driver, block.address, block.bytes),
            BlockKind::Pinned
            | BlockKind::WriteCombined
            | BlockKind::SharedSlots
            | BlockKind::OwnSlots => call!(driver.cuMemFreeHost(host)),
            BlockKind::Registered => call!(driver.cuMemHostUnregister(host)),
            BlockKind::Managed | BlockKind::Plain => call!(driver.cuMemFree_v2(block.address)),
        }
    }
}

/// Without this, the host's touch of any managed memory while any kernel runs is a fault.
pub(in crate::memory) fn ensure_concurrent_managed_access(device: &Device) -> CudaResult<()> {
    if device.attribute(DeviceAttribute::ConcurrentManagedAccess)? == 0 {
        let ordinal = device.ordinal();
        refuse!(
            NotSupported,
            "managed memory needs concurrent access, which device {ordinal} lacks"
        );
    }
    Ok(())
}

impl Resource for HostBlock {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, self.address)
    }

    fn admit(&self, context: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        if *context != self.context {
            if self.is(BlockKind::Managed) {
                ensure_concurrent_managed_access(&context.device())?;
            } else if self.block.is_some() && self.address != self.host_address() {
                refuse!(
                    InvalidContext,
                    "this pinned memory has an address only in {:?}",
                    self.context
                );
            }
        }
        Ok(self.record())
    }

    fn on_host(&self, address: CUdeviceptr) -> Option<*mut u8> {
        // To a copy, managed memory is the device's: then it is queued without a wait.
        (!self.is(BlockKind::Managed)).then(|| self.host(address))
    }

    fn disown(&mut self) {
        self.block = None;
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        let Some(block) = self.block else { return };
        let (context, uses) = (self.context.clone(), self.record.last_uses());
        // SAFETY: the block is ours.
        let release = unsafe { release_of(block, self.heap) };
        when_allowed(move || context.retire(uses, release));
    }
}

impl Context {
    /// The bytes of pinned memory that are kept for reuse: those of dropped
    /// [`PinnedBuffer`](crate::PinnedBuffer)s whose work has ended, and the slots of
    /// [staged](crate::Staging) copies.
    pub fn cached_pinned_bytes(&self) -> usize {
        if ensure_usable().is_ok() {
            self.collect(Effort::All);
        }
        self.put_off().bytes(&[BlockKind::Pinned, BlockKind::WriteCombined, BlockKind::SharedSlots])
    }
}
