//! Tensors to and from other libraries, whose side is played here by raw calls.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{slice, thread};

use cuda_safe::ErrorCode::{self, InvalidDevice, InvalidValue, NotSupported};
use cuda_safe::dlpack::{self, DLManagedTensor, Element, Export, Import};
use cuda_safe::prelude::*;
use cuda_safe::sys::dlpack::{
    DLDataType, DLDevice, DLDeviceType, DLManagedTensorVersioned as Tensor, DLPackVersion, DLTensor,
};
use cuda_safe::sys::{CUstream, CUstreamCaptureMode};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(an_export_describes_the_buffer_and_orders_the_consumer),
        case!(the_deleter_puts_later_uses_behind_the_consumer),
        case!(an_export_outlives_its_buffer_until_the_consumer_is_done),
        case!(a_deleter_can_run_inside_a_capture_or_enqueued_work),
        case!(a_bad_export_is_refused_with_its_numbers),
        case!(the_legacy_form_goes_both_ways),
        case!(an_import_follows_its_stream_and_is_deleted_after_its_work),
        case!(a_graph_keeps_an_import),
        case!(only_a_dense_tensor_of_the_right_type_is_viewed),
        case!(any_type_gives_its_bytes),
        case!(a_consumer_that_names_no_stream_gets_finished_work_and_is_waited_for),
        case!(a_refused_tensor_stays_the_callers),
        case!(streams_are_named_as_the_protocol_says),
        case!(a_deleter_needs_no_consumer_stream),
        case!(a_deleter_leaves_its_consumers_capture_alone),
        case!(a_capture_puts_off_the_use_of_what_came_back),
        case!(exports_that_come_back_are_freed_with_no_trim),
        case!(managed_memory_is_imported_on_any_gpu).simulated(|sim| sim.devices(2)),
    ]
}

fn delete(tensor: NonNull<Tensor>) {
    unsafe { tensor.as_ref().deleter.unwrap()(tensor.as_ptr()) }
}

fn address(tensor: NonNull<Tensor>) -> u64 {
    unsafe { tensor.as_ref() }.dl_tensor.data.addr() as u64
}

/// Another library's tensor of 16 words, and whether its deleter has run.
struct Produced {
    tensor: NonNull<Tensor>,
    deleted: Arc<AtomicBool>,
}

fn produce(ctx: &Context, shape: &[i64], strides: Option<&[i64]>) -> Outcome<Produced> {
    struct Owned(Context, u64, Arc<AtomicBool>, Vec<i64>);
    unsafe extern "C" fn deleter(tensor: *mut Tensor) {
        let Owned(ctx, address, deleted, _) =
            *unsafe { Box::from_raw(Box::from_raw(tensor).manager_ctx.cast()) };
        // Real deleters call the driver, which a callback may not.
        ctx.with_current(|| raw!(cuMemFree_v2(address))).unwrap().unwrap();
        deleted.store(true, SeqCst);
    }
    let (mut address, deleted) = (0, Arc::<AtomicBool>::default());
    ctx.with_current(|| raw!(cuMemAlloc_v2(&mut address, 64)))??;
    let numbers = [shape, strides.unwrap_or_default()].concat();
    let mut owned = Box::new(Owned(ctx.clone(), address, Arc::clone(&deleted), numbers));
    let numbers = owned.3.as_mut_ptr();
    let dl_tensor = DLTensor {
        data: ptr::without_provenance_mut(address as usize),
        device: DLDevice { device_type: DLDeviceType::kDLCUDA, device_id: 0 },
        ndim: shape.len() as i32,
        dtype: u32::DATA_TYPE,
        shape: numbers,
        strides: strides.map_or(ptr::null_mut(), |_| numbers.wrapping_add(shape.len())),
        byte_offset: 0,
    };
    let (version, manager_ctx) =
        (DLPackVersion { major: 1, minor: 0 }, Box::into_raw(owned).cast());
    let tensor = Tensor { version, manager_ctx, deleter: Some(deleter), flags: 0, dl_tensor };
    Ok(Produced { tensor: Box::leak(Box::new(tensor)).into(), deleted })
}

fn an_export_describes_the_buffer_and_orders_the_consumer() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, out) = (rig.filled(0, 30)?, rig.filled(0, 24)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 7)?;
    let part = x.slice(6..)?;
    let tensor = unsafe { Export::read(&part).shape(&[2, 3, 4]).hand_to::<Tensor>(&rig.b) }?;
    stall.assert_pending();
    let Tensor { version, flags, dl_tensor: described, .. } = unsafe { *tensor.as_ref() };
    assert_eq!((version.major, flags, described.ndim, described.byte_offset), (1, 1, 3, 0));
    assert_eq!((described.device.device_type.0, described.device.device_id), (2, 0));
    assert_eq!((described.dtype.code, described.dtype.bits, described.dtype.lanes), (1, 32, 1));
    let arrays = [described.shape, described.strides];
    assert_eq!(
        arrays.map(|array| unsafe { slice::from_raw_parts(array, 3) }),
        [[2, 3, 4], [12, 4, 1]]
    );
    raw!(cuMemcpyDtoDAsync_v2(out.as_raw(), address(tensor), 96, rig.b.as_raw()))?;
    rig.b.synchronize()?;
    assert_eq!((address(tensor), out.to_vec()?), (x.as_raw() + 24, vec![7; 24]));
    delete(tensor);
    Ok(())
}

fn the_deleter_puts_later_uses_behind_the_consumer() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 16)?;
    let tensor = unsafe { Export::write(&mut x).hand_to::<Tensor>(&rig.b) }?;
    // Nothing that the export left pending then covers the consumer's work.
    rig.b.synchronize()?;
    let stall = rig.stall(&rig.b)?;
    raw!(cuMemsetD32Async(address(tensor), 9, 16, rig.b.as_raw()))?;
    let tensor = tensor.expose_provenance();
    thread::spawn(move || delete(NonNull::with_exposed_provenance(tensor))).join().unwrap();
    stall.assert_pending();
    assert_eq!(x.to_vec()?, [9; 16]);
    Ok(())
}

fn an_export_outlives_its_buffer_until_the_consumer_is_done() -> Outcome {
    let rig = Rig::new()?;
    let (x, out, raw) =
        (rig.filled(5, 16)?, rig.filled(0, 16)?, Stream::new(&rig.ctx)?.into_raw()?);
    let consumer =
        unsafe { dlpack::consumer_stream(&rig.ctx, Some(raw.expose_provenance() as _)) }?;
    let tensor = unsafe { Export::read(&x).hand_to::<Tensor>(&consumer) }?;
    drop(x);
    let stall = rig.stall(&consumer)?;
    raw!(cuMemcpyDtoDAsync_v2(out.as_raw(), address(tensor), 64, raw))?;
    delete(tensor);
    stall.assert_pending();
    let mut next = DeviceBuffer::<u32>::alloc(&rig.a, 16)?;
    next.fill(1)?;
    consumer.synchronize()?;
    assert_eq!(out.to_vec()?, [5; 16]);
    drop(consumer);
    Ok(raw!(cuStreamDestroy_v2(raw))?)
}

fn a_deleter_can_run_inside_a_capture_or_enqueued_work() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, 16)?, rig.filled(0, 16)?);
    let [one, other] =
        [&mut x, &mut y].map(|z| unsafe { Export::write(z).hand_to(&rig.b) }.unwrap());
    let stall = rig.stall(&rig.b)?;
    raw!(cuMemsetD32Async(address(one), 1, 16, rig.b.as_raw()))?;
    let graph = rig.a.capture(|stream| {
        assert!(stream.is_capturing());
        let refused = unsafe { Export::read(&y).hand_to::<Tensor>(stream) };
        fails(refused, ErrorCode::StreamCaptureUnsupported, &["export"]);
        delete(one);
        Ok(())
    })?;
    assert!(!rig.a.is_capturing() && graph.nodes()?.is_empty());
    let work = |raw| raw!(cuMemsetD32Async(address(other), 2, 16, raw)).map(|()| delete(other));
    unsafe { rig.b.enqueue(&[], work) }??;
    stall.assert_pending();
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![1; 16], vec![2; 16]));
    Ok(())
}

fn a_bad_export_is_refused_with_its_numbers() -> Outcome {
    let rig = Rig::new()?;
    let (x, pinned) = (rig.filled(0, 12)?, PinnedBuffer::<u8>::zeroed(&rig.ctx, 4)?);
    let hand = |export: Export| unsafe { export.hand_to::<Tensor>(&rig.b) }.map(delete);
    let shaped = |shape: &[usize]| Export::read(&x).shape(shape);
    fails(hand(shaped(&[5, 3])), InvalidValue, &["15", "12"]);
    fails(hand(shaped(&[5, 2])), InvalidValue, &["10", "12"]);
    fails(hand(shaped(&[usize::MAX, 3])), InvalidValue, &["counted"]);
    fails(hand(shaped(&[3, 3]).strides(&[5, 1])), InvalidValue, &["13", "12"]);
    fails(hand(shaped(&[3, 3]).strides(&[1])), InvalidValue, &["[3, 3]", "[1]"]);
    fails(hand(shaped(&[usize::MAX]).strides(&[0])), InvalidValue, &["can't hold"]);
    fails(hand(shaped(&[12]).data_type(f64::DATA_TYPE)), InvalidValue, &["uint32", "float64"]);
    fails(hand(Export::read(&pinned)), NotSupported, &["pinned"]);
    let legacy = unsafe { Export::read(&x).hand_to::<DLManagedTensor>(&rig.b) };
    fails(legacy, NotSupported, &["read-only"]);
    hand(shaped(&[3, 2]).strides(&[5, 1]).data_type(f32::DATA_TYPE))?;
    hand(Export::read(&x.slice(..1)?).shape(&[]))?;
    hand(Export::read(&x.slice(..0)?).shape(&[3, 0]))?;
    // It leaves only if no refused or deleted tensor still holds it.
    drop(unsafe { DeviceBuffer::<u32>::from_raw(&rig.a, x.into_raw()?, 12) }?);
    Ok(())
}

fn the_legacy_form_goes_both_ways() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::from_slice(&rig.a, &[1.5_f32, 2.5])?;
    let tensor = unsafe { Export::write(&mut x).hand_to::<DLManagedTensor>(&rig.b) }?;
    let mut import = unsafe { Import::new(&rig.b, tensor) }?;
    assert_eq!(import.view::<f32>()?.to_vec()?, [1.5, 2.5]);
    import.view_mut()?.fill(4.0_f32)?;
    drop(import);
    assert_eq!(x.to_vec()?, [4.0; 2]);
    Ok(())
}

fn an_import_follows_its_stream_and_is_deleted_after_its_work() -> Outcome {
    let rig = Rig::new()?;
    let Produced { mut tensor, deleted } = produce(&rig.ctx, &[3, 4], None)?;
    let mut out = rig.filled(0, 12)?;
    let stall = rig.stall(&rig.a)?;
    raw!(cuMemsetD32Async(address(tensor), 0, 4, rig.a.as_raw()))?;
    raw!(cuMemsetD32Async(address(tensor) + 16, 3, 12, rig.a.as_raw()))?;
    unsafe { tensor.as_mut() }.dl_tensor.byte_offset = 16;
    let import = unsafe { Import::new(&rig.a, tensor) }?;
    assert_eq!((import.shape(), import.strides()), (&[3, 4][..], &[4, 1][..]));
    // The simulator runs the work before a callback unasked, so it needs more than a stall.
    let gate = Gate::close(&rig.b)?;
    rig.affine(&rig.b, &import.view()?, &mut out, (2, 0))?;
    stall.assert_pending();
    drop(import);
    assert!(!deleted.load(SeqCst));
    drop(gate);
    assert!(comes_about(|| deleted.load(SeqCst)));
    assert_eq!(out.to_vec()?, [6; 12]);
    Ok(())
}

fn a_graph_keeps_an_import() -> Outcome {
    let rig = Rig::new()?;
    let (Produced { tensor, deleted }, mut out) =
        (produce(&rig.ctx, &[16], None)?, rig.filled(0, 16)?);
    let mut import = unsafe { Import::new(&rig.a, tensor) }?;
    import.view_mut()?.fill(8_u32)?;
    let graph = rig.a.capture(|stream| stream.copy(&mut out, &import.view()?))?.instantiate()?;
    drop(import);
    rig.b.replay(&graph)?;
    assert_eq!((out.to_vec()?, deleted.load(SeqCst)), (vec![8; 16], false));
    drop(graph);
    assert!(comes_about(|| deleted.load(SeqCst)));
    Ok(())
}

fn only_a_dense_tensor_of_the_right_type_is_viewed() -> Outcome {
    let rig = Rig::new()?;
    let import = |shape, strides| -> Outcome<Import> {
        Ok(unsafe { Import::new(&rig.a, produce(&rig.ctx, shape, Some(strides))?.tensor) }?)
    };
    let dense: [(&[i64], &[i64], usize); 4] =
        [(&[2, 8], &[1, 2], 16), (&[1, 5], &[99, 1], 5), (&[], &[], 1), (&[4, 0], &[7, 7], 0)];
    for (shape, strides, len) in dense {
        assert_eq!(import(shape, strides)?.view::<u32>()?.len(), len);
    }
    for strides in [&[8, 1], &[0, 1], &[1, 1], &[2, -1]] {
        let mut gappy = import(&[2, 2], strides)?;
        fails(gappy.view_mut::<u32>(), NotSupported, &["contiguous", &format!("{strides:?}")]);
        assert_eq!(gappy.write()?.as_raw(), gappy.read().as_raw());
    }
    fails(import(&[4], &[1])?.view::<f32>(), InvalidValue, &["uint32", "float32"]);

    let Produced { mut tensor, .. } = produce(&rig.ctx, &[4], None)?;
    unsafe { tensor.as_mut() }.flags = 1;
    let mut constant = unsafe { Import::new(&rig.a, tensor) }?;
    assert!(constant.is_read_only() && constant.view::<u32>().is_ok());
    fails(constant.view_mut::<u32>(), ErrorCode::NotPermitted, &["read-only"]);
    fails(constant.write(), ErrorCode::NotPermitted, &["read-only"]);
    Ok(())
}

fn any_type_gives_its_bytes() -> Outcome {
    const PADDED: u64 = 4;
    let rig = Rig::new()?;
    // Five each of bool, complex64, two kinds of 8-bit float, and 4- and 6-bit ones.
    for (code, bits, lanes, flags, bytes) in [
        (6, 8, 1, 0, 5),
        (5, 64, 1, 0, 40),
        (10, 8, 1, 0, 5),
        (14, 8, 1, 0, 5),
        (17, 4, 1, 0, 3),
        (17, 4, 2, 0, 5),
        (15, 6, 1, 0, 4),
        (15, 6, 1, PADDED, 5),
    ] {
        let Produced { mut tensor, .. } = produce(&rig.ctx, &[5], None)?;
        let described = unsafe { tensor.as_mut() };
        (described.dl_tensor.dtype, described.flags) = (DLDataType { code, bits, lanes }, flags);
        let mut import = unsafe { Import::new(&rig.a, tensor) }?;
        import.bytes_mut()?.fill(code)?;
        assert_eq!(import.bytes()?.to_vec()?, vec![code; bytes]);
    }
    Ok(())
}

fn a_consumer_that_names_no_stream_gets_finished_work_and_is_waited_for() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, out, before) = (rig.filled(0, 16)?, rig.filled(0, 16)?, rig.stall(&rig.a)?);
    rig.a.fill(&mut x, 7)?;
    let consumer = unsafe { dlpack::consumer_stream(&rig.ctx, Some(-1)) }?;
    let tensor = unsafe { Export::write(&mut x).hand_to::<Tensor>(&consumer) }?;
    assert!(before.has_ended());
    let after = rig.stall(&rig.b)?;
    raw!(cuMemcpyDtoDAsync_v2(out.as_raw(), address(tensor), 64, rig.b.as_raw()))?;
    raw!(cuMemsetD32Async(address(tensor), 9, 16, rig.b.as_raw()))?;
    delete(tensor);
    after.assert_pending();
    assert_eq!((x.to_vec()?, out.to_vec()?), (vec![9; 16], vec![7; 16]));
    Ok(())
}

fn a_refused_tensor_stays_the_callers() -> Outcome {
    let rig = Rig::new()?;
    type Change = fn(&mut Tensor);
    let faults: [(&[i64], Change, ErrorCode, &str); 9] = [
        (&[4], |t| t.version.major = 2, NotSupported, "2.0"),
        (&[4], |t| t.dl_tensor.device.device_type = DLDeviceType::kDLCPU, InvalidDevice, "host"),
        (&[4], |t| t.dl_tensor.device.device_type = DLDeviceType(10), InvalidDevice, "type 10"),
        (&[4], |t| t.dl_tensor.device.device_id = 77, InvalidDevice, "device 77"),
        (&[4], |t| t.dl_tensor.ndim = -1, InvalidValue, "-1 dimensions"),
        (&[4], |t| t.dl_tensor.shape = ptr::null_mut(), InvalidValue, "no shape"),
        (&[4], |t| t.dl_tensor.byte_offset = u64::MAX, InvalidValue, "offset"),
        (&[4, -2], |_| (), InvalidValue, "[4, -2]"),
        (
            &[1 << 61],
            |t| t.dl_tensor.dtype = DLDataType { code: 2, bits: 64, lanes: 1 },
            InvalidValue,
            "shape",
        ),
    ];
    for (shape, change, code, word) in faults {
        let Produced { mut tensor, deleted } = produce(&rig.ctx, shape, None)?;
        change(unsafe { tensor.as_mut() });
        fails(unsafe { Import::new(&rig.a, tensor) }, code, &[word]);
        assert!(!deleted.load(SeqCst));
        delete(tensor);
    }
    Ok(())
}

fn streams_are_named_as_the_protocol_says() -> Outcome {
    let rig = Rig::new()?;
    let named = |number| unsafe { dlpack::consumer_stream(&rig.ctx, number) };
    let null = unsafe { Stream::borrow_raw(&rig.ctx, ptr::null_mut()) }?;
    assert_eq!(
        [named(None)?, named(Some(1))?, null].each_ref().map(dlpack::stream_argument),
        [1; 3]
    );
    assert_eq!(named(Some(dlpack::stream_argument(&rig.a)))?.as_raw(), rig.a.as_raw());
    for (number, word) in [(-2, "-2"), (0, "stream 0"), (2, "per-thread")] {
        fails(named(Some(number)), ErrorCode::InvalidHandle, &[word]);
    }
    Ok(())
}

/// Exports `x` to a stream of the consumer's own, which then sets it to 9 behind a stall.
fn written_by_a_consumer(
    rig: &Rig,
    x: &mut DeviceBuffer<u32>,
) -> Outcome<(NonNull<Tensor>, CUstream, Stall)> {
    let raw = Stream::new(&rig.ctx)?.into_raw()?;
    let consumer =
        unsafe { dlpack::consumer_stream(&rig.ctx, Some(raw.expose_provenance() as _)) }?;
    let tensor = unsafe { Export::write(x).hand_to::<Tensor>(&consumer) }?;
    let stall = rig.stall(&consumer)?;
    raw!(cuMemsetD32Async(address(tensor), 9, 16, raw))?;
    Ok((tensor, raw, stall))
}

fn a_deleter_needs_no_consumer_stream() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 16)?;
    let (tensor, raw, _) = written_by_a_consumer(&rig, &mut x)?;
    raw!(cuStreamDestroy_v2(raw))?;
    delete(tensor);
    assert_eq!(x.to_vec()?, [9; 16]);
    Ok(())
}

fn a_deleter_leaves_its_consumers_capture_alone() -> Outcome {
    let rig = Rig::new()?;
    for is_dropped_first in [false, true] {
        let (mut x, mut graph) = (rig.filled(0, 16)?, ptr::null_mut());
        let (tensor, raw, stall) = written_by_a_consumer(&rig, &mut x)?;
        let x = (!is_dropped_first).then_some(x);
        raw!(cuStreamBeginCapture_v2(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL))?;
        delete(tensor);
        raw!(cuStreamEndCapture(raw, &mut graph))?;
        stall.assert_pending();
        match x {
            Some(x) => assert_eq!(x.to_vec()?, [9; 16]),
            None => assert_eq!(rig.filled(1, 16)?.to_vec()?, [1; 16]),
        }
        rig.ctx.trim()?;
        assert!(stall.has_ended());
        raw!(cuGraphDestroy(graph))?;
        raw!(cuStreamDestroy_v2(raw))?;
    }
    Ok(())
}

fn a_capture_puts_off_the_use_of_what_came_back() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut gone, mut y) = (rig.filled(0, 16)?, rig.filled(0, 16)?, rig.filled(0, 16)?);
    let loans = [written_by_a_consumer(&rig, &mut x)?, written_by_a_consumer(&rig, &mut gone)?];
    let graph = rig.a.capture(|s| {
        s.fill(&mut y, 1)?;
        drop(gone);
        loans.iter().for_each(|loan| delete(loan.0));
        let outside = thread::scope(|scope| scope.spawn(|| x.to_vec()).join().unwrap());
        fails(outside, ErrorCode::StreamCaptureUnsupported, &["given back"]);
        drop(DeviceBuffer::<u8>::alloc(s, 5)?);
        rig.ctx.trim()?;
        s.copy(&mut y, &x)
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(y.to_vec()?, [9; 16]);
    Ok(loans.into_iter().try_for_each(|loan| raw!(cuStreamDestroy_v2(loan.1)))?)
}

fn exports_that_come_back_are_freed_with_no_trim() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let consumer = unsafe { Stream::borrow_raw(&rig.ctx, rig.b.as_raw()) }?;
    for _ in 0..40 {
        let x = DeviceBuffer::<u8>::alloc(&rig.a, 16 * MIB)?;
        let tensor = unsafe { Export::read(&x).hand_to::<Tensor>(&consumer) }?;
        drop(x);
        delete(tensor);
        consumer.synchronize()?;
    }
    let reserved = rig.ctx.pool_usage()?.reserved;
    assert!(reserved <= 128 * MIB, "{reserved}");
    Ok(())
}

fn managed_memory_is_imported_on_any_gpu() -> Outcome {
    let ctx = Context::primary(&Device::get(1)?)?;
    let Produced { mut tensor, deleted } = produce(&ctx, &[4], None)?;
    unsafe { tensor.as_mut() }.dl_tensor.device.device_type = DLDeviceType::kDLCUDAManaged;
    drop(unsafe { Import::new(&Stream::new(&ctx)?, tensor) }?);
    assert!(comes_about(|| deleted.load(SeqCst)));
    Ok(())
}
