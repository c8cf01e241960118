//! What two ranks compute together.

use std::fmt::Debug;
use std::os::unix::net::UnixStream;
use std::{iter, mem};

use cuda_safe::ErrorCode::InvalidValue;
use cuda_safe::nccl::Reduction::{self, *};
use cuda_safe::nccl::{self, Communicator, F8E4M3, F8E5M2, NcclElement, bf16, f16};
use cuda_safe::prelude::*;

use super::{Body, PATIENT, join, on_two_ranks, prepare};
use crate::harness::*;

const LEN: usize = 30_002;
const HALF: usize = LEN / 2;

pub fn tests() -> Vec<Test> {
    vec![
        case!(each_operation_gives_what_the_host_computes).on_simulator_with(|s| s.devices(2)),
        case!(groups_are_captured_and_ranks_split).on_simulator_with(|s| s.devices(2)),
        case!(a_group_connects_two_communicators_behind_their_earlier_work)
            .on_simulator_with(|s| s.devices(2)),
        case!(each_type_is_reduced_in_each_way).alone(),
        case!(one_thread_drives_two_gpus_in_a_group).on_simulator_with(|s| s.devices(2)),
    ]
}

fn on_both(body: Body) -> Outcome {
    on_two_ranks(PATIENT, |status| status.success(), [body; 2])
}

fn sum([a, b]: &[Vec<u32>; 2]) -> Vec<u32> {
    iter::zip(a, b).map(|(a, b)| a.wrapping_add(*b)).collect()
}

fn each_operation_gives_what_the_host_computes() -> Outcome {
    on_both(|rig, world, _| {
        let (rank, s, inputs) = (world.rank(), &rig.b, [numbers(0, LEN), numbers(1, LEN)]);
        let (ours, total) = (&inputs[rank], sum(&inputs));
        let (part, x) = (rank * HALF..(rank + 1) * HALF, DeviceBuffer::from_slice(&rig.a, ours)?);
        let parts = |of: usize| &inputs[of][part.clone()];
        // The output starts as this rank's input, with a guard element at each end.
        type Operation<'a> = &'a dyn Fn(&mut ViewMut<u32>) -> nccl::NcclResult<()>;
        let run = |operation: Operation| -> Outcome<Vec<u32>> {
            let mut y = DeviceBuffer::from_slice(&rig.a, &[&[7], &ours[..], &[7]].concat())?;
            operation(&mut y.slice_mut(1..=LEN)?)?;
            let got = y.to_vec()?;
            assert_eq!([got[0], got[LEN + 1]], [7; 2]);
            Ok(got[1..=LEN].to_vec())
        };
        assert!(run(&|y| world.all_reduce(s, y, &x, Sum))? == total);
        assert!(run(&|y| world.all_reduce_in_place(s, y, Sum))? == total);
        let at_the_root = if rank == 1 { &total } else { ours };
        assert!(run(&|y| world.reduce(s, y, &x, Sum, 1))? == *at_the_root);
        assert!(run(&|y| world.reduce_in_place(s, y, Sum, 1))? == *at_the_root);
        let scattered = run(&|y| world.reduce_scatter(s, &mut y.slice_mut(..HALF)?, &x, Sum))?;
        assert!(scattered == [&total[part.clone()], &ours[HALF..]].concat());
        let scattered = run(&|y| world.reduce_scatter_in_place(s, y, Sum))?;
        assert!(scattered[part.clone()] == total[part.clone()]);
        assert!(run(&|y| world.broadcast(s, y, &x.slice(..rank * LEN)?, 1))? == inputs[1]);
        assert!(run(&|y| world.broadcast_in_place(s, y, 0))? == inputs[0]);
        let gathered = run(&|y| world.all_gather(s, y, &x.slice(HALF..)?))?;
        assert!(gathered == [&inputs[0][HALF..], &inputs[1][HALF..]].concat());
        let gathered = run(&|y| world.all_gather_in_place(s, y))?;
        assert!(gathered == [&inputs[0][..HALF], &inputs[1][HALF..]].concat());
        assert!(run(&|y| world.all_to_all(s, y, &x))? == [parts(0), parts(1)].concat());
        let passed =
            run(&|y| if rank == 0 { world.send(s, &x, 1) } else { world.receive(s, y, 0) });
        assert!(passed? == inputs[0]);

        let (mut none, nothing) = (rig.filled(0, 0)?, rig.filled(0, 0)?);
        world.all_reduce(s, &mut none, &nothing, Sum)?;
        world.all_to_all(s, &mut none, &nothing)?;
        let odd = world.all_gather_in_place(s, &mut rig.filled(0, 3)?);
        fails(odd, InvalidValue, &["3 elements can't be cut into 2"]);
        Ok(world.close()?)
    })
}

fn groups_are_captured_and_ranks_split() -> Outcome {
    on_both(|rig, world, _| {
        let (rank, peer) = (world.rank() as u32, 1 - world.rank());
        let (mut x, mut y) = (rig.filled(rank + 1, LEN)?, rig.filled(0, LEN)?);
        // Each rank takes the other's value, times ten, plus the sum.
        let step = |x: &mut DeviceBuffer<u32>, y: &mut DeviceBuffer<u32>| -> CudaResult<()> {
            let mut theirs = DeviceBuffer::alloc(&rig.c, LEN)?;
            nccl::group(|group| {
                world.send(group.on(&rig.a), x, peer)?;
                world.receive(group.on(&rig.b), &mut theirs, peer)
            })?;
            world.all_reduce(&rig.a, y, x, Sum)?;
            rig.affine(&rig.c, &theirs, x, (9, 0))?;
            rig.accumulate(&rig.c, (&theirs, y), x)
        };
        let graph = rig.a.capture(|_| step(&mut x, &mut y))?.instantiate()?;
        step(&mut x, &mut y)?;
        (0..2).try_for_each(|_| rig.b.replay(&graph))?;
        let expected = (0..3).fold([1, 2], |[a, b], _| [11 * b + a, 11 * a + b]);
        assert!(x.to_vec()? == [expected[world.rank()]; LEN]);
        drop(graph);

        let own = world.split((rank == 1).then_some(3), 0)?;
        assert_eq!(own.as_ref().map(|own| (own.rank(), own.size())), (rank == 1).then_some((0, 1)));
        own.map(Communicator::close).transpose()?;
        Ok(world.close()?)
    })
}

fn a_group_connects_two_communicators_behind_their_earlier_work() -> Outcome {
    on_both(|rig, first, mut socket| {
        let (rank, peer) = (first.rank(), 1 - first.rank());
        let second = join(&rig, rank, &mut socket, PATIENT)?;
        let (mut x, mut y) = (rig.filled(rank as u32 + 1, LEN)?, rig.filled(0, LEN)?);
        let mut sums = rig.filled(1, LEN)?;
        for _ in 0..3 {
            first.all_reduce_in_place(&rig.c, &mut sums, Sum)?;
            nccl::group(|group| {
                first.all_reduce_in_place(group.on(&rig.a), &mut sums, Sum)?;
                second.send(group.on(&rig.b), &x, peer)?;
                second.receive(group.on(&rig.b), &mut y, peer)
            })?;
            mem::swap(&mut x, &mut y);
        }
        assert!(sums.to_vec()? == [64; LEN] && x.to_vec()? == [peer as u32 + 1; LEN]);
        Ok(second.close().and(first.close())?)
    })
}

fn each_type_is_reduced_in_each_way() -> Outcome {
    /// The ranks have 2 and 6, or -2 and 6 of a signed type.
    fn check<T: NcclElement + PartialEq + Debug>(
        (rig, world): (&Rig, &Communicator),
        first: i8,
        of: impl Fn(i8) -> T,
    ) -> Outcome {
        let x = DeviceBuffer::from_slice(&rig.a, &[of([first, 6][world.rank()]); 33])?;
        let mut y = DeviceBuffer::zeroed(&rig.a, 33)?;
        let ways: [(Reduction, _); 5] = [
            (Sum, first + 6),
            (Product, first * 6),
            (Max, 6),
            (Min, first),
            (Average, first / 2 + 3),
        ];
        for (way, expected) in ways {
            world.all_reduce(&rig.a, &mut y, &x, way)?;
            assert_eq!(
                y.to_vec()?,
                [of(expected); 33],
                "{way:?} of {}",
                std::any::type_name::<T>()
            );
        }
        Ok(())
    }
    /// The bits of a small whole number.
    fn small(value: i8, fraction: u32) -> u8 {
        let (bits, bias) = (f32::from(value).to_bits(), (1 << (6 - fraction)) - 1);
        let magnitude = ((bits & 0x7fff_ffff) >> (23 - fraction)) - ((127 - bias) << fraction);
        (bits >> 31 << 7 | magnitude) as u8
    }
    fn body(rig: Rig, world: Communicator, _: UnixStream) -> Outcome {
        // A split that keeps both ranks, in the other order.
        let turned = world.split(Some(0), -(world.rank() as i32))?.unwrap();
        assert_eq!((turned.rank(), turned.size()), (1 - world.rank(), 2));
        let on = (&rig, &turned);
        check(on, -2, |n| n)?;
        check(on, 2, |n| n as u8)?;
        check(on, -2, i32::from)?;
        check(on, 2, |n| n as u32)?;
        check(on, -2, i64::from)?;
        check(on, 2, |n| n as u64)?;
        check(on, -2, f16::from)?;
        check(on, -2, bf16::from)?;
        check(on, -2, f32::from)?;
        check(on, -2, f64::from)?;
        check(on, -2, |n| F8E4M3::from_bits(small(n, 3)))?;
        check(on, -2, |n| F8E5M2::from_bits(small(n, 2)))?;
        Ok(turned.close().and(world.close())?)
    }
    needs_gpu("arithmetic of NCCL's")?;
    needs(Device::get(0)?.compute_capability()?.major >= 9, "compute capability 9.0")?;
    on_both(body)
}

fn one_thread_drives_two_gpus_in_a_group() -> Outcome {
    needs(Device::count()? >= 2, "two GPUs")?;
    prepare()?;
    let ranks = unsafe { Communicator::for_devices(&[Device::get(1)?, Device::get(0)?], PATIENT) }?;
    let (inputs, mut work) = ([numbers(0, LEN), numbers(1, LEN)], Vec::new());
    for (rank, input) in ranks.iter().zip(&inputs) {
        assert_eq!(rank.context().device().ordinal(), 1 - rank.rank());
        let x = DeviceBuffer::from_slice(&Stream::new(rank.context())?, input)?;
        work.push((rank, Stream::new(rank.context())?, x));
    }
    nccl::group(|group| {
        work.iter_mut().try_for_each(|(rank, s, x)| rank.all_reduce_in_place(group.on(s), x, Sum))
    })?;
    for (_, _, x) in work {
        assert!(x.to_vec()? == sum(&inputs));
    }
    Ok(ranks.into_iter().try_for_each(Communicator::close)?)
}
