//! Write-combined, registered and managed memory, and the cache of pinned blocks.

use cuda_safe::prelude::*;
use cuda_safe::sys::{CU_DEVICE_CPU, CUmem_range_attribute as Attribute};
use cuda_safe::{Advice, DeviceAttribute, ErrorCode, Location, ManagedBuffer};

use crate::failures::sweep;
use crate::harness::*;

const N: usize = 4096;

pub fn tests() -> Vec<Test> {
    vec![
        case!(the_cache_of_pinned_blocks_is_bounded),
        case!(pinned_memory_comes_and_goes_without_holding_up_launches),
        case!(a_large_pinned_buffer_feeds_kernels_is_reused_and_can_be_given_away),
        case!(write_combined_memory_feeds_copies_and_kernels_and_is_cached_apart),
        case!(a_vector_is_pinned_in_place_and_comes_back_after_its_work),
        case!(a_pinned_vector_dropped_under_a_stall_is_still_read),
        case!(small_empty_and_unpinned_vectors_work_too),
        case!(managed_memory_is_guarded_like_pinned),
        case!(prefetch_and_advice_reach_the_driver),
        case!(managed_memory_needs_concurrent_access)
            .simulated(|sim| sim.concurrent_managed_access(false)),
        case!(any_call_on_host_memory_can_fail).simulated(|sim| sim).leaking(),
    ]
}

fn the_cache_of_pinned_blocks_is_bounded() -> Outcome {
    let rig = Rig::new()?;
    drop([(); 3].map(|()| PinnedBuffer::<u8>::alloc(&rig.ctx, 200 * MIB).unwrap()));
    assert_eq!(rig.ctx.cached_pinned_bytes(), 400 * MIB);
    Ok(())
}

fn pinned_memory_comes_and_goes_without_holding_up_launches() -> Outcome {
    let rig = Rig::new()?;
    let maps = rig.ctx.device().attribute(DeviceAttribute::HostVirtualMemorySupported);
    needs(maps.is_ok_and(|maps| maps != 0), "a GPU that maps the host's memory")?;
    needs(!under_sanitizer(), "frees that the sanitizer doesn't wait in")?;
    let (mut x, end) = (rig.filled(0, N)?, Event::new(&rig.ctx)?);
    rig.warm_up()?;
    rig.spin(&rig.a, 4_000_000).and_then(|()| rig.a.record(&end))?;
    // Each allocation first sees to the frees of all that is over the cache's limit.
    for mebibytes in [520, 3, 300, 90, 200, 7] {
        drop(PinnedBuffer::<u8>::alloc(&rig.ctx, mebibytes * MIB + 1)?);
        rig.b.fill(&mut x, 1).and_then(|()| rig.b.synchronize())?;
    }
    assert!(!end.is_complete()?, "it waited for the kernel");
    assert!(rig.ctx.cached_pinned_bytes() <= 512 * MIB);
    Ok(rig.a.synchronize()?)
}

fn a_large_pinned_buffer_feeds_kernels_is_reused_and_can_be_given_away() -> Outcome {
    let (rig, words) = (Rig::new()?, numbers(2, 3 * MIB / 4));
    let address = PinnedBuffer::from_slice(&rig.ctx, &words)?.as_raw();
    let mut host = PinnedBuffer::<u32>::zeroed(&rig.ctx, words.len())?;
    assert!(host.as_raw() == address && host.read()?.iter().all(|&word| word == 0));
    let x = DeviceBuffer::from_slice(&rig.a, &words)?;
    rig.stall(&rig.a)?;
    rig.affine(&rig.a, &x, &mut host, (1, 0))?;
    let given = host.into_raw()?;
    assert!(unsafe { std::slice::from_raw_parts(given, words.len()) } == words);
    Ok(rig.ctx.with_current(|| raw!(cuMemFreeHost(given.cast())))??)
}

fn write_combined_memory_feeds_copies_and_kernels_and_is_cached_apart() -> Outcome {
    let (rig, words) = (Rig::new()?, numbers(1, N));
    let mut host = PinnedBuffer::write_combined(&rig.ctx, N)?;
    let (mut copied, mut computed) = (rig.filled(0, N - 1)?, rig.filled(0, N)?);
    host.write()?.copy_from_slice(&words);
    rig.a.copy(&mut copied, &host.slice(1..)?)?;
    rig.affine(&rig.b, &host, &mut computed, (1, 0))?;
    assert!(copied.to_vec()? == words[1..] && computed.to_vec()? == words);
    let address = host.as_raw();
    drop(host);
    let _ordinary = PinnedBuffer::<u32>::alloc(&rig.ctx, N)?;
    assert_eq!(rig.ctx.cached_pinned_bytes(), 4 * N);
    assert_eq!(PinnedBuffer::<u32>::write_combined(&rig.ctx, N)?.as_raw(), address);
    Ok(())
}

fn a_vector_is_pinned_in_place_and_comes_back_after_its_work() -> Outcome {
    let (rig, mut vector) = (Rig::new()?, Vec::with_capacity(N + 5));
    vector.resize(N, 2);
    let (start, mut device) = (vector.as_ptr(), rig.filled(0, N)?);
    let mut pinned = PinnedBuffer::from_vec(&rig.ctx, vector)?;
    assert_eq!(pinned.read()?.as_ptr(), start);
    let stall = rig.stall(&rig.a)?;
    rig.affine(&rig.a, &pinned, &mut device, (3, 0))?;
    rig.b.copy(&mut pinned, &device)?;
    stall.assert_pending();
    let vector = pinned.into_raw().unwrap_err().into_inner().into_vec()?;
    assert!(vector == [6; N] && (vector.as_ptr(), vector.capacity()) == (start, N + 5));
    assert!(PinnedBuffer::from_vec(&rig.ctx, vector)?.to_vec()? == [6; N]);
    Ok(())
}

fn a_pinned_vector_dropped_under_a_stall_is_still_read() -> Outcome {
    let rig = Rig::new()?;
    let (mut device, pinned) = (rig.filled(0, N)?, PinnedBuffer::from_vec(&rig.ctx, vec![1; N])?);
    let stall = rig.stall(&rig.a)?;
    rig.a.copy(&mut device, &pinned)?;
    drop(pinned);
    let _where_it_might_have_been = std::hint::black_box(vec![2_u32; N]);
    stall.assert_pending();
    assert!(device.to_vec()? == [1; N]);
    Ok(())
}

fn small_empty_and_unpinned_vectors_work_too() -> Outcome {
    let rig = Rig::new()?;
    // These are likely to share a page.
    let [one, two, plain] = [1, 2, 3].map(|value| vec![value; 3]);
    let [one, two] = [one, two].map(|vector| PinnedBuffer::from_vec(&rig.ctx, vector).unwrap());
    let mut sum = DeviceBuffer::from_slice(&rig.a, &plain)?;
    rig.accumulate(&rig.a, (&one, &two), &mut sum)?;
    assert_eq!(one.into_vec()?, [1; 3]);
    rig.accumulate(&rig.a, (&two, &two), &mut sum)?;
    assert_eq!(sum.to_vec()?, [10; 3]);
    assert!(PinnedBuffer::<u8>::from_vec(&rig.ctx, Vec::with_capacity(9))?.into_vec()?.is_empty());
    assert_eq!(PinnedBuffer::from_vec(&rig.ctx, vec![(); 2])?.into_vec()?.len(), 2);
    assert_eq!(PinnedBuffer::from_slice(&rig.ctx, &plain)?.into_vec()?, plain);
    Ok(())
}

fn managed_rig() -> Outcome<Rig> {
    let rig = Rig::new()?;
    let concurrent = rig.ctx.device().attribute(DeviceAttribute::ConcurrentManagedAccess)?;
    needs(concurrent != 0, "concurrent managed access").map(|()| rig)
}

fn managed_memory_is_guarded_like_pinned() -> Outcome {
    let rig = managed_rig()?;
    let (mut x, mut y) =
        (ManagedBuffer::from_slice(&rig.ctx, &[2; N])?, ManagedBuffer::zeroed(&rig.ctx, N)?);
    let mut pinned = PinnedBuffer::zeroed(&rig.ctx, N)?;
    assert!(*y.read()? == [0; N]);
    rig.stall(&rig.a)?.assert_pending();
    rig.affine(&rig.a, &x, &mut y, (3, 0))?;
    rig.b.copy(&mut pinned, &y)?;
    x.write()?.fill(9);
    assert!(*y.read()? == [6; N] && *pinned.read()? == [6; N] && x.to_vec()? == [9; N]);
    let exec = rig.a.capture(|s| s.fill(&mut y, 1))?.instantiate()?;
    let _guard = y.read()?;
    fails(rig.a.replay(&exec), ErrorCode::IllegalState, &["guard"]);
    assert!(ManagedBuffer::<u8>::zeroed(&rig.ctx, 0)?.read()?.is_empty());
    Ok(())
}

fn prefetch_and_advice_reach_the_driver() -> Outcome {
    let rig = managed_rig()?;
    let (x, gpu) = (ManagedBuffer::from_slice(&rig.ctx, &numbers(2, MIB))?, rig.ctx.device());
    let ask = |attribute| {
        let mut value = 0_i32;
        let ask = || {
            raw!(cuMemRangeGetAttribute((&raw mut value).cast(), 4, attribute, x.as_raw(), 4 * MIB))
        };
        rig.ctx.with_current(ask).flatten().map(|()| value)
    };
    for (place, number) in [(Location::Device(gpu), gpu.as_raw()), (Location::Host, CU_DEVICE_CPU)]
    {
        rig.a.prefetch(&x, .., place)?;
        rig.a.synchronize()?;
        x.advise(.., Advice::PreferredLocation(Some(place)))?;
        assert_eq!(ask(Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION)?, number);
        assert_eq!(ask(Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION)?, number);
    }
    x.advise(.., Advice::PreferredLocation(None))?;
    for on in [true, false] {
        x.advise(.., Advice::ReadMostly(on))?;
        x.advise(.., Advice::AccessedBy(Location::Device(gpu), on))?;
        assert_eq!(ask(Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY)?, i32::from(on));
        assert_eq!(ask(Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY)? == gpu.as_raw(), on);
    }
    rig.a.prefetch(&x, ..0, Location::Host)?;
    fails(rig.a.prefetch(&x, ..=MIB, Location::Host), ErrorCode::InvalidValue, &["1048577"]);
    assert!(*x.read()? == numbers(2, MIB));
    Ok(())
}

fn managed_memory_needs_concurrent_access() -> Outcome {
    let refused = ManagedBuffer::<u8>::zeroed(&Rig::new()?.ctx, 1);
    fails(refused, ErrorCode::NotSupported, &["concurrent access"]);
    Ok(())
}

fn any_call_on_host_memory_can_fail() -> Outcome {
    sweep(|| {
        let rig = Rig::new()?;
        let mut combined = PinnedBuffer::write_combined(&rig.ctx, 8)?;
        let managed = ManagedBuffer::from_slice(&rig.ctx, &[1; 8])?;
        let mut vector = PinnedBuffer::from_vec(&rig.ctx, vec![4; 8])?;
        combined.write()?.fill(2);
        rig.a.prefetch(&managed, .., Location::Host)?;
        rig.accumulate(&rig.b, (&combined, &managed), &mut vector)?;
        assert_eq!(vector.into_vec()?, [7; 8]);
        Ok(())
    })
}
