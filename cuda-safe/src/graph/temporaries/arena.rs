//! Which pages each buffer of one capture gets, and what its work must follow for that.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use cuda_sys::CUdeviceptr;

use super::Temporaries;
use super::span::{Held, Span, Temporary};
use crate::error::CudaResult;
use crate::graph::{Claim, Hazards, Steps};
use crate::order::{Access, Footprint, Record, Resource, Use};
use crate::stream::Stream;
use crate::util::lock;
use crate::vmm::{Page, PagedRange};

/// What the driver aligns every allocation to.
const ALIGNMENT: usize = 256;

pub(in crate::graph) struct Arena {
    pool: Temporaries,
    /// The bytes that have been left to ordinary allocations, which spare a small graph a whole page.
    ordinary: usize,
    entries: Vec<Entry>,
    /// The entry of each buffer, by the address of its resource, and its place there.
    places: HashMap<usize, (usize, usize)>,
    /// The entry that small buffers go into, and the bytes that they have taken of it. Each class of
    /// sizes has its own, so that tiny buffers that live long don't each hold a page of larger ones.
    filling: BTreeMap<u32, (usize, usize)>,
    /// Pages that no buffer has, and the steps that last used them, by the stream that allocated
    /// them. Those that this capture hasn't used come first.
    free: BTreeMap<usize, Vec<FreePage>>,
    /// The entries that have lost a buffer since the last allocation, once for each.
    dropped: (Sender<usize>, Receiver<usize>),
    /// Entries that have no buffer left, and whose pages are not free yet.
    emptied: Vec<usize>,
}

type FreePage = (Arc<Page>, Arc<Steps>);

struct Entry {
    span: Arc<Span>,
    stream: usize,
    /// The steps that used its pages in other spans.
    after: Steps,
    buffers: Vec<Member>,
    live: usize,
}

struct Member {
    /// It also keeps the address of the buffer's record from being reused.
    buffer: Weak<Temporary>,
    all: Claim,
    bytes: usize,
    /// The most that the capture has done with it.
    access: Option<Access>,
}

impl Arena {
    pub(in crate::graph) fn new(pool: &Temporaries) -> Self {
        let unused = pool.pages().into_iter().rev().map(|page| (page, Arc::default())).collect();
        let (ordinary, entries, places, filling, emptied) = Default::default();
        let (pool, free, dropped) = (pool.clone(), [(0, unused)].into(), channel());
        Self { pool, ordinary, entries, places, filling, free, dropped, emptied }
    }

    /// Numbers the allocations so far, for [`allocate`](Self::allocate)'s `since`.
    pub(in crate::graph) fn now(&self) -> usize {
        self.entries.len()
    }

    /// A buffer's memory, or `None` if it is to be an ordinary one. Pages that were taken before
    /// `since` are not reused: a loop's next round may need what they hold.
    pub(in crate::graph) fn allocate(
        &mut self,
        (stream, bytes): (&Stream, usize),
        hazards: &mut Hazards,
        since: usize,
    ) -> CudaResult<Option<(Arc<dyn Resource>, CUdeviceptr)>> {
        let context = stream.context();
        let Some(page) = context.raw().page().ok().filter(|_| context == self.pool.context())
        else {
            return Ok(None);
        };
        if bytes <= page - self.ordinary {
            self.ordinary += bytes;
            return Ok(None);
        }
        context.ensure_fits(bytes, "device memory")?;
        let (size, is_small) = (bytes.next_multiple_of(ALIGNMENT), bytes <= page / 2);
        let class = size.ilog2() / 2;
        let (place, offset) = match self.filling.get(&class).copied() {
            Some((place, taken)) if is_small && taken + size <= page => (place, taken),
            full => {
                if let Some((place, _)) = full.filter(|_| is_small) {
                    self.filling.remove(&class);
                    self.lose_one(place);
                }
                self.recycle(hazards, since);
                let place = self.add_span(stream, bytes.next_multiple_of(page))?;
                // The room that is left in it counts as one more buffer.
                self.entries[place].live += usize::from(is_small);
                (place, 0)
            }
        };
        if is_small {
            self.filling.insert(class, (place, offset + size));
        }

        let entry = &mut self.entries[place];
        let address = lock(&entry.span.range).as_raw() + offset as CUdeviceptr;
        let buffer = Arc::new(Temporary {
            context: context.clone(),
            record: Record::ready_after(0..bytes, &Default::default()),
            address,
            span: Arc::clone(&entry.span),
            place: (place, self.dropped.0.clone()),
        });
        let (resource, buffer) = (buffer.clone() as Arc<dyn Resource>, Arc::downgrade(&buffer));
        let all = Claim::of(Use::new(&resource, Access::Write, (address, bytes)));
        hazards.inherit(&all, &entry.after);
        self.places.insert(Arc::as_ptr(&resource).addr(), (place, entry.buffers.len()));
        entry.buffers.push(Member { buffer, all, bytes, access: None });
        entry.live += 1;
        Ok(Some((resource, address)))
    }

    fn lose_one(&mut self, place: usize) {
        self.entries[place].live -= 1;
        self.emptied.extend((self.entries[place].live == 0).then_some(place));
    }

    /// Frees the pages of the spans whose buffers have all been dropped.
    fn recycle(&mut self, hazards: &Hazards, since: usize) {
        while let Ok(place) = self.dropped.1.try_recv() {
            self.lose_one(place);
        }
        for place in self.emptied.extract_if(.., |place| *place >= since) {
            let Entry { span, stream, after, buffers, .. } = &mut self.entries[place];
            let claims: Vec<_> = buffers.iter().map(|member| member.all.clone()).collect();
            let steps = Arc::new(hazards.conflicts(&claims, mem::take(after)));
            let pages = span.pages().into_iter().map(|page| (page, Arc::clone(&steps)));
            self.free.entry(*stream).or_default().extend(pages);
        }
    }

    /// Maps a span of `bytes`, with this stream's own pages if there are any, since those need no edge.
    fn add_span(&mut self, stream: &Stream, bytes: usize) -> CudaResult<usize> {
        let (mut range, stream) =
            (PagedRange::reserve(stream.context(), bytes)?, Arc::as_ptr(&stream.queue).addr());
        let (mut after, mut reused) = (Steps::new(), Vec::new());
        let mapped = range.map(|| {
            let own = self.free.get_mut(&stream).and_then(Vec::pop);
            let Some((page, steps)) = own.or_else(|| self.free.values_mut().find_map(Vec::pop))
            else {
                return self.pool.add_page();
            };
            for (&lane, &number) in steps.iter() {
                after.entry(lane).and_modify(|last| *last = number.max(*last)).or_insert(number);
            }
            reused.push((Arc::clone(&page), steps));
            Ok(page)
        });
        mapped
            .and_then(|()| range.open_to(self.pool.context().device()))
            .inspect_err(|_| self.free.entry(stream).or_default().append(&mut reused))?;
        self.entries.push(Entry {
            span: Span::new(range),
            stream,
            after,
            buffers: Vec::new(),
            live: 0,
        });
        Ok(self.entries.len() - 1)
    }

    /// Whether the use is of one of its buffers, which the graph doesn't hold as it does others.
    pub(in crate::graph) fn has(&self, used: &Use<'_>) -> bool {
        self.places.contains_key(&Arc::as_ptr(used.resource).addr())
    }

    pub(in crate::graph) fn note(&mut self, used: &Use<'_>) {
        if let Some(&(entry, member)) = self.places.get(&Arc::as_ptr(used.resource).addr()) {
            let access = &mut self.entries[entry].buffers[member].access;
            *access = Some(used.access).max(*access);
        }
    }

    /// Gives the buffers that are still alive memory of their own, and `footprint` all that the
    /// graph needs. The stream is no longer being captured.
    pub(in crate::graph) fn finish(
        &mut self,
        stream: &Stream,
        footprint: &mut Footprint,
    ) -> CudaResult<()> {
        let (mut spans, mut escaped) = (Vec::new(), Vec::new());
        self.free.clear();
        for Entry { span, buffers, .. } in mem::take(&mut self.entries) {
            let (mut live, mut has_temporaries) = (Vec::new(), false);
            for Member { buffer, bytes, access, .. } in buffers {
                let Some(buffer) = buffer.upgrade() else {
                    has_temporaries |= access.is_some();
                    continue;
                };
                let (resource, place) = (buffer.clone() as _, (buffer.address, bytes));
                access.inspect(|&access| footprint.add(Use::new(&resource, access, place)));
                live.push(buffer);
            }
            spans.extend(has_temporaries.then(|| Arc::clone(&span)));
            if !live.is_empty() {
                // SAFETY: a span that isn't private has had no work but that of the capture.
                unsafe { lock(&span.range).unmap() };
                escaped.push((span, live));
            }
        }
        if !spans.is_empty() {
            let (context, record) = (stream.context().clone(), Record::default());
            footprint
                .add(Use::whole(&(Arc::new(Held { context, record, spans }) as _), Access::Read));
            footprint.add(Use::whole(&self.pool.turn, Access::Write));
        }
        escaped.iter().map(|(span, live)| span.make_private(stream, live)).fold(Ok(()), Result::and)
    }
}
