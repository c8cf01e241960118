//! The declarations of the suite's kernels, and the twins of those that take unusual arguments.

use cuda_safe::PointerTable;
use cuda_safe::prelude::*;
use cuda_safe_sim::register_kernel;

pub const ARGUMENTS_PTX: &str = include_str!("../fixtures/arguments.ptx");

kernel! {
    // SAFETY: thread i < n reads x[i] and writes y[i].
    pub unsafe fn affine(x: &[u32], y: &mut [u32], a: u32, b: u32, n: u32)
    where x.len() >= n, y.len() >= n;
    launch Launch::elements(n);

    // SAFETY: it reads x[0] unless x is null, and writes out[0].
    pub unsafe fn pick(out: &mut [u32], x: Option<&[u32]>, more: bool)
    where !out.is_empty(), x.is_none() || x.len() > 0;
    launch Launch::new(1, 1);

    // SAFETY: block b writes the words that slot b has.
    pub unsafe fn bump(table: &mut PointerTable<u32>, slots: usize)
    where table.len() == slots;
    launch Launch::new(slots, 256)
}

pub(super) fn register() {
    register_kernel("pick", |k| {
        let x = k.arg::<u64>(1);
        let value = if x == 0 { 7 } else { k.read::<u32>(x, 1)[0] };
        k.write(k.arg(0), &[value + u32::from(k.arg::<u8>(2))]);
    });
    register_kernel("set_last", |k| {
        let [data, len] = k.arg::<[u64; 2]>(0);
        k.write(data + 4 * (len - 1), &[k.arg::<u32>(1)]);
    });
    register_kernel("bump", |k| {
        let slots = k.arg::<usize>(1);
        let table = k.read::<u64>(k.arg(0), 2 * slots);
        for (&data, &len) in table.iter().zip(&table[slots..]) {
            let words = k.read::<u32>(data, len as usize);
            k.write(data, &words.iter().map(|word| word.wrapping_add(1)).collect::<Vec<_>>());
        }
    });
}
