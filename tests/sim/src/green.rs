//! Green contexts. They are only figures: their streams are the primary context's.

use std::collections::BTreeMap;

use cuda_sys::{CUdevResource, CUdevResourceDesc, CUdevResourceType, CUgreenCtx, CUstream};

use crate::abi::Out;
use crate::device::MULTIPROCESSORS;
use crate::state::{Id, State};
use crate::status::*;

/// A part's size is rounded up to a multiple of this.
const ALIGNMENT: u32 = 8;
const SM: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;

#[derive(Default)]
pub struct Greens {
    /// Each with its multiprocessors.
    descriptors: BTreeMap<Id, u32>,
    pub alive: BTreeMap<Id, Green>,
}

pub struct Green {
    device: i32,
    multiprocessors: u32,
    streams: Vec<Id>,
}

fn resource(multiprocessors: u32) -> CUdevResource {
    let mut resource = CUdevResource::default();
    if multiprocessors > 0 {
        resource.type_ = SM;
        resource.__bindgen_anon_1.sm.smCount = multiprocessors;
    }
    resource
}

impl State {
    pub fn cuDeviceGetDevResource(
        &self,
        device: i32,
        out: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Status {
        self.device(device)?;
        require(kind == SM, INVALID_RESOURCE_TYPE)?;
        out.put(resource(MULTIPROCESSORS))
    }

    pub unsafe fn cuDevSmResourceSplitByCount(
        &self,
        parts: *mut CUdevResource,
        count: *mut u32,
        whole: &CUdevResource,
        rest: Option<Out<CUdevResource>>,
        flags: u32,
        least: u32,
    ) -> Status {
        require(whole.type_ == SM, INVALID_RESOURCE_TYPE)?;
        require(flags == 0 && !parts.is_null(), NOT_SUPPORTED)?;
        // SAFETY: the type says which member is set, and the caller's count is null or an integer.
        let (all, count) = unsafe { (whole.__bindgen_anon_1.sm.smCount, count.as_mut()) };
        let count = count.filter(|_| least <= all).ok_or(INVALID_VALUE)?;
        let each = least.max(1).next_multiple_of(ALIGNMENT);
        *count = (*count).min(all / each);
        for index in 0..*count as usize {
            // SAFETY: the caller's array has room for the count that it gave.
            unsafe { parts.add(index).write(resource(each)) };
        }
        rest.map_or(Ok(()), |rest| rest.put(resource(all - each * *count)))
    }

    pub unsafe fn cuDevResourceGenerateDesc(
        &mut self,
        out: Out<CUdevResourceDesc>,
        resources: *mut CUdevResource,
        count: u32,
    ) -> Status {
        require(count == 1, NOT_SUPPORTED)?;
        // SAFETY: the caller's array is null, or has one element.
        let resource = unsafe { resources.as_ref() }.ok_or(INVALID_VALUE)?;
        require(resource.type_ == SM, INVALID_RESOURCE_TYPE)?;
        let id = self.new_id();
        // SAFETY: the type says which member is set.
        self.greens.descriptors.insert(id, unsafe { resource.__bindgen_anon_1.sm.smCount });
        out.put(id.raw())
    }

    pub fn cuGreenCtxCreate(
        &mut self,
        out: Out<CUgreenCtx>,
        descriptor: Id,
        device: i32,
        flags: u32,
    ) -> Status {
        valid(flags == 1)?;
        let multiprocessors = *self.greens.descriptors.get(&descriptor).ok_or(INVALID_VALUE)?;
        self.retain_primary(device)?;
        let id = self.new_id();
        self.greens.alive.insert(id, Green { device, multiprocessors, streams: Vec::new() });
        out.put(id.raw())
    }

    pub fn green_of(&self, stream: Id) -> Option<Id> {
        let mut greens = self.greens.alive.iter();
        greens.find(|(_, green)| green.streams.contains(&stream)).map(|(&id, _)| id)
    }

    pub fn cuGreenCtxGetDevResource(
        &mut self,
        id: Id,
        out: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Status {
        require(kind == SM, INVALID_RESOURCE_TYPE)?;
        let green = self.referee.find(&mut self.greens.alive, "green context", id)?;
        out.put(resource(green.multiprocessors))
    }

    pub fn cuGreenCtxDestroy(&mut self, id: Id) -> Status {
        let green = self.referee.find(&mut self.greens.alive, "green context", id)?;
        let (device, streams) = (green.device, green.streams.clone());
        let in_use = |stream: &Id| {
            self.streams.contains_key(stream) || !self.queues.has_run(&self.queues.tail(*stream))
        };
        if let Some(stream) = streams.into_iter().find(in_use) {
            self.referee.report(format!("green context {id} is destroyed under stream {stream}"));
        }
        self.greens.alive.remove(&id);
        self.cuDevicePrimaryCtxRelease_v2(device)
    }

    pub fn cuGreenCtxStreamCreate(
        &mut self,
        out: Out<CUstream>,
        id: Id,
        flags: u32,
        priority: i32,
    ) -> Status {
        valid(flags == 1)?;
        let device = self.referee.find(&mut self.greens.alive, "green context", id)?.device;
        let stream = self.add_stream(self.devices[device as usize].primary, false, false, priority);
        self.greens.alive.entry(id).and_modify(|green| green.streams.push(stream));
        out.put(stream.raw())
    }
}
