//! Tables of pointers, whose buffers are known only when a launch or a replay is queued.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{fmt, iter, mem};

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, Driver};
use rangemap::RangeSet;

use crate::context::Context;
use crate::error::{CudaError, CudaResult, ErrorCode, refuse};
use crate::memory::{ArgUses, ArgValue, Buffer, BufferMut, DeviceBuffer, KernelArg, Spanned};
use crate::order::{Access, Arguments, Located, Op, Resource, Use, if_capturing};
use crate::stream::Stream;
use crate::util::lock;
#[cfg(feature = "elastic")]
use crate::vmm::VirtualBuffer;

/// Pointers to buffers, in device memory, for a kernel that works on a batch of them.
///
/// The table keeps its buffers alive. A launch that is given `&table` reads them all, and one that is
/// given `&mut table` writes them. A graph holds the table and not its buffers: each replay uses those
/// that the table has by then, so a batch can change with no new capture. A launch is refused if it
/// would reach a buffer both through a table and in another way, and write it in either.
///
/// The kernel's parameter is a `T const* const*` or a `T* const*`. The pointers are followed by the
/// buffers' lengths in elements, as 64-bit numbers. An empty slot has a null pointer and length 0.
///
/// ```cpp
/// __global__ void clear(float* const* buffers, size_t slots) {
///     size_t len = ((size_t const*)(buffers + slots))[blockIdx.x];
///     for (size_t i = threadIdx.x; i < len; i += blockDim.x) buffers[blockIdx.x][i] = 0;
/// }
/// ```
/// ```no_run
/// use cuda_safe::{PointerTable, kernel, prelude::*};
///
/// kernel! {
///     // SAFETY: block b writes the elements that slot b has.
///     unsafe fn clear(buffers: &mut PointerTable<f32>, slots: usize)
///     where buffers.len() == slots;
///     launch Launch::new(slots, 256)
/// }
/// # fn run(stream: &Stream, clear: clear, mut x: DeviceBuffer<f32>) -> CudaResult<()> {
/// let mut batch = PointerTable::new(stream, 8)?;
/// let step = stream.capture(|s| clear.launch(s, &mut batch, 8))?.instantiate()?;
/// batch.set_mut(3, &mut x)?;
/// stream.replay(&step)?; // writes `x`
/// batch.clear(3)?;
/// drop(x); // freed after that replay
/// # Ok(()) }
/// ```
pub struct PointerTable<T> {
    table: Arc<Table>,
    /// The same, in the form that a use borrows.
    resource: Arc<dyn Resource>,
    address: CUdeviceptr,
    len: usize,
    elements: PhantomData<fn() -> T>,
}

struct Table {
    /// That of `Slots::on_device`.
    memory: Arc<dyn Resource>,
    element_bytes: usize,
    min_len: usize,
    /// Held from an upload until the work that needs it has been queued. It is taken before any
    /// turn, and several are taken in the order of their addresses.
    slots: Mutex<Slots>,
}

struct Slots {
    members: Vec<Option<Member>>,
    /// Worked out at the first launch since they last changed.
    survey: Option<Survey>,
    on_device: DeviceBuffer<u64>,
    /// What `on_device` holds once its queued work has run, if that is known.
    uploaded: Vec<u64>,
}

struct Survey {
    reach: Reach,
    /// The first slot that can't be written, and why.
    unwritable: Option<CudaError>,
}

/// Some bytes: addresses in the space [`ADDRESSES`], or offsets in the record that is at that address.
type Place = (usize, Range<usize>);
const ADDRESSES: usize = 0;

/// All the bytes that a table's members can have, by their spaces.
#[derive(Default)]
struct Reach(BTreeMap<usize, RangeSet<usize>>);

impl Reach {
    fn meets(&self, (space, bytes): &Place) -> bool {
        self.0.get(space).is_some_and(|runs| runs.overlaps(bytes))
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().flat_map(|(&space, runs)| runs.iter().map(move |run| (space, run.clone())))
    }
}

struct Member {
    resource: Arc<dyn Resource>,
    address: CUdeviceptr,
    access: Access,
    /// The most bytes that it can have.
    capacity: usize,
    /// Gives the bytes that it has now, if those can change.
    bytes_now: Option<Box<dyn Fn() -> usize + Send + Sync>>,
}

impl<T: Pod> PointerTable<T> {
    /// `slots` empty slots, allocated in the order of `stream`. Elements of no size are refused.
    pub fn new(stream: &Stream, slots: usize) -> CudaResult<Self> {
        Self::with_min_len(stream, slots, 0)
    }

    /// As [`new`](Self::new), for a kernel that doesn't look at the lengths. A launch or a replay is
    /// refused unless every slot has at least `min_len` elements.
    pub fn with_min_len(stream: &Stream, slots: usize, min_len: usize) -> CudaResult<Self> {
        if size_of::<T>() == 0 {
            refuse!(InvalidValue, "a table can't point to elements that have no size");
        }
        let on_device = DeviceBuffer::alloc_ordinary(stream, slots.saturating_mul(2))?;
        let (memory, address) = (Arc::clone(on_device.span().resource), on_device.as_raw());
        let members = iter::repeat_with(|| None).take(slots).collect();
        let all = Slots { members, survey: None, on_device, uploaded: Vec::new() };
        let table =
            Arc::new(Table { memory, element_bytes: size_of::<T>(), min_len, slots: all.into() });
        Ok(Self { resource: table.clone(), table, address, len: slots, elements: PhantomData })
    }

    /// The number of its slots.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no slots.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements that each slot must have.
    pub fn min_len(&self) -> usize {
        self.table.min_len
    }

    /// Puts a buffer or a view in a slot, for later launches and replays to read.
    ///
    /// It fails if there is no such slot, or if the capture in progress has used the table.
    pub fn set(
        &mut self,
        slot: usize,
        buffer: &(impl Buffer<Elem = T> + ?Sized),
    ) -> CudaResult<()> {
        self.replace(slot, Some(Member::of(Use::read(buffer))))
    }

    /// As [`set`](Self::set), to read or write.
    pub fn set_mut(
        &mut self,
        slot: usize,
        buffer: &mut (impl BufferMut<Elem = T> + ?Sized),
    ) -> CudaResult<()> {
        self.replace(slot, Some(Member::of(Use::write(buffer))))
    }

    /// As [`set_mut`](Self::set_mut), but the slot follows the buffer as it grows and shrinks: each
    /// launch and replay gets the length that the buffer has when that is queued.
    #[cfg(feature = "elastic")]
    pub fn follow(&mut self, slot: usize, buffer: &mut VirtualBuffer<T>) -> CudaResult<()> {
        let (capacity, bytes_now) = (buffer.capacity() * size_of::<T>(), buffer.bytes_now());
        let member = Member::of(Use::write(buffer));
        self.replace(
            slot,
            Some(Member { capacity, bytes_now: Some(Box::new(bytes_now)), ..member }),
        )
    }

    /// Empties a slot, and lets go of its buffer. It fails as [`set`](Self::set) does.
    pub fn clear(&mut self, slot: usize) -> CudaResult<()> {
        self.replace(slot, None)
    }

    fn replace(&mut self, slot: usize, member: Option<Member>) -> CudaResult<()> {
        if slot >= self.len {
            refuse!(InvalidValue, "a table of {} slots has no slot {slot}", self.len);
        }
        if if_capturing(|capture| capture.ensure_unused(self.used(Access::Write)))
            .is_some_and(|unused| unused.is_err())
        {
            refuse!(
                StreamCaptureUnsupported,
                "this capture has used the table, and a replay gives all its launches the same \
                 contents: use a table for each, or change it after the capture"
            );
        }
        let mut slots = lock(&self.table.slots);
        let _former = mem::replace(&mut slots.members[slot], member);
        slots.survey = None;
        drop(slots);
        Ok(())
    }

    fn declare<'a>(&'a self, access: Access, uses: &mut ArgUses<'a>) {
        uses.has_tables = true;
        uses.add(self.used(access));
    }

    fn used(&self, access: Access) -> Use<'_> {
        Use::new(&self.resource, access, (self.address, 2 * self.len * size_of::<u64>()))
    }
}

#[cfg(feature = "elastic")]
impl<T: Pod> VirtualBuffer<T> {
    /// An argument that means this buffer, as long as it is at each launch or replay: a table whose
    /// one slot [follows](PointerTable::follow) it.
    pub fn growing(&mut self, stream: &Stream) -> CudaResult<PointerTable<T>> {
        let mut table = PointerTable::new(stream, 1)?;
        table.follow(0, self).map(|()| table)
    }
}

impl Member {
    fn of(Use { resource, access, address, bytes, .. }: Use<'_>) -> Self {
        Self { resource: Arc::clone(resource), address, access, capacity: bytes, bytes_now: None }
    }
}

impl Survey {
    fn of(members: &[Option<Member>]) -> Self {
        let (mut reach, mut unwritable) = (Reach::default(), None);
        for (slot, member) in members.iter().enumerate() {
            let Some(Member { resource, address, access, capacity, .. }) = member else { continue };
            let used = Use::new(resource, *access, (*address, *capacity));
            let mut note = |code, fault| {
                let message = || format!("slot {slot} of a table {fault}");
                unwritable.get_or_insert_with(|| CudaError::new(code, message()));
            };
            if *access == Access::Read {
                note(ErrorCode::NotPermitted, "can't be written: use `set_mut`");
            } else if used.places().any(|place| reach.meets(&place)) {
                note(ErrorCode::InvalidValue, "that is written overlaps an earlier one");
            }
            used.places()
                .for_each(|(space, bytes)| reach.0.entry(space).or_default().insert(bytes));
        }
        Self { reach, unwritable }
    }
}

/// The arguments of a launch that makes these uses, if a table is among them.
pub(crate) fn arguments_with_tables<'u>(
    uses: impl Iterator<Item = Use<'u>> + Clone,
) -> Option<Arguments> {
    let arguments =
        uses.clone().flat_map(|used| used.places().map(move |place| (place, used.access)));
    uses.into_iter().any(|used| used.is_of_a_table()).then(|| arguments.collect())
}

/// Refuses a launch that reaches some bytes through a table and in another way, and writes them.
/// `reach` has the tables, by their addresses.
fn ensure_apart(launch: &Arguments, reach: &BTreeMap<usize, &Reach>) -> CudaResult<()> {
    let table = |(space, bytes): &Place| reach.get(&bytes.start).filter(|_| *space == ADDRESSES);
    for (index, (place, access)) in launch.iter().enumerate() {
        let Some(members) = table(place) else { continue };
        for (other_index, (other, other_access)) in launch.iter().enumerate() {
            let shared = match table(other) {
                _ if *access.max(other_access) == Access::Read => None,
                Some(_) if other_index <= index => None,
                Some(others) => others.places().find(|place| members.meets(place)),
                None => members.meets(other).then(|| other.clone()),
            };
            let how = match shared {
                Some((ADDRESSES, bytes)) => format!("at {:#x}", bytes.start),
                Some(_) => "through a second mapping".into(),
                None => continue,
            };
            refuse!(
                InvalidValue,
                "a launch would race with itself: a table's buffer overlaps another of its \
                 arguments {how}, and one of the two is written"
            );
        }
    }
    Ok(())
}

impl Slots {
    /// Queues an upload of the pointers and lengths as they are now, if they have changed.
    fn refresh(&mut self, table: &Table, stream: &Stream) -> CudaResult<()> {
        let count = self.members.len();
        let mut words = vec![0; 2 * count];
        for (slot, member) in self.members.iter().enumerate() {
            let bytes =
                |member: &Member| member.bytes_now.as_ref().map_or(member.capacity, |now| now());
            let (address, bytes) = member.as_ref().map_or((0, 0), |it| (it.address, bytes(it)));
            let (len, least) = (bytes / table.element_bytes, table.min_len);
            if len < least {
                refuse!(
                    InvalidValue,
                    "slot {slot} of a table needs {least} elements, and its buffer at {address:#x} has {len}"
                );
            }
            (words[slot], words[count + slot]) = (address, len as u64);
        }
        if words != self.uploaded {
            self.uploaded.clear();
            stream.copy(&mut self.on_device, &words[..])?;
            self.uploaded = words;
        }
        Ok(())
    }

    /// The uses that go with what was last uploaded.
    fn uses(&self, element_bytes: usize, access: Access) -> impl Iterator<Item = Use<'_>> {
        let lens = &self.uploaded[self.members.len()..];
        iter::zip(&self.members, lens).filter_map(move |(member, &len)| {
            let Member { resource, address, .. } = member.as_ref()?;
            let place = (*address, len as usize * element_bytes);
            Some(Use { is_stored: true, ..Use::new(resource, access, place) })
        })
    }
}

impl Resource for Table {
    fn context(&self) -> &Context {
        self.memory.context()
    }

    fn record(&self) -> Located<'_> {
        self.memory.record()
    }

    fn admit(&self, context: &Context, used: &Use<'_>) -> CudaResult<Located<'_>> {
        self.memory.admit(context, used)
    }
}

impl<'a> Use<'a> {
    /// Whether it stands for a table's buffers too, whichever those will be.
    pub(crate) fn is_of_a_table(&self) -> bool {
        self.table().is_some()
    }

    /// Two uses [overlap](Self::overlaps) if a place of one meets a place of the other.
    fn places(self) -> impl Iterator<Item = Place> {
        // Only such a record is sure to outlive a graph that names it.
        let located = self.resource.may_have_aliases().then(|| self.locate());
        let located = located.map(|(record, bytes)| (std::ptr::from_ref(record).addr(), bytes));
        (self.address != 0).then(|| (ADDRESSES, self.addresses())).into_iter().chain(located)
    }

    fn table(&self) -> Option<&'a Table> {
        (&**self.resource as &dyn Any).downcast_ref()
    }
}

impl Stream {
    /// [`submit`](Self::submit), for work that also uses the buffers of the tables among its uses.
    /// The `launches` are those of its launches that have tables.
    #[inline(never)]
    pub(crate) fn submit_with_tables<'u, I: Iterator<Item = Use<'u>>>(
        &self,
        op: Op<'_>,
        (uses, launches): (impl Fn() -> I, &[Arguments]),
        work: impl FnOnce(&Driver) -> CudaResult<()>,
    ) -> CudaResult<()> {
        let mut tables = BTreeMap::new();
        // A capture takes the table itself, and leaves its buffers to the replay.
        for used in uses().filter(|_| !self.is_capturing()) {
            if let Some(table) = used.table() {
                let known = tables.entry(std::ptr::from_ref(table)).or_insert((table, used.access));
                known.1 = known.1.max(used.access);
            }
        }
        let mut held: Vec<_> = tables
            .into_values()
            .map(|(table, access)| (lock(&table.slots), table, access))
            .collect();
        let mut reach = BTreeMap::new();
        for (slots, _, access) in &mut held {
            let Slots { members, survey, on_device, .. } = &mut **slots;
            let survey = survey.get_or_insert_with(|| Survey::of(members));
            survey.unwritable.clone().filter(|_| *access == Access::Write).map_or(Ok(()), Err)?;
            reach.insert(on_device.as_raw() as usize, &survey.reach);
        }
        launches.iter().try_for_each(|launch| ensure_apart(launch, &reach))?;
        held.iter_mut().try_for_each(|(slots, table, _)| slots.refresh(table, self))?;
        let members =
            held.iter().flat_map(|(slots, table, access)| slots.uses(table.element_bytes, *access));
        #[allow(clippy::map_identity, reason = "it shortens the lifetime")]
        self.submit(op, uses().map(|used| used).chain(members), work)
    }
}

// SAFETY: a launch or a replay uses the table and all that it points to.
unsafe impl<T: Pod> KernelArg for &PointerTable<T> {
    fn value(&self) -> ArgValue<'_> {
        ArgValue::address(self.address)
    }

    fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
        self.declare(Access::Read, uses);
    }
}

// SAFETY: as for a shared table.
unsafe impl<T: Pod> KernelArg for &mut PointerTable<T> {
    fn value(&self) -> ArgValue<'_> {
        ArgValue::address(self.address)
    }

    fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
        self.declare(Access::Write, uses);
    }
}

impl<T> fmt::Debug for PointerTable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PointerTable({} slots at {:#x})", self.len, self.address)
    }
}
