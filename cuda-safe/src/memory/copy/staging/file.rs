//! Uploading from a file, with reading and transfer overlapped.

use std::fs::File;
use std::io;

use super::pipeline::{Steps, Way};
use crate::error::{CudaError, CudaResult, ErrorCode};
use crate::memory::BufferMut;
use crate::memory::copy::end::{Place, Target};
use crate::memory::copy::rows::{Piece, Shape};
use crate::memory::copy::transfer::issue;
use crate::order::{Use, refuse_in_capture};
use crate::runtime::ensure_usable;
use crate::stream::Stream;

/// The pipeline drains after this many bytes, so that the caller's code runs with nothing held.
const SEGMENT: usize = 256 << 20;
/// Or after this many ranges, since other threads' work waits while their uses are noted.
const RANGES_A_SEGMENT: usize = 1024;

/// Bytes of the file, and where they go.
#[derive(Clone, Copy)]
struct Range {
    offset: u64,
    bytes: usize,
    to: Place,
    /// Where they start, if all the ranges are laid end to end.
    start: usize,
}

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
        progress: impl FnMut(usize, usize),
    ) -> CudaResult<()> {
        self.upload_file_ranges([(to, offset)], file, progress)
    }

    /// As [`upload_file`](Self::upload_file) for many targets, each with its offset in `file`, and
    /// about as fast as for one of their total size.
    ///
    /// The ranges may come in any order, and overlap. If the file is too short for any of them,
    /// nothing is written. `progress` counts the bytes of them all. For targets of several types,
    /// pass [views of their bytes](BufferMut::cast_mut).
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, tensors: &mut [DeviceBuffer<f32>], offsets: Vec<u64>) -> Result<(), Box<dyn std::error::Error>> {
    /// let file = std::fs::File::open("weights.bin")?;
    /// let targets = tensors.iter_mut().zip(offsets);
    /// stream.upload_file_ranges(targets, &file, |done, total| println!("{done} of {total}"))?;
    /// # Ok(()) }
    /// ```
    pub fn upload_file_ranges<'a, B: BufferMut + ?Sized + 'a>(
        &self,
        targets: impl IntoIterator<Item = (&'a mut B, u64)>,
        file: &File,
        mut progress: impl FnMut(usize, usize),
    ) -> CudaResult<()> {
        let describe = |(to, offset): (&'a mut B, u64)| (offset, to.target().place, Use::write(to));
        self.load(targets.into_iter().map(describe).collect(), file, &mut progress)
    }

    fn load(
        &self,
        mut targets: Vec<(u64, Place, Use<'_>)>,
        file: &File,
        progress: &mut dyn FnMut(usize, usize),
    ) -> CudaResult<()> {
        refuse_in_capture("an upload from a file").and_then(|()| ensure_usable())?;
        let metadata = file.metadata().map_err(|error| CudaError::io(error, "sizing a file"))?;
        for &(offset, _, used) in &targets {
            let end = offset.checked_add(used.bytes as u64);
            if end.is_none_or(|end| metadata.is_file() && end > metadata.len()) {
                return Err(explain(io::ErrorKind::UnexpectedEof.into(), file, offset, used.bytes));
            }
        }
        targets.retain(|(.., used)| used.bytes > 0);
        targets.iter().try_for_each(|(.., used)| used.admit(self.context()))?;
        targets.sort_by_key(|&(offset, ..)| offset);

        let total = targets.iter().map(|(.., used)| used.bytes).sum();
        let (mut uses, mut ranges, mut start, mut done) = (Vec::new(), Vec::new(), 0, 0);
        for &(offset, to, whole) in &targets {
            let mut taken = 0;
            while taken < whole.bytes {
                let bytes = (whole.bytes - taken).min(SEGMENT - start);
                let (offset, to) = (offset + taken as u64, to.after(taken));
                uses.push(Use { address: whole.address + taken as u64, bytes, ..whole });
                ranges.push(Range { offset, bytes, to, start });
                (taken, start, done) = (taken + bytes, start + bytes, done + bytes);
                if start == SEGMENT || ranges.len() == RANGES_A_SEGMENT || done == total {
                    // SAFETY: each range is one of the uses.
                    unsafe { self.load_segment(&uses, &ranges, file, &targets) }?;
                    progress(done, total);
                    uses.clear();
                    ranges.clear();
                    start = 0;
                }
            }
        }
        if total == 0 {
            progress(0, 0);
        }
        Ok(())
    }

    /// A piece may hold many ranges. Those that are neighbours in the file are read together.
    ///
    /// # Safety
    ///
    /// The ranges go to memory within the `uses`.
    unsafe fn load_segment(
        &self,
        uses: &[Use<'_>],
        ranges: &[Range],
        file: &File,
        targets: &[(u64, Place, Use<'_>)],
    ) -> CudaResult<()> {
        let bytes = uses.iter().map(|used| used.bytes).sum();
        // An error names the caller's range that a failed read would have ended in.
        let failed = |error, last: &Range| {
            let holds = |(offset, _, used): &&(u64, Place, Use<'_>)| {
                offset + used.bytes as u64 >= last.offset + last.bytes as u64
            };
            let whole = targets.iter().find(holds).map(|(offset, _, used)| (*offset, used.bytes));
            let (offset, bytes) = whole.unwrap_or((last.offset, last.bytes));
            explain(error, file, offset, bytes)
        };
        let host = |piece, slot: &mut [u8]| {
            let parts = parts_within(ranges, piece);
            let mut runs = parts.chunk_by(|one, next| one.offset + one.bytes as u64 == next.offset);
            runs.try_for_each(|run| {
                let (first, last) = (&run[0], &run[run.len() - 1]);
                let into = &mut slot[first.start..last.start + last.bytes];
                read_at(file, into, first.offset).map_err(|error| failed(error, last))
            })
        };
        let gpu = |driver: &_, piece, slot: Place| {
            // SAFETY: each part is within the slot, and within a use that the copy has to itself.
            parts_within(ranges, piece).iter().try_for_each(|part| unsafe {
                issue(driver, part.to, slot.after(part.start), part.bytes, self.as_raw())
            })
        };
        self.wait_for_earlier(uses.iter().copied())?;
        let copy = (Way::Up, Shape::row(bytes), self.threads_for(bytes)?);
        self.pipeline(uses.iter().copied(), copy, Steps { host: &host, gpu: &gpu })
    }
}

/// The parts of the ranges that are in a piece, with their starts in its slot.
fn parts_within(ranges: &[Range], piece: Piece) -> Vec<Range> {
    let (start, end) = (piece.corner[0], piece.corner[0] + piece.shape.bytes());
    let first = ranges.partition_point(|range| range.start + range.bytes <= start);
    let cut = |range: &Range| {
        let skipped = start.saturating_sub(range.start);
        Range {
            offset: range.offset + skipped as u64,
            bytes: range.bytes.min(end - range.start) - skipped,
            to: range.to.after(skipped),
            start: range.start + skipped - start,
        }
    };
    ranges[first..].iter().take_while(|range| range.start < end).map(cut).collect()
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
