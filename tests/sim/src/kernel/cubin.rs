//! Reads what a real cubin declares: its kernels and its variables. The machine code is not run.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::slice;

use cuda_sys::CUresult;

use super::ptx::{Entry, Ptx, Variable};
use crate::device::{MAX_THREADS, SM};
use crate::status::*;

const HEADER_BYTES: usize = 64;
const SYMBOL_TABLE: usize = 2;

/// A section's header. Its content may be absent from the file, as shared memory's is.
struct Section {
    name: usize,
    kind: usize,
    start: usize,
    len: usize,
    link: usize,
}

/// The cubin at `image`, to the end of its tables, which compilers put after its sections.
///
/// # Safety
///
/// `image` is a whole 64-bit ELF file.
pub(super) unsafe fn bytes<'a>(image: *const u8) -> &'a [u8] {
    // SAFETY: such a file starts with its header.
    let header = unsafe { slice::from_raw_parts(image, HEADER_BYTES) };
    let field = |at, len| number(header, at, len).unwrap_or_default();
    let end = |offset, size| field(offset, 8) + field(size, 2) * field(size + 2, 2);
    // SAFETY: it has the tables that its header tells of.
    unsafe { slice::from_raw_parts(image, end(0x20, 0x36).max(end(0x28, 0x3a)).max(HEADER_BYTES)) }
}

pub(super) fn scan(cubin: &[u8]) -> Status<Ptx> {
    let found = declarations(cubin).ok_or(INVALID_IMAGE)?;
    // Machine code runs on later GPUs of the same major number.
    require(
        found.target / 10 == SM / 10 && found.target <= SM,
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    )?;
    Ok(found)
}

fn declarations(cubin: &[u8]) -> Option<Ptx> {
    let table = cubin.get(number(cubin, 0x28, 8)?..)?.chunks(64).take(number(cubin, 0x3c, 2)?);
    let section = |header: &[u8]| {
        let [name, kind, start, len, link] =
            [(0, 4), (4, 4), (24, 8), (32, 8), (40, 4)].map(|(at, len)| number(header, at, len));
        Some(Section { name: name?, kind: kind?, start: start?, len: len?, link: link? })
    };
    let sections = table.map(section).collect::<Option<Vec<_>>>()?;
    let content = |section: &Section| cubin.get(section.start..)?.get(..section.len);
    let text = |table: usize, at: usize| {
        CStr::from_bytes_until_nul(content(sections.get(table)?)?.get(at..)?).ok()?.to_str().ok()
    };
    let section_name = |section: &Section| text(number(cubin, 0x3e, 2)?, section.name);
    let named = sections.iter().map(|section| Some((section_name(section)?, section)));
    let named = named.collect::<Option<BTreeMap<_, _>>>()?;

    let mut all = Ptx::default();
    // The architecture moved up a byte in version 8 of the format.
    all.target = number(cubin, 0x30 + usize::from(number(cubin, 8, 1)? >= 8), 1)? as u32;
    let symbols = sections.iter().find(|section| section.kind == SYMBOL_TABLE)?;
    for symbol in content(symbols)?.chunks_exact(24) {
        let name = text(symbols.link, number(symbol, 0, 4)?)?;
        let (start, len) = (number(symbol, 8, 8)?, number(symbol, 16, 8)?);
        let Some(home) = sections.get(number(symbol, 6, 2)?) else { continue };
        let initial = match section_name(home)? {
            _ if symbol[4] & 0xf == 2 && symbol[5] & 0x10 != 0 => {
                let of_kernel = |kind| named.get(&*format!(".nv.{kind}.{name}"));
                // This architecture's code counts the kilobyte that the system keeps in each block.
                let shared_bytes = of_kernel("shared").map_or(0, |s| s.len.saturating_sub(1024));
                all.entries.push(entry(name, content(of_kernel("info")?)?, shared_bytes)?);
                continue;
            }
            _ if len == 0 => continue,
            ".nv.global" => &[],
            ".nv.global.init" => content(home)?.get(start..)?.get(..len)?,
            ".nv.constant3" => {
                all.constant_bytes += len;
                content(home)?.get(start..)?.get(..len)?
            }
            _ => continue,
        };
        all.variables.push(Variable {
            name: name.into(),
            len,
            initial: initial.into(),
            alignment: 1,
        });
    }
    Some(all)
}

/// Reads a kernel's attributes. Each has a format, a kind, and a value or the length of one.
fn entry(name: &str, mut attributes: &[u8], shared_bytes: usize) -> Option<Entry> {
    const HAS_LENGTH: u8 = 4;
    const MAX_BLOCK: u8 = 0x05;
    const REQUIRED_BLOCK: u8 = 0x10;
    const PARAMETER: u8 = 0x17;
    /// In a kernel with over 4 KiB of parameters.
    const LARGE_PARAMETER: u8 = 0x45;
    let mut parameters = Vec::<Range<usize>>::new();
    let (mut max_threads, mut required_block) = (MAX_THREADS, None);
    while let [format, kind, low, high, ref rest @ ..] = *attributes {
        let len = if format == HAS_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
        let value;
        (value, attributes) = rest.split_at_checked(len.into())?;
        match kind {
            PARAMETER | LARGE_PARAMETER => {
                let len = if kind == PARAMETER {
                    number(value, 8, 4)? >> 18
                } else {
                    number(value, 8, 2)?
                };
                let start = number(value, 6, 2)?;
                parameters.push(start..start + len);
            }
            MAX_BLOCK | REQUIRED_BLOCK => {
                let dim = |at| number(value, at, 4).map(|dim| dim as u32);
                let block = [dim(0)?, dim(4)?, dim(8)?];
                max_threads = block.into_iter().fold(1, u32::saturating_mul).min(max_threads);
                required_block = required_block.or((kind == REQUIRED_BLOCK).then_some(block));
            }
            _ => {}
        }
    }
    parameters.sort_by_key(|parameter| parameter.start);
    Some(Entry { name: name.into(), parameters, max_threads, required_block, shared_bytes })
}

fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..at + len)?.iter().rfold(0, |high, &byte| high << 8 | usize::from(byte)))
}
