//! What must not compile. Each names the error that is expected, which CI has rustdoc check.
//!
//! A copy within one buffer needs `split_at_mut`:
//! ```compile_fail,E0502
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, x: &mut DeviceBuffer<u8>) -> CudaResult<()> {
//!     s.copy(&mut x.slice_mut(..4)?, &x.slice(2..6)?)
//! }
//! ```
//! There is one writable view at a time:
//! ```compile_fail,E0499
//! # use cuda_safe::prelude::*;
//! fn f(x: &mut DeviceBuffer<u8>) { let _both = (x.as_view_mut(), x.as_view_mut()); }
//! ```
//! ```compile_fail,E0277
//! fn f() { is_clone::<cuda_safe::ViewMut<u8>>() }
//! fn is_clone<T: Clone>() {}
//! ```
//! A view can't be written, or outlive its buffer:
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, x: &mut View<u8>) -> CudaResult<()> { s.fill(x, 1) }
//! ```
//! ```compile_fail,E0515
//! # use cuda_safe::prelude::*;
//! fn f(x: DeviceBuffer<u8>) -> View<'static, u8> { x.as_view() }
//! ```
//! Nothing is cast to a type with invalid values, or copied between types:
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! fn f(x: &DeviceBuffer<u8>) { _ = x.cast::<bool>(); }
//! ```
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, x: &mut DeviceBuffer<u8>) -> CudaResult<()> { s.copy(x, &[1.0_f32]) }
//! ```
//! A guard's elements don't outlive it, and its buffer is not written meanwhile:
//! ```compile_fail,E0515
//! # use cuda_safe::prelude::*;
//! fn f(x: &PinnedBuffer<u8>) -> &[u8] { &x.read().unwrap() }
//! ```
//! ```compile_fail,E0502
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, x: &mut PinnedBuffer<u8>) -> CudaResult<u8> {
//!     let guard = x.read()?;
//!     s.fill(x, 1).map(|()| guard[0])
//! }
//! ```
//! Memory doesn't shrink, sleep or go under a view:
//! ```compile_fail,E0502
//! # use cuda_safe::prelude::*;
//! fn f(x: &mut cuda_safe::VirtualBuffer<u8>) -> CudaResult<Vec<u8>> {
//!     let view = x.as_view();
//!     x.resize(0).and_then(|()| view.to_vec())
//! }
//! ```
//! ```compile_fail,E0502
//! # use cuda_safe::prelude::*;
//! fn f(x: &mut cuda_safe::VirtualMemoryPool) -> CudaResult<Vec<u8>> {
//!     let view = x.view(0, 1)?;
//!     x.sleep(cuda_safe::Sleep::Discard).and_then(|()| view.to_vec())
//! }
//! ```
//! ```compile_fail,E0505
//! # use cuda_safe::prelude::*;
//! fn f(x: cuda_safe::Mapping) -> CudaResult<Vec<u8>> {
//!     let view = x.as_view();
//!     x.unmap()?;
//!     view.to_vec()
//! }
//! ```
//! A declared use borrows its buffer:
//! ```compile_fail,E0505
//! # use cuda_safe::prelude::*;
//! fn f(x: DeviceBuffer<u8>) -> u64 { let used = Use::read(&x); drop(x); used.as_raw() }
//! ```
//! Kernels that are not declared, and copies that outlast their slice, are `unsafe`:
//! ```compile_fail,E0133
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, k: &Function) -> CudaResult<()> { s.launch(k, Launch::new(1, 1), ()) }
//! ```
//! ```compile_fail,E0133
//! # use cuda_safe::prelude::*;
//! fn f(s: &Stream, x: &DeviceBuffer<u8>) { _ = cuda_safe::copy::copy_dtoh_async_raw(&mut [0], x, s); }
//! ```
//! A declared kernel takes its own element type, `&mut` for what it writes, and no host slice:
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! # kernel! { unsafe fn clear(x: &mut [f32]); launch Launch::new(0, 1) }
//! fn f(s: &Stream, k: &clear, x: &mut DeviceBuffer<u32>) { _ = k.launch(s, x); }
//! ```
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! # kernel! { unsafe fn clear(x: &mut [f32]); launch Launch::new(0, 1) }
//! fn f(s: &Stream, k: &clear, x: &DeviceBuffer<f32>) { _ = k.launch(s, x); }
//! ```
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! # kernel! { unsafe fn show(x: &[f32]); launch Launch::new(0, 1) }
//! fn f(s: &Stream, k: &show, x: &[f32]) { _ = k.launch(s, x); }
//! ```
//! Its declaration is `unsafe` code:
//! ```compile_fail
//! cuda_safe::kernel! { fn none(); launch cuda_safe::Launch::new(0, 1) }
//! ```
//! ```compile_fail,E0453
//! #![forbid(unsafe_code)]
//! cuda_safe::kernel! { unsafe fn none(); launch cuda_safe::Launch::new(0, 1) }
//! ```
//! A kernel can't be given the host's references:
//! ```compile_fail,E0277
//! # use cuda_safe::prelude::*;
//! unsafe fn f(s: &Stream, k: &Function, x: &[u8]) { _ = s.launch(k, Launch::new(1, 1), (x,)); }
//! ```
//! A host closure borrows nothing, can be sent, and can be shared if it may be replayed:
//! ```compile_fail,E0373
//! fn f(s: &cuda_safe::Stream, n: u8) { _ = s.run_on_host_once(|| assert!(n > 0)); }
//! ```
//! ```compile_fail,E0277
//! fn f(s: &cuda_safe::Stream, n: std::rc::Rc<u8>) { _ = s.run_on_host_once(move || drop(n)); }
//! ```
//! ```compile_fail,E0277
//! fn f(s: &cuda_safe::Stream, n: std::cell::Cell<u8>) { _ = s.run_on_host(move || n.set(1)); }
//! ```
//! A graph doesn't change while another thread may replay it:
//! ```compile_fail,E0596
//! # use cuda_safe::prelude::*;
//! fn f(exec: &GraphExec, graph: &Graph) { _ = exec.update(graph); }
//! ```
//! No other crate makes a buffer, or an end of a copy:
//! ```compile_fail,E0277
//! struct Mine;
//! impl cuda_safe::Buffer for Mine { type Elem = u8; }
//! ```
//! ```compile_fail,E0277
//! struct Mine;
//! impl cuda_safe::CopyTarget<u8> for Mine {}
//! ```
//!
//! What must be sent and shared, for servers and executors:
//! ```
//! use cuda_safe::*;
//! fn shared<T: Send + Sync>() {}
//! shared::<(Context, Stream, Event, Completion, CudaError, Kept<DeviceBuffer<u8>>, Use)>();
//! shared::<(DeviceBuffer<u8>, PinnedBuffer<u8>, ManagedBuffer<u8>, View<u8>, ViewMut<u8>)>();
//! shared::<(ReadGuard<u8>, WriteGuard<u8>, CopyBatch, MemoryPool, DevicePool, GreenContext)>();
//! shared::<(PhysicalMemoryHandle, VirtualAddressRange, Mapping, VirtualBuffer<u8>)>();
//! shared::<(VirtualMemoryPool, SharedMemoryPool, Tenant, Module, Function, PtxCache)>();
//! shared::<(Graph, GraphExec, GraphBuilder, Task, Node, TensorMap, KernelLibrary, Image)>();
//! shared::<(PointerTable<u8>, Temporaries)>();
//! ```
