//! Host functions and stream callbacks.
//!
//! Each is called on a thread of its own, without the lock, and heads its queue until it returns.
//! The host may be waiting for one by means that the simulator can't see, so the work before it
//! runs unasked.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;
use std::thread;
use std::time::Duration;

use cuda_sys::{CUhostFn, CUresult, CUstream, CUstreamCallback};

use super::{Actor, Clock, Op};
use crate::entry;
use crate::state::{Id, State};
use crate::status::*;

/// How long work stays pending before it runs unasked, so that a missing wait has time to show.
const GRACE: Duration = Duration::from_millis(1);

/// A function of the caller's, and the address of its data.
#[derive(Clone, Copy)]
pub enum HostCall {
    Function(unsafe extern "C" fn(*mut c_void), usize),
    /// It is given the stream's handle as the caller wrote it.
    Callback(unsafe extern "C" fn(CUstream, CUresult, *mut c_void), usize, Id),
}

impl HostCall {
    pub fn function(function: CUhostFn, data: *mut c_void) -> Status<Self> {
        Ok(Self::Function(function.ok_or(INVALID_VALUE)?, data.expose_provenance()))
    }

    pub fn make(self, status: CUresult) {
        // SAFETY: whoever queued the function promised that it can be called with its data, on
        // any thread, when its turn comes.
        unsafe {
            match self {
                Self::Function(function, data) => function(with_exposed_provenance_mut(data)),
                Self::Callback(callback, data, stream) => {
                    callback(stream.raw(), status, with_exposed_provenance_mut(data))
                }
            }
        }
    }
}

#[derive(Default)]
pub struct HostCalls {
    /// Every pending one, and all that they wait for.
    wanted: Option<Clock>,
    /// Whether a thread is sleeping through the grace.
    alarm: bool,
}

impl State {
    /// Sees to it that the work in `clock` runs though nobody waits for it.
    pub(super) fn run_soon(&mut self, clock: &Clock) {
        self.host.wanted = Some(self.queues.join(self.host.wanted.iter().chain([clock])));
        if !std::mem::replace(&mut self.host.alarm, true) {
            thread::spawn(|| {
                thread::sleep(GRACE);
                let mut state = entry::lock();
                state.host.alarm = false;
                state.run_wanted();
            });
        }
    }

    fn run_wanted(&mut self) {
        if let Some(wanted) = self.host.wanted.clone() {
            self.advance(&wanted);
        }
    }

    /// Calls the function that heads `stream`, and says so, unless a fault has cancelled it.
    pub(super) fn start_host_call(&mut self, stream: Id, call: HostCall) -> bool {
        let Actor { context, serial, .. } = self.queues.first(stream).0;
        let status = self.healthy(context).err().unwrap_or(SUCCESS);
        if status != SUCCESS && matches!(call, HostCall::Function(..)) {
            return false;
        }
        thread::spawn(move || {
            entry::forbid_calls();
            call.make(status);
            let mut state = entry::lock();
            state.queues.pop(stream);
            state.run_wanted();
            entry::resume_waiters();
        });
        self.queues.running.insert(serial)
    }

    pub fn cuLaunchHostFunc(
        &mut self,
        stream: Id,
        function: CUhostFn,
        data: *mut c_void,
    ) -> Status {
        let (stream, _) = self.stream(stream)?;
        self.submit(stream, Op::Host(HostCall::function(function, data)?))
    }

    pub fn cuStreamAddCallback(
        &mut self,
        handle: Id,
        callback: CUstreamCallback,
        data: *mut c_void,
        flags: u32,
    ) -> Status {
        let (stream, _) = self.stream(handle)?;
        let callback = callback.filter(|_| flags == 0).ok_or(INVALID_VALUE)?;
        self.not_capturing(stream)?;
        let call = HostCall::Callback(callback, data.expose_provenance(), handle);
        self.submit(stream, Op::Host(call))
    }
}
