//! Reads what a real cubin declares: its kernels and its variables. The machine code is not run.

use std::ops::Range;
use std::slice;

use cuda_sys::CUresult;
use object::elf::{FileHeader64, STT_FUNC};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use super::ptx::{Entry, Ptx, Variable};
use crate::device::{MAX_THREADS, SM};
use crate::status::*;

/// The cubin at `image`, to the end of its tables, which compilers put after its sections.
///
/// # Safety
///
/// `image` is a whole 64-bit ELF file.
pub(super) unsafe fn bytes<'a>(image: *const u8) -> &'a [u8] {
    // SAFETY: such a file starts with its header.
    let header = unsafe { image.cast::<FileHeader64<LE>>().read_unaligned() };
    let end = |start: u64, size: u16, count: u16| start as usize + size as usize * count as usize;
    let segments = end(header.e_phoff(LE), header.e_phentsize(LE), header.e_phnum(LE));
    let sections = end(header.e_shoff(LE), header.e_shentsize(LE), header.e_shnum(LE));
    // SAFETY: it has the tables that its header tells of.
    unsafe { slice::from_raw_parts(image, segments.max(sections).max(size_of_val(&header))) }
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
    /// NVIDIA's flag for a function that the host can launch.
    const ENTRY: u8 = 0x10;
    let (file, mut all) = (ElfFile64::<LE>::parse(cubin).ok()?, Ptx::default());
    // The architecture moved up a byte in version 8 of the format.
    let (header, flags) = (file.elf_header(), file.elf_header().e_flags(LE).0.to_le_bytes());
    all.target = flags[usize::from(header.e_ident.abi_version >= 8)].into();
    for symbol in file.symbols() {
        let (name, raw) = (symbol.name().ok()?, symbol.elf_symbol());
        let (start, len) = (symbol.address() as usize, symbol.size() as usize);
        let Some(home) = symbol.section_index() else { continue };
        let home = file.section_by_index(home).ok()?;
        let initial = match home.name().ok()? {
            _ if raw.st_type() == STT_FUNC && raw.st_other.0 & ENTRY != 0 => {
                let of_kernel = |kind| file.section_by_name(&format!(".nv.{kind}.{name}"));
                // This architecture's code counts the kilobyte that the system keeps in each block.
                let shared = of_kernel("shared").map_or(0, |s| s.size().saturating_sub(1024));
                all.entries.push(entry(name, of_kernel("info")?.data().ok()?, shared as usize)?);
                continue;
            }
            _ if len == 0 => continue,
            ".nv.global" => &[],
            ".nv.global.init" => home.data().ok()?.get(start..)?.get(..len)?,
            ".nv.constant3" => {
                all.constant_bytes += len;
                home.data().ok()?.get(start..)?.get(..len)?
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
