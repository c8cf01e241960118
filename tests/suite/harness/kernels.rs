//! The suite's kernels, and their twins for the simulator.

use std::iter::zip;

use cuda_safe::sys::CUresult;
use cuda_safe_sim::register_kernel;

pub const PTX: &str = include_str!("../fixtures/kernels.ptx");

pub(super) fn register() {
    cuda_safe_sim::register_scan();
    super::declared::register();
    super::extras::register();
    // The simulator runs work as late as it may, which is a stall already.
    register_kernel("spin", |_| ());
    register_kernel("affine", |k| {
        let (a, b, n) = (k.arg::<u32>(2), k.arg::<u32>(3), k.arg::<u32>(4) as usize);
        let x = k.read::<u32>(k.arg(0), n.min(k.threads()));
        let y: Vec<_> = x.iter().map(|x| x.wrapping_mul(a).wrapping_add(b)).collect();
        k.write(k.arg(1), &y);
    });
    register_kernel("accumulate", |k| {
        let n = k.threads().min(k.arg::<u32>(3) as usize);
        let mut sum = k.read::<u32>(k.arg(2), n);
        for input in 0..2 {
            let terms = k.read::<u32>(k.arg(input), n);
            zip(&mut sum, terms).for_each(|(sum, term)| *sum = sum.wrapping_add(term));
        }
        k.write(k.arg(2), &sum);
    });
    register_kernel("follow", |k| {
        let address = k.read::<u64>(k.arg(0), 1)[0];
        let value = k.read::<u32>(address, 1);
        k.write(k.arg(1), &value);
    });
    register_kernel("census", |k| {
        let before = k.read::<u32>(k.arg(0), 1)[0];
        k.write(k.arg(0), &[before + k.threads() as u32]);
    });
    register_kernel("count", |k| {
        let address = k.global("counters");
        let counters = k.read::<u32>(address, 2);
        k.write(address, &[counters[0] + counters[1]]);
    });
    register_kernel("measure_shared", |k| k.write(k.arg(0), &[k.shared_bytes() as u32]));
    register_kernel("crash", |k| k.fault(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
}
