//! The referee catches each kind of fault, and passes the same work when it is ordered.

#[macro_use]
mod rig;
mod capture;
mod copies;
mod graphs;
mod host;
mod host_memory;
mod model;
#[cfg(target_os = "linux")]
mod sharing;
mod vmm;

use std::ptr::null_mut;

use cuda_safe_sim as sim;
use cuda_sys::*;
use rig::*;

#[test]
fn unordered_accesses_race_only_where_they_overlap_and_one_writes() {
    let rig = Rig::new();
    let x: u64 = get!(cuMemAlloc_v2(16));
    ok!(cuMemsetD8Async(x, 1, 4, rig.a));
    ok!(cuMemsetD8Async(x + 4, 2, 4, rig.b));
    ok!(cuCtxSynchronize());
    ok!(cuMemcpyDtoDAsync_v2(x + 8, x, 4, rig.a));
    ok!(cuMemcpyDtoDAsync_v2(x + 12, x, 4, rig.b));
    sim::finish();
    assert!(sim::violations().is_empty());

    ok!(cuMemsetD32Async(x, 9, 1, rig.a));
    assert_eq!(download(x, rig.b), 0x0101_0101, "the fill runs as late as it may");
    caught("race");
}

#[test]
fn order_passes_through_events_destroyed_streams_and_the_host() {
    let rig = Rig::new();
    let (x, between) = (get!(cuMemAlloc_v2(4)), stream());
    ok!(cuMemsetD32Async(x, 1, 1, rig.a));
    order(rig.a, between);
    order(between, rig.b);
    ok!(cuStreamDestroy_v2(between));
    assert_eq!(download(x, rig.b), 1);

    ok!(cuMemsetD32Async(x, 2, 1, rig.a));
    let event = record(rig.a);
    assert_eq!((0..).find(|_| call!(cuEventQuery(event)) == 0), Some(63));
    assert_eq!(download(x, rig.b), 2);
}

#[test]
fn only_blocking_streams_take_turns_with_the_legacy_stream() {
    let rig = Rig::new();
    let x = get!(cuMemAlloc_v2(4));
    let blocking = get!(cuStreamCreateWithPriority(0, 0));
    ok!(cuMemsetD32Async(x, 1, 1, blocking));
    assert_eq!(download(x, CU_STREAM_LEGACY), 1);
    ok!(cuMemsetD32Async(x, 2, 1, rig.a));
    assert_eq!(download(x, null_mut()), 1);
    caught("race");
}

#[test]
fn a_use_must_lie_between_the_allocation_and_the_free() {
    let rig = Rig::new();
    let x = get!(cuMemAllocAsync(4, rig.a));
    ok!(cuMemsetD8Async(x, 0, 4, rig.b));
    caught("unordered with their allocation");

    ok!(cuMemsetD8Async(x, 0, 4, rig.b));
    ok!(cuMemFreeAsync(x, rig.a));
    caught("a free");
    assert_eq!(call!(cuMemsetD8Async(x, 0, 4, rig.a)), 1);
    caught("freed");
    assert_eq!(call!(cuMemFreeAsync(x, rig.a)), 1);
    caught("double free");

    let y = get!(cuMemAllocAsync(4, rig.a));
    order(rig.a, rig.b);
    ok!(cuMemsetD8Async(y, 0, 4, rig.b));
    order(rig.b, rig.a);
    ok!(cuMemFreeAsync(y, rig.a));
}

#[test]
fn pinned_memory_is_read_late_and_must_outlive_its_copies() {
    let rig = Rig::new();
    let (x, host) = (get!(cuMemAlloc_v2(4)), get!(cuMemHostAlloc(4, 0)));
    ok!(cuMemcpyHtoDAsync_v2(x, host, 4, rig.a));
    // SAFETY: the block has four bytes, and no other thread makes the copy run.
    unsafe { host.cast::<u32>().write(5) };
    assert_eq!(download(x, rig.a), 5);

    ok!(cuMemcpyAsync(host as u64, x, 4, rig.a));
    ok!(cuMemFreeHost(host));
    caught("under pending work");
    assert_eq!(call!(cuMemcpyAsync(host as u64, x, 4, rig.a)), 1);
    caught("freed");
}

#[test]
fn unmapping_under_a_kernel_faults_the_context_for_good() {
    let rig = Rig::new();
    let (function, ordered, unordered) = (function(), map(1), map(1));
    assert_eq!(store(function, 1, ordered, rig.a), 0);
    ok!(cuStreamSynchronize(rig.a));
    unmap(ordered, 1);

    assert_eq!(store(function, 1, unordered, rig.a), 0);
    unmap(unordered, 1);
    assert_eq!(call!(cuStreamSynchronize(rig.a)), 700);
    assert_eq!(call!(cuStreamDestroy_v2(rig.b)), 700);
    caught("unmapped");
}

#[test]
fn lowering_access_under_work_is_caught_even_if_it_is_raised_again() {
    let rig = Rig::new();
    let x = map(1);
    ok!(cuMemsetD8Async(x, 0, 4, rig.a));
    grant(x, 1);
    grant(x, 3);
    caught("access rights");
    unmap(x, 1);
}

#[test]
fn two_mappings_of_one_handle_share_bytes_and_races() {
    let rig = Rig::new();
    let x = map(2);
    let alias = x + 2 * MIB as u64;
    ok!(cuMemsetD32Async(alias - 4, 3, 2, rig.a));
    assert_eq!([download(x, rig.a), download(alias - 4, rig.a)], [3, 3]);
    ok!(cuMemsetD8Async(x, 0, 4, rig.a));
    ok!(cuMemsetD8Async(alias, 0, 4, rig.b));
    caught("race");
    unmap(x, 2);
}

#[test]
fn a_launch_needs_its_own_context_or_none() {
    let rig = Rig::new();
    let (function, x) = (function(), get!(cuMemAlloc_v2(4)));
    let other = get!(cuCtxCreate_v2(0, 0));
    assert_ne!(store(function, 1, x, rig.a), 0);
    caught("wrong context");
    ok!(cuCtxDestroy_v2(other));

    ok!(cuCtxSetCurrent(null_mut()));
    assert_eq!(call!(cuEventCreate(&mut null_mut(), 0)), 201);
    assert_eq!(store(function, 2, x, rig.a), 0);
    assert_eq!(download(x, rig.a), 2);
}

#[test]
fn a_destroyed_handle_is_caught() {
    let rig = Rig::new();
    ok!(cuStreamDestroy_v2(rig.a));
    assert_eq!(call!(cuStreamSynchronize(rig.a)), 400);
    caught("destroyed");
}

#[test]
fn an_allocation_ruins_a_capture_unless_it_is_relaxed() {
    let rig = Rig::new();
    let (x, mut graph) = (get!(cuMemAlloc_v2(4)), null_mut());
    ok!(cuStreamBeginCapture_v2(rig.a, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_eq!(call!(cuMemAlloc_v2(&mut 0, 4)), 900);
    assert_eq!(call!(cuStreamEndCapture(rig.a, &mut graph)), 901);
    caught("forbidden");

    ok!(cuStreamBeginCapture_v2(rig.a, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED));
    ok!(cuMemAlloc_v2(&mut 0, 4));
    ok!(cuMemsetD32Async(x, 1, 1, rig.a));
    ok!(cuStreamEndCapture(rig.a, &mut graph));
    assert_ne!(download(x, rig.a), 1, "captured work doesn't run");
    ok!(cuGraphDestroy(graph));
}

#[test]
fn pool_and_vmm_memory_outlive_their_context_as_leaks() {
    let rig = Rig::new();
    let before = sim::leaks().len();
    let context = get!(cuCtxCreate_v2(0, 0));
    let (pooled, mapped) = (get!(cuMemAllocAsync(4, stream())), map(1));
    ok!(cuMemAlloc_v2(&mut 0, 4));
    ok!(cuCtxDestroy_v2(context));
    assert_eq!(sim::leaks().len(), before + 3, "an allocation, a mapping and a reservation");
    ok!(cuMemFreeAsync(pooled, rig.a));
    unmap(mapped, 1);
}

#[test]
fn a_kernel_with_no_closure_is_named() {
    let rig = Rig::new();
    let ptx = c".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry stoer() { ret; }";
    let module = get!(cuModuleLoadDataEx(ptx.as_ptr().cast(), 0, null_mut(), null_mut()));
    assert_eq!(store(get!(cuModuleGetFunction(module, c"stoer".as_ptr())), 0, 0, rig.a), 801);
    caught("`stoer` has no closure: `register_kernel` was given [\"store\"]");
}

#[test]
fn a_panic_in_a_kernel_is_a_violation_and_a_trap_is_not() {
    let rig = Rig::new();
    let function = function();
    sim::register_kernel("store", |kernel| _ = kernel.arg::<u8>(0));
    assert_eq!(store(function, 0, 0, rig.a), 0);
    caught("panicked");
    sim::register_kernel("store", |kernel| kernel.fault(CUresult::CUDA_ERROR_ASSERT));
    assert_eq!(store(function, 0, 0, rig.a), 0);
    assert_eq!(call!(cuCtxSynchronize()), 710);
}
