//! Uploading from a file, with reading and transfer overlapped.

use std::fs::File;
use std::{io, iter};

use super::lanes::Lanes;
use crate::error::{CudaError, CudaResult, ErrorCode};
use crate::memory::BufferMut;
use crate::memory::copy::end::Target;
use crate::memory::copy::rows::{Piece, Rows, Shape};
use crate::order::{Use, refuse_in_capture};
use crate::stream::Stream;

/// The pipeline drains after this many bytes, so that the caller's code runs with nothing held.
const SEGMENT: usize = 256 << 20;

impl Stream {
    /// Fills all of `to` with the bytes of `file` from `offset` on, and waits for that.
    ///
    /// The [staging](crate::Staging) threads read straight into pinned memory, while the pieces
    /// before cross the link. `progress` is given the bytes done and the total, after each
    /// 256 MiB and at the end. A file that is too short is refused before anything is written.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut weights = DeviceBuffer::<f32>::alloc(stream, 1 << 28)?;
    /// let file = std::fs::File::open("weights.bin")?;
    /// stream.upload_file(&mut weights, &file, 0, |done, total| println!("{done} of {total}"))?;
    /// # Ok(()) }
    /// ```
    pub fn upload_file(
        &self,
        to: &mut (impl BufferMut + ?Sized),
        file: &File,
        offset: u64,
        mut progress: impl FnMut(usize, usize),
    ) -> CudaResult<()> {
        refuse_in_capture("an upload from a file")?;
        let (threads, place) = (self.context().staging()?.threads.max(1), to.target().place);
        let whole = Use::write(to);
        let failed = |error| explain(error, file, offset, whole.bytes);
        let metadata = file.metadata().map_err(failed)?;
        let end = offset.checked_add(whole.bytes as u64);
        if end.is_none_or(|end| metadata.is_file() && end > metadata.len()) {
            return Err(failed(io::ErrorKind::UnexpectedEof.into()));
        }
        for start in (0..whole.bytes.max(1)).step_by(SEGMENT) {
            let bytes = SEGMENT.min(whole.bytes - start);
            if bytes > 0 {
                let segment = Use { address: whole.address + start as u64, bytes, ..whole };
                self.wait_for_earlier(iter::once(segment))?;
                let (lanes, shape) = (Lanes::take(self, threads, bytes)?, Shape::row(bytes));
                let read = |Piece { corner: [within, ..], .. }, slot: &mut [u8]| {
                    read_at(file, slot, offset + (start + within) as u64).map_err(failed)
                };
                // SAFETY: the row is the segment.
                unsafe {
                    lanes.upload(segment, Rows::packed(place.after(start), shape), shape, read)
                }?;
            }
            progress(start + bytes, whole.bytes);
        }
        Ok(())
    }
}

fn explain(error: io::Error, file: &File, offset: u64, bytes: usize) -> CudaError {
    match (error.kind(), file.metadata()) {
        (io::ErrorKind::UnexpectedEof, Ok(metadata)) => CudaError::new(
            ErrorCode::InvalidValue,
            format!("a file of {} bytes doesn't have {bytes} bytes at {offset}", metadata.len()),
        ),
        _ => CudaError::io(error, format_args!("reading {bytes} bytes of a file at {offset}")),
    }
}

#[cfg(unix)]
fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, offset)
}

#[cfg(windows)]
fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<()> {
    struct At<'a>(&'a File, u64);
    impl io::Read for At<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let read = std::os::windows::fs::FileExt::seek_read(self.0, into, self.1)?;
            self.1 += read as u64;
            Ok(read)
        }
    }
    io::Read::read_exact(&mut At(file, offset), into)
}
