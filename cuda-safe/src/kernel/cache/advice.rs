//! What to do about a failed compilation, where NVRTC's log doesn't say.

use cuda_sys::LibraryInfo;

use super::includes::Includes;
use super::toolkit;
use crate::device::SmVersion;
use crate::error::CudaError;

/// Puts the advice before the log, which may be long.
pub(super) fn add(
    error: CudaError,
    includes: &Includes,
    nvrtc: &LibraryInfo,
    architecture: SmVersion,
) -> CudaError {
    let log = error.log().unwrap_or_default();
    let advice = marked_header(log)
        .or_else(|| missing_header(log, includes, nvrtc))
        .or_else(|| specific_instruction(log, architecture))
        .or_else(|| host_code(log));
    match advice {
        Some(advice) => error.during(advice),
        None => error,
    }
}

/// NVRTC stumbles on a file's first line, and quotes it. UTF-16's mark is not valid UTF-8.
fn marked_header(log: &str) -> Option<String> {
    let file = log.lines().zip(log.lines().skip(1)).find_map(|(message, quoted)| {
        let is_marked = |mark: &&str| quoted.trim_start().starts_with(mark);
        ["\u{feff}", "\u{fffd}\u{fffd}"].into_iter().find(is_marked)?;
        Some(message.split_once("(1): ")?.0)
    })?;
    Some(format!(
        "{file} starts with a byte-order mark, which NVRTC refuses. Save it as UTF-8 without one, \
         or write out in the `#include` a name that only this file has"
    ))
}

fn missing_header(log: &str, includes: &Includes, nvrtc: &LibraryInfo) -> Option<String> {
    let name = log.split_once(" open source file \"")?.1.split('"').next()?;
    if !toolkit::is_nvidias(name) {
        return Some(format!(
            "{name} was not found. `CudaSource::include_dir` adds its folder. If it is for the \
             host's code, put it under `#ifndef __CUDACC_RTC__`"
        ));
    }
    let looked = Vec::from_iter(includes.toolkit.folders().iter().map(|f| f.display().to_string()));
    let place = match looked.is_empty() {
        true => format!("there are no headers beside {nvrtc}"),
        false => format!("it is not in {}", looked.join(" or ")),
    };
    let [major, minor, _] = nvrtc.version;
    if name.starts_with("curand") {
        return Some(format!(
            "{name} is cuRAND's, and {place}. Install cuRAND in NVRTC's environment, or name its \
             folder with `CudaSource::include_dir`"
        ));
    }
    let wheels = match major {
        ..13 => ["runtime", "nvcc", "cccl"].map(|part| format!("{part}-cu{major}")),
        _ => ["runtime", "crt", "cccl"].map(String::from),
    };
    let wheels = wheels.map(|part| format!("\"nvidia-cuda-{part}=={major}.{minor}.*\"")).join(" ");
    Some(format!(
        "{name} looks like one of the CUDA toolkit's headers, and {place}. Run `pip install \
         {wheels}` or `conda install cuda-cudart-dev cuda-crt cuda-cccl` in NVRTC's environment, \
         or name its folder with `CudaSource::include_dir`"
    ))
}

fn specific_instruction(log: &str, architecture: SmVersion) -> Option<String> {
    let target = log.split_once("not supported on .target '")?.1.split('\'').next()?;
    (architecture.major >= 9 && target == architecture.to_string()).then(|| {
        format!(
            "an instruction is not in {target}. If it is one of this architecture's own, as `wgmma` \
             is of sm_90a, ask for those with `CudaSource::option(\"-arch={target}a\")`"
        )
    })
}

fn host_code(log: &str) -> Option<String> {
    let signs = [
        "__host__ function",
        "device-side kernel launch",
        "identifier \"cudaMalloc\"",
        "identifier \"cudaGet",
        "identifier \"cudaMem",
        "identifier \"cublas",
        "no member \"cout\"",
        "no member \"string\"",
        "no member \"vector\"",
    ];
    signs.iter().any(|sign| log.contains(sign)).then(|| {
        "NVRTC compiles no code for the host. Put that code under `#ifndef __CUDACC_RTC__`".into()
    })
}
