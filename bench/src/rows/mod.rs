//! The rows, a file for each group. To add one, put it in a file's `ROWS` and list the file here.

mod alloc;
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
mod pinned;
mod pinned_alloc;
mod pipeline;
mod stages;
mod vec;
mod vmm;
mod wake;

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
    pinned_alloc::ROWS,
    graph::ROWS,
    wake::ROWS,
    grow::ROWS,
    copy_rates::ROWS,
    dnn::ROWS,
    kernel_cache::ROWS,
];

pub fn all() -> impl Iterator<Item = &'static Row> {
    GROUPS.iter().copied().flatten()
}
