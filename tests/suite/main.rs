//! The behaviour suite. It runs on the GPU where there is one, and on the simulator elsewhere.

// Nearly every block here is a launch of one of the suite's kernels, or a raw call on its own handles.
#![allow(clippy::undocumented_unsafe_blocks)]

mod cache;
mod captures;
mod contexts;
mod copies;
mod debugging;
mod devices;
mod dlpack;
mod dnn;
mod elastic_properties;
mod endings;
mod errors;
mod event_futures;
mod failures;
mod foreign;
mod frees;
mod futures;
mod graphs;
mod green;
mod growing;
mod harness;
mod host_memory;
mod images;
mod launch_options;
mod launches;
mod layouts;
mod linking;
mod machine;
mod memory;
#[cfg(target_os = "linux")]
#[path = "../support/mock.rs"]
mod mock;
mod nccl;
mod nvrtc;
mod occupancy;
mod ordering;
mod parts;
mod peers;
mod pools;
mod primary;
mod properties;
mod several_streams;
mod sharing;
mod small_uploads;
mod soak;
mod sparse;
mod staging;
mod streams;
mod tenants;
mod tensor_maps;
mod textures;
mod topology;
mod vmm;
mod waits;

fn main() -> std::process::ExitCode {
    let modules = [
        errors::tests,
        devices::tests,
        contexts::tests,
        streams::tests,
        memory::tests,
        copies::tests,
        ordering::tests,
        parts::tests,
        waits::tests,
        frees::tests,
        foreign::tests,
        dlpack::tests,
        images::tests,
        launches::tests,
        launch_options::tests,
        linking::tests,
        occupancy::tests,
        tensor_maps::tests,
        textures::tests,
        cache::tests,
        nvrtc::tests,
        dnn::tests,
        several_streams::tests,
        nccl::tests,
        vmm::tests,
        staging::tests,
        small_uploads::tests,
        layouts::tests,
        host_memory::tests,
        pools::tests,
        captures::tests,
        graphs::tests,
        futures::tests,
        event_futures::tests,
        growing::tests,
        sparse::tests,
        tenants::tests,
        elastic_properties::tests,
        sharing::tests,
        primary::tests,
        green::tests,
        peers::tests,
        topology::tests,
        debugging::tests,
        endings::tests,
        failures::tests,
        properties::tests,
        soak::tests,
    ];
    harness::run(modules.into_iter().flat_map(|tests| tests()).collect())
}
