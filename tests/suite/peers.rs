//! Memory and order across contexts: two of one GPU, or those of two GPUs.

use cuda_safe::prelude::*;
use cuda_safe::{ContextFlags, ErrorCode, MemoryAccess, MemoryPool};

use crate::failures::sweep;
use crate::harness::*;
use crate::vmm::{mapped, page};

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        case!(any_call_across_contexts_can_fail).simulated(|sim| sim.devices(2)).leaking(),
        case!(a_mapping_has_its_own_grant).simulated(|sim| sim.devices(2)),
        case!(without_a_link_only_copies_cross).simulated(|sim| sim.devices(2).links(|_, _| None)),
        case!(without_pools_only_another_gpu_can_be_a_peer)
            .simulated(|sim| sim.devices(2).memory_pools(false)),
    ];
    macro_rules! across {
        ($($body:ident),*) => {$(tests.extend([
            Test::new(concat!("peers::one_gpu::", stringify!($body)), || $body(one_gpu()?)),
            Test::new(concat!("peers::two_gpus::", stringify!($body)), || $body(two_gpus()?))
                .on_simulator_with(|sim| sim.devices(2)),
        ]);)*};
    }
    across!(
        a_copy_is_ordered_on_both_sides,
        a_copy_outlives_the_context_that_queued_it,
        a_grant_opens_buffers_one_way,
        a_pool_has_its_own_grant,
        a_block_that_a_peer_used_last_goes_back_to_its_owner,
        a_graph_keeps_the_peer_memory_that_it_uses
    );
    tests
}

type Pair = (Rig, Rig);

fn pair(second: Context) -> Outcome<Pair> {
    let pair = (Rig::new()?, Rig::of(second)?);
    pair.1.warm_up()?;
    Ok(pair)
}

fn one_gpu() -> Outcome<Pair> {
    pair(Context::new(&Device::get(0)?, ContextFlags::empty())?)
}

fn two_gpus() -> Outcome<Pair> {
    needs(Device::count()? > 1, "two GPUs")?;
    let (first, second) = (Device::get(0)?, Device::get(1)?);
    needs(second.can_access_peer(&first)?, "a link between the first two GPUs")?;
    pair(Context::primary(&second)?)
}

fn a_copy_is_ordered_on_both_sides((near, far): Pair) -> Outcome {
    for stream in [&near.c, &far.c] {
        let (mut from, mut to) = (near.filled(1, 999)?, far.filled(2, 999)?);
        let (mut before, mut after) = (far.filled(0, 999)?, far.filled(0, 999)?);
        // The driver may set its route up on first use, and wait while it does.
        stream.copy(&mut before, &from)?;
        before.synchronize()?;

        let stall = near.stall(&near.a)?;
        near.a.fill(&mut from, 3)?;
        far.stall(&far.a)?;
        far.affine(&far.a, &to, &mut before, (1, 0))?;
        stall.assert_pending();
        stream.copy(&mut to, &from)?;
        near.b.fill(&mut from, 4)?;
        far.affine(&far.b, &to, &mut after, (1, 0))?;
        drop((from, to));
        assert_eq!((before.to_vec()?, after.to_vec()?), (vec![2; 999], vec![3; 999]));
    }
    Ok(())
}

fn a_copy_outlives_the_context_that_queued_it((near, far): Pair) -> Outcome {
    let (from, mut to) = (far.filled(5, 999)?, near.filled(0, 999)?);
    let mut x = near.filled(1, 999)?;
    let mut y = near.filled(0, 999)?;
    far.stall(&far.a)?.assert_pending();
    far.a.copy(&mut to, &from)?;
    far.stall(&far.a)?.assert_pending();
    far.a.copy(&mut y, &x)?;
    drop((far, from));
    // These writes take the last hold on the other context out of the records.
    near.accumulate(&near.a, (&x, &x), &mut to)?;
    near.accumulate(&near.a, (&x, &to), &mut y)?;
    near.a.fill(&mut x, 0)?;
    assert_eq!(y.to_vec()?, [9; 999]);
    Ok(())
}

fn a_grant_opens_buffers_one_way((near, far): Pair) -> Outcome {
    let (mut old, mut theirs) = (near.filled(0, 99)?, far.filled(0, 99)?);
    fails(far.a.fill(&mut old, 1), ErrorCode::InvalidContext, &["grant_peer_access"]);
    near.ctx.grant_peer_access(&far.ctx)?;
    near.ctx.grant_peer_access(&far.ctx)?;
    near.ctx.grant_peer_access(&near.ctx)?;
    let mut new = near.filled(0, 99)?;
    let stall = near.stall(&near.a)?;
    near.a.fill(&mut old, 2)?;
    stall.assert_pending();
    far.affine(&far.a, &old, &mut new, (10, 1))?;
    assert_eq!(new.to_vec()?, [21; 99]);
    fails(near.a.fill(&mut theirs, 1), ErrorCode::InvalidContext, &[]);
    fails(near.affine(&far.a, &old, &mut new, (0, 0)), ErrorCode::InvalidContext, &["kernels"]);

    // Memory that was adopted may be from a pool that no grant has opened.
    let mut adopted = unsafe { DeviceBuffer::<u32>::from_raw(&near.a, old.into_raw()?, 99) }?;
    fails(far.a.fill(&mut adopted, 1), ErrorCode::InvalidContext, &[]);
    Ok(())
}

fn a_pool_has_its_own_grant((near, far): Pair) -> Outcome {
    let (open, closed) = (MemoryPool::new(&near.ctx)?, MemoryPool::new(&near.ctx)?);
    let mut x = DeviceBuffer::<u32>::alloc_in(&open, &near.a, 99)?;
    let mut y = DeviceBuffer::<u32>::alloc_in(&closed, &near.a, 99)?;
    open.grant_peer_access(&far.ctx)?;
    far.affine(&far.a, &far.filled(3, 99)?, &mut x, (2, 0))?;
    assert_eq!(x.to_vec()?, [6; 99]);
    fails(far.a.fill(&mut near.filled(0, 1)?, 1), ErrorCode::InvalidContext, &[]);
    near.ctx.grant_peer_access(&far.ctx)?;
    fails(far.a.fill(&mut y, 1), ErrorCode::InvalidContext, &["MemoryPool"]);
    Ok(())
}

fn a_block_that_a_peer_used_last_goes_back_to_its_owner((near, far): Pair) -> Outcome {
    near.ctx.grant_peer_access(&far.ctx)?;
    let (mut x, mut copy) = (near.filled(0, 99)?, far.filled(0, 99)?);
    let address = x.as_raw();
    let stall = far.stall(&far.a)?;
    far.a.fill(&mut x, 7)?;
    far.affine(&far.a, &x, &mut copy, (1, 0))?;
    drop(x);
    stall.assert_pending();
    assert_ne!(DeviceBuffer::<u32>::alloc(&far.a, 99)?.as_raw(), address);
    let next = near.filled(8, 99)?;
    assert_eq!((copy.to_vec()?, next.to_vec()?), (vec![7; 99], vec![8; 99]));
    Ok(())
}

fn a_graph_keeps_the_peer_memory_that_it_uses((near, far): Pair) -> Outcome {
    let (mut x, mut y) = (near.filled(0, 99)?, far.filled(0, 99)?);
    let refused = far.a.capture(|s| s.copy(&mut y, &x));
    fails(refused, ErrorCode::StreamCaptureUnsupported, &["peer access"]);
    near.ctx.grant_peer_access(&far.ctx)?;
    let graph = far.a.capture(|s| s.copy(&mut y, &x))?.instantiate()?;
    near.stall(&near.a)?.assert_pending();
    near.a.fill(&mut x, 6)?;
    drop((near, x));
    far.b.replay(&graph)?;
    drop(graph);
    assert_eq!(y.to_vec()?, [6; 99]);
    Ok(())
}

fn a_mapping_has_its_own_grant() -> Outcome {
    let (near, far) = two_gpus()?;
    let mut mapping = mapped(&near.ctx, page(&near)?)?;
    near.ctx.grant_peer_access(&far.ctx)?;
    fails(far.a.fill(&mut mapping, 1), ErrorCode::NotPermitted, &["device 1"]);
    mapping.set_access(&far.ctx.device(), MemoryAccess::ReadWrite)?;
    far.affine(&far.a, &far.filled(3, 9)?, &mut mapping.cast_mut()?, (2, 0))?;
    assert_eq!(mapping.cast::<u32>()?.slice(..9)?.to_vec()?, [6; 9]);
    Ok(())
}

fn without_a_link_only_copies_cross() -> Outcome {
    let (near, far) = pair(Context::primary(&Device::get(1)?)?)?;
    let (code, words) = (ErrorCode::PeerAccessUnsupported, ["device 1", "device 0", "NVLink"]);
    fails(near.ctx.grant_peer_access(&far.ctx), code, &words);
    fails(MemoryPool::new(&near.ctx)?.grant_peer_access(&far.ctx), code, &words);
    fails(far.a.fill(&mut near.filled(0, 1)?, 1), ErrorCode::InvalidContext, &[]);
    a_copy_is_ordered_on_both_sides((near, far))?;
    assert_eq!(cuda_safe_sim::calls_to("cuMemcpyPeerAsync"), 4);
    Ok(())
}

fn without_pools_only_another_gpu_can_be_a_peer() -> Outcome {
    let (near, beside) = one_gpu()?;
    fails(near.ctx.grant_peer_access(&beside.ctx), ErrorCode::PeerAccessUnsupported, &["pools"]);
    let (_, far) = two_gpus()?;
    near.ctx.grant_peer_access(&far.ctx)?;
    let (x, mut y) = (near.filled(2, 9)?, near.filled(0, 9)?);
    far.affine(&far.a, &x, &mut y, (2, 1))?;
    drop(x);
    assert_eq!(y.to_vec()?, [5; 9]);
    Ok(())
}

fn any_call_across_contexts_can_fail() -> Outcome {
    sweep(|| {
        let (near, far) = (Rig::new()?, Rig::of(Context::primary(&Device::get(1)?)?)?);
        let (mut x, mut y) = (near.filled(2, 9)?, far.filled(0, 9)?);
        far.a.copy(&mut y, &x)?;
        near.ctx.grant_peer_access(&far.ctx)?;
        far.affine(&far.b, &y, &mut x, (2, 1))?;
        drop((far, y));
        assert_eq!(x.to_vec()?, [5; 9]);
        Ok(())
    })
}
