//! The kinds of argument, in both forms of a launch.

use cuda_safe::prelude::*;
use cuda_safe::{ArgUses, ArgValue, ErrorCode, KernelArg, KernelArgs, SliceArg, SliceArgMut};

use crate::harness::declared::{affine, pick};
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(none_is_null_and_a_bool_is_a_byte),
        case!(generic_buffers_and_views_by_value_are_ordered),
        case!(a_struct_that_holds_a_pointer_brings_its_use),
        case!(another_crate_s_tensor_goes_where_a_slice_is_declared),
    ]
}

fn none_is_null_and_a_bool_is_a_byte() -> Outcome {
    let rig = Rig::new()?;
    let pick = pick::load(&Module::from_ptx(&rig.ctx, declared::ARGUMENTS_PTX)?)?;
    let (mut x, mut out, one) = (rig.filled(0, 1)?, rig.filled(0, 4)?, Launch::new(1, 1));
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 20)?;
    let mut words = out.chunks_mut(1)?;
    let mut next = || words.next().unwrap();
    unsafe { rig.b.launch(pick.function(), one, (next(), Some(&x), true)) }?;
    unsafe { rig.b.launch(pick.function(), one, (next(), None::<&DeviceBuffer<u32>>, false)) }?;
    pick.launch(&rig.c, next(), Some(x.as_view()), false)?;
    pick.launch(&rig.c, next(), None::<View<u32>>, true)?;
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [21, 7, 20, 8]);
    Ok(())
}

fn generic_buffers_and_views_by_value_are_ordered() -> Outcome {
    fn pass_on(stream: &Stream, kernel: &Function, args: impl KernelArgs) -> CudaResult<()> {
        unsafe { stream.launch(kernel, Launch::elements(4), args) }
    }
    fn twice<B: BufferMut + ?Sized>(
        s: &Stream,
        k: &Function,
        x: &impl Buffer,
        y: &mut B,
    ) -> CudaResult<()> {
        pass_on(s, k, (x, y, 2_u32, 0_u32, 4_u32))
    }
    let rig = Rig::new()?;
    let affine = rig.module.get_function("affine")?;
    let (mut x, mut y, mut z) = (rig.filled(0, 4)?, rig.filled(0, 4)?, rig.filled(0, 8)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 3)?;
    twice(&rig.b, &affine, &x, &mut y)?;
    pass_on(&rig.c, &affine, (y.slice(..)?, z.slice_mut(4..)?, 1_u32, 1_u32, 4_u32))?;
    stall.assert_pending();
    assert_eq!(z.to_vec()?, [0, 0, 0, 0, 7, 7, 7, 7]);
    Ok(())
}

struct Words(DeviceBuffer<u32>);

unsafe impl KernelArg for &mut Words {
    fn value(&self) -> ArgValue<'_> {
        ArgValue::new([self.0.as_raw(), self.0.len() as u64])
    }

    fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
        uses.write(&self.0);
    }
}

kernel! {
    unsafe fn set_last(words: &mut Words, value: u32)
    where words.number(|words| words.0.len()) > 0;
    launch Launch::new(1, 1)
}

fn a_struct_that_holds_a_pointer_brings_its_use() -> Outcome {
    let rig = Rig::new()?;
    let set_last = set_last::load(&Module::from_ptx(&rig.ctx, declared::ARGUMENTS_PTX)?)?;
    let (mut words, mut none) = (Words(rig.filled(0, 2)?), Words(rig.filled(0, 0)?));
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut words.0, 1)?;
    set_last.launch(&rig.b, &mut words, 5)?;
    stall.assert_pending();
    assert_eq!(words.0.to_vec()?, [1, 5]);

    let one = Launch::new(1, 1);
    let graph =
        rig.a.capture(|s| unsafe { s.launch(set_last.function(), one, (&mut words, 6)) })?;
    let (graph, stall) = (graph.instantiate()?, rig.stall(&rig.a)?);
    rig.a.replay(&graph)?;
    stall.assert_pending();
    assert_eq!(words.0.to_vec()?, [1, 6]);
    fails(set_last.launch(&rig.b, &mut none, 5), ErrorCode::InvalidValue, &["words.0.len()) > 0"]);
    Ok(())
}

impl SliceArg<u32> for &Words {
    fn to_view(&self) -> View<'_, u32> {
        self.0.as_view()
    }
}

impl SliceArgMut<u32> for &mut Words {
    fn to_view_mut(&mut self) -> ViewMut<'_, u32> {
        self.0.as_view_mut()
    }
}

fn another_crate_s_tensor_goes_where_a_slice_is_declared() -> Outcome {
    let rig = Rig::new()?;
    let (affine, x) = (affine::load(&rig.module)?, Words(rig.filled(3, 2)?));
    let (mut y, stall) = (Words(rig.filled(0, 2)?), rig.stall(&rig.a)?);
    affine.launch(&rig.a, &x, &mut y, 2, 1, 2)?;
    stall.assert_pending();
    assert_eq!(y.0.to_vec()?, [7, 7]);
    Ok(())
}
