//! Turns bindgen's declarations into a table of functions that may be missing.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::c_void;
use std::mem::transmute;
use std::ptr::NonNull;

use crate::types::*;

/// A function of the table, and the CUDA release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The exact exported name, such as `cuCtxCreate_v2`.
    pub name: &'static str,
    /// The release as `cuDriverGetVersion` gives it: 12040 is CUDA 12.4.
    pub since: i32,
}

/// Reads the "12.4" that stands before a function in the header.
const fn release(comment: &str) -> i32 {
    let (mut major, mut number, mut rest) = (0, 0, comment.as_bytes().trim_ascii());
    while let [byte, tail @ ..] = rest {
        match *byte {
            b'.' => (major, number) = (number, 0),
            digit @ b'0'..=b'9' => number = number * 10 + (digit - b'0') as i32,
            _ => panic!("a function's comment must be a CUDA release, such as 12.4"),
        }
        rest = tail;
    }
    major * 1000 + number * 10
}

macro_rules! function_table {
    (unsafe extern "C" {$(
        #[doc = $since:literal]
        pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> CUresult;
    )*}) => {
        /// The driver's functions.
        ///
        /// Each is a field, which is `None` where the driver is too old to have it, and a method
        /// of the same name, which then returns `CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER`.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Driver {$(
            #[doc = concat!("Since CUDA", $since, ".")]
            pub $name: Option<unsafe extern "C" fn($($type),*) -> CUresult>,
        )*}

        impl Driver {
            /// Every function of the table.
            pub const SYMBOLS: &[Symbol] =
                &[$(Symbol { name: stringify!($name), since: release($since) }),*];

            /// A table whose functions all return `CUDA_ERROR_NOT_SUPPORTED`: the start of a
            /// stand-in for the driver.
            #[inline]
            pub fn unsupported() -> Self {
                Self {$($name: {
                    extern "C" fn refuse($(_: $type),*) -> CUresult {
                        CUresult::CUDA_ERROR_NOT_SUPPORTED
                    }
                    Some(refuse)
                }),*}
            }

            /// Removes the functions that a driver of `version` lacks.
            #[inline]
            pub fn limit_to(&mut self, version: i32) {
                $(if release($since) > version {
                    self.$name = None;
                })*
            }

            /// Whether the table has the function with this exact name.
            #[inline]
            pub fn has(&self, name: &str) -> bool {
                match name {
                    $(stringify!($name) => self.$name.is_some(),)*
                    _ => false,
                }
            }

            /// # Safety
            ///
            /// `find` gives the driver's function of each name, or nothing.
            pub(crate) unsafe fn resolve(find: impl Fn(&str) -> Option<NonNull<c_void>>) -> Self {
                Self {$(
                    // SAFETY: a versioned name has one signature, which the ABI check holds, and
                    // either `None` is a null pointer.
                    $name: unsafe {
                        transmute::<
                            Option<NonNull<c_void>>,
                            Option<unsafe extern "C" fn($($type),*) -> CUresult>,
                        >(find(stringify!($name)))
                    },
                )*}
            }

            $(
                #[doc = concat!("Since CUDA", $since, ".")]
                ///
                /// # Safety
                ///
                /// The contract is the C function's.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> CUresult {
                    match self.$name {
                        // SAFETY: the caller keeps the C function's contract.
                        Some(function) => unsafe { function($($argument),*) },
                        None => CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER,
                    }
                }
            )*
        }
    };
}

include!(concat!(env!("CUDA_SYS_BINDINGS"), "/functions.rs"));
