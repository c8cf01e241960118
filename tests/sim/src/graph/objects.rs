//! User objects: a destructor that is called when no graph or caller has a reference left.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread;

use cuda_sys::{CUhostFn, CUuserObject, CUuserObject_flags};

use crate::abi::Out;
use crate::entry;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::HostCall;

pub struct UserObject(HostCall);

impl Drop for UserObject {
    fn drop(&mut self) {
        let destructor = self.0;
        thread::spawn(move || {
            entry::forbid_calls();
            destructor.make(SUCCESS);
        });
    }
}

/// Only one reference at a time is modelled, and a graph takes a new one.
impl State {
    pub fn cuUserObjectCreate(
        &mut self,
        out: Out<CUuserObject>,
        data: *mut c_void,
        destroy: CUhostFn,
        references: u32,
        flags: u32,
    ) -> Status {
        valid(references > 0 && flags == CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0)?;
        require(references == 1, NOT_SUPPORTED)?;
        let (id, object) = (self.new_id(), UserObject(HostCall::function(destroy, data)?));
        self.user_objects.insert(id, Arc::new(object));
        out.put(id.raw())
    }

    pub fn cuUserObjectRelease(&mut self, object: Id, references: u32) -> Status {
        valid(references == 1 && self.user_objects.remove(&object).is_some())
    }

    pub fn cuGraphRetainUserObject(
        &mut self,
        graph: Id,
        object: Id,
        references: u32,
        flags: u32,
    ) -> Status {
        require(references == 1 && flags == 0, NOT_SUPPORTED)?;
        let object = Arc::clone(self.user_objects.get(&object).ok_or(INVALID_VALUE)?);
        self.graph(graph).map(|graph| graph.objects.push(object))
    }
}
