//! How much of a kernel runs at once, as the driver reckons it.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use cuda_sys::{CUlaunchConfig, Driver};

use super::{Dim3, Function, FunctionAttribute, Launch, limits};
use crate::device::DeviceAttribute::{self, *};
use crate::error::{CudaResult, call, refuse};
use crate::stream::Stream;

const WARP: u32 = 32;
const MOST_WARPS: usize = 32;

thread_local! {
    /// Bytes of shared memory by a block's warps, for a callback that the driver passes no data.
    static SHARED_BY_WARPS: Cell<[usize; MOST_WARPS]> = const { Cell::new([0; MOST_WARPS]) };
}

/// How blocks of one size fill a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The threads of each block.
    pub threads: u32,
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: usize,
    /// The blocks that one multiprocessor runs at once. With none, the kernel can't be launched.
    pub active_blocks: u32,
    /// The share of the multiprocessor's warps that they take, from 0 to 1.
    pub fraction: f64,
    /// What leaves no room for one more block.
    pub limit: OccupancyLimit,
}

/// What a multiprocessor runs out of. Where several run out together, it is the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OccupancyLimit {
    /// Its warps.
    Threads,
    /// The number of blocks that it can hold, however small.
    Blocks,
    /// Its shared memory.
    SharedMemory,
    /// Its registers.
    Registers,
    /// None of those explains the driver's number. Named barriers can be the cause.
    Other,
}

/// The block size that fills the device best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockSize {
    /// The threads of each block.
    pub threads: u32,
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: usize,
    /// The fewest blocks that fill the whole device.
    pub min_grid: u32,
}

impl Function {
    /// How blocks of this shape, each with `shared_bytes` of dynamic shared memory, fill a
    /// multiprocessor.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn occupancy(&self, block: impl Into<Dim3>, shared_bytes: usize) -> CudaResult<Occupancy> {
        let threads = self.threads_of(block.into())?;
        let (active_blocks, warps) =
            (self.active_blocks(threads, shared_bytes)?, threads.div_ceil(WARP));
        let slots = self.of_device(MaxThreadsPerMultiprocessor)? / WARP;
        let more = active_blocks + 1;
        let limit = if more * warps > slots {
            OccupancyLimit::Threads
        } else if more > self.of_device(MaxBlocksPerMultiprocessor)? {
            OccupancyLimit::Blocks
        } else if self.lacks_shared_memory(more, shared_bytes)?
            || self.active_blocks(threads, 0)? >= more
        {
            OccupancyLimit::SharedMemory
        } else if self.lacks_registers(more * warps)? {
            OccupancyLimit::Registers
        } else {
            OccupancyLimit::Other
        };
        let fraction = f64::from(active_blocks * warps) / f64::from(slots);
        Ok(Occupancy { threads, shared_bytes, active_blocks, fraction, limit })
    }

    /// The [`occupancy`](Self::occupancy) of each whole number of warps that a block can have.
    /// `shared_bytes` gives the dynamic shared memory for a number of threads.
    ///
    /// ```no_run
    /// # fn run(reduce: &cuda_safe::Function) -> cuda_safe::CudaResult<()> {
    /// for row in reduce.occupancy_sweep(|threads| threads as usize * 128)? {
    ///     println!("{:4} threads: {:3.0}%, {:?}", row.threads, row.fraction * 100.0, row.limit);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn occupancy_sweep(
        &self,
        shared_bytes: impl Fn(u32) -> usize,
    ) -> CudaResult<Vec<Occupancy>> {
        let sizes = block_sizes(self.most_threads()?);
        sizes.map(|threads| self.occupancy(threads, shared_bytes(threads))).collect()
    }

    /// The largest block, of at most `most_threads`, that gives the best occupancy. `shared_bytes`
    /// gives the dynamic shared memory for a number of threads.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(reduce: &Function) -> CudaResult<()> {
    /// let best = reduce.best_block_size(None, |threads| threads as usize * 4)?;
    /// let launch = Launch::new(best.min_grid, best.threads).shared_memory(best.shared_bytes);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn best_block_size(
        &self,
        most_threads: Option<u32>,
        shared_bytes: impl Fn(u32) -> usize,
    ) -> CudaResult<BlockSize> {
        extern "C" fn look_up(threads: c_int) -> usize {
            let warps = (threads as u32).div_ceil(WARP) as usize;
            SHARED_BY_WARPS.get()[warps.clamp(1, MOST_WARPS) - 1]
        }
        let most = most_threads.unwrap_or(u32::MAX).min(self.most_threads()?);
        let (most, room) = (most.min(WARP * MOST_WARPS as u32), self.shared_room()?);
        if most == 0 {
            refuse!(InvalidValue, "a block must have at least one thread");
        }
        let mut table = [room + 1; MOST_WARPS];
        for (entry, threads) in table.iter_mut().zip(block_sizes(most)) {
            *entry = shared_bytes(threads).min(room + 1);
        }
        let (name, mut grid, mut threads) = (self.name(), 0, 0);
        if let Some(largest) = table.into_iter().filter(|&bytes| bytes <= room).max() {
            self.allow_shared(largest)?;
            let (driver, raw) = (self.context().raw().enter_relaxed()?, self.as_raw());
            SHARED_BY_WARPS.set(table);
            // SAFETY: the function is alive, the callback can't panic, and the call writes two
            // integers.
            unsafe {
                let (shared, most) = (Some(look_up as _), most as c_int);
                call!(driver.cuOccupancyMaxPotentialBlockSize(
                    &mut grid,
                    &mut threads,
                    raw,
                    shared,
                    0,
                    most
                ))
            }?;
        }
        if threads == 0 {
            refuse!(InvalidValue, "no block of `{name}` fits in {room} bytes of shared memory");
        }
        let shared_bytes = look_up(threads);
        Ok(BlockSize { threads: threads as u32, shared_bytes, min_grid: grid as u32 })
    }

    /// The most blocks that a [cooperative](Launch::cooperative) launch with no clusters can have
    /// on the whole device. For a stream that may be a green context's, use
    /// [`max_cooperative_grid_on`](Self::max_cooperative_grid_on).
    pub fn max_cooperative_grid(
        &self,
        block: impl Into<Dim3>,
        shared_bytes: usize,
    ) -> CudaResult<u32> {
        let each = self.active_blocks(self.threads_of(block.into())?, shared_bytes)?;
        Ok(each * self.of_device(MultiprocessorCount)?)
    }

    /// The same for a launch on `stream`, which may have only some of the multiprocessors.
    pub fn max_cooperative_grid_on(
        &self,
        stream: &Stream,
        block: impl Into<Dim3>,
        shared_bytes: usize,
    ) -> CudaResult<u32> {
        let (whole, all) =
            (self.max_cooperative_grid(block, shared_bytes)?, self.of_device(MultiprocessorCount)?);
        Ok(stream.queue.share().map_or(whole, |share| whole / all * share.multiprocessors))
    }

    /// The [clusters](Launch::cluster) of this launch that the device runs at once.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(bin: &Function) -> CudaResult<()> {
    /// let size = bin.max_cluster_size(Launch::new(1024, 256))?;
    /// let clusters = bin.active_clusters(Launch::new(size, 256).cluster(size))?;
    /// let one_wave = Launch::new(clusters * size, 256).cluster(size);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "cuOccupancyMaxActiveClusters")]
    pub fn active_clusters(&self, launch: Launch<'_>) -> CudaResult<u32> {
        // SAFETY: the function is alive, and the call writes one integer.
        self.ask_of_clusters(launch, |driver, out, config| unsafe {
            call!(driver.cuOccupancyMaxActiveClusters(out, self.as_raw(), config))
        })
    }

    /// The most blocks that a cluster of this launch can have. It is over 8 only with
    /// [`NonPortableClusterSizeAllowed`](FunctionAttribute::NonPortableClusterSizeAllowed).
    #[doc(alias = "cuOccupancyMaxPotentialClusterSize")]
    pub fn max_cluster_size(&self, mut launch: Launch<'_>) -> CudaResult<u32> {
        launch.options.cluster = None;
        // SAFETY: the function is alive, and the call writes one integer.
        self.ask_of_clusters(launch, |driver, out, config| unsafe {
            call!(driver.cuOccupancyMaxPotentialClusterSize(out, self.as_raw(), config))
        })
    }

    fn ask_of_clusters(
        &self,
        launch: Launch<'_>,
        ask: impl FnOnce(&Driver, &mut c_int, &CUlaunchConfig) -> CudaResult<()>,
    ) -> CudaResult<u32> {
        let mut shape = Launch::new(launch.grid, launch.block).shared_memory(launch.shared_bytes);
        shape.options.cluster = launch.options.cluster;
        self.abilities()?.ensure_clusters()?;
        shape.check_options(self)?;
        self.allow_shared(shape.shared_bytes).map_err(|e| limits::explain(e, self, &shape))?;
        let (driver, mut answer) = (self.context().raw().enter_relaxed()?, 0);
        shape.with_config(ptr::null_mut(), |config| ask(&driver, &mut answer, config))?;
        Ok(answer as u32)
    }

    fn active_blocks(&self, threads: u32, shared_bytes: usize) -> CudaResult<u32> {
        if shared_bytes > self.shared_room()? {
            return Ok(0);
        }
        // The driver counts no blocks for memory that the kernel hasn't opted in to.
        self.allow_shared(shared_bytes)?;
        let (driver, mut blocks) = (self.context().raw().enter_relaxed()?, 0);
        let (raw, threads) = (self.as_raw(), threads as c_int);
        // SAFETY: the function is alive, and the call writes one integer.
        unsafe {
            call!(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                raw,
                threads,
                shared_bytes
            ))
        }?;
        Ok(blocks as u32)
    }

    /// Shared memory is handed out in units of 128 bytes, or of 256 before sm_80.
    fn lacks_shared_memory(&self, blocks: u32, dynamic: usize) -> CudaResult<bool> {
        if dynamic > self.shared_room()? {
            return Ok(true);
        }
        let unit = if self.of_device(ComputeCapabilityMajor)? < 8 { 256 } else { 128 };
        let fixed = self.attribute(FunctionAttribute::SharedSizeBytes)? as u32
            + self.of_device(ReservedSharedMemoryPerBlock)?;
        let each = (fixed + dynamic as u32).next_multiple_of(unit);
        Ok(blocks * each > self.of_device(MaxSharedMemoryPerMultiprocessor)?)
    }

    /// A warp takes its registers in units of 256, all from one quarter of the multiprocessor.
    fn lacks_registers(&self, warps: u32) -> CudaResult<bool> {
        let each =
            (self.attribute(FunctionAttribute::NumRegs)? as u32 * WARP).next_multiple_of(256);
        Ok(warps.div_ceil(4) * each > self.of_device(MaxRegistersPerMultiprocessor)? / 4)
    }

    fn threads_of(&self, block: Dim3) -> CudaResult<u32> {
        let (threads, most, name) = (block.count(), self.most_threads()?, self.name());
        if !(1..=most.into()).contains(&threads) {
            refuse!(
                InvalidValue,
                "a block of `{name}` must have 1 to {most} threads, not {threads}"
            );
        }
        Ok(threads as u32)
    }

    fn most_threads(&self) -> CudaResult<u32> {
        Ok(self.attribute(FunctionAttribute::MaxThreadsPerBlock)? as u32)
    }

    /// The most dynamic shared memory that a block can have.
    fn shared_room(&self) -> CudaResult<usize> {
        let declared = self.attribute(FunctionAttribute::SharedSizeBytes)? as u32;
        Ok(self.of_device(MaxSharedMemoryPerBlockOptin)?.saturating_sub(declared) as usize)
    }

    fn of_device(&self, attribute: DeviceAttribute) -> CudaResult<u32> {
        Ok(self.context().device().attribute(attribute)? as u32)
    }
}

/// Each whole number of warps under `most` threads, and `most`.
fn block_sizes(most: u32) -> impl Iterator<Item = u32> {
    (1..=most.div_ceil(WARP)).map(move |warps| most.min(warps * WARP))
}
