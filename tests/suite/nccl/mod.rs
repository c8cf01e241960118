//! Collectives: on NCCL where there is a GPU, and on a stand-in on the simulator.

mod failures;
mod one_rank;
mod stand_in;
mod two_ranks;
mod warnings;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::thread;
use std::time::Duration;

use cuda_safe::Library;
use cuda_safe::nccl::{Communicator, UniqueId};
use cuda_safe::prelude::*;

use crate::cache::set_variable;
use crate::harness::*;

const PATIENT: Duration = Duration::from_secs(30);
/// Joining must fit into it too.
const SHORT: Duration = Duration::from_secs(3);

pub fn tests() -> Vec<Test> {
    [one_rank::tests(), two_ranks::tests(), failures::tests(), warnings::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// Readies NCCL or its stand-in, in a test that has its own process. NCCL keeps to loopback, and
/// takes each process for a machine, since it refuses two ranks on one GPU.
fn prepare() -> Outcome {
    if on_simulator() {
        stand_in::install();
        return Ok(());
    }
    set_variable("NCCL_HOSTID", std::process::id().to_string());
    set_variable("NCCL_SOCKET_IFNAME", "lo");
    set_variable("NCCL_IB_DISABLE", "1");
    needs(Library::Nccl.locate().is_some(), "NCCL")?;
    // NCCL's probes of the driver fail on purpose, and its kernels wait for another process's.
    needs(!under_sanitizer(), "NCCL, which is not run under the sanitizer")
}

/// One rank's view of a test. The socket leads to the other rank.
type Body = fn(Rig, Communicator, UnixStream) -> Outcome;

/// Runs two ranks: as two processes on the GPU, or two threads on two simulated devices.
fn on_two_ranks(timeout: Duration, ends: fn(ExitStatus) -> bool, bodies: [Body; 2]) -> Outcome {
    prepare()?;
    let run = |rank: usize, mut socket: UnixStream| {
        let device = Device::get(if on_simulator() { rank } else { 0 })?;
        let rig = Rig::of(Context::primary(&device)?)?;
        let world = join(&rig, rank, &mut socket, timeout)?;
        bodies[rank](rig, world, socket)
    };
    if !on_simulator() {
        return with_partner_that(ends, |socket| run(0, socket), |socket| run(1, socket));
    }
    let (ours, theirs) = UnixStream::pair()?;
    thread::scope(|scope| {
        let other = scope.spawn(|| run(1, theirs));
        run(0, ours).and(other.join().unwrap())
    })
}

/// Rank 0 makes it, and both have it at the same time.
fn share_id(rank: usize, socket: &mut UnixStream) -> Outcome<UniqueId> {
    let mut id = [0; UniqueId::BYTES];
    if rank == 0 {
        id = UniqueId::new()?.to_bytes();
        socket.write_all(&id)?;
    } else {
        socket.read_exact(&mut id)?;
    }
    meet(socket).map(|()| UniqueId::from_bytes(id))
}

/// Joins the rank at the other end of the socket.
fn join(
    rig: &Rig,
    rank: usize,
    socket: &mut UnixStream,
    timeout: Duration,
) -> Outcome<Communicator> {
    let id = share_id(rank, socket)?;
    let world = unsafe { Communicator::join(&rig.ctx.device(), &id, rank, 2, timeout) }?;
    assert_eq!((world.rank(), world.size()), (rank, 2));
    Ok(world)
}

/// Waits until the other rank has come as far.
fn meet(socket: &mut UnixStream) -> Outcome {
    socket.write_all(&[0])?;
    Ok(socket.read_exact(&mut [0])?)
}

fn alone() -> Outcome<(Rig, Communicator)> {
    prepare()?;
    let rig = Rig::new()?;
    let ranks = unsafe { Communicator::for_devices(&[rig.ctx.device()], PATIENT) }?;
    Ok((rig, ranks.into_iter().next().unwrap()))
}
