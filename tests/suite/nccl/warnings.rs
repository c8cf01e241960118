//! A rank that is aborted passes wrong data on. The process that gets it never shows it as good.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use cuda_safe::ErrorCode::{IllegalState, InvalidValue, OperatingSystem};
use cuda_safe::nccl::{Communicator, NcclError, UniqueId};
use cuda_safe::prelude::*;

use super::{PATIENT, SHORT, join, meet, prepare, share_id, stand_in};
use crate::harness::*;
use crate::sharing;

const LEN: usize = 1000;
const PEER_FAILED: &str = "a rank in another process has failed";

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_peer_is_poisoned_before_an_abort_sends_it_wrong_data).alone(),
        case!(a_peer_that_was_stopped_meanwhile_shows_no_result).alone(),
        case!(a_peer_that_no_warning_reaches_shows_no_result).alone(),
        case!(a_process_behind_a_stopped_one_shows_no_result).alone(),
        case!(an_id_with_no_address_is_refused).alone(),
        case!(a_port_that_rejects_callers_fails_each_join).alone(),
        case!(a_rank_that_gives_up_on_a_stopped_process_fails_each_join).alone(),
    ]
}

/// One of two ranks, in a process that has a socket to the other's.
struct Side {
    rank: usize,
    socket: UnixStream,
    rig: Rig,
}

impl Side {
    fn new(rank: usize, socket: UnixStream) -> Outcome<Self> {
        if on_simulator() && rank == 0 {
            let (ours, theirs) = UnixStream::pair()?;
            sharing::send(&socket, theirs.into())?;
            stand_in::connect(ours);
        } else if on_simulator() {
            stand_in::connect(sharing::receive(&socket)?.into());
        }
        Ok(Self { rank, socket, rig: Rig::new()? })
    }

    fn join(&mut self, timeout: Duration) -> Outcome<Communicator> {
        join(&self.rig, self.rank, &mut self.socket, timeout)
    }

    /// Gives the other's process id.
    fn swap_pids(&mut self) -> Outcome<i32> {
        let mut pid = process::id().to_ne_bytes();
        self.socket.write_all(&pid)?;
        self.socket.read_exact(&mut pid)?;
        Ok(i32::from_ne_bytes(pid))
    }

    /// While this process lives, nothing but the warning tells the other of its failure.
    fn outlive_the_other(mut self) -> Outcome {
        Ok(self.socket.read_to_end(&mut Vec::new()).map(drop)?)
    }
}

/// Two processes, which have two communicators each. Rank 0 receives on the first what is never sent,
/// and passes that on by the second. Just before, rank 1 calls `arrange`. Rank 0 then gives `abort`
/// rank 1's process id, and a function that aborts the first and sees the work end. Rank 1 gives
/// `read` what it got.
fn relay(
    timeouts: [Duration; 2],
    arrange: fn(),
    abort: fn(i32, &dyn Fn()),
    read: fn(&DeviceBuffer<u32>, &Communicator),
) -> Outcome {
    prepare()?;
    let sender = |socket| {
        let mut side = Side::new(0, socket)?;
        let (first, second) = (side.join(timeouts[0])?, side.join(timeouts[0])?);
        let (mut x, stream) = (side.rig.filled(0, LEN)?, side.rig.a.clone());
        let pass_on = |x: &mut DeviceBuffer<u32>| {
            first.receive(&stream, x, 1).and_then(|()| second.send(&stream, x, 1))
        };
        pass_on(&mut x)?;
        x.synchronize()?;
        let peer = side.swap_pids()?;
        abort(peer, &|| {
            let mut x = side.rig.filled(0, LEN).unwrap();
            pass_on(&mut x).unwrap();
            first.abort();
            fails(stream.synchronize(), IllegalState, &["aborted"]);
        });
        assert!(matches!(second.check(), Err(NcclError::Aborted)));
        side.outlive_the_other()
    };
    let receiver = |socket| {
        let mut side = Side::new(1, socket)?;
        let (first, second) = (side.join(timeouts[1])?, side.join(timeouts[1])?);
        let (mut x, stream) = (side.rig.filled(7, LEN)?, side.rig.a.clone());
        first.send(&stream, &x, 0)?;
        second.receive(&stream, &mut x, 0)?;
        assert_eq!(x.to_vec()?, [7; LEN]);
        second.receive(&stream, &mut x, 0)?;
        arrange();
        side.swap_pids()?;
        read(&x, &second);
        let failure = second.check().unwrap_err().to_string();
        assert_eq!(second.close().unwrap_err().to_string(), failure);
        Ok(())
    };
    with_partner(sender, receiver)
}

fn read_after_a_warning(x: &DeviceBuffer<u32>, communicator: &Communicator) {
    fails(x.to_vec(), IllegalState, &[PEER_FAILED]);
    assert!(matches!(communicator.check(), Err(NcclError::PeerFailed)));
}

fn a_peer_is_poisoned_before_an_abort_sends_it_wrong_data() -> Outcome {
    let abort = |_, abort: &dyn Fn()| {
        let start = Instant::now();
        abort();
        println!("the work had ended after {:?}", start.elapsed());
    };
    relay([PATIENT; 2], || (), abort, read_after_a_warning)
}

/// Holds up the stand-in's watchdogs, so that nothing listens, while its work goes on as a GPU's does.
fn without_watchdogs(meanwhile: impl FnOnce()) {
    let _held = stand_in::ANSWERS.lock();
    let are_held = || stand_in::ASKING.load(SeqCst) == stand_in::LIVE.load(SeqCst);
    assert!(comes_about(are_held));
    meanwhile();
}

fn stop() {
    assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
}

fn wait_until_stopped(pid: i32) {
    let state = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(comes_about(|| state().contains("(stopped)")), "{}", state());
}

fn resume(pid: i32) {
    assert_eq!(unsafe { libc::kill(pid, libc::SIGCONT) }, 0);
}

/// Aborts beside a peer that doesn't answer, which must be waited out.
fn abort_unanswered(abort: &dyn Fn()) {
    let start = Instant::now();
    abort();
    println!("the work had ended after {:?}", start.elapsed());
    assert!(start.elapsed() > SHORT, "the peer had only {:?} to notice", start.elapsed());
    assert!(has_logged("didn't answer a warning"));
    take_warnings();
}

fn a_peer_that_was_stopped_meanwhile_shows_no_result() -> Outcome {
    let abort = |peer: i32, abort: &dyn Fn()| {
        wait_until_stopped(peer);
        abort_unanswered(abort);
        thread::sleep(Duration::from_millis(100));
        resume(peer);
    };
    relay(
        [SHORT, PATIENT],
        || (),
        abort,
        |x, communicator| {
            without_watchdogs(|| {
                stop();
                read_after_a_warning(x, communicator);
            });
        },
    )
}

/// The descriptors of this process's sockets that have this option on.
fn sockets_with(option: i32) -> Vec<i32> {
    let has_it = |&fd: &i32| {
        let (mut is_on, mut len) = (0_i32, 4);
        unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, option, (&raw mut is_on).cast(), &mut len)
        };
        is_on != 0
    };
    (0..1024).filter(has_it).collect()
}

fn a_peer_that_no_warning_reaches_shows_no_result() -> Outcome {
    // Only the subscriptions have keepalive probes. NCCL's data goes on coming.
    let lose_their_packets = || {
        let mut none = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
        let filter = libc::sock_fprog { len: 1, filter: &raw mut none };
        let subscriptions = sockets_with(libc::SO_KEEPALIVE);
        assert_eq!(subscriptions.len(), 4);
        for fd in subscriptions {
            let (name, len) = (libc::SO_ATTACH_FILTER, size_of_val(&filter) as u32);
            let filter = (&raw const filter).cast();
            assert_eq!(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, name, filter, len) }, 0);
        }
    };
    relay(
        [SHORT, 4 * SHORT],
        lose_their_packets,
        |_, abort| abort(),
        |x, communicator| {
            fails(x.to_vec(), IllegalState, &["can't be reached any more"]);
            assert!(matches!(communicator.check(), Err(NcclError::Unreachable(_))));
            // Its own abort must wait the other process out in turn.
            assert!((0..3).any(|_| comes_about(|| has_logged("didn't answer a warning"))));
            take_warnings();
        },
    )
}

/// Runs three processes. This one is rank 0 to each of the `ends`, which have a socket to each other.
fn in_a_row(
    middle: impl FnOnce(Side, Side) -> Outcome,
    ends: [fn(Side, UnixStream) -> Outcome; 2],
) -> Outcome {
    prepare()?;
    let start_end = |place: u8, mut socket: UnixStream, to_other_end: UnixStream| {
        socket.write_all(&[place])?;
        sharing::send(&socket, to_other_end.into())?;
        Side::new(0, socket)
    };
    let start = |to_first, to_last| {
        let pair = UnixStream::pair()?;
        middle(start_end(0, to_first, pair.0)?, start_end(1, to_last, pair.1)?)
    };
    let end = |mut socket: UnixStream| {
        let mut place = [0];
        socket.read_exact(&mut place)?;
        let to_other_end = sharing::receive(&socket)?.into();
        ends[usize::from(place[0])](Side::new(1, socket)?, to_other_end)
    };
    with_partner(|to_first| with_partner(|to_last| start(to_first, to_last), end), end)
}

/// The middle one of three processes has joined each of the others, and passes the first's data on to
/// the last. It is stopped when the first aborts.
fn a_process_behind_a_stopped_one_shows_no_result() -> Outcome {
    let middle = |mut first: Side, mut last: Side| {
        let (before, after) = (first.join(PATIENT)?, last.join(PATIENT)?);
        let (mut x, stream) = (first.rig.filled(7, LEN)?, first.rig.a.clone());
        before.send(&stream, &x, 1)?;
        let pass_on = |x: &mut DeviceBuffer<u32>| {
            before.receive(&stream, x, 1).and_then(|()| after.send(&stream, x, 1))
        };
        pass_on(&mut x)?;
        x.synchronize()?;
        pass_on(&mut x)?;
        without_watchdogs(|| {
            first.swap_pids().and(last.swap_pids()).unwrap();
            if !on_simulator() {
                stop();
            }
            meet(&mut last.socket).unwrap();
        });
        read_after_a_warning(&x, &before);
        last.outlive_the_other()
    };
    let first = |mut side: Side, mut to_last: UnixStream| -> Outcome {
        let (communicator, mut x) = (side.join(SHORT)?, side.rig.filled(0, LEN)?);
        let stream = side.rig.a.clone();
        let mut send_back = || {
            communicator.receive(&stream, &mut x, 0)?;
            communicator.send(&stream, &x, 0)
        };
        send_back()?;
        let middle = side.swap_pids()?;
        if !on_simulator() {
            wait_until_stopped(middle);
        }
        send_back()?;
        abort_unanswered(&|| {
            communicator.abort();
            fails(stream.synchronize(), IllegalState, &["aborted"]);
        });
        meet(&mut to_last)?;
        side.outlive_the_other()
    };
    let last = |mut side: Side, mut to_first: UnixStream| -> Outcome {
        let (communicator, mut x) = (side.join(PATIENT)?, side.rig.filled(0, LEN)?);
        communicator.receive(&side.rig.a, &mut x, 0)?;
        assert_eq!(x.to_vec()?, [7; LEN]);
        communicator.receive(&side.rig.a, &mut x, 0)?;
        let middle = side.swap_pids()?;
        meet(&mut to_first)?;
        // NCCL's sockets need the middle process to run, so only the stand-in has brought wrong data.
        let (failure, early) = (communicator.check(), on_simulator().then(|| x.to_vec()));
        resume(middle);
        meet(&mut side.socket)?;
        fails(early.unwrap_or_else(|| x.to_vec()), IllegalState, &[PEER_FAILED]);
        assert!(matches!(failure, Err(NcclError::PeerFailed)), "{failure:?}");
        Ok(())
    };
    in_a_row(middle, [first, last])
}

fn an_id_with_no_address_is_refused() -> Outcome {
    prepare()?;
    let id = UniqueId::from_bytes([0; UniqueId::BYTES]);
    let joined = unsafe { Communicator::join(&Device::get(0)?, &id, 0, 2, PATIENT) };
    fails(joined, InvalidValue, &["no address"]);
    Ok(())
}

fn a_port_that_rejects_callers_fails_each_join() -> Outcome {
    prepare()?;
    let run = |rank: usize, socket| {
        let mut side = Side::new(rank, socket)?;
        let (id, device) = (share_id(rank, &mut side.socket)?, Device::get(0)?);
        let before = sockets_with(libc::SO_ACCEPTCONN);
        let join = || unsafe { Communicator::join(&device, &id, rank, 2, 2 * SHORT) };
        let new = || sockets_with(libc::SO_ACCEPTCONN).into_iter().find(|fd| !before.contains(fd));
        let joined = thread::scope(|scope| {
            let early = (rank == 1).then(|| scope.spawn(join));
            if early.is_some() {
                // It opens before NCCL's do. From now on it answers as a firewall that rejects would.
                assert!(comes_about(|| new().is_some()));
                assert_eq!(unsafe { libc::shutdown(new().unwrap(), libc::SHUT_RD) }, 0);
            }
            meet(&mut side.socket).unwrap();
            early.map_or_else(join, |early| early.join().unwrap())
        });
        let error = format!("{:?}", fails(joined, OperatingSystem, &["the ports"]));
        assert!(error.contains("can't reach rank 1 at 127.0.0.1:"), "{error}");
        assert!(error.contains("Connection refused"), "{error}");
        assert!(comes_about(|| stand_in::LIVE.load(SeqCst) == 0));
        assert_eq!(side.rig.filled(7, 2)?.to_vec()?, [7; 2]);
        // Nothing is left of it that would stand in the way of the next.
        Ok(side.join(PATIENT)?.close()?)
    };
    with_partner(|socket| run(0, socket), |socket| run(1, socket))
}

/// The middle one of three processes has joined the first, which is stopped when it joins the last.
fn a_rank_that_gives_up_on_a_stopped_process_fails_each_join() -> Outcome {
    let middle = |mut first: Side, mut last: Side| {
        let (before, stopped) = (first.join(PATIENT)?, first.swap_pids()?);
        wait_until_stopped(stopped);
        let id = share_id(0, &mut last.socket)?;
        let joined = unsafe { Communicator::join(&last.rig.ctx.device(), &id, 0, 2, SHORT) };
        resume(stopped);
        let error = format!("{:?}", fails(joined, OperatingSystem, &["the ports"]));
        assert!(error.contains("is stopped"), "{error}");
        meet(&mut first.socket).and(meet(&mut last.socket))?;
        Ok(before.close()?)
    };
    let first = |mut side: Side, _| {
        let communicator = side.join(PATIENT)?;
        side.swap_pids()?;
        stop();
        meet(&mut side.socket)?;
        Ok(communicator.close()?)
    };
    let last = |mut side: Side, _| {
        let id = share_id(1, &mut side.socket)?;
        let joined = unsafe { Communicator::join(&side.rig.ctx.device(), &id, 1, 2, PATIENT) };
        fails(joined, OperatingSystem, &["rank 0 gave up"]);
        meet(&mut side.socket)
    };
    in_a_row(middle, [first, last])
}
