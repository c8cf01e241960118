//! Copies between a plain `Vec` and the device, for all that measure them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_safe::Staging;
use cuda_safe::prelude::*;
use cuda_safe::sys::Driver;

use crate::data::{self, MIB};
use crate::raw::call;
use crate::trial::micros_per_call;

/// Long enough for every waiting thread to have gone to sleep.
const IDLENESS: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

/// Random words, and room for them on each side. Every page of both vectors has been written to.
pub struct Transfer {
    driver: &'static Driver,
    pub way: Way,
    pub stream: Stream,
    pub device: DeviceBuffer<u32>,
    /// What an upload reads, and what every copy must deliver.
    pub words: Vec<u32>,
    /// What a download writes.
    pub got: Vec<u32>,
}

impl Transfer {
    pub fn new(context: &Context, way: Way, bytes: usize) -> Result<Self> {
        let (stream, words) = (Stream::new(context)?, data::random(bytes));
        let (device, got) = (DeviceBuffer::from_slice(&stream, &words)?, vec![1; words.len()]);
        stream.synchronize()?;
        Ok(Self { driver: cuda_safe::try_driver()?, way, stream, device, words, got })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// One copy by the library, and the wait for it, which only a small upload leaves to us.
    #[inline]
    pub fn ours(&mut self) -> Result<()> {
        match self.way {
            Way::Up => self.stream.copy(&mut self.device, &self.words)?,
            Way::Down => self.stream.copy(&mut self.got, &self.device)?,
        }
        if self.way == Way::Up && self.bytes() <= Staging::MAX_QUEUED_UPLOAD {
            self.stream.synchronize()?;
        }
        Ok(())
    }

    /// One copy by the driver, and the wait for it.
    #[inline]
    pub fn raw(&mut self) -> Result<()> {
        let host = match self.way {
            Way::Up => self.words.as_mut_ptr(),
            Way::Down => self.got.as_mut_ptr(),
        };
        // SAFETY: both vectors are as long as the buffer.
        unsafe { self.raw_with(host) }
    }

    /// As [`raw`](Self::raw), with other host memory.
    ///
    /// # Safety
    ///
    /// `host` holds as many words as the buffer, and nothing else is using them.
    #[inline]
    pub unsafe fn raw_with(&mut self, host: *mut u32) -> Result<()> {
        let (driver, stream, device) = (self.driver, self.stream.as_raw(), self.device.as_raw());
        let (host, bytes) = (host.cast(), self.bytes());
        // SAFETY: only this stream uses the buffer, and the caller vouches for `host`.
        unsafe {
            match self.way {
                Way::Up => call!(driver.cuMemcpyHtoDAsync_v2(device, host, bytes, stream))?,
                Way::Down => call!(driver.cuMemcpyDtoHAsync_v2(host, device, bytes, stream))?,
            }
            Ok(call!(driver.cuStreamSynchronize(stream))?)
        }
    }

    /// Microseconds for `copy`. A small one is repeated, for some milliseconds in all.
    pub fn time(&mut self, mut copy: impl FnMut(&mut Self) -> Result<()>) -> Result<f64> {
        match (32 * MIB / self.bytes()).min(300) {
            0 | 1 => self.time_once(copy),
            calls => micros_per_call(calls as u32, || copy(self)),
        }
    }

    /// Microseconds for one `copy`, by a process that has been idle.
    pub fn time_after_idling(&mut self, copy: impl FnOnce(&mut Self) -> Result<()>) -> Result<f64> {
        thread::sleep(IDLENESS);
        self.time_once(copy)
    }

    fn time_once(&mut self, copy: impl FnOnce(&mut Self) -> Result<()>) -> Result<f64> {
        let start = Instant::now();
        copy(self).map(|()| start.elapsed().as_secs_f64() * 1e6)
    }

    /// As [`time`](Self::time), [`checked`](Self::checked).
    pub fn time_checked(&mut self, copy: impl FnMut(&mut Self) -> Result<()>) -> Result<f64> {
        self.checked(|transfer| transfer.time(copy))
    }

    /// Runs `time`, with the target cleared before and checked after.
    pub fn checked(&mut self, time: impl FnOnce(&mut Self) -> Result<f64>) -> Result<f64> {
        match self.way {
            Way::Up => self.stream.fill(&mut self.device, 0)?,
            Way::Down => data::clear(&mut self.got),
        }
        self.stream.synchronize()?;
        let micros = time(self)?;
        if self.way == Way::Up {
            data::clear(&mut self.got);
            self.stream.copy(&mut self.got, &self.device)?;
        }
        data::check(&self.got, &self.words).map(|()| micros)
    }

    /// The GB/s of a copy that took so long.
    pub fn rate(&self, micros: f64) -> f64 {
        self.bytes() as f64 / micros / 1e3
    }
}
