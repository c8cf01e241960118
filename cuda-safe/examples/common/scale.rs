//! The kernel of `scale.ptx`. No library can check what a kernel does, so its declaration is the one
//! `unsafe`, and every call of it is safe.

use cuda_safe::prelude::*;

use super::Outcome;

kernel! {
    /// `to[i] = from[i] * factor`
    // SAFETY: thread i < len reads from[i] and writes to[i].
    pub unsafe fn Scale(to: &mut [f32], from: &[f32], factor: f32, len: usize) = "scale"
    where to.len() >= len, from.len() >= len;
    launch Launch::elements(len)
}

pub fn load(context: &Context) -> CudaResult<Scale> {
    Scale::load(&Module::from_ptx(context, include_str!("../scale.ptx"))?)
}

/// Floats that are never zero, and that repeat with no round period.
pub fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index % 1_000_003 + 1) as f32).collect()
}

/// Fails unless `got` is `from` times `factor`.
pub fn check(got: &[f32], from: &[f32], factor: f32) -> Outcome {
    if got.len() != from.len() {
        return Err(format!("{} elements came, not {}", got.len(), from.len()).into());
    }
    match got.iter().zip(from).position(|(got, from)| *got != from * factor) {
        Some(at) => Err(format!("element {at} is {}, not {}", got[at], from[at] * factor).into()),
        None => Ok(()),
    }
}

/// What the simulator runs in the kernel's place.
pub fn stand_in() {
    cuda_safe_sim::register_kernel("scale", |kernel| {
        let (to, from) = (kernel.arg::<u64>(0), kernel.arg::<u64>(1));
        let (factor, len) = (kernel.arg::<f32>(2), kernel.arg::<u64>(3));
        let values = kernel.read::<f32>(from, len as usize);
        kernel.write(to, &values.iter().map(|value| value * factor).collect::<Vec<_>>());
    });
}
