//! A dead or late peer is an error, and what its work wrote is never given as a result.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use cuda_safe::ErrorCode::IllegalState;
use cuda_safe::nccl::{self, Communicator, NcclError, NcclStatus, Reduction::Sum, UniqueId};
use cuda_safe::prelude::*;

use super::{PATIENT, SHORT, alone, meet, on_two_ranks, prepare, stand_in};
use crate::harness::*;

const SOON: Duration = Duration::from_secs(10);

pub fn tests() -> Vec<Test> {
    let two = |test: Test| test.on_simulator_with(|s| s.devices(2));
    vec![
        case!(a_killed_peer_is_an_error).alone(),
        two(case!(a_silent_peer_times_a_replay_out)),
        two(case!(an_abort_from_another_thread_ends_the_work)),
        two(case!(an_abort_ends_a_call_that_is_still_connecting)),
        case!(joining_times_out_and_poisons_nothing).alone(),
        case!(an_error_of_nccl_has_its_status_and_message).simulated(|s| s),
        case!(a_group_that_is_aborted_keeps_its_streams_and_communicators).simulated(|s| s),
        case!(the_ranks_of_one_process_fail_together).simulated(|s| s.devices(2)),
    ]
}

/// `y` is the output of work that can't finish. Nothing may pass it, or what is made of it, as good.
fn assert_all_ends_in_errors(
    rig: &Rig,
    world: Communicator,
    y: DeviceBuffer<u32>,
) -> Outcome<NcclError> {
    let start = Instant::now();
    let (mut z, mut pinned) = (DeviceBuffer::alloc(&rig.b, 1)?, PinnedBuffer::alloc(&rig.ctx, 1)?);
    let event = Event::new(&rig.ctx)?;
    rig.affine(&rig.b, &y, &mut z, (1, 0))?;
    rig.b.copy(&mut pinned, &z)?;
    rig.b.record(&event)?;
    let futures = [rig.b.completion()?, event.completion()?];
    let waits = futures.map(block_on).into_iter().chain([
        y.to_vec().map(drop),
        z.synchronize(),
        rig.c.copy(&mut [0_u32][..], &z),
        pinned.read().map(drop),
        event.synchronize(),
        event.is_complete().map(drop),
        rig.b.synchronize(),
        rig.b.is_idle().map(drop),
        rig.ctx.synchronize(),
    ]);
    waits.for_each(|wait| _ = fails(wait, IllegalState, &["a communicator failed"]));
    let joined = unsafe { Communicator::for_devices(&[rig.ctx.device()], PATIENT) };
    fails(joined, IllegalState, &["a communicator failed"]);
    let failure = world.check().unwrap_err();
    let refusal = world.all_reduce_in_place(&rig.a, &mut z, Sum).unwrap_err();
    assert_eq!(refusal.to_string(), failure.to_string());
    drop((y, z, pinned));
    assert!(start.elapsed() < SOON, "it took {:?}", start.elapsed());
    println!("every wait had failed after {:?}: {failure}", start.elapsed());
    world.close().unwrap_err();
    Ok(failure)
}

/// The process can go on, with a new communicator.
fn assert_recovers(rig: &Rig) -> Outcome {
    unsafe { nccl::recover() };
    let world = unsafe { Communicator::for_devices(&[rig.ctx.device()], PATIENT) }?.remove(0);
    let (x, mut y) = (rig.filled(4, 100)?, rig.filled(0, 100)?);
    world.all_reduce(&rig.a, &mut y, &x, Sum)?;
    assert_eq!(y.to_vec()?, [4; 100]);
    Ok(world.close()?)
}

/// Both ranks make one sum, which connects them, and loads the kernels.
fn first_sum(
    rig: &Rig,
    world: &Communicator,
    socket: &mut UnixStream,
) -> Outcome<DeviceBuffer<u32>> {
    let (mut x, mut y) = (rig.filled(1, MIB)?, rig.filled(0, MIB)?);
    world.all_reduce_in_place(&rig.a, &mut x, Sum)?;
    rig.affine(&rig.a, &x, &mut y, (1, 0))?;
    assert!(y.to_vec()? == [2; MIB]);
    meet(socket).map(|()| y)
}

/// A rank that stays alive, and makes no call until the other has closed its socket.
fn stay_silent(_: Rig, world: Communicator, mut socket: UnixStream) -> Outcome {
    socket.read_to_end(&mut Vec::new())?;
    assert!(world.close().is_err(), "the other rank's failure has not come here");
    Ok(())
}

fn sum_once_and_stay_silent(rig: Rig, world: Communicator, mut socket: UnixStream) -> Outcome {
    first_sum(&rig, &world, &mut socket)?;
    stay_silent(rig, world, socket)
}

fn a_killed_peer_is_an_error() -> Outcome {
    needs_gpu("processes to kill")?;
    let survivor = |rig: Rig, world: Communicator, mut socket| {
        let mut y = first_sum(&rig, &world, &mut socket)?;
        (0..20).try_for_each(|_| world.all_reduce_in_place(&rig.a, &mut y, Sum))?;
        meet(&mut socket)?;
        let failure = assert_all_ends_in_errors(&rig, world, y)?;
        assert!(matches!(failure, NcclError::Nccl { status: NcclStatus::RemoteError, .. }));
        assert_recovers(&rig)
    };
    let victim = |rig: Rig, world: Communicator, mut socket| {
        let mut y = first_sum(&rig, &world, &mut socket)?;
        (0..10).try_for_each(|_| world.all_reduce_in_place(&rig.a, &mut y, Sum))?;
        meet(&mut socket)?;
        thread::sleep(Duration::from_millis(20));
        unsafe { libc::raise(libc::SIGKILL) };
        unreachable!()
    };
    on_two_ranks(PATIENT, |status| status.signal() == Some(libc::SIGKILL), [survivor, victim])
}

fn a_silent_peer_times_a_replay_out() -> Outcome {
    let waiter = |rig: Rig, world: Communicator, mut socket| {
        let mut y = first_sum(&rig, &world, &mut socket)?;
        let graph = rig.a.capture(|s| Ok(world.all_reduce_in_place(s, &mut y, Sum)?))?;
        let (exec, mut other, start) = (graph.instantiate()?, rig.filled(0, 1)?, Instant::now());
        rig.a.replay(&exec)?;
        // These fill the stream's queue, and the driver then blocks whoever adds to it.
        (0..10_000).try_for_each(|_| rig.a.fill(&mut other, 1))?;
        fails(y.to_vec(), IllegalState, &["didn't answer in 3s"]);
        assert!((SHORT..SOON).contains(&start.elapsed()), "it took {:?}", start.elapsed());
        fails(rig.a.replay(&exec), cuda_safe::ErrorCode::Timeout, &["didn't answer"]);
        drop((graph, exec));
        assert!(matches!(assert_all_ends_in_errors(&rig, world, y)?, NcclError::TimedOut(SHORT)));
        assert_recovers(&rig)
    };
    on_two_ranks(SHORT, |status| status.success(), [waiter, sum_once_and_stay_silent])
}

/// Aborts from another thread while `work` is waiting, and gives what that ends with.
fn abort_during<R>(world: &Communicator, work: impl FnOnce() -> R) -> R {
    let (start, delay) = (Instant::now(), Duration::from_millis(300));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(delay);
            world.abort();
        });
        let outcome = work();
        assert!((delay..SOON).contains(&start.elapsed()), "it took {:?}", start.elapsed());
        outcome
    })
}

fn an_abort_from_another_thread_ends_the_work() -> Outcome {
    let waiter = |rig: Rig, world: Communicator, mut socket| {
        let mut y = first_sum(&rig, &world, &mut socket)?;
        world.all_reduce_in_place(&rig.a, &mut y, Sum)?;
        let future = rig.a.completion()?;
        fails(abort_during(&world, || block_on(future)), IllegalState, &["aborted"]);
        assert!(matches!(assert_all_ends_in_errors(&rig, world, y)?, NcclError::Aborted));
        assert_recovers(&rig)
    };
    on_two_ranks(PATIENT, |status| status.success(), [waiter, sum_once_and_stay_silent])
}

fn an_abort_ends_a_call_that_is_still_connecting() -> Outcome {
    let waiter = |rig: Rig, world: Communicator, _socket| {
        // NCCL connects two ranks at their first send and receive, which needs both.
        stand_in::STUCK.store(true, SeqCst);
        let mut y = rig.filled(1, 100)?;
        let call = abort_during(&world, || world.receive(&rig.a, &mut y, 1));
        assert!(matches!(call, Err(NcclError::Aborted)), "{call:?}");
        stand_in::STUCK.store(false, SeqCst);
        assert_all_ends_in_errors(&rig, world, y)?;
        assert_recovers(&rig)
    };
    on_two_ranks(PATIENT, |status| status.success(), [waiter, stay_silent])
}

fn joining_times_out_and_poisons_nothing() -> Outcome {
    prepare()?;
    let (rig, id, start) = (Rig::new()?, UniqueId::new()?, Instant::now());
    let timeout = Duration::from_secs(1);
    let joined = unsafe { Communicator::join(&rig.ctx.device(), &id, 0, 2, timeout) };
    assert!(matches!(joined, Err(NcclError::TimedOut(_))), "{joined:?}");
    assert!((timeout..SOON).contains(&start.elapsed()), "it took {:?}", start.elapsed());
    assert_eq!(rig.filled(3, 2)?.to_vec()?, [3; 2]);
    Ok(())
}

fn an_error_of_nccl_has_its_status_and_message() -> Outcome {
    let (rig, world) = alone()?;
    let mut y = rig.filled(1, 100)?;
    world.all_reduce_in_place(&rig.a, &mut y, Sum)?;
    stand_in::ERROR.store(6, SeqCst);
    assert!(comes_about(|| world.check().is_err()));
    stand_in::ERROR.store(0, SeqCst);
    let failure = assert_all_ends_in_errors(&rig, world, y)?;
    assert!(matches!(failure, NcclError::Nccl { status: NcclStatus::RemoteError, .. }));
    assert!(failure.to_string().ends_with("the stand-in's last words [ncclRemoteError]"));
    assert_recovers(&rig)
}

fn a_group_that_is_aborted_keeps_its_streams_and_communicators() -> Outcome {
    let ((rig, first), (_, second)) = (alone()?, alone()?);
    let (mut x, mut y) = (rig.filled(1, 100)?, rig.filled(1, 100)?);
    let _graph = rig.a.capture(|s| Ok(first.all_reduce_in_place(s, &mut x, Sum)?))?;
    stand_in::STUCK.store(true, SeqCst);
    *stand_in::SLOW_TO_LEAVE.lock().unwrap() = Duration::from_secs(6);
    let call = abort_during(&second, || {
        nccl::group(|group| {
            first.all_reduce_in_place(group.on(&rig.a), &mut x, Sum)?;
            second.all_reduce_in_place(group.on(&rig.b), &mut y, Sum)
        })
    });
    assert!(matches!(call, Err(NcclError::Aborted)), "{call:?}");
    assert!(!stand_in::IS_LEAVING.load(SeqCst), "the call returned before NCCL had left it");
    assert!(comes_about(|| stand_in::LIVE.load(SeqCst) == 0));
    assert!(!stand_in::FREED_EARLY.load(SeqCst), "one was freed while the call still had it");
    Ok(())
}

fn the_ranks_of_one_process_fail_together() -> Outcome {
    prepare()?;
    let ranks = unsafe { Communicator::for_devices(&[Device::get(0)?, Device::get(1)?], PATIENT) }?;
    let (rig, [first, second]) = (Rig::new()?, <[_; 2]>::try_from(ranks).unwrap());
    let mut y = rig.filled(1, 100)?;
    first.all_reduce_in_place(&rig.a, &mut y, Sum)?;
    second.abort();
    assert!(matches!(assert_all_ends_in_errors(&rig, first, y)?, NcclError::Aborted));
    Ok(())
}
