//! A rank that is aborted passes wrong data on. The process that gets it never shows it as good.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use cuda_safe::ErrorCode::{IllegalState, InvalidValue, OperatingSystem};
use cuda_safe::nccl::{Communicator, NcclError, UniqueId};
use cuda_safe::prelude::*;

use super::{PATIENT, meet, prepare, stand_in};
use crate::harness::*;

const LEN: usize = 1000;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_peer_is_poisoned_before_an_abort_sends_it_wrong_data).alone(),
        case!(a_peer_that_was_stopped_meanwhile_shows_no_result).alone(),
        case!(an_id_with_no_address_is_refused).alone(),
        case!(a_port_that_rejects_callers_fails_each_join).simulated(|sim| sim.devices(2)),
    ]
}

/// Two processes, which have two communicators each. Rank 0 receives on the first what is never
/// sent, and passes that on by the second. `abort` is then given rank 1's process id, and a function
/// that aborts the first and sees the work end. Rank 1 gives `pause` a function that reads what it got.
fn relay(abort: fn(i32, &dyn Fn()), pause: fn(&dyn Fn())) -> Outcome {
    prepare()?;
    let run = |rank: usize, mut socket: UnixStream| -> Outcome {
        if on_simulator() {
            stand_in::connect(second_socket(rank, &mut socket)?);
        }
        let rig = Rig::new()?;
        let mut join = || -> Outcome<Communicator> {
            let mut id = UniqueId::new()?.to_bytes();
            if rank == 0 { socket.write_all(&id) } else { socket.read_exact(&mut id) }?;
            let id = UniqueId::from_bytes(id);
            Ok(unsafe { Communicator::join(&rig.ctx.device(), &id, rank, 2, PATIENT) }?)
        };
        let (first, second, mut x) = (join()?, join()?, rig.filled(7 * rank as u32, LEN)?);
        if rank == 1 {
            first.send(&rig.a, &x, 0)?;
            second.receive(&rig.a, &mut x, 0)?;
            assert_eq!(x.to_vec()?, [7; LEN]);
            second.receive(&rig.a, &mut x, 0)?;
            meet(&mut socket)?;
            socket.write_all(&process::id().to_ne_bytes())?;
            pause(&|| {
                _ = fails(x.to_vec(), IllegalState, &["a rank in another process has failed"])
            });
            assert!(matches!(second.close(), Err(NcclError::PeerFailed)));
            return Ok(());
        }
        let pass_on = |x: &mut DeviceBuffer<u32>| {
            first.receive(&rig.a, x, 1).and_then(|()| second.send(&rig.a, x, 1))
        };
        pass_on(&mut x)?;
        x.synchronize()?;
        meet(&mut socket)?;
        let mut peer = [0; 4];
        socket.read_exact(&mut peer)?;
        pass_on(&mut x)?;
        abort(i32::from_ne_bytes(peer), &|| {
            first.abort();
            fails(rig.a.synchronize(), IllegalState, &["aborted"]);
        });
        assert!(matches!(second.check(), Err(NcclError::Aborted)));
        // While this process lives, nothing but the warning tells the other of the failure.
        Ok(socket.read_to_end(&mut Vec::new()).map(drop)?)
    };
    with_partner_that(|status| status.success(), |socket| run(0, socket), |socket| run(1, socket))
}

fn second_socket(rank: usize, first: &mut UnixStream) -> Outcome<UnixStream> {
    if rank == 0 {
        let (ours, theirs) = UnixStream::pair()?;
        crate::sharing::send(first, theirs.into())?;
        return Ok(ours);
    }
    Ok(crate::sharing::receive(first)?.into())
}

fn a_peer_is_poisoned_before_an_abort_sends_it_wrong_data() -> Outcome {
    let abort = |_, abort: &dyn Fn()| {
        let start = Instant::now();
        abort();
        println!("the work had ended after {:?}", start.elapsed());
    };
    relay(abort, |read| read())
}

fn a_peer_that_was_stopped_meanwhile_shows_no_result() -> Outcome {
    let abort = |peer: i32, abort: &dyn Fn()| {
        let state = || fs::read_to_string(format!("/proc/{peer}/status")).unwrap();
        assert!(comes_about(|| state().contains("(stopped)")), "{}", state());
        let start = Instant::now();
        abort();
        let took = start.elapsed();
        thread::sleep(Duration::from_millis(100));
        assert_eq!(unsafe { libc::kill(peer, libc::SIGCONT) }, 0);
        assert!(took >= Duration::from_secs(2), "the peer had only {took:?} to answer");
        assert!(has_logged("warning the rank at"));
        take_warnings();
    };
    relay(abort, |read| {
        // The stand-in holds both watchdogs up, so that only the reader can hear the warning.
        let _held = stand_in::ANSWERS.lock();
        assert!(!on_simulator() || comes_about(|| stand_in::ASKING.load(SeqCst) == 2));
        assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
        read();
    })
}

fn an_id_with_no_address_is_refused() -> Outcome {
    prepare()?;
    let id = UniqueId::from_bytes([0; UniqueId::BYTES]);
    let joined = unsafe { Communicator::join(&Device::get(0)?, &id, 0, 2, PATIENT) };
    fails(joined, InvalidValue, &["no address"]);
    Ok(())
}

/// The descriptors of this process's sockets that listen.
fn listeners() -> Vec<i32> {
    let listens = |&fd: &i32| {
        let (mut is_on, mut len) = (0_i32, 4);
        let (level, name) = (libc::SOL_SOCKET, libc::SO_ACCEPTCONN);
        unsafe { libc::getsockopt(fd, level, name, (&raw mut is_on).cast(), &mut len) };
        is_on != 0
    };
    (0..1024).filter(listens).collect()
}

fn a_port_that_rejects_callers_fails_each_join() -> Outcome {
    prepare()?;
    let (id, devices) = (UniqueId::new()?, [Device::get(0)?, Device::get(1)?]);
    let join = |rank: usize| unsafe { Communicator::join(&devices[rank], &id, rank, 2, PATIENT) };
    let before = listeners();
    thread::scope(|scope| {
        let walled = scope.spawn(|| join(1));
        assert!(comes_about(|| stand_in::LIVE.load(SeqCst) == 1));
        // The port now answers as a firewall that rejects would.
        let port = listeners().into_iter().find(|fd| !before.contains(fd)).unwrap();
        assert_eq!(unsafe { libc::shutdown(port, libc::SHUT_RD) }, 0);
        let error = fails(join(0), OperatingSystem, &["the ports"]);
        assert!(format!("{error:?}").contains("can't reach rank 1 at 127.0.0.1:"), "{error:?}");
        fails(walled.join().unwrap(), OperatingSystem, &["rank 0 can't reach"]);
    });
    assert!(comes_about(|| stand_in::LIVE.load(SeqCst) == 0));
    assert_eq!(Rig::new()?.filled(7, 2)?.to_vec()?, [7; 2]);
    Ok(())
}
