//! Random inputs, and the checks of results.

use std::thread;

use anyhow::{Result, bail, ensure};
use cuda_safe::prelude::*;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// Longer arrays are cleared and compared by a thread for each piece of so many words, or that
/// would take longer than the copies that are measured.
const PIECE: usize = 16 * MIB / size_of::<u32>();

/// `bytes` bytes of random words.
pub fn random(bytes: usize) -> Vec<u32> {
    let mut generator = fastrand::Rng::new();
    (0..bytes / size_of::<u32>()).map(|_| generator.u32(..)).collect()
}

pub fn clear(words: &mut [u32]) {
    let mut pieces = words.chunks_mut(PIECE);
    let own = pieces.next().unwrap_or_default();
    thread::scope(|scope| {
        pieces.for_each(|piece| _ = scope.spawn(|| piece.fill(0)));
        own.fill(0);
    });
}

fn same(got: &[u32], expected: &[u32]) -> bool {
    let mut pairs = got.chunks(PIECE).zip(expected.chunks(PIECE));
    let own = pairs.next().unwrap_or_default();
    thread::scope(|scope| {
        let others: Vec<_> = pairs.map(|(a, b)| scope.spawn(move || a == b)).collect();
        own.0 == own.1 && others.into_iter().all(|other| other.join().is_ok_and(|same| same))
    })
}

pub fn check(got: &[u32], expected: &[u32]) -> Result<()> {
    ensure!(got.len() == expected.len(), "{} words came, not {}", got.len(), expected.len());
    if !same(got, expected)
        && let Some(index) = (0..got.len()).find(|&index| got[index] != expected[index])
    {
        bail!("wrong result: word {index} is {:#x}, not {:#x}", got[index], expected[index]);
    }
    Ok(())
}

/// Checks device memory on `stream`. `to_vec` would hand it over to another stream, which changes
/// what its next uses cost.
pub fn check_device(
    stream: &Stream,
    got: &impl Buffer<Elem = u32>,
    expected: &[u32],
) -> Result<()> {
    let mut host = vec![0; got.len()];
    stream.synchronize()?;
    stream.copy(&mut host, got)?;
    check(&host, expected)
}

/// [`check_device`] for cudarc.
pub fn check_peer(got: &cudarc::driver::CudaSlice<u32>, expected: &[u32]) -> Result<()> {
    let host = got.stream().clone_dtoh(got)?;
    got.stream().synchronize()?;
    check(&host, expected)
}
