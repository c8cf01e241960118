//! Counts the driver's live handles and some of its calls, by standing before its functions.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

use cuda_safe::sys::*;

static INNER: OnceLock<Driver> = OnceLock::new();

macro_rules! census {
    ($($kind:ident: $make:ident $made:tt, $end:ident $ended:tt;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Census {
            $(pub $kind: i64,)*
        }

        struct Counters {
            $($kind: AtomicI64,)*
        }

        static LIVE: Counters = Counters { $($kind: AtomicI64::new(0),)* };

        impl Census {
            /// It needs a test that is [`counted`](super::Test::counted).
            pub fn take() -> Self {
                assert!(INNER.get().is_some(), "nothing is counting handles");
                Self { $($kind: LIVE.$kind.load(Relaxed),)* }
            }
        }

        pub(super) fn interpose(inner: Driver) -> Driver {
            let mut table = INNER.get_or_init(|| inner).clone();
            $(
                census!(table, $kind, 1, $make $made);
                census!(table, $kind, -1, $end $ended);
            )*
            watch_waits(table)
        }
    };
    ($table:ident, $kind:ident, $change:literal, $name:ident($($argument:ident: $type:ty),*)) => {{
        unsafe extern "C" fn counting($($argument: $type),*) -> CUresult {
            let status = unsafe { INNER.wait().$name($($argument),*) };
            if status == CUresult::CUDA_SUCCESS {
                LIVE.$kind.fetch_add($change, Relaxed);
            }
            status
        }
        $table.$name = Some(counting);
    }};
}

census! {
    streams: cuStreamCreateWithPriority(out: *mut CUstream, flags: u32, priority: c_int),
        cuStreamDestroy_v2(stream: CUstream);
    events: cuEventCreate(out: *mut CUevent, flags: u32), cuEventDestroy_v2(event: CUevent);
    buffers: cuMemAllocFromPoolAsync(out: *mut u64, bytes: usize, pool: CUmemoryPool, on: CUstream),
        cuMemFreeAsync(address: u64, on: CUstream);
    pinned: cuMemHostAlloc(out: *mut *mut c_void, bytes: usize, flags: u32),
        cuMemFreeHost(address: *mut c_void);
    physical: cuMemCreate(out: *mut u64, bytes: usize, how: *const CUmemAllocationProp, flags: u64),
        cuMemRelease(handle: u64);
    ranges: cuMemAddressReserve(out: *mut u64, bytes: usize, align: usize, hint: u64, flags: u64),
        cuMemAddressFree(address: u64, bytes: usize);
    mappings: cuMemMap(address: u64, bytes: usize, offset: usize, handle: u64, flags: u64),
        cuMemUnmap(address: u64, bytes: usize);
    graphs: cuStreamEndCapture(stream: CUstream, out: *mut CUgraph), cuGraphDestroy(graph: CUgraph);
    executables: cuGraphInstantiate_v2(
        out: *mut CUgraphExec, graph: CUgraph, failed: *mut CUgraphNode, log: *mut c_char, room: usize
    ), cuGraphExecDestroy(exec: CUgraphExec);
}

static QUESTIONS: AtomicUsize = AtomicUsize::new(0);
static REFUSES_WAITS: AtomicBool = AtomicBool::new(false);

/// How many events `work` records, and how many queries and waits it makes.
pub fn questions_during(work: impl FnOnce() -> cuda_safe::CudaResult<()>) -> super::Outcome<usize> {
    let (_counting, before) = (Census::take(), QUESTIONS.load(Relaxed));
    Ok(work().map(|()| QUESTIONS.load(Relaxed) - before)?)
}

/// Has those calls fail, so that there is no way to learn of any work's end.
pub fn refuse_waits(refuses: bool) {
    REFUSES_WAITS.store(refuses, Relaxed);
}

fn watch_waits(mut table: Driver) -> Driver {
    macro_rules! watch {
        ($($name:ident($($argument:ident: $type:ty),*);)*) => {$({
            unsafe extern "C" fn watched($($argument: $type),*) -> CUresult {
                QUESTIONS.fetch_add(1, Relaxed);
                match REFUSES_WAITS.load(Relaxed) {
                    true => CUresult::CUDA_ERROR_UNKNOWN,
                    false => unsafe { INNER.wait().$name($($argument),*) },
                }
            }
            table.$name = Some(watched);
        })*};
    }
    watch! {
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);
        cuStreamQuery(stream: CUstream);
        cuStreamSynchronize(stream: CUstream);
        cuCtxSynchronize();
    }
    table
}
