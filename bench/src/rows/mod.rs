//! The rows, a file for each group. To add one, put it in a file's `ROWS` and list the file here.

mod all_reduce;
mod alloc;
mod attention;
mod copy;
mod copy_rates;
mod disjoint;
mod dnn;
mod graph;
mod grow;
pub mod kernel_cache;
mod launch;
mod launch_streams;
mod launch_threads;
mod llama;
mod pinned;
mod pinned_alloc;
mod pipeline;
mod stages;
mod upload_busy;
mod upload_threads;
mod vec;
mod vmm;
mod wake;
mod weights;

use crate::row::Row;

const GROUPS: &[&[Row]] = &[
    launch::ROWS,
    launch_threads::ROWS,
    launch_streams::ROWS,
    copy::ROWS,
    alloc::ROWS,
    pinned::ROWS,
    pipeline::ROWS,
    disjoint::ROWS,
    stages::ROWS,
    vmm::ROWS,
    vec::ROWS,
    upload_busy::ROWS,
    upload_threads::ROWS,
    weights::ROWS,
    pinned_alloc::ROWS,
    graph::ROWS,
    wake::ROWS,
    grow::ROWS,
    dnn::ROWS,
    attention::ROWS,
    llama::ROWS,
    all_reduce::ROWS,
    kernel_cache::ROWS,
];

/// These take long, and run only if they are named.
const SWEEPS: &[&[Row]] = &[copy_rates::ROWS];

pub fn usual() -> impl Iterator<Item = &'static Row> {
    GROUPS.iter().copied().flatten()
}

pub fn all() -> impl Iterator<Item = &'static Row> {
    usual().chain(SWEEPS.iter().copied().flatten())
}
