//! NCCL for the simulator, with the ranks in one process, or in pairs of processes.
//!
//! An operation is a kernel that posts its input to the other ranks, a host function that waits for
//! theirs, and a kernel that writes the output. As in NCCL's non-blocking mode, nothing is queued
//! until some time after the call, and an abort lets the work end with wrong data. That lets the
//! referee judge order and memory. It shows nothing of NCCL's own kernels, and only sums `u32`s.

// These are C functions, under their C names, and nearly every line follows a pointer.
#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_char, c_int, c_void};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;
use std::{mem, thread};

use cuda_safe::sys::nccl::*;
use cuda_safe::sys::{self, CUstream};
use cuda_safe_sim::Kernel;

/// What every rank reports as its asynchronous error.
pub static ERROR: AtomicU32 = AtomicU32::new(0);
/// While it is set no call is finished, as when NCCL connects to a dead peer.
pub static STUCK: AtomicBool = AtomicBool::new(false);
/// While it is locked, threads that ask about a communicator get no answer.
pub static ANSWERS: Mutex<()> = Mutex::new(());
/// The threads that are waiting for that.
pub static ASKING: AtomicUsize = AtomicUsize::new(0);
/// Each carries all the mail, where the other of two ranks is in another process.
static REMOTES: Mutex<Vec<UnixStream>> = Mutex::new(Vec::new());
/// The next group takes this long to end once it is aborted, as NCCL's thread may.
pub static SLOW_TO_LEAVE: Mutex<Duration> = Mutex::new(Duration::ZERO);
/// An abort is waiting for that, so the group's communicators and streams are still in use.
pub static IS_LEAVING: AtomicBool = AtomicBool::new(false);
/// A communicator was freed meanwhile.
pub static FREED_EARLY: AtomicBool = AtomicBool::new(false);
/// The ranks that have been made, and not aborted or destroyed.
pub static LIVE: AtomicUsize = AtomicUsize::new(0);

const OK: ncclResult_t = ncclResult_t::ncclSuccess;
const IN_PROGRESS: ncclResult_t = ncclResult_t::ncclInProgress;

static JOINED: Mutex<BTreeMap<u8, usize>> = Mutex::new(BTreeMap::new());
/// By communicator, sender and receiver.
type Mail = BTreeMap<(u8, usize, usize), VecDeque<Vec<u8>>>;
static MAIL: Mutex<Mail> = Mutex::new(BTreeMap::new());

thread_local!(static GROUP: RefCell<(usize, Vec<&'static Op>)> = RefCell::default());
thread_local!(static ABORTED: RefCell<Vec<&'static Rank>> = RefCell::default());

struct Rank {
    id: u8,
    rank: usize,
    size: usize,
    /// Its context, module and kernel.
    handles: [usize; 3],
    is_gone: AtomicBool,
    /// The group that has been called and not queued, and how often it has been asked about.
    unqueued: Mutex<(Arc<Mutex<Vec<&'static Op>>>, u32)>,
}

struct Op {
    rank: &'static Rank,
    stream: usize,
    bytes: usize,
    /// Each receiver, with the address of what it gets.
    sends: Vec<(usize, u64)>,
    /// Each sender, with the address for what it sends. What goes to one address is summed.
    receives: Vec<(usize, u64)>,
    inbox: Mutex<Vec<Vec<u8>>>,
}

pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(install_once);
}

fn install_once() {
    macro_rules! find {
        ($($name:ident)*) => {
            |name: &str| match name {
                $(stringify!($name) => NonNull::new($name as *mut c_void),)*
                _ => None,
            }
        };
    }
    let find = find!(ncclGetVersion ncclGetLastError ncclGetUniqueId ncclCommInitRankConfig
        ncclCommSplit ncclCommCount ncclCommUserRank ncclCommGetAsyncError ncclCommAbort
        ncclCommDestroy ncclGroupStart ncclGroupEnd ncclAllReduce ncclReduce ncclReduceScatter
        ncclBroadcast ncclAllGather ncclSend ncclRecv);
    assert!(unsafe { sys::nccl::install(Table::resolve(find).unwrap()) });
    cuda_safe_sim::register_kernel("step", |kernel| {
        let op: &Op = unsafe { &*ptr::with_exposed_provenance(kernel.arg::<u64>(0) as usize) };
        if kernel.arg::<u64>(1) == 0 { op.post(kernel) } else { op.write(kernel) }
    });
}

fn deliver(key: (u8, usize, usize), bytes: Vec<u8>) {
    MAIL.lock().unwrap().entry(key).or_default().push_back(bytes);
}

fn has_remotes() -> bool {
    !REMOTES.lock().unwrap().is_empty()
}

/// Other ranks are from now on in other processes, of which one is at the other end of `remote`.
pub fn connect(mut remote: UnixStream) {
    REMOTES.lock().unwrap().push(remote.try_clone().unwrap());
    thread::spawn(move || {
        let mut header = [0_usize; 3];
        while remote.read_exact(bytemuck::bytes_of_mut(&mut header)).is_ok() {
            let mut bytes = vec![0; header[2]];
            remote.read_exact(&mut bytes).unwrap();
            deliver((header[0] as u8, header[1], 1 - header[1]), bytes);
        }
    });
}

impl Op {
    fn post(&self, kernel: &Kernel) {
        for &(to, address) in &self.sends {
            let bytes = kernel.read::<u8>(address, self.bytes);
            if has_remotes() && to != self.rank.rank {
                let header = [self.rank.id.into(), self.rank.rank, bytes.len()];
                for mut remote in &*REMOTES.lock().unwrap() {
                    // The other process may have gone.
                    _ = remote.write_all(&[bytemuck::bytes_of(&header), &bytes].concat());
                }
            } else {
                deliver((self.rank.id, self.rank.rank, to), bytes);
            }
        }
    }

    fn collect(&self) {
        let next = |from| {
            let key = (self.rank.id, from, self.rank.rank);
            while !self.rank.is_gone.load(SeqCst) {
                if let Some(bytes) = MAIL.lock().unwrap().entry(key).or_default().pop_front() {
                    return bytes;
                }
                thread::sleep(Duration::from_micros(200));
            }
            vec![0xbd; self.bytes]
        };
        *self.inbox.lock().unwrap() = self.receives.iter().map(|&(from, _)| next(from)).collect();
    }

    fn write(&self, kernel: &Kernel) {
        if self.rank.size == 1 {
            self.collect();
        }
        let mut outputs = BTreeMap::<u64, Vec<u8>>::new();
        let inbox = mem::take(&mut *self.inbox.lock().unwrap());
        for (&(_, address), mut bytes) in self.receives.iter().zip(inbox) {
            assert_eq!(bytes.len(), self.bytes, "the ranks disagree");
            let earlier = outputs.remove(&address).unwrap_or_default();
            for (sum, term) in bytes.as_chunks_mut().0.iter_mut().zip(earlier.as_chunks().0) {
                *sum =
                    u32::from_ne_bytes(*sum).wrapping_add(u32::from_ne_bytes(*term)).to_ne_bytes();
            }
            outputs.insert(address, bytes);
        }
        outputs.iter().for_each(|(&address, bytes)| kernel.write(address, bytes));
    }

    unsafe fn queue(&self, mut step: u64) {
        unsafe extern "C" fn collect(op: *mut c_void) {
            (*op.cast::<Op>()).collect();
        }
        let (driver, [context, _, kernel]) = (sys::driver().unwrap(), self.rank.handles);
        let (stream, mut op) = (self.stream as CUstream, ptr::from_ref(self).expose_provenance());
        assert_eq!(driver.cuCtxPushCurrent_v2(context as _).0, 0);
        if step == 1 && self.rank.size > 1 {
            assert_eq!(driver.cuLaunchHostFunc(stream, Some(collect), op as _).0, 0);
        }
        let arguments = &mut [(&raw mut op).cast(), (&raw mut step).cast()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        let status =
            driver.cuLaunchKernel(kernel as _, 1, 1, 1, 1, 1, 1, 0, stream, arguments, extra);
        assert_eq!((status.0, driver.cuCtxPopCurrent_v2(&mut ptr::null_mut()).0), (0, 0));
    }
}

unsafe fn rank(raw: ncclComm_t) -> &'static Rank {
    let rank = &*raw.cast::<Rank>();
    assert!(!rank.is_gone.load(SeqCst), "the communicator has been freed");
    rank
}

unsafe fn make(id: u8, rank: usize, size: usize) -> ncclComm_t {
    let ptx = c".version 7.0 .target sm_75 .address_size 64
        .entry step(.param .u64 op, .param .u64 step) { ret; }";
    let (driver, mut context) = (sys::driver().unwrap(), ptr::null_mut());
    let (mut module, mut kernel, none) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut::<u8>());
    assert_eq!(driver.cuCtxGetCurrent(&mut context).0, 0);
    let loaded =
        driver.cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 0, none as _, none as _);
    assert_eq!(
        (loaded.0, driver.cuModuleGetFunction(&mut kernel, module, c"step".as_ptr()).0),
        (0, 0)
    );
    *JOINED.lock().unwrap().entry(id).or_default() += 1;
    LIVE.fetch_add(1, SeqCst);
    let handles = [context.addr(), module.addr(), kernel.addr()];
    let (is_gone, unqueued) = Default::default();
    Box::into_raw(Box::new(Rank { id, rank, size, handles, is_gone, unqueued })).cast()
}

fn new_id() -> u8 {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, SeqCst) as u8
}

unsafe extern "C" fn ncclGetVersion(version: *mut c_int) -> ncclResult_t {
    *version = 22809;
    OK
}

unsafe extern "C" fn ncclGetLastError(_: ncclComm_t) -> *const c_char {
    c"the stand-in's last words".as_ptr()
}

unsafe extern "C" fn ncclGetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t {
    let root = Box::leak(Box::new(TcpListener::bind("127.0.0.1:0").unwrap()));
    let (mut bytes, port) = ([new_id(); 128], root.local_addr().unwrap().port());
    let family = libc::AF_INET as u16;
    bytes[8..16]
        .copy_from_slice(&[family.to_ne_bytes(), port.to_be_bytes(), [127, 0], [0, 1]].concat());
    (*id).internal = bytemuck::cast(bytes);
    OK
}

unsafe extern "C" fn ncclCommInitRankConfig(
    made: *mut ncclComm_t,
    size: c_int,
    id: ncclUniqueId,
    rank: c_int,
    config: *mut ncclConfig_t,
) -> ncclResult_t {
    assert_eq!(((*config).magic, (*config).blocking), (NCCL_API_MAGIC, 0));
    *made = make(id.internal[127] as u8, rank as usize, size as usize);
    IN_PROGRESS
}

/// No two ranks may give the same colour.
unsafe extern "C" fn ncclCommSplit(
    parent: ncclComm_t,
    color: c_int,
    _: c_int,
    made: *mut ncclComm_t,
    _: *mut ncclConfig_t,
) -> ncclResult_t {
    rank(parent);
    *made = if color == NCCL_SPLIT_NOCOLOR { ptr::null_mut() } else { make(new_id(), 0, 1) };
    OK
}

unsafe extern "C" fn ncclCommCount(raw: ncclComm_t, size: *mut c_int) -> ncclResult_t {
    *size = rank(raw).size as c_int;
    OK
}

unsafe extern "C" fn ncclCommUserRank(raw: ncclComm_t, number: *mut c_int) -> ncclResult_t {
    *number = rank(raw).rank as c_int;
    OK
}

unsafe extern "C" fn ncclCommGetAsyncError(
    raw: ncclComm_t,
    out: *mut ncclResult_t,
) -> ncclResult_t {
    ASKING.fetch_add(1, SeqCst);
    drop(ANSWERS.lock());
    ASKING.fetch_sub(1, SeqCst);
    let rank = rank(raw);
    let (group, polls) = &mut *rank.unqueued.lock().unwrap();
    let mut ops = group.lock().unwrap();
    *polls += 1;
    let is_early = !ops.is_empty() && (*polls < 3 || STUCK.load(SeqCst));
    if is_early || !has_remotes() && JOINED.lock().unwrap()[&rank.id] < rank.size {
        *out = IN_PROGRESS;
        return OK;
    }
    (0..2).for_each(|step| ops.iter().for_each(|op| op.queue(step)));
    ops.clear();
    *out = ncclResult_t(ERROR.load(SeqCst));
    OK
}

unsafe extern "C" fn ncclCommAbort(raw: ncclComm_t) -> ncclResult_t {
    let rank = rank(raw);
    rank.is_gone.store(true, SeqCst);
    // Of a group's communicators, only the first to be aborted waits for it.
    let delay = mem::take(&mut *SLOW_TO_LEAVE.lock().unwrap());
    if !delay.is_zero() {
        IS_LEAVING.store(true, SeqCst);
        thread::sleep(delay);
        IS_LEAVING.store(false, SeqCst);
    }
    ncclGroupStart();
    ABORTED.with_borrow_mut(|aborted| aborted.push(rank));
    ncclGroupEnd()
}

unsafe extern "C" fn ncclCommDestroy(raw: ncclComm_t) -> ncclResult_t {
    let rank = rank(raw);
    rank.is_gone.store(true, SeqCst);
    unload(rank)
}

unsafe fn unload(rank: &Rank) -> ncclResult_t {
    assert_eq!(sys::driver().unwrap().cuModuleUnload(rank.handles[1] as _).0, 0);
    LIVE.fetch_sub(1, SeqCst);
    OK
}

unsafe extern "C" fn ncclGroupStart() -> ncclResult_t {
    GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
    OK
}

unsafe extern "C" fn ncclGroupEnd() -> ncclResult_t {
    GROUP.with_borrow_mut(|(depth, ops)| {
        *depth -= 1;
        if *depth > 0 {
            return OK;
        }
        if let Some(rank) = ABORTED.with_borrow_mut(Vec::pop) {
            FREED_EARLY.fetch_or(IS_LEAVING.load(SeqCst), SeqCst);
            assert_eq!(sys::driver().unwrap().cuCtxSynchronize().0, 0);
            return unload(rank);
        }
        let group = Arc::new(Mutex::new(ops.clone()));
        ops.drain(..).for_each(|op| *op.rank.unqueued.lock().unwrap() = (Arc::clone(&group), 0));
        IN_PROGRESS
    })
}

/// `sends` and `receives` give, for each rank, the share of a buffer that goes there or comes from it.
unsafe fn add(
    (raw, stream, bytes): (ncclComm_t, CUstream, usize),
    (from, sends): (*const c_void, impl Fn(usize) -> Option<usize>),
    (to, receives): (*mut c_void, impl Fn(usize) -> Option<usize>),
) -> ncclResult_t {
    let rank = rank(raw);
    let list = |start: usize, share: &dyn Fn(usize) -> Option<usize>| {
        let place = |peer| Some((peer, (start + share(peer)? * bytes) as u64));
        (0..rank.size).filter(|_| bytes > 0).filter_map(place).collect()
    };
    let (sends, receives) = (list(from.addr(), &sends), list(to.addr(), &receives));
    let op = Op { rank, stream: stream.addr(), bytes, sends, receives, inbox: Mutex::default() };
    ncclGroupStart();
    GROUP.with_borrow_mut(|(_, ops)| ops.push(Box::leak(Box::new(op))));
    ncclGroupEnd()
}

fn all(_: usize) -> Option<usize> {
    Some(0)
}

fn only(peer: c_int) -> impl Fn(usize) -> Option<usize> {
    move |rank| (rank as c_int == peer).then_some(0)
}

unsafe fn all_if_root(raw: ncclComm_t, root: c_int) -> impl Fn(usize) -> Option<usize> {
    let is_root = rank(raw).rank as c_int == root;
    move |_| is_root.then_some(0)
}

fn summed(count: usize, element: ncclDataType_t, op: ncclRedOp_t) -> usize {
    assert_eq!((element, op), (ncclDataType_t::ncclUint32, ncclRedOp_t::ncclSum));
    4 * count
}

fn moved(count: usize, element: ncclDataType_t) -> usize {
    assert_eq!(element, ncclDataType_t::ncclUint8);
    count
}

macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) $body:expr;)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> ncclResult_t {
            $body
        }
    )*};
}

type In = *const c_void;
type Out = *mut c_void;
type Type = ncclDataType_t;

operations! {
    ncclAllReduce(x: In, y: Out, n: usize, t: Type, op: ncclRedOp_t, c: ncclComm_t, s: CUstream)
        add((c, s, summed(n, t, op)), (x, all), (y, all));
    ncclReduce(x: In, y: Out, n: usize, t: Type, op: ncclRedOp_t, root: c_int, c: ncclComm_t, s: CUstream)
        add((c, s, summed(n, t, op)), (x, only(root)), (y, all_if_root(c, root)));
    ncclReduceScatter(x: In, y: Out, n: usize, t: Type, op: ncclRedOp_t, c: ncclComm_t, s: CUstream)
        add((c, s, summed(n, t, op)), (x, Some), (y, all));
    ncclBroadcast(x: In, y: Out, n: usize, t: Type, root: c_int, c: ncclComm_t, s: CUstream)
        add((c, s, moved(n, t)), (x, all_if_root(c, root)), (y, only(root)));
    ncclAllGather(x: In, y: Out, n: usize, t: Type, c: ncclComm_t, s: CUstream)
        add((c, s, moved(n, t)), (x, all), (y, Some));
    ncclSend(x: In, n: usize, t: Type, peer: c_int, c: ncclComm_t, s: CUstream)
        add((c, s, moved(n, t)), (x, only(peer)), (ptr::null_mut(), |_| None));
    ncclRecv(y: Out, n: usize, t: Type, peer: c_int, c: ncclComm_t, s: CUstream)
        add((c, s, moved(n, t)), (ptr::null(), |_| None), (y, only(peer)));
}
