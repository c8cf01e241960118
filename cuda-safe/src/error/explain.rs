//! The message for a failed driver call: what happened, and what to do next.

use std::ffi::CStr;
use std::ptr;

use cuda_sys::Driver;

use super::{ErrorCode, log};

pub(super) fn failure(code: ErrorCode, call: &str) -> String {
    let driver = cuda_sys::driver().ok();
    let missing = Driver::SYMBOLS.iter().find(|symbol| {
        code == ErrorCode::CallRequiresNewerDriver
            && symbol.name == call
            && driver.is_some_and(|driver| !driver.has(call))
    });
    if let Some(symbol) = missing {
        let (major, minor) = (symbol.since / 1000, symbol.since % 1000 / 10);
        return format!(
            "this driver has no {call}, which came with CUDA {major}.{minor}. Update NVIDIA's driver"
        );
    }
    let mut message = format!("{call} failed");
    if let Some(text) = driver.and_then(|driver| describe(driver, code)) {
        message = format!("{message}: {text}");
    }
    if let Some(reason) = driver.and_then(|driver| log::reason(driver, call)) {
        message = format!("{message} ({reason})");
    }
    match advice(code) {
        Some(advice) => format!("{}. {advice}", message.trim_end_matches('.')),
        None => message,
    }
}

fn describe(driver: &Driver, code: ErrorCode) -> Option<String> {
    let mut text = ptr::null();
    // SAFETY: the call needs no context, and gives a static C string or leaves null.
    unsafe {
        driver.cuGetErrorString(code.into(), &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}

fn advice(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        _ if code.is_fatal() => {
            "Work on the GPU faulted, perhaps long before this call. The context is lost, and the \
             process must restart to use the GPU again"
        }
        ErrorCode::NoDevice => {
            "Check that `nvidia-smi` shows a GPU, and that CUDA_VISIBLE_DEVICES doesn't hide it"
        }
        ErrorCode::SystemDriverMismatch => {
            "The driver's library and its kernel module differ: reboot after a driver update"
        }
        ErrorCode::UnsupportedPtxVersion => {
            "The PTX is newer than the driver: update NVIDIA's driver, compile with an older \
             toolkit, or ship a cubin"
        }
        ErrorCode::NoBinaryForGpu => {
            "Compile for this GPU's compute capability, or include PTX in the image"
        }
        _ => return None,
    })
}
