//! The address space: *regions* of addresses, each backed by a whole *block* of bytes.
//!
//! Two mappings of one physical handle are two regions of one block, so they share its bytes and
//! its history. Device addresses lie where no host pointer can, and an allocation's are never
//! used again, so a stale one is always recognised.

mod access;
mod alloc;
mod backing;
mod batch;
mod bytes;
mod copy;
mod fill;
mod history;
mod home;
mod managed;
mod physical;
mod pinned;
mod pool;
mod share;
mod transfer;
mod vmm;

use std::collections::{BTreeMap, VecDeque};

pub use access::{Access, Engine};
use bytes::Bytes;
pub use fill::Fill;
use history::History;
pub use home::Home;
use managed::Advice;
use physical::Physical;
pub use physical::VmmUsage;
use pinned::Pinned;
pub use pool::Pool;
pub use transfer::{Place, Transfer};
use vmm::Rights;

use crate::state::{Id, State};
use crate::status::{OUT_OF_MEMORY, Status, require};
use crate::work::Stamp;

const DEVICE_ADDRESSES: u64 = 0x00d0 << 48;
const GRANULARITY: usize = 2 << 20;
const ALIGNMENT: usize = 512;
/// The largest block that the host gives.
const MOST_HOST: u64 = 64 << 30;

#[derive(Default)]
pub struct Memory {
    pub regions: BTreeMap<u64, Region>,
    /// The length of each reserved range.
    pub reservations: BTreeMap<u64, usize>,
    /// The block of each physical handle that hasn't been released.
    pub handles: BTreeMap<Id, Id>,
    blocks: BTreeMap<Id, Block>,
    /// Host memory that was freed lately, kept so that it isn't taken for pageable memory.
    quarantine: VecDeque<(u64, Bytes)>,
    /// How much of the device's address space has been given out.
    spent: u64,
}

pub struct Region {
    pub len: usize,
    pub kind: Kind,
    /// Whether its free has been queued.
    pub freeing: bool,
    block: Id,
    /// The latest serial when it was made: work queued until then can't rely on it.
    since: u64,
}

pub enum Kind {
    Plain {
        context: Id,
    },
    /// `allocated` is set when the allocation's turn on its stream comes.
    Pooled {
        context: Id,
        pool: Id,
        device: usize,
        allocated: Option<Stamp>,
    },
    Pinned(Pinned),
    /// The device address of pinned memory, where that isn't the host's.
    Alias {
        context: Id,
    },
    /// `advice` is by page.
    Managed {
        context: Id,
        advice: BTreeMap<usize, Advice>,
    },
    Variable {
        context: Id,
    },
    /// By device.
    Mapped {
        rights: Vec<Rights>,
    },
}

impl Kind {
    pub fn is_registered(&self) -> bool {
        matches!(self, Self::Pinned(Pinned { registered: true, .. }))
    }

    /// The context that it dies with.
    fn owner(&self) -> Option<Id> {
        match *self {
            Self::Plain { context }
            | Self::Pinned(Pinned { context, .. })
            | Self::Alias { context }
            | Self::Managed { context, .. }
            | Self::Variable { context } => Some(context),
            Self::Pooled { .. } | Self::Mapped { .. } => None,
        }
    }
}

struct Block {
    bytes: Bytes,
    history: History,
    /// Its regions, and its physical handles.
    holders: usize,
    /// The device that it counts against. A pool counts for its own blocks.
    charged: Option<usize>,
    physical: Option<Physical>,
}

impl Memory {
    /// Unused device addresses, with a gap before them so that an overrun hits nothing.
    fn fresh_addresses(&mut self, len: usize, alignment: usize) -> u64 {
        let offset = (self.spent + 1).next_multiple_of(alignment as u64);
        self.spent = offset + len as u64;
        DEVICE_ADDRESSES + offset
    }

    fn region_at(&self, address: u64) -> Option<(u64, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.len as u64).then_some((start, region))
    }

    /// A region that has some of the addresses up to `end`.
    fn region_in(&self, address: u64, end: u64) -> Option<&Region> {
        let (start, last) = self.regions.range(..end).next_back()?;
        (start + last.len as u64 > address).then_some(last)
    }

    fn block(&mut self, id: Id) -> &mut Block {
        self.blocks.get_mut(&id).expect("a block outlives its holders")
    }

    fn physical(&mut self, id: Id) -> &mut physical::Physical {
        self.block(id).physical.as_mut().expect("only a handle's block can be mapped")
    }
}

impl State {
    fn charge(&mut self, device: usize, len: usize) -> Status {
        let taken = &mut self.devices[device].taken;
        require(len <= self.machine.memory - *taken, OUT_OF_MEMORY).map(|()| *taken += len)
    }

    fn add_block(&mut self, bytes: Bytes, charged: Option<usize>) -> Status<Id> {
        charged.map_or(Ok(()), |device| self.charge(device, bytes.len()))?;
        let (id, history) = (self.new_id(), History::default());
        self.memory
            .blocks
            .insert(id, Block { bytes, history, holders: 0, charged, physical: None });
        Ok(id)
    }

    /// Gives up one hold, and returns the bytes if it was the last.
    fn release_block(&mut self, id: Id) -> Option<Bytes> {
        let block = self.memory.block(id);
        block.holders -= 1;
        if block.holders > 0 {
            return None;
        }
        let block = self.memory.blocks.remove(&id)?;
        if let Some(device) = block.charged {
            self.devices[device].taken -= block.bytes.len();
        }
        Some(block.bytes)
    }

    fn add_region(&mut self, address: u64, block: Id, kind: Kind) {
        let backing = self.memory.block(block);
        backing.holders += 1;
        let (len, since) = (backing.bytes.len(), self.queues.now);
        self.memory.regions.insert(address, Region { len, kind, freeing: false, block, since });
    }

    /// Device memory at new addresses.
    fn allocate(&mut self, len: usize, charged: Option<usize>, kind: Kind) -> Status<u64> {
        let block = self.add_block(Bytes::new(len), charged)?;
        let address = self.memory.fresh_addresses(len, ALIGNMENT);
        self.add_region(address, block, kind);
        Ok(address)
    }

    /// A module's variable: `initial`, then zeros.
    pub fn add_variable(&mut self, context: Id, len: usize, initial: &[u8]) -> Status<u64> {
        let device = self.contexts[&context].device;
        let address = self.allocate(len, Some(device), Kind::Variable { context })?;
        let bytes = &mut self.memory.block(self.memory.regions[&address].block).bytes;
        bytes.fill(0..len, &[0]);
        bytes.slice(0..initial.len()).copy_from_slice(initial);
        Ok(address)
    }

    pub fn remove_region(&mut self, address: u64) {
        let Some(region) = self.memory.regions.remove(&address) else { return };
        if let Kind::Pinned(Pinned { alias: Some(alias), .. }) = region.kind {
            self.remove_region(alias);
        }
        match (region.kind, self.release_block(region.block)) {
            (Kind::Pooled { pool, .. }, _) => self.return_to_pool(pool, address, region.len),
            (
                Kind::Pinned(Pinned { registered: false, .. }) | Kind::Managed { .. },
                Some(bytes),
            ) if bytes.is_small() => {
                self.memory.quarantine.truncate(15);
                self.memory.quarantine.push_front((address, bytes));
            }
            _ => {}
        }
    }

    pub fn free_memory_of(&mut self, owner: Id) {
        let regions = self.memory.regions.iter();
        let owned = regions.filter(|(_, region)| region.kind.owner() == Some(owner));
        for address in owned.map(|(&address, _)| address).collect::<Vec<_>>() {
            self.remove_region(address);
        }
    }
}
