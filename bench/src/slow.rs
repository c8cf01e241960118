//! A kernel that takes a given time on one multiprocessor, so that what overlaps shows in the total.

use std::time::Duration;

use anyhow::Result;
use cuda_safe::prelude::*;

use crate::raw;

/// The words that it works on.
pub const WORDS: usize = 256;

pub struct SlowAdd {
    kernel: Function,
    nanoseconds: u64,
}

impl SlowAdd {
    pub fn new(context: &Context, milliseconds: u64) -> Result<Self> {
        Self::taking(context, Duration::from_millis(milliseconds))
    }

    pub fn taking(context: &Context, time: Duration) -> Result<Self> {
        let module = Module::from_ptx(context, include_str!("../ptx/slow.ptx"))?;
        Ok(Self {
            kernel: module.get_function("late_add")?,
            nanoseconds: time.as_nanos().try_into()?,
        })
    }

    /// `to = from + salt`. The two may be the same.
    ///
    /// # Safety
    ///
    /// Each has [`WORDS`] words, and `to` is a write.
    pub unsafe fn ours(&self, stream: &Stream, [from, to]: [Use; 2], salt: u32) -> CudaResult<()> {
        let args = (from, to, u64::from(salt), self.nanoseconds);
        // SAFETY: the caller vouches for the buffers.
        unsafe { stream.launch(&self.kernel, Launch::new(1, WORDS as u32), args) }
    }

    /// # Safety
    ///
    /// Each address has [`WORDS`] words, which the stream may use.
    pub unsafe fn raw(&self, stream: &Stream, [from, to]: [u64; 2], salt: u32) -> CudaResult<()> {
        let (driver, args) = (cuda_safe::try_driver()?, [from, to, salt.into(), self.nanoseconds]);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            raw::launch(driver, stream.as_raw(), self.kernel.as_raw(), (1, WORDS as u32), args)
        }
    }
}

pub fn plus(words: &[u32], salt: u32) -> Vec<u32> {
    words.iter().map(|word| word.wrapping_add(salt)).collect()
}
