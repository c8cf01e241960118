//! One handle's work on several streams, and their workspaces.

use cuda_safe::dnn::{Conv2d, DnnHandle, Epilogue, Gemm, Layout};
use cuda_safe::prelude::*;

use super::handle::{LEN, Net};
use super::needs_libraries;
use super::stand_in::WORKSPACES;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(graphs_of_one_handle_overlap),
        case!(long_sums_are_right_on_many_streams_at_once),
        case!(streams_have_workspaces_of_their_own_until_the_limit)
            .simulated(|simulator| simulator),
        case!(a_workspace_that_was_set_is_kept_across_streams),
    ]
}

fn graphs_of_one_handle_overlap() -> Outcome {
    let rig = Rig::new()?;
    let mut dnn = DnnHandle::with_stream(&rig.a)?;
    let mut capture = || -> Outcome<_> {
        let (mut net, mut y) = (Net::new(&rig.a)?, DeviceBuffer::zeroed(&rig.a, LEN)?);
        let graph = rig.a.capture(|_| Ok(net.run(&mut dnn, &mut y)?))?.instantiate()?;
        rig.a.replay(&graph)?;
        Ok((graph, y))
    };
    let [(first, y), (second, z)] = [capture()?, capture()?];
    assert!(dnn.workspace().is_none());
    rig.ctx.synchronize()?;
    let stall = rig.stall(&rig.b)?;
    rig.b.replay(&first)?;
    rig.c.replay(&second)?;
    assert_eq!(z.to_vec()?, [12.0; LEN]);
    stall.assert_pending();
    assert_eq!(y.to_vec()?, [12.0; LEN]);
    Ok(())
}

/// Long sums of few outputs are split through the workspace, so sharing one would mix them up.
fn long_sums_are_right_on_many_streams_at_once() -> Outcome {
    needs_libraries()?;
    let (k, rounds) = if on_simulator() { (4, 2) } else { (1 << 16, 20) };
    let (rig, gemm) = (Rig::new()?, Gemm::new(16, 16, k));
    let conv = Conv2d::new([1, k, 4, 4], [16, k, 1, 1]).layout(Layout::Nhwc);
    let (mut dnn, ones) =
        (DnnHandle::new(&rig.ctx)?, DeviceBuffer::from_slice(&rig.a, &vec![1_f32; 16 * k])?);
    // It adds 2 k times the value of `x` to `sums`.
    let step = |dnn: &mut DnnHandle, [x, half, sums]: &mut [DeviceBuffer<f32>; 3]| {
        dnn.conv2d(&conv, half, x, &ones, Epilogue::new().residual(sums))?;
        dnn.blas_mut().gemm(&gemm, sums, x, &ones, Epilogue::new().residual(half))
    };
    let mut lanes = Vec::new();
    for lane in 0..6 {
        let stream = Stream::new(&rig.ctx)?;
        let x = DeviceBuffer::from_slice(&stream, &vec![lane as f32; 16 * k])?;
        let mut buffers =
            [x, DeviceBuffer::zeroed(&stream, 256)?, DeviceBuffer::zeroed(&stream, 256)?];
        dnn.set_stream(&stream)?;
        let graph = stream.capture(|_| Ok(step(&mut dnn, &mut buffers)?))?.instantiate()?;
        lanes.push((stream, graph, buffers));
    }
    for round in 0..rounds {
        for (stream, graph, buffers) in &mut lanes {
            dnn.set_stream(stream)?;
            match round % 2 {
                0 => step(&mut dnn, buffers)?,
                _ => stream.replay(graph)?,
            }
        }
    }
    for (lane, (.., [.., sums])) in lanes.iter().enumerate() {
        assert_eq!(sums.to_vec()?, [(2 * lane * k * rounds) as f32; 256]);
    }
    Ok(())
}

fn streams_have_workspaces_of_their_own_until_the_limit() -> Outcome {
    let rig = Rig::new()?;
    let (mut dnn, mut net) = (DnnHandle::new(&rig.ctx)?, Net::new(&rig.a)?);
    let mut y = DeviceBuffer::zeroed(&rig.a, LEN)?;
    dnn.set_workspace_limit(2 * WORKSPACES[0]);
    let mut address_on = |stream: &Stream| -> Outcome<_> {
        dnn.set_stream(stream)?;
        net.run(&mut dnn, &mut y)?;
        Ok(dnn.workspace().unwrap().as_raw())
    };
    let (a, b) = (address_on(&rig.a)?, address_on(&rig.b)?);
    assert_ne!(a, b);
    assert_eq!([address_on(&rig.a)?, address_on(&rig.c)?, address_on(&rig.b)?], [a, b, a]);
    assert_eq!(y.to_vec()?, [30.0; LEN]);
    Ok(())
}

fn a_workspace_that_was_set_is_kept_across_streams() -> Outcome {
    let rig = Rig::new()?;
    let (mut dnn, mut net) = (DnnHandle::new(&rig.ctx)?, Net::new(&rig.a)?);
    dnn.set_workspace(MIB)?;
    dnn.workspace_mut().unwrap().fill(7)?;
    dnn.set_stream(&rig.b)?;
    assert!(dnn.workspace().unwrap().to_vec()? == vec![7; MIB]);
    net.run(&mut dnn, &mut DeviceBuffer::zeroed(&rig.a, LEN)?)?;
    assert!(dnn.workspace().unwrap().len() >= MIB);
    Ok(())
}
