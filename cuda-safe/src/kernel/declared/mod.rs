//! Kernels that are declared once, with `unsafe`, and called safely.
//!
//! [`kernel!`](crate::kernel!) writes a struct around a [`Declared`]. Its calls turn each slice into a
//! view, test the relations on the arguments' [`measures`], and hand all to a [`Target`].

mod exact;
mod measures;
mod parameter;
mod slices;
mod syntax;

use std::fmt::Write;

pub use exact::Exact;
pub use slices::{SliceArg, SliceArgMut};

use self::parameter::Parameter;
use super::{Function, KernelArgs, Launch, Module};
use crate::error::{CudaError, CudaResult, ErrorCode};
use crate::stream::Stream;

/// What the expansion of `kernel!` names.
pub mod expansion {
    pub use bytemuck::Pod;

    pub use super::measures::{Measure, Opaque};
    pub use super::parameter::{Describe, Parameter, Unknown, instance_name};
    pub use super::slices::{read, read_if_given, write, write_if_given};
    pub use super::{Declared, Target};
}

/// How much of a [declaration](crate::kernel!) loading could hold against the kernel itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SignatureCheck {
    /// Nothing: the kernel is `extern "C"` in a binary, and the driver is older than CUDA 12.4.
    Unchecked,
    /// The number of the parameters, and their sizes.
    Widths,
    /// Their C++ types too, with `const`. The kernel was compiled by a `PtxCache`, or its name is
    /// mangled.
    Types,
}

/// A kernel that matches a declaration.
#[derive(Clone, Debug)]
pub struct Declared {
    pub function: Function,
    pub checked: SignatureCheck,
}

/// The text of each argument that a relation may name.
type Values<'a> = &'a dyn Fn() -> Vec<(&'static str, String)>;

impl Declared {
    /// Takes the kernel by the first of its `names` that the module has.
    pub fn load(module: &Module, names: [String; 2], declared: &[Parameter]) -> CudaResult<Self> {
        let function = module
            .get_function(&names[0])
            .or_else(|error| module.get_function(&names[1]).map_err(|_| error))?;
        Ok(Self { checked: parameter::check(&function, declared)?, function })
    }

    /// Refuses the call unless the relation holds.
    #[inline(always)]
    pub fn require(
        &self,
        (text, values): (&str, Values<'_>),
        holds: impl FnOnce() -> bool,
    ) -> CudaResult<()> {
        match exact::evaluate(holds) {
            Some(true) => Ok(()),
            Some(false) => Err(self.refusal(text, "doesn't hold", values)),
            None => Err(self.refusal(text, exact::NO_VALUE, values)),
        }
    }

    /// The geometry of a call.
    #[inline(always)]
    pub fn shape(
        &self,
        (text, values): (&str, Values<'_>),
        launch: impl FnOnce() -> Launch<'static>,
    ) -> CudaResult<Launch<'static>> {
        exact::evaluate(launch).ok_or_else(|| self.refusal(text, exact::NO_VALUE, values))
    }

    #[cold]
    fn refusal(&self, text: &str, fault: &str, values: Values<'_>) -> CudaError {
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut message = format!("calling `{}`: `{text}` {fault}", self.function.name());
        let named = values().into_iter().filter(|(name, _)| words.contains(name));
        for (index, (name, value)) in named.enumerate() {
            _ = write!(message, "{} `{name}` {value}", if index == 0 { ", where" } else { "," });
        }
        CudaError::new(ErrorCode::InvalidValue, message)
    }
}

/// Where a call goes: to a stream, or into a task.
pub trait Target {
    type Output;

    /// A grid with no blocks is no work.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    unsafe fn take<K>(
        self,
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<Self::Output>;
}

impl Target for &Stream {
    type Output = ();

    #[inline(always)]
    unsafe fn take<K>(
        self,
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<()> {
        if launch.is_empty() {
            return Ok(());
        }
        // SAFETY: the contract is the same.
        args.pack(|args| unsafe {
            args.uses.ensure_no_race()?;
            self.launch_packed(function, &launch, args)
        })
    }
}

/// [`ArgUses::ensure_no_race`](crate::ArgUses::ensure_no_race), for a whole list.
pub(crate) fn ensure_no_race<K>(args: &impl KernelArgs<K>) -> CudaResult<()> {
    args.pack(|args| args.uses.ensure_no_race())
}
