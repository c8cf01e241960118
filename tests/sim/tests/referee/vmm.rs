//! Physical memory and mappings.

use cuda_safe_sim::{self as sim, VmmUsage};
use cuda_sys::*;

use crate::rig::*;

const PAGE: usize = 2 * MIB;

#[test]
fn a_host_numa_handle_takes_no_device_memory_and_a_device_can_be_granted_it() {
    let rig = Rig::new();
    let free = || -> usize { get!(cuMemGetInfo_v2(std::ptr::null_mut())) };
    let node = |id| CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id };
    assert_eq!(call!(cuMemCreate(&mut 0, PAGE, &properties(node(1), 0), 0)), 1);
    let before = free();
    let handle = get!(cuMemCreate(PAGE, &properties(node(0), 0), 0));
    let found: CUmemAllocationProp = get!(cuMemGetAllocationPropertiesFromHandle(handle));
    assert_eq!((found.location.type_, free()), (node(0).type_, before));
    let x = map_handle(handle, 1);
    assert_eq!(store(function(), 6, x, rig.a), 0);
    assert_eq!((download(x, rig.a), memory_type(x)), (6, Ok(1)));
    unmap(x, 1);
}

#[test]
fn usage_counts_memory_for_as_long_as_a_handle_or_a_mapping_holds_it() {
    let _rig = Rig::new();
    let (x, handle) = (map(3), get!(cuMemCreate(4 * PAGE, &properties(DEVICE, 0), 0)));
    let expected = VmmUsage {
        handles: 1,
        handle_bytes: 4 * PAGE,
        mappings: 3,
        mapped_bytes: 3 * PAGE,
        physical_bytes: 5 * PAGE,
        reserved_bytes: 3 * PAGE,
    };
    assert_eq!(sim::vmm_usage(), expected);
    unmap(x, 3);
    ok!(cuMemRelease(handle));
    assert_eq!(sim::vmm_usage(), VmmUsage::default());
}

#[test]
fn memory_for_rdma_is_spoilt_by_opening_a_second_mapping_after_the_first_has_gone() {
    let (_rig, mut wanted) = (Rig::new(), properties(DEVICE, 0));
    wanted.allocFlags.gpuDirectRDMACapable = 1;
    let handle = get!(cuMemCreate(PAGE, &wanted, 0));
    let first = get!(cuMemAddressReserve(2 * PAGE, 0, 0, 0));
    let (second, map) = (first + PAGE as u64, |at| call!(cuMemMap(at, PAGE, 0, handle, 0)));
    assert_eq!([map(first), map(second)], [0, 0]);
    ok!(cuMemUnmap(first, PAGE));
    grant(second, 3);
    assert_eq!(map(first), 999);
    ok!(cuMemUnmap(second, PAGE));
    assert_eq!([map(first), map(second)], [0, 0]);
    unmap(first, 2);
    ok!(cuMemRelease(handle));
}

#[test]
fn fresh_memory_of_any_size_is_junk_wherever_it_has_not_been_cleared() {
    let rig = Rig::new();
    let x = get!(cuMemAlloc_v2(64 * MIB));
    ok!(cuMemsetD32Async(x + 8192, 1, 1, rig.a));
    ok!(cuMemsetD8Async(x + 4, 0, 16384, rig.a));
    let words = [0, 4, 4096, 8192, 16384, 16388, 1 << 25].map(|at| download(x + at, rig.a));
    assert_eq!(words, [JUNK, 0, 0, 0, 0, JUNK, JUNK]);
}

#[cfg(target_os = "linux")]
#[test]
fn many_cleared_mappings_in_a_huge_range_cost_the_host_only_the_pages_it_touches() {
    let resident_mib = || {
        let figures = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = figures.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    };
    let rig = Rig::new();
    let (before, count) = (resident_mib(), 20_000);
    let start: u64 = get!(cuMemAddressReserve(16 << 40, 0, 0, 0));
    let host = CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id: 0 };
    let addresses = (start..).step_by(PAGE).take(count);
    for address in addresses.clone() {
        let handle = get!(cuMemCreate(PAGE, &properties(host, 0), 0));
        ok!(cuMemMap(address, PAGE, 0, handle, 0));
        ok!(cuMemRelease(handle));
    }
    let grant = CUmemAccessDesc { location: DEVICE, flags: CUmemAccess_flags(3) };
    ok!(cuMemSetAccess(start, count * PAGE, &grant, 1));
    ok!(cuMemsetD8Async(start, 0, count * PAGE, rig.a));
    addresses.step_by(10).for_each(|address| ok!(cuMemsetD32Async(address, 7, 1, rig.a)));
    assert_eq!(download(start + 10 * PAGE as u64 - 2, rig.a), 7 << 16);
    assert!(resident_mib() < before + 256);
    ok!(cuMemUnmap(start, count * PAGE));
    ok!(cuMemAddressFree(start, 16 << 40));
}
