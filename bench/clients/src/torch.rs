//! Our side of `torch_client.py`, as C functions. Each that fails prints why, and gives null or false.

mod work;

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use anyhow::{Context as _, Result};
use cuda_safe::dlpack::{self, DLManagedTensor, DLManagedTensorVersioned, Export, Import};
use cuda_safe::prelude::*;

use work::Work;

pub struct Client {
    work: Work,
    stream: Stream,
    /// What `client_export` lends, and what `client_read` fills.
    words: Option<DeviceBuffer<u32>>,
}

fn report<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().inspect_err(|error| eprintln!("cuda-safe: {error:#}")).ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn client_new() -> Option<Box<Client>> {
    report(|| {
        let work = Work::new(&Device::get(0)?)?;
        Ok(Box::new(Client { stream: Stream::new(&work.ctx)?, work, words: None }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn client_set_warm(client: &mut Client, is_warm: bool) {
    client.work.is_warm = is_warm;
}

#[unsafe(no_mangle)]
pub extern "C" fn client_stream(client: &Client) -> isize {
    dlpack::stream_argument(&client.stream)
}

/// The address of the buffer that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn client_address(client: &Client) -> u64 {
    client.words.as_ref().map_or(0, Buffer::as_raw)
}

/// Drops that buffer, and overwrites any memory of its size that is free to be used.
#[unsafe(no_mangle)]
pub extern "C" fn client_drop_and_overwrite(client: &mut Client, len: usize) -> bool {
    client.words = None;
    let overwrite = |_| DeviceBuffer::<u32>::zeroed(&client.stream, len);
    report(|| Ok((0..4).map(overwrite).collect::<CudaResult<Vec<_>>>()?)).is_some()
}

/// The bytes in buffers, once all work has ended. It is -1 after a failure.
#[unsafe(no_mangle)]
pub extern "C" fn client_used_bytes(client: &Client) -> isize {
    let ctx = &client.work.ctx;
    report(|| Ok(ctx.trim().and_then(|()| ctx.pool_usage())?.used as isize)).unwrap_or(-1)
}

/// Lends `0, 1, 2, …` after one step, as `int32`, while a stall still holds the step up.
///
/// # Safety
///
/// `consumer` is a stream that is never destroyed, and that has all the consumer's work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_export(
    client: &mut Client,
    rows: usize,
    columns: usize,
    consumer: isize,
    versioned: bool,
) -> *mut c_void {
    let Client { work, stream, words } = client;
    let export = || {
        let counting = Vec::from_iter(0..u32::try_from(rows * columns)?);
        let input = DeviceBuffer::from_slice(stream, &counting)?;
        let words = words.insert(DeviceBuffer::zeroed(stream, input.len())?);
        let stall = work.stall(stream)?;
        work.step(stream, words, &input)?;
        stall.ensure_pending()?;
        let mut signed = words.cast_mut::<i32>()?;
        let export = Export::write(&mut signed).shape(&[rows, columns]);
        // SAFETY: the caller vouches for the consumer, and we leave the memory alone from here on.
        unsafe {
            let consumer = dlpack::consumer_stream(&work.ctx, Some(consumer))?;
            Ok(match versioned {
                true => export.hand_to::<DLManagedTensorVersioned>(&consumer)?.as_ptr().cast(),
                false => export.hand_to::<DLManagedTensor>(&consumer)?.as_ptr().cast(),
            })
        }
    };
    report(export).unwrap_or(ptr::null_mut())
}

/// Takes a tensor over.
///
/// # Safety
///
/// The tensor is of the form named, and its producer has made `client_stream` wait for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_import(
    client: &Client,
    tensor: NonNull<c_void>,
    versioned: bool,
) -> Option<Box<Import>> {
    // SAFETY: the caller vouches for it.
    let import = unsafe {
        match versioned {
            true => Import::new(&client.stream, tensor.cast::<DLManagedTensorVersioned>()),
            false => Import::new(&client.stream, tensor.cast::<DLManagedTensor>()),
        }
    };
    report(|| Ok(Box::new(import?)))
}

/// Steps a tensor of `int32` in place behind a stall, makes `producer` wait for that, and drops it.
///
/// # Safety
///
/// `producer` is a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_step(
    client: &Client,
    mut tensor: Box<Import>,
    producer: isize,
) -> bool {
    let Client { work, stream, .. } = client;
    let step = || {
        let mut words = tensor.view_mut::<i32>()?.into_cast::<u32>()?;
        let mut stepped = DeviceBuffer::alloc(stream, words.len())?;
        work.step(stream, &mut stepped, &words)?;
        let stall = work.stall(stream)?;
        stream.copy(&mut words, &stepped)?;
        // SAFETY: the caller vouches for the stream, and there is no work.
        unsafe {
            dlpack::consumer_stream(&work.ctx, Some(producer))?
                .enqueue(&[Use::write(&mut words)], |_| ())
        }?;
        stall.ensure_pending()
    };
    report(step).is_some()
}

/// Copies a tensor of `int32` into its buffer behind a stall, and drops the tensor at once.
#[unsafe(no_mangle)]
pub extern "C" fn client_read(client: &mut Client, tensor: Box<Import>) -> bool {
    let Client { work, stream, words } = client;
    let read = move || {
        let from = tensor.view::<i32>()?.into_cast::<u32>()?;
        let words = words.insert(DeviceBuffer::zeroed(stream, from.len())?);
        let stall = work.stall(stream)?;
        stream.copy(words, &from)?;
        drop(tensor);
        stall.ensure_pending()
    };
    report(read).is_some()
}

/// Sets `to = from * 3 + 1` through a buffer of ours, on PyTorch's stream, which it may be capturing.
///
/// # Safety
///
/// `theirs` is that stream, and it has all the work on both tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_operation(
    client: &Client,
    mut to: Box<Import>,
    from: Box<Import>,
    theirs: isize,
) -> bool {
    let work = |stream: &Stream| {
        let mut to = to.view_mut::<i32>()?.into_cast::<u32>()?;
        let mut stepped = DeviceBuffer::alloc(stream, to.len())?;
        client.work.step(stream, &mut stepped, &from.view::<i32>()?.into_cast::<u32>()?)?;
        anyhow::Ok(stream.copy(&mut to, &stepped)?)
    };
    // SAFETY: the caller vouches for the stream and for the order.
    report(|| unsafe {
        dlpack::consumer_stream(&client.work.ctx, Some(theirs))?.join_capture(work)
    })
    .is_some()
}

/// Downloads its buffer.
///
/// # Safety
///
/// `host` has `len` words.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_download(client: &Client, host: *mut u32, len: usize) -> bool {
    // SAFETY: the caller vouches for it.
    let host = unsafe { std::slice::from_raw_parts_mut(host, len) };
    report(|| Ok(client.stream.copy(host, client.words.as_ref().context("no buffer")?)?)).is_some()
}
