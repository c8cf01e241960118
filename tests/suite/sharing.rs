//! Memory and events that pass between processes, and physical handles on the host.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cuda_safe::prelude::*;
use cuda_safe::{
    DeviceAttribute, ErrorCode, ImportedPool, IpcBuffer, Mapping, MemoryAccess, MemoryPool,
    PhysicalMemoryHandle, PhysicalOptions, VirtualAddressRange,
};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::harness::*;
use crate::vmm::page;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_child_gets_the_same_bytes_over_a_unix_socket).alone(),
        case!(an_interprocess_event_orders_a_child_s_work).alone(),
        case!(a_child_reads_and_writes_by_a_legacy_handle).alone(),
        case!(a_child_reads_and_writes_a_buffer_of_an_exported_pool).alone(),
        case!(a_buffer_to_share_starts_clear_and_is_ordered_like_any),
        case!(only_what_was_made_for_sharing_is_exported),
        case!(virtual_memory_is_fit_for_rdma_where_the_device_allows),
        case!(a_dma_buf_has_the_size_of_its_view_or_the_device_says_why_not),
        case!(a_handle_on_the_host_maps_like_any_other).alone(),
    ]
}

fn map(rig: &Rig, memory: &PhysicalMemoryHandle, access: MemoryAccess) -> CudaResult<Mapping> {
    VirtualAddressRange::reserve(&rig.ctx, memory.size())?.map(0, memory, access)
}

/// Makes a page, and sends it.
fn offer(rig: &Rig, socket: &UnixStream) -> Outcome<Mapping> {
    let memory = PhysicalMemoryHandle::with_options(
        &rig.ctx,
        page(rig)?,
        PhysicalOptions::new().shareable(),
    )?;
    send(socket, unsafe { memory.export() }?)?;
    Ok(map(rig, &memory, MemoryAccess::ReadWrite)?)
}

pub fn send(socket: &UnixStream, fd: OwnedFd) -> Outcome {
    let (fds, mut space) =
        ([fd.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive(socket: &UnixStream) -> Outcome<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() else {
        panic!("no descriptor")
    };
    Ok(fds.next().unwrap())
}

fn accept(rig: &Rig, socket: &UnixStream, access: MemoryAccess) -> Outcome<Mapping> {
    let fd = receive(socket)?;
    let memory = unsafe { PhysicalMemoryHandle::import(&rig.ctx, fd.as_fd(), page(rig)?) }?;
    assert_eq!((memory.device(), memory.host_node()), (rig.ctx.device(), None));
    Ok(map(rig, &memory, access)?)
}

fn a_child_gets_the_same_bytes_over_a_unix_socket() -> Outcome {
    let rig = Rig::new()?;
    let data = numbers(1, page(&rig)? / 4);
    let parent = |mut socket: UnixStream| {
        let mut mapping = offer(&rig, &socket)?;
        rig.a.copy(&mut mapping.cast_mut()?, &data)?;
        // The child's own hold is enough.
        mapping.unmap()?;
        Ok(socket.write_all(&[0])?)
    };
    with_partner(parent, |mut socket| {
        let mut mapping = accept(&rig, &socket, MemoryAccess::Read)?;
        socket.read_exact(&mut [0])?;
        fails(rig.a.fill(&mut mapping, 0), ErrorCode::NotPermitted, &["Read"]);
        assert!(mapping.cast::<u32>()?.to_vec()? == data);
        Ok(())
    })
}

fn an_interprocess_event_orders_a_child_s_work() -> Outcome {
    needs(!on_simulator(), "a driver that both processes share")?;
    let rig = Rig::new()?;
    let parent = |mut socket: UnixStream| {
        let (mut mapping, written) = (offer(&rig, &socket)?, Event::interprocess(&rig.ctx)?);
        mapping.fill(0)?;
        socket.write_all(&written.export()?)?;
        socket.read_exact(&mut [0])?;
        let stall = rig.stall(&rig.a)?;
        rig.a.fill(&mut mapping, 5)?;
        rig.a.record(&written)?;
        stall.assert_pending();
        socket.write_all(&[0])?;
        Ok(socket.read_exact(&mut [0])?)
    };
    with_partner(parent, |mut socket| {
        let (mapping, mut handle) = (accept(&rig, &socket, MemoryAccess::Read)?, [0; 64]);
        socket.read_exact(&mut handle)?;
        let (written, mut seen) = (unsafe { Event::import(&rig.ctx, handle) }?, [0; 16]);
        socket.write_all(&[0])?;
        socket.read_exact(&mut [0])?;
        rig.a.wait(&written)?;
        rig.a.copy(&mut seen, &mapping.slice(..16)?)?;
        assert_eq!(seen, [5; 16]);
        drop(written);
        Ok(socket.write_all(&[0])?)
    })
}

fn only_what_was_made_for_sharing_is_exported() -> Outcome {
    let rig = Rig::new()?;
    let (page, file) = (page(&rig)?, tempfile::tempfile()?);
    let says = |error: CudaError, word| assert!(error.to_string().contains(word), "{error}");
    says(unsafe { PhysicalMemoryHandle::new(&rig.ctx, page)?.export() }.unwrap_err(), "shareable");
    says(
        unsafe { PhysicalMemoryHandle::import(&rig.ctx, file.as_fd(), page) }.unwrap_err(),
        "importing",
    );
    says(Event::new(&rig.ctx)?.export().unwrap_err(), "interprocess");
    Ok(())
}

fn virtual_memory_is_fit_for_rdma_where_the_device_allows() -> Outcome {
    let rig = Rig::new()?;
    let allows = rig.ctx.device().attribute(DeviceAttribute::GpuDirectRdmaWithVmmSupported)?;
    needs(allows != 0, "a GPU with RDMA")?;
    let (memory, mut made) =
        (PhysicalMemoryHandle::new(&rig.ctx, page(&rig)?)?, Default::default());
    raw!(cuMemGetAllocationPropertiesFromHandle(&mut made, memory.as_raw()))?;
    assert_eq!(made.allocFlags.gpuDirectRDMACapable, 1);
    Ok(())
}

fn a_dma_buf_has_the_size_of_its_view_or_the_device_says_why_not() -> Outcome {
    needs_driver(11, 7)?;
    let rig = Rig::new()?;
    let mut x = cuda_safe::VirtualBuffer::<u8>::new(&rig.ctx, 8 * MIB)?;
    x.resize(2 * MIB).and_then(|()| x.resize(6 * MIB))?;
    let made = unsafe { x.slice(..4 * MIB)?.dma_buf() };
    if rig.ctx.device().attribute(DeviceAttribute::DmaBufSupported)? == 0 {
        fails(made, ErrorCode::NotSupported, &["no dma-buf"]);
        return needs(false, "a GPU with dma-buf");
    }
    assert_eq!(
        std::io::Seek::seek(&mut std::fs::File::from(made?), std::io::SeekFrom::End(0))?,
        4 << 20
    );
    fails(unsafe { x.slice(1..)?.dma_buf() }, ErrorCode::InvalidValue, &["whole pages"]);
    Ok(())
}

fn a_handle_on_the_host_maps_like_any_other() -> Outcome {
    let rig = Rig::new()?;
    if needs_driver(12, 2).is_err() {
        let refused = PhysicalMemoryHandle::with_options(
            &rig.ctx,
            page(&rig)?,
            PhysicalOptions::new().on_host(0),
        );
        fails(refused, ErrorCode::CallRequiresNewerDriver, &["12.2"]);
    }
    needs_driver(12, 2)?;
    let node = rig.ctx.device().attribute(DeviceAttribute::HostNumaId)?.max(0) as u32;
    let options = PhysicalOptions::new().on_host(node);
    let memory = PhysicalMemoryHandle::with_options(
        &rig.ctx,
        options.granularity(&rig.ctx.device())?,
        options,
    )?;
    let mut mapping = map(&rig, &memory, MemoryAccess::ReadWrite)?;
    rig.affine(&rig.a, &rig.filled(2, 8)?, &mut mapping.cast_mut()?, (3, 0))?;
    assert_eq!(
        (mapping.cast::<u32>()?.slice(..8)?.to_vec()?, memory.host_node()),
        (vec![6; 8], Some(node))
    );
    Ok(())
}

fn a_child_reads_and_writes_by_a_legacy_handle() -> Outcome {
    needs(!on_simulator(), "a driver that both processes share")?;
    let rig = Rig::new()?;
    let parent = |mut socket: UnixStream| {
        let (mut x, _stall) = (IpcBuffer::<u32>::zeroed(&rig.a, 4)?, rig.stall(&rig.a)?);
        rig.a.fill(&mut x, 5)?;
        socket.write_all(&unsafe { x.export() }?)?;
        socket.read_exact(&mut [0])?;
        assert_eq!(x.to_vec()?, [5, 9, 9, 5]);
        Ok(())
    };
    with_partner(parent, |mut socket| {
        let (mut handle, invalid) = ([0; 64], ErrorCode::InvalidValue);
        socket.read_exact(&mut handle)?;
        let import = |handle, offset, len| unsafe {
            IpcBuffer::<u32>::import(&rig.ctx, handle, offset, len)
        };
        let all = import(handle, 0, MIB / 2)?.to_vec()?;
        assert!(all[..4] == [5; 4] && all[4..].iter().all(|&word| word == 0));
        fails(import(handle, 4, MIB / 2), invalid, &["has 2097152 bytes", "at offset 4"]);
        fails(import(handle, 2, 1), invalid, &["aligned"]);
        assert!(import([0; 64], 0, 1).unwrap_err().to_string().contains("another process"));
        let (mut part, _stall) = (import(handle, 4, 2)?, rig.stall(&rig.a)?);
        fails(unsafe { part.export() }, ErrorCode::NotPermitted, &["allocated"]);
        rig.a.fill(&mut part, 9)?;
        drop(part);
        rig.ctx.trim()?;
        Ok(socket.write_all(&[0])?)
    })
}

fn a_child_reads_and_writes_a_buffer_of_an_exported_pool() -> Outcome {
    needs(!on_simulator(), "a driver that both processes share")?;
    let rig = Rig::new()?;
    let parent = |mut socket: UnixStream| {
        let (pool, private) = (MemoryPool::shareable(&rig.ctx)?, MemoryPool::new(&rig.ctx)?);
        assert!(unsafe { private.export() }.unwrap_err().to_string().contains("shareable"));
        let other = DeviceBuffer::<u32>::alloc_in(&private, &rig.a, 1)?;
        fails(unsafe { pool.export_buffer(&other) }, ErrorCode::InvalidValue, &["no memory from"]);
        let alloc = || DeviceBuffer::<u32>::alloc_in(&pool, &rig.a, 1000);
        let (_first, mut x, _stall) = (alloc()?, alloc()?, rig.stall(&rig.a)?);
        rig.a.fill(&mut x, 5)?;
        send(&socket, unsafe { pool.export() }?)?;
        socket.write_all(&unsafe { pool.export_buffer(&x) }?)?;
        socket.read_exact(&mut [0])?;
        assert_eq!(x.to_vec()?, [9; 1000]);
        Ok(())
    };
    with_partner(parent, |mut socket| {
        let (pool, mut handle) =
            (ImportedPool::import(&rig.ctx, receive(&socket)?.as_fd())?, [0; 64]);
        socket.read_exact(&mut handle)?;
        fails(
            unsafe { pool.open::<u32>(handle, MIB) },
            ErrorCode::InvalidValue,
            &["don't fit the imported memory"],
        );
        rig.ctx.trim()?;
        let mut x = unsafe { pool.open::<u32>(handle, 1000) }?;
        drop(pool);
        assert_eq!(x.to_vec()?, [5; 1000]);
        let _stall = rig.stall(&rig.a)?;
        rig.a.fill(&mut x, 9)?;
        drop(x);
        rig.ctx.trim()?;
        Ok(socket.write_all(&[0])?)
    })
}

fn a_buffer_to_share_starts_clear_and_is_ordered_like_any() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (IpcBuffer::<u32>::zeroed(&rig.a, 3)?, rig.filled(1, 3)?);
    let _stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x.slice_mut(1..)?, 4).and_then(|()| rig.b.copy(&mut y, &x))?;
    drop(x);
    assert_eq!(y.to_vec()?, [0, 4, 4]);
    Ok(())
}
