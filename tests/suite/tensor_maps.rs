//! Tensor maps: their rules, their copies, and their place in the order of work.

use std::ffi::c_void;
use std::sync::OnceLock;

use cuda_safe::TensorElement::{F32, U8, U32};
use cuda_safe::prelude::*;
use cuda_safe::sys::{self, CUdevice, CUdevice_attribute, CUresult, Driver};
use cuda_safe::{
    ErrorCode, GraphBuilder, Interleave, L2Promotion, Sleep, Swizzle, Task, TensorMap,
    TensorMapBuilder, TensorMapMut, VirtualBuffer,
};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(each_broken_rule_is_named),
        case!(tiles_are_loaded_and_stored_within_a_padded_tensor),
        case!(what_is_outside_the_tensor_loads_as_zero),
        case!(a_map_orders_its_buffer_and_keeps_it_alive),
        case!(a_declared_kernel_never_writes_what_a_map_of_its_own_covers),
        case!(maps_go_into_graphs),
        case!(a_launch_is_refused_while_the_memory_is_gone),
        case!(swizzle_steps_and_nan_fill_shape_the_tile),
        case!(im2col_gathers_the_pixels_of_a_filter_tap),
        case!(an_old_driver_has_no_tensor_maps).simulated(|sim| sim.driver_version(11080)),
        case!(blackwell_gets_bit_85_cleared_below_128_kib).simulated(|sim| unsafe {
            sim.interpose(|driver| encode_ones(pose_as_blackwell(driver)))
        }),
        case!(other_architectures_keep_the_drivers_encoding)
            .simulated(|sim| unsafe { sim.interpose(encode_ones) }),
    ]
}

const TILE: [u32; 2] = [32, 8];

fn matrix(columns: u64, rows: u64) -> TensorMapBuilder {
    TensorMapBuilder::tiled(U32, &[columns, rows], &TILE)
}

fn show_tile(
    rig: &Rig,
    kernels: &Module,
    map: &TensorMap,
    (x, y): (i32, i32),
) -> CudaResult<Vec<u32>> {
    let (show, mut out) = (kernels.get_function("show_tile")?, rig.filled(1, 256)?);
    unsafe { rig.a.launch(&show, Launch::new(1, 256), (map, &mut out, x, y)) }?;
    out.to_vec()
}

fn each_broken_rule_is_named() -> Outcome {
    let rig = Rig::new()?;
    let (x, tiled, good) = (rig.filled(0, 64 * 8)?, TensorMapBuilder::tiled, matrix(64, 8));
    let cube = tiled(U32, &[8, 8, 8], &[8, 1, 1]);
    let im2col = |rank: usize, lower: i32, upper: i32, channels, pixels| {
        let corner = |at| vec![at; rank.saturating_sub(2)];
        TensorMapBuilder::im2col(
            U32,
            &vec![4; rank],
            &corner(lower),
            &corner(upper),
            channels,
            pixels,
        )
    };
    for (builder, words) in [
        (tiled(U32, &[], &[]), "the rank must be from 1 to 5, not 0"),
        (tiled(U32, &[4; 6], &[4; 6]), "the rank must be from 1 to 5, not 6"),
        (good.clone().interleave(Interleave::Bytes16), "interleaved tensor must be from 3"),
        (matrix(64, 0), "shape[1] must be from 1"),
        (matrix(u64::MAX, 1), "shape[0] must be from 1 to 2147483648"),
        (tiled(U32, &[64, 8], &[32]), "`tile` must have 2 entries"),
        (tiled(U32, &[64, 8], &[32, 257]), "tile[1] must be from 1 to 256, not 257"),
        (tiled(U8, &[64, 8], &[24, 1]), "multiple of 16 bytes, not 24"),
        (good.clone().steps(&[1]), "`steps` must have 2"),
        (good.clone().steps(&[1, 9]), "steps[1] must be from 1 to 8"),
        (good.clone().strides(&[256, 256]), "`strides` must have 1"),
        (good.clone().strides(&[1 << 40]), "strides[0] must be from 0 to 1099511627775"),
        (tiled(U32, &[1 << 31; 5], &[4; 5]), "strides[1] must be from 0"),
        (matrix(63, 8), "strides[0] must be a multiple of 16 bytes, not 252"),
        (good.clone().swizzle(Swizzle::Bytes64), "128 bytes must fit in the swizzle's span of 64"),
        (cube.clone().interleave(Interleave::Bytes32), "needs the 32-byte swizzle"),
        (
            cube.interleave(Interleave::Bytes32).swizzle(Swizzle::Bytes32).strides(&[48, 384]),
            "multiple of 32 bytes, not 48",
        ),
        (good.clone().nan_fill(true), "floating-point elements, not U32"),
        (matrix(64, 9), "spans 2304 bytes, and the buffer has 2048"),
        (good.clone().strides(&[272]), "spans 2160 bytes"),
        (im2col(2, 0, 0, 4, 4), "im2col tensor must be from 3 to 5"),
        (im2col(3, -32769, 0, 4, 4), "lower[0] must be from -32768 to 32767"),
        (im2col(4, 0, 128, 4, 4), "upper[0] must be from -128 to 127"),
        (im2col(5, -17, 0, 4, 4), "lower[0] must be from -16 to 15"),
        (im2col(4, 2, -2, 4, 4), "empty box"),
        (im2col(4, 0, 0, 257, 4), "channels must be from 1 to 256"),
        (im2col(4, 0, 0, 4, 1025), "pixels must be from 1 to 1024"),
        (im2col(4, 0, 0, 16, 4).swizzle(Swizzle::Bytes32), "64 bytes must fit"),
    ] {
        fails(builder.encode(&x), ErrorCode::InvalidValue, &["tensor map", words]);
    }
    let odd = matrix(32, 8).encode(&x.slice(1..)?);
    fails(odd, ErrorCode::InvalidValue, &["address must be a multiple of 16"]);
    Ok(())
}

fn tiles_are_loaded_and_stored_within_a_padded_tensor() -> Outcome {
    let rig = Rig::new()?;
    let increment = tensor_map_module(&rig.ctx)?.get_function("increment_tiles")?;
    let (columns, rows, pitch) = (72, 19, 80);
    let host: Vec<u32> = (0..columns * rows).collect();
    let x = DeviceBuffer::from_slice(&rig.a, &host)?;
    let mut y = rig.filled(0, (pitch * (rows + 1)) as usize)?;
    let shape = matrix(columns.into(), rows.into());
    let from = shape.clone().l2_promotion(L2Promotion::Bytes128).encode(&x)?;
    let mut to = shape.strides(&[u64::from(pitch) * 4]).encode_mut(&mut y)?;
    unsafe { rig.a.launch(&increment, Launch::new((3, 3), 256), (&from, &mut to)) }?;
    for (index, value) in (0..).zip(y.to_vec()?) {
        let (row, column) = (index / pitch, index % pitch);
        let inside = row < rows && column < columns;
        assert_eq!(value, if inside { row * columns + column + 1 } else { 0 }, "at {index}");
    }
    Ok(())
}

fn what_is_outside_the_tensor_loads_as_zero() -> Outcome {
    let (rig, host) = (Rig::new()?, numbers(1, 4 + 40 * 6));
    let (kernels, x) = (tensor_map_module(&rig.ctx)?, DeviceBuffer::from_slice(&rig.a, &host)?);
    let map = matrix(40, 6).encode(&x.slice(4..)?)?;
    let expected = (0..256).map(|index| match (index / 32, index % 32 + 16) {
        (row @ 1..7, column @ ..40) => host[4 + (row - 1) * 40 + column],
        _ => 0,
    });
    assert_eq!(show_tile(&rig, &kernels, &map, (16, -1))?, expected.collect::<Vec<_>>());
    Ok(())
}

fn a_map_orders_its_buffer_and_keeps_it_alive() -> Outcome {
    let rig = Rig::new()?;
    let increment = tensor_map_module(&rig.ctx)?.get_function("increment_tiles")?;
    let (mut x, mut y) = (rig.filled(0, 256)?, rig.filled(0, 256)?);
    let (from, mut to) = (matrix(32, 8).encode(&x)?, matrix(32, 8).encode_mut(&mut y)?);
    let mut run = |stream: &Stream| unsafe {
        stream.launch(&increment, Launch::new(1, 256), (&from, &mut to))
    };
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 5)?;
    run(&rig.b)?;
    rig.c.fill(&mut x, 8)?;
    stall.assert_pending();
    assert_eq!(y.to_vec()?, [6; 256]);

    drop(x);
    let others =
        [&rig.a, &rig.b, &rig.c].map(|stream| DeviceBuffer::from_slice(stream, &[0_u32; 256]));
    run(&rig.b)?;
    drop((from, others));
    assert_eq!(y.to_vec()?, [9; 256]);
    Ok(())
}

fn maps_go_into_graphs() -> Outcome {
    let (rig, launch, shape) = (Rig::new()?, Launch::new(1, 256), matrix(32, 8));
    let increment = tensor_map_module(&rig.ctx)?.get_function("increment_tiles")?;
    let mut y = rig.filled(0, 256)?;
    let (mut to, from) =
        (shape.encode_mut(&mut y)?, |value| shape.encode(&rig.filled(value, 256)?));
    let first = from(10)?;
    let captured = rig.a.capture(|s| unsafe { s.launch(&increment, launch, (&first, &mut to)) })?;
    drop(first);
    rig.b.replay(&captured.instantiate()?)?;
    assert_eq!(y.to_vec()?, [11; 256]);

    let mut task = |value| unsafe { Task::launch(&increment, launch, (&from(value)?, &mut to)) };
    let mut graph = GraphBuilder::new(&rig.ctx)?;
    let node = graph.add(task(20)?, &[])?;
    let mut exec = graph.build().instantiate()?;
    rig.b.replay(&exec)?;
    assert_eq!(y.to_vec()?, [21; 256]);
    exec.set(node, task(30)?)?;
    rig.b.replay(&exec)?;
    assert_eq!(y.to_vec()?, [31; 256]);
    Ok(())
}

fn a_launch_is_refused_while_the_memory_is_gone() -> Outcome {
    let rig = Rig::new()?;
    let (kernels, mut x) =
        (tensor_map_module(&rig.ctx)?, VirtualBuffer::<u32>::new(&rig.ctx, MIB)?);
    x.resize(256)?;
    x.fill(3)?;
    let map = matrix(32, 8).encode(&x)?;
    let show = || show_tile(&rig, &kernels, &map, (0, 0));
    x.sleep(Sleep::Park)?;
    fails(show(), ErrorCode::IllegalState, &["asleep"]);
    x.wake()?;
    assert_eq!(show()?, [3; 256]);
    x.resize(0)?;
    fails(show(), ErrorCode::NotMapped, &["1024 bytes"]);
    Ok(())
}

fn swizzle_steps_and_nan_fill_shape_the_tile() -> Outcome {
    needs_gpu("swizzles, steps or NaN fill")?;
    let (rig, host) = (Rig::new()?, numbers(2, 32 * 16));
    let (kernels, x) = (tensor_map_module(&rig.ctx)?, DeviceBuffer::from_slice(&rig.a, &host)?);
    let show = |builder: TensorMapBuilder, at| show_tile(&rig, &kernels, &builder.encode(&x)?, at);

    // Each row's 16-byte pieces change places by the row's number.
    let swizzled: Vec<_> = (0..256).map(|index| host[index ^ (index / 32 * 4)]).collect();
    assert_eq!(show(matrix(32, 16).swizzle(Swizzle::Bytes128), (0, 0))?, swizzled);
    let even_rows: Vec<_> = host.chunks(32).step_by(2).flatten().copied().collect();
    let stepped = TensorMapBuilder::tiled(U32, &[32, 16], &[32, 16]).steps(&[1, 2]);
    assert_eq!(show(stepped, (0, 0))?, even_rows);
    let edge = show(TensorMapBuilder::tiled(F32, &[32, 16], &TILE).nan_fill(true), (0, 12))?;
    assert!(edge[128..].iter().all(|&bits| f32::from_bits(bits).is_nan()), "{edge:x?}");
    Ok(())
}

fn im2col_gathers_the_pixels_of_a_filter_tap() -> Outcome {
    needs_gpu("im2col")?;
    let (rig, host) = (Rig::new()?, numbers(3, 8 * 6 * 5 * 2));
    let show = tensor_map_module(&rig.ctx)?.get_function("show_column")?;
    let (x, mut out) = (DeviceBuffer::from_slice(&rig.a, &host)?, rig.filled(1, 256)?);
    // A 3×3 filter over images of 6×5, with padding only at the sides, has 6×3 places in each.
    let map =
        TensorMapBuilder::im2col(U32, &[8, 6, 5, 2], &[-1, 0], &[-1, -2], 8, 32).encode(&x)?;
    for (dx, dy) in [(0_u16, 0_u16), (2, 1)] {
        unsafe { rig.a.launch(&show, Launch::new(1, 256), (&map, &mut out, -1, 0, dx, dy)) }?;
        let expected = (0..256).map(|index| {
            let (pixel, channel) = (index / 8, index % 8);
            let (image, y) = (pixel / 18, pixel % 18 / 6 + usize::from(dy));
            let x = (pixel % 6 + usize::from(dx)).checked_sub(1).filter(|&x| x < 6);
            x.map_or(0, |x| host[((image * 5 + y) * 6 + x) * 8 + channel])
        });
        assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>(), "tap ({dx}, {dy})");
    }
    Ok(())
}

fn an_old_driver_has_no_tensor_maps() -> Outcome {
    let outcome = matrix(32, 8).encode(&Rig::new()?.filled(0, 256)?);
    fails(outcome, ErrorCode::CallRequiresNewerDriver, &["a tensor map needs CUDA 12.0"]);
    Ok(())
}

fn pose_as_blackwell(mut driver: Driver) -> Driver {
    static INNER: OnceLock<Driver> = OnceLock::new();
    unsafe extern "C" fn get(
        out: *mut i32,
        attribute: CUdevice_attribute,
        device: CUdevice,
    ) -> CUresult {
        let status = unsafe { INNER.wait().cuDeviceGetAttribute(out, attribute, device) };
        if attribute == CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR {
            unsafe { *out = 10 };
        }
        status
    }
    INNER.get_or_init(|| driver.clone());
    driver.cuDeviceGetAttribute = Some(get);
    driver
}

/// A driver that sets every bit of a tiled map.
fn encode_ones(mut driver: Driver) -> Driver {
    unsafe extern "C" fn encode(
        map: *mut sys::CUtensorMap,
        _: sys::CUtensorMapDataType,
        _: u32,
        _: *mut c_void,
        _: *const u64,
        _: *const u64,
        _: *const u32,
        _: *const u32,
        _: sys::CUtensorMapInterleave,
        _: sys::CUtensorMapSwizzle,
        _: sys::CUtensorMapL2promotion,
        _: sys::CUtensorMapFloatOOBfill,
    ) -> CUresult {
        unsafe { (*map).opaque = [u64::MAX; 16] };
        CUresult::CUDA_SUCCESS
    }
    driver.cuTensorMapEncodeTiled = Some(encode);
    driver
}

/// The bits that are clear in the map of two rows with a gap, which span this many bytes.
fn clear_bits(span: u64) -> CudaResult<Vec<usize>> {
    let x = Rig::new()?.filled(0, MIB)?;
    let words = matrix(32, 2).strides(&[span - 128]).encode(&x)?.as_raw().opaque;
    Ok((0..1024).filter(|bit| words[bit / 64] >> (bit % 64) & 1 == 0).collect())
}

fn blackwell_gets_bit_85_cleared_below_128_kib() -> Outcome {
    needs_driver(12, 0)?;
    assert_eq!([clear_bits(1024)?, clear_bits((128 << 10) - 16)?], [[85]; 2]);
    assert_eq!(clear_bits(128 << 10)?, []);
    Ok(())
}

fn other_architectures_keep_the_drivers_encoding() -> Outcome {
    needs_driver(12, 0)?;
    assert_eq!(clear_bits(1024)?, []);
    Ok(())
}

fn a_declared_kernel_never_writes_what_a_map_of_its_own_covers() -> Outcome {
    kernel! {
        // SAFETY: with maps of one tile, as here, it reads that of `from` and writes that of `to`.
        unsafe fn increment_tiles(from: &TensorMap, to: &mut TensorMapMut);
        launch Launch::new(1, 256)
    }
    let rig = Rig::new()?;
    let (increment, mut x) =
        (increment_tiles::load(&tensor_map_module(&rig.ctx)?)?, rig.filled(0, 512)?);
    let from = matrix(32, 8).encode(&x.slice(..256)?)?;
    let mut over = matrix(32, 8).encode_mut(&mut x.slice_mut(128..384)?)?;
    let mut beside = matrix(32, 8).encode_mut(&mut x.slice_mut(256..)?)?;
    let words = ["race with itself", "tensor map"];
    fails(increment.launch(&rig.a, &from, &mut over), ErrorCode::InvalidValue, &words);
    fails(increment.task(&from, &mut over), ErrorCode::InvalidValue, &words);
    increment.launch(&rig.a, &from, &mut beside)?;
    assert_eq!(x.to_vec()?, [[0; 256], [1; 256]].concat());
    Ok(())
}
