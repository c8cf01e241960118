//! The one launch path.

use std::ffi::c_void;
use std::{iter, slice};

use cuda_sys::Driver;

use super::args::Packed;
use super::{Function, KernelArgs, LaunchOptions, arguments_with_tables, limits};
use crate::error::{CudaResult, refuse};
use crate::order::{Op, Use, if_capturing};
use crate::stream::Stream;

/// The extent of a grid or a block. It is made from a number, a pair or a triple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3 {
    /// The first dimension.
    pub x: u32,
    /// The second.
    pub y: u32,
    /// The third.
    pub z: u32,
}

impl Dim3 {
    pub(super) fn axes(self) -> [(char, u32); 3] {
        [('x', self.x), ('y', self.y), ('z', self.z)]
    }

    pub(super) fn count(self) -> u128 {
        u128::from(self.x) * u128::from(self.y) * u128::from(self.z)
    }
}

impl From<u32> for Dim3 {
    #[inline]
    fn from(x: u32) -> Self {
        (x, 1, 1).into()
    }
}

impl From<(u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y): (u32, u32)) -> Self {
        (x, y, 1).into()
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    #[inline]
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self { x, y, z }
    }
}

/// The shape and the options of a launch.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) grid: Dim3,
    pub(crate) block: Dim3,
    pub(crate) shared_bytes: usize,
    pub(crate) options: LaunchOptions,
    /// What each call of `uses` gave, and how many calls there were.
    uses: ([&'a [Use<'a>]; MOST_LISTS], usize),
}

const MOST_LISTS: usize = 8;

impl<'a> Launch<'a> {
    /// A `grid` of blocks, each a `block` of threads.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        let options = LaunchOptions::default();
        Self {
            grid: grid.into(),
            block: block.into(),
            shared_bytes: 0,
            options,
            uses: Default::default(),
        }
    }

    /// At least one thread for each of `count` elements, in one or more blocks of 256. The kernel
    /// must leave out the threads that are past the end.
    #[inline]
    pub fn elements(count: impl TryInto<u64>) -> Self {
        let blocks = count.try_into().map_or(0, |count| count.div_ceil(256).max(1));
        Self::new(u32::try_from(blocks).unwrap_or(u32::MAX), 256)
    }

    /// For a kernel whose threads stride over `count` elements: no more threads than fill any GPU.
    pub(crate) fn striding(count: usize) -> Self {
        Self::elements(count.min(1 << 19))
    }

    /// Bytes of dynamic shared memory for each block, up to all that the GPU has.
    #[inline]
    pub fn shared_memory(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Declares memory that the kernel reaches through stored pointers, not through its arguments.
    /// Each call adds a list. A launch with more than 8 lists is refused.
    #[inline]
    pub fn uses(mut self, uses: &'a [Use<'a>]) -> Self {
        let (lists, count) = &mut self.uses;
        lists.get_mut(*count).into_iter().for_each(|list| *list = uses);
        *count += 1;
        self
    }

    /// Whether its grid has no blocks.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.grid.axes().iter().any(|&(_, blocks)| blocks == 0)
    }

    /// Its shape and options alone.
    pub(super) fn without_uses(&self) -> Launch<'static> {
        let Self { grid, block, shared_bytes, options, .. } = *self;
        Launch { grid, block, shared_bytes, options, uses: Default::default() }
    }

    /// Checks the arguments, readies the kernel, and gives every use that the launch makes.
    #[inline(always)]
    pub(super) fn prepare<'u>(
        &'u self,
        function: &'u Function,
        sizes: &[usize],
        uses: &'u [Use<'u>],
    ) -> CudaResult<Uses<'u>> {
        if let Some(wanted) = function.parameter_sizes()
            && (wanted.len() != sizes.len() || iter::zip(wanted, sizes).any(|(a, b)| a != b))
        {
            mismatch(function.name(), wanted, sizes)?;
        }
        function.allow_shared(self.shared_bytes).map_err(|e| limits::explain(e, function, self))?;
        if !self.options.is_plain() {
            self.admit_options(function)?;
        }
        let (lists, count) = &self.uses;
        let Some(lists) = lists.get(..*count) else {
            refuse!(
                InvalidValue,
                "a launch takes at most {MOST_LISTS} lists of uses, not {count}: join them"
            );
        };
        Ok(Uses { list: uses.iter(), more: lists })
    }
}

/// The uses of a launch, in less code than a chain of the standard adapters takes.
#[derive(Clone)]
pub(super) struct Uses<'a> {
    list: slice::Iter<'a, Use<'a>>,
    more: &'a [&'a [Use<'a>]],
}

impl<'a> Iterator for Uses<'a> {
    type Item = &'a Use<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Use<'a>> {
        loop {
            match self.list.next() {
                Some(used) => return Some(used),
                None => self.list = self.more.split_off_first()?.iter(),
            }
        }
    }
}

#[cold]
fn mismatch(name: &str, sizes: &[usize], args: &[usize]) -> CudaResult<()> {
    let (wanted, given) = (sizes.len(), args.len());
    for (index, (size, arg)) in iter::zip(sizes, args).enumerate() {
        if wanted == given && size != arg {
            let number = index + 1;
            refuse!(
                InvalidValue,
                "parameter {number} of the kernel `{name}` has {size} bytes, and its argument {arg}"
            );
        }
    }
    let (number, fault) = match given < wanted {
        true => (given + 1, "has no argument"),
        false => (wanted + 1, "doesn't exist"),
    };
    refuse!(
        InvalidValue,
        "the kernel `{name}` takes {wanted} arguments and was given {given}: parameter {number} {fault}"
    )
}

impl Stream {
    /// Queues a kernel, behind the work on other streams that its arguments need. This is the general
    /// form: a kernel that is [declared](crate::kernel!) is called with no `unsafe`.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, scale: &Function, x: &DeviceBuffer<f32>) -> CudaResult<()> {
    /// let mut y = DeviceBuffer::<f32>::alloc(stream, x.len())?;
    /// // SAFETY: `scale` reads `n` floats at its first argument, and writes `n` at its second.
    /// unsafe { stream.launch(scale, Launch::elements(x.len()), (x, &mut y, x.len() as u32)) }
    /// # }
    /// ```
    ///
    /// The number and the sizes of the arguments are checked against the kernel's, if those
    /// [are known](Function::parameter_sizes).
    ///
    /// # Safety
    ///
    /// The arguments have the types that the kernel takes. It stays within the memory that it is
    /// given or that [`Launch::uses`] declares, and writes only what is given as `&mut`. One
    /// with an [early start](Launch::early_start) owes more.
    #[doc(alias = "cuLaunchKernel")]
    #[inline]
    pub unsafe fn launch<K>(
        &self,
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<()> {
        // SAFETY: the contract is the same.
        args.pack(|args| unsafe { self.launch_packed(function, &launch, args) })
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_packed<'a>(
        &self,
        function: &'a Function,
        launch: &Launch<'_>,
        Packed { pointers, sizes, uses: given }: Packed<'_, 'a>,
    ) -> CudaResult<()> {
        given.add(function.module_use());
        let (uses, pointers) =
            (launch.prepare(function, sizes, &given.list)?, pointers.as_mut_ptr());
        if launch.options.cooperative {
            launch.check_share(function, self)?;
        }
        // SAFETY: the caller vouches for the kernel, and the pointers are to its arguments.
        unsafe {
            if given.has_tables {
                let issue = |driver: &_| self.issue(driver, function, launch, pointers);
                let uses = || uses.clone().copied();
                let arguments = arguments_with_tables(uses());
                self.submit_with_tables(Op::Bare, (uses, arguments.as_slice()), issue)?;
            } else {
                self.queue.submit(
                    self.context(),
                    Op::Bare,
                    uses,
                    #[inline(always)]
                    |driver| self.issue(driver, function, launch, pointers),
                )?;
            }
        }
        if launch.options.priority.is_some() {
            if_capturing(|capture| {
                capture.note_priority();
                Ok(())
            });
        }
        self.check_queued(|| format!("the kernel `{}`", function.name()))
    }

    /// # Safety
    ///
    /// As for [`Launch::issue`].
    #[inline(always)]
    unsafe fn issue(
        &self,
        driver: &Driver,
        function: &Function,
        launch: &Launch<'_>,
        pointers: *mut *mut c_void,
    ) -> CudaResult<()> {
        let issued = self.context().raw().or_when_current(
            #[inline(always)]
            // SAFETY: the contract is the same.
            move || unsafe { launch.issue((driver, self.as_raw()), function, pointers) },
        );
        issued.map_err(|error| limits::explain(error, function, launch))
    }
}
