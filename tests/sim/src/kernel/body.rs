//! Runs the Rust closure that a test registered under a kernel's name.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytemuck::Pod;
use cpp_demangle::{DemangleOptions, Symbol};
use cuda_sys::CUresult;

use super::Launch;
use crate::entry;
use crate::memory::{Access, Engine};
use crate::state::State;
use crate::status::{SUCCESS, Status};
use crate::work::Actor;

pub type Body = Arc<dyn Fn(&mut Kernel) + Send + Sync>;

/// Makes `body` what every kernel named `name` does, from the next launch on.
///
/// The name is the kernel's symbol or its C++ name, as a demangler writes it: `ops::sum<float, 4>`,
/// or `ops::sum` for every instance that has no body of its own.
///
/// The body runs once for a whole launch, on whichever thread needs it done. It can't call the
/// driver or this crate's functions. If it panics, that is a violation. Launching a kernel that has
/// no body is one too, and fails with `CUDA_ERROR_NOT_SUPPORTED`.
pub fn register_kernel(name: &str, body: impl Fn(&mut Kernel) + Send + Sync + 'static) {
    // The old body is dropped after the lock, since what it owns may call the driver.
    let _old = entry::lock().bodies.insert(name.into(), Arc::new(body));
}

/// The body for a kernel's symbol.
pub(super) fn find(bodies: &BTreeMap<String, Body>, symbol: &str) -> Option<Body> {
    let by_cpp_name = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
        let name = symbol.demangle_with_options(&options.hide_expression_literal_types()).ok()?;
        bodies.get(&name).or_else(|| bodies.get(name.split('<').next()?))
    };
    bodies.get(symbol).or_else(by_cpp_name).cloned()
}

/// A running launch, as its body sees it.
///
/// Reads and writes are refereed. One of memory that the kernel can't reach is a violation, ends
/// the body, and faults the context with `CUDA_ERROR_ILLEGAL_ADDRESS`.
pub struct Kernel<'a> {
    state: RefCell<&'a mut State>,
    actor: &'a Actor,
    launch: &'a Launch,
    what: &'a str,
    outcome: Cell<Status>,
}

/// Unwinds a body whose access has faulted.
struct Faulted;

impl Kernel<'_> {
    /// The argument at `index`, as it was at the launch.
    ///
    /// # Panics
    ///
    /// If the kernel has no such parameter, or one of another size.
    pub fn arg<T: Pod>(&self, index: usize) -> T {
        let bytes = self.launch.arguments.get(index).filter(|bytes| bytes.len() == size_of::<T>());
        let bytes = bytes.unwrap_or_else(|| {
            panic!("it has no parameter {index} of {} bytes", size_of::<T>());
        });
        bytemuck::pod_read_unaligned(bytes)
    }

    /// Reads `len` elements of device or pinned memory.
    pub fn read<T: Pod>(&self, address: u64, len: usize) -> Vec<T> {
        let access = self.access(address, len.saturating_mul(size_of::<T>()), false);
        let bytes = self.survive(self.state.borrow_mut().load(access));
        let mut values = vec![T::zeroed(); len];
        bytemuck::cast_slice_mut(&mut values).copy_from_slice(&bytes);
        values
    }

    /// Writes to device or pinned memory.
    pub fn write<T: Pod>(&self, address: u64, values: &[T]) {
        let access = self.access(address, size_of_val(values), true);
        self.survive(self.state.borrow_mut().store(access, bytemuck::cast_slice(values)));
    }

    /// The address of a `.global` or `.const` variable of the kernel's module.
    ///
    /// # Panics
    ///
    /// If the module has no such variable.
    pub fn global(&self, name: &str) -> u64 {
        let state = self.state.borrow();
        let found = state.modules[&self.launch.module].variables.get(name);
        found.unwrap_or_else(|| panic!("its module has no variable named {name}")).0
    }

    /// The threads of the whole launch: grid times block.
    pub fn threads(&self) -> usize {
        self.launch.threads
    }

    /// The blocks of the grid, along each axis.
    pub fn grid(&self) -> [u32; 3] {
        self.launch.grid
    }

    /// The blocks of each cluster, along each axis.
    pub fn cluster(&self) -> [u32; 3] {
        self.launch.cluster
    }

    /// Whether the launch is a cooperative one.
    pub fn is_cooperative(&self) -> bool {
        self.launch.cooperative
    }

    /// The dynamic shared memory of each block.
    pub fn shared_bytes(&self) -> usize {
        self.launch.shared_bytes
    }

    /// Faults the context with `status` when the body returns, as a trap would. That isn't a
    /// violation.
    pub fn fault(&self, status: CUresult) {
        if status != SUCCESS {
            self.outcome.set(self.outcome.get().and(Err(status)));
        }
    }

    fn access(&self, address: u64, len: usize, write: bool) -> Access<'_> {
        Access { actor: self.actor, what: self.what, engine: Engine::Compute, address, len, write }
    }

    fn survive<T>(&self, outcome: Status<T>) -> T {
        outcome.unwrap_or_else(|status| {
            self.fault(status);
            resume_unwind(Box::new(Faulted))
        })
    }
}

impl fmt::Debug for Kernel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.launch.name).finish_non_exhaustive()
    }
}

impl State {
    pub fn run_kernel(&mut self, actor: &Actor, launch: &Launch) -> Status {
        let what = format!("kernel {}", launch.name);
        let (state, outcome) = (RefCell::new(&mut *self), Cell::new(Ok(())));
        let mut kernel = Kernel { state, actor, launch, what: &what, outcome };
        let ended = catch_unwind(AssertUnwindSafe(|| (launch.body)(&mut kernel)));
        let outcome = kernel.outcome.get();
        if let Some(panic) = ended.err().filter(|panic| !panic.is::<Faulted>()) {
            self.referee.report(format!("{what} panicked: {}", entry::message(&*panic)));
        }
        outcome
    }
}
