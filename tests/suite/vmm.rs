//! Physical handles, reserved ranges and mappings.

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ErrorCode, Mapping, MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_mapping_is_an_ordinary_buffer_and_keeps_its_parents),
        case!(bad_sizes_and_places_give_their_numbers),
        case!(unmap_waits_for_a_running_kernel),
        case!(dropping_a_mapping_does_not_wait_or_fault),
        case!(mapping_over_a_dropped_mapping_waits_for_it),
        case!(access_is_checked_and_lowering_it_waits),
        case!(two_mappings_of_one_handle_are_ordered),
        case!(handles_can_be_mapped_opened_and_unmapped_in_any_order),
        case!(threads_map_and_unmap_one_handle_at_once),
        case!(owners_leave_and_return_as_raw_handles),
        case!(a_thousand_cycles_leave_nothing).alone(),
        case!(a_failed_step_leaks_nothing_and_a_retry_works).simulated(|sim| sim),
    ]
}

pub fn page(rig: &Rig) -> Outcome<usize> {
    needs(rig.ctx.device().is_vmm_supported()?, "virtual memory management")?;
    Ok(PhysicalMemoryHandle::granularity(&rig.ctx.device())?)
}

/// A mapping that is the only holder of its range and its memory.
pub fn mapped(ctx: &Context, bytes: usize) -> CudaResult<Mapping> {
    let memory = PhysicalMemoryHandle::new(ctx, bytes)?;
    VirtualAddressRange::reserve(ctx, 2 * bytes)?.map(bytes, &memory, MemoryAccess::ReadWrite)
}

/// Queues a stalled kernel that reads the first 64 words, after setting them to 2.
fn stalled_read(rig: &Rig, mapping: &mut Mapping) -> Outcome<(Stall, DeviceBuffer<u32>)> {
    let (mut words, mut out) = (mapping.cast_mut::<u32>()?.into_slice(..64)?, rig.filled(0, 64)?);
    words.fill(2)?;
    let stall = rig.stall(&rig.a)?;
    rig.affine(&rig.a, &words, &mut out, (3, 0))?;
    stall.assert_pending();
    Ok((stall, out))
}

fn a_mapping_is_an_ordinary_buffer_and_keeps_its_parents() -> Outcome {
    let rig = Rig::new()?;
    let mut mapping = mapped(&rig.ctx, page(&rig)?)?;
    let data = numbers(2, mapping.len() / 4);
    rig.a.copy(&mut mapping.cast_mut()?, &data)?;
    assert!(mapping.cast::<u32>()?.to_vec()? == data);
    Ok(())
}

fn bad_sizes_and_places_give_their_numbers() -> Outcome {
    let (rig, invalid, access) = (Rig::new()?, ErrorCode::InvalidValue, MemoryAccess::ReadWrite);
    let page = page(&rig)?;
    let pages = |count: usize| (count * page).to_string();
    fails(PhysicalMemoryHandle::new(&rig.ctx, 12345), invalid, &["12345", &pages(1)]);
    fails(PhysicalMemoryHandle::new(&rig.ctx, 0), invalid, &["0 bytes", &pages(1)]);
    fails(VirtualAddressRange::reserve(&rig.ctx, 12345), invalid, &["12345", &pages(1)]);
    let range = VirtualAddressRange::reserve(&rig.ctx, 5 * page)?;
    let memory = PhysicalMemoryHandle::new(&rig.ctx, 2 * page)?;
    assert_eq!(
        (memory.size(), memory.device(), range.size()),
        (2 * page, rig.ctx.device(), 5 * page)
    );
    fails(range.map(12345, &memory, access), invalid, &["12345", &pages(1)]);
    fails(range.map(4 * page, &memory, access), invalid, &[&pages(4), &pages(5)]);
    fails(range.map(usize::MAX - page + 1, &memory, access), invalid, &["don't fit"]);
    let first = range.map(page, &memory, access)?;
    assert_eq!(first.as_raw(), range.as_raw() + page as u64);
    for offset in [0, page, 2 * page] {
        fails(range.map(offset, &memory, access), invalid, &["overlap", &pages(1)]);
    }
    Ok(range.map(3 * page, &memory, access)?.unmap()?)
}

fn unmap_waits_for_a_running_kernel() -> Outcome {
    let rig = Rig::new()?;
    let mut mapping = mapped(&rig.ctx, page(&rig)?)?;
    let (stall, out) = stalled_read(&rig, &mut mapping)?;
    mapping.unmap()?;
    assert!(stall.has_ended() && out.to_vec()? == [6; 64]);
    Ok(())
}

fn dropping_a_mapping_does_not_wait_or_fault() -> Outcome {
    let rig = Rig::new()?;
    let mut mapping = mapped(&rig.ctx, page(&rig)?)?;
    let (stall, out) = stalled_read(&rig, &mut mapping)?;
    drop(mapping);
    drop(DeviceBuffer::<u8>::alloc(&rig.b, 1)?);
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [6; 64]);
    Ok(rig.ctx.synchronize()?)
}

fn mapping_over_a_dropped_mapping_waits_for_it() -> Outcome {
    let (rig, access) = (Rig::new()?, MemoryAccess::ReadWrite);
    let range = VirtualAddressRange::reserve(&rig.ctx, page(&rig)?)?;
    let memory = || PhysicalMemoryHandle::new(&rig.ctx, range.size());
    let (_, out) = stalled_read(&rig, &mut range.map(0, &memory()?, access)?)?;
    let mut second = range.map(0, &memory()?, access)?;
    second.fill(1)?;
    rig.ctx.trim()?;
    assert!(out.to_vec()? == [6; 64] && second.slice(..4)?.to_vec()? == [1; 4]);
    Ok(())
}

fn access_is_checked_and_lowering_it_waits() -> Outcome {
    let rig = Rig::new()?;
    let (mut mapping, device) = (mapped(&rig.ctx, page(&rig)?)?, rig.ctx.device());
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut mapping, 5)?;
    stall.assert_pending();
    mapping.set_access(&device, MemoryAccess::Read)?;
    assert!(stall.has_ended() && mapping.access(&device) == MemoryAccess::Read);
    fails(mapping.fill(1), ErrorCode::NotPermitted, &["write", "Read"]);
    assert_eq!(mapping.slice(..3)?.to_vec()?, [5; 3]);
    mapping.set_access(&device, MemoryAccess::None)?;
    fails(mapping.to_vec(), ErrorCode::NotPermitted, &["read", "None"]);
    mapping.set_access(&device, MemoryAccess::ReadWrite)?;
    mapping.slice_mut(..1)?.fill(6)?;
    assert_eq!(mapping.slice(..2)?.to_vec()?, [6, 5]);
    Ok(())
}

fn handles_can_be_mapped_opened_and_unmapped_in_any_order() -> Outcome {
    let (rig, mut random) = (Rig::new()?, fastrand::Rng::with_seed(0));
    let (page, device) = (page(&rig)?, rig.ctx.device());
    let range = VirtualAddressRange::reserve(&rig.ctx, 4 * page)?;
    let new = || PhysicalMemoryHandle::new(&rig.ctx, page);
    let (memory, mut slots) = ([new()?, new()?], [const { None::<Mapping> }; 4]);
    for step in 0..3000_u32 {
        let rights = [MemoryAccess::None, MemoryAccess::Read, MemoryAccess::ReadWrite];
        let (slot, access) = (random.usize(..4), rights[random.usize(..3)]);
        slots[slot] = match slots[slot].take() {
            None => Some(range.map(slot * page, &memory[random.usize(..2)], access)?),
            Some(mapping) if random.bool() => mapping.unmap().map(|()| None)?,
            Some(mut mapping) => mapping.set_access(&device, access).map(|()| Some(mapping))?,
        };
        if let (Some(mapping), MemoryAccess::ReadWrite) = (&mut slots[slot], access) {
            let mut word = mapping.cast_mut::<u32>()?.into_slice(..1)?;
            rig.a.fill(&mut word, step)?;
            assert_eq!(word.to_vec()?, [step]);
        }
    }
    Ok(())
}

fn threads_map_and_unmap_one_handle_at_once() -> Outcome {
    let rig = Rig::new()?;
    let page = page(&rig)?;
    let memory = [(); 2].map(|()| PhysicalMemoryHandle::new(&rig.ctx, page).unwrap());
    let cycle = |own: u32| -> CudaResult<()> {
        let stream = Stream::new(&rig.ctx)?;
        (0..300).try_for_each(|round| {
            let range = VirtualAddressRange::reserve(&rig.ctx, page)?;
            let mut mapping = range.map(0, &memory[round % 2], MemoryAccess::ReadWrite)?;
            let mut word = mapping.cast_mut::<u32>()?.into_slice(own as usize..=own as usize)?;
            stream.fill(&mut word, own + round as u32)?;
            assert_eq!(word.to_vec()?, [own + round as u32]);
            Ok(mapping.unmap()?)
        })
    };
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|own| scope.spawn(move || cycle(own)));
        threads.into_iter().try_for_each(|thread| Ok(thread.join().unwrap()?))
    })
}

fn two_mappings_of_one_handle_are_ordered() -> Outcome {
    let rig = Rig::new()?;
    let memory = PhysicalMemoryHandle::new(&rig.ctx, page(&rig)?)?;
    let range = VirtualAddressRange::reserve(&rig.ctx, 2 * memory.size())?;
    let mut writer = range.map(0, &memory, MemoryAccess::ReadWrite)?;
    let reader = range.map(memory.size(), &memory, MemoryAccess::Read)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut writer, 9)?;
    stall.assert_pending();
    assert_eq!(reader.slice(..4)?.to_vec()?, [9; 4]);
    let aliased = rig.a.copy(&mut writer.slice_mut(4..12)?, &reader.slice(..8)?);
    fails(aliased, ErrorCode::InvalidValue, &["overlap"]);
    Ok(rig.a.copy(&mut writer.slice_mut(8..16)?, &reader.slice(..8)?)?)
}

fn owners_leave_and_return_as_raw_handles() -> Outcome {
    let rig = Rig::new()?;
    let (ctx, page) = (&rig.ctx, page(&rig)?);
    let raw = PhysicalMemoryHandle::new(ctx, page)?.into_raw();
    let memory = unsafe { PhysicalMemoryHandle::from_raw(ctx, raw, page) };
    let range = VirtualAddressRange::reserve(ctx, page)?;
    let mut mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;
    mapping.fill(3)?;
    let range = range.into_raw().unwrap_err().into_inner();
    mapping.unmap()?;
    let range = unsafe { VirtualAddressRange::from_raw(ctx, range.into_raw()?, page) }?;
    assert_eq!(range.map(0, &memory, MemoryAccess::Read)?.slice(..2)?.to_vec()?, [3; 2]);
    Ok(())
}

fn a_thousand_cycles_leave_nothing() -> Outcome {
    let rig = Rig::new()?;
    let page = page(&rig)?;
    let cycle = || rig.a.fill(&mut mapped(&rig.ctx, page)?.slice_mut(..64)?, 1);
    let settled = || rig.ctx.trim().and_then(|()| rig.ctx.memory_info()).map(|info| info.free);
    cycle()?;
    let before = settled()?;
    (0..1000).try_for_each(|_| cycle())?;
    assert_eq!(settled()?, before);
    Ok(())
}

fn a_failed_step_leaks_nothing_and_a_retry_works() -> Outcome {
    let rig = Rig::new()?;
    let (page, before) = (page(&rig)?, cuda_safe_sim::leaks().len());
    for call in ["cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"] {
        cuda_safe_sim::fail_next(call, CUresult::CUDA_ERROR_UNKNOWN);
        assert_eq!(fails(mapped(&rig.ctx, page), ErrorCode::Unknown, &[]).call(), Some(call));
        assert_eq!(cuda_safe_sim::leaks().len(), before);
    }
    let mapping = mapped(&rig.ctx, page)?;
    cuda_safe_sim::fail_next("cuMemUnmap", CUresult::CUDA_ERROR_UNKNOWN);
    let mut mapping = mapping.unmap().unwrap_err().into_inner();
    mapping.fill(1)?;
    Ok(mapping.unmap()?)
}
