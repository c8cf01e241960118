//! Reads a cubin's or a fatbin's headers. One must be all there: the driver takes no length, and
//! would read on.

use cuda_sys::CUjitInputType;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, Pod, ReadRef};

use crate::error::{CudaResult, refuse};

pub(super) const ELF: &[u8] = &elf::ELFMAG;
pub(super) const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// Whether the bytes are a binary. One that is cut short is an error.
pub(super) fn recognise(bytes: &[u8]) -> CudaResult<bool> {
    let starts = |magic: &[u8]| !bytes.is_empty() && bytes.iter().zip(magic).all(|(a, b)| a == b);
    match (starts(ELF), starts(FATBIN)) {
        (true, _) => Binary { bytes, kind: "cubin" }.check_elf().map(|()| true),
        (_, true) => Binary { bytes, kind: "fatbin" }.fatbin_parts().map(|_| true),
        _ => Ok(false),
    }
}

/// What the linker calls the bytes, if they are a static library or an object for the host.
pub(super) fn host_input(bytes: &[u8]) -> Option<CUjitInputType> {
    /// For x86-64, for ARM64, and with `/bigobj`.
    const COFF: [&[u8]; 3] = [b"\x64\x86", b"\x64\xaa", b"\0\0\xff\xff"];
    if bytes.starts_with(b"!<arch>\n") {
        return Some(CUjitInputType::CU_JIT_INPUT_LIBRARY);
    }
    let is_elf = FileHeader64::<LE>::parse(bytes).is_ok_and(|header| {
        header.e_type(LE) == elf::ET_REL && header.e_machine(LE) != elf::EM_CUDA
    });
    let is_object = is_elf || COFF.iter().any(|magic| bytes.starts_with(magic));
    is_object.then_some(CUjitInputType::CU_JIT_INPUT_OBJECT)
}

/// Code for one architecture.
pub(super) enum Part<'a> {
    Ptx(&'a [u8]),
    Cubin(&'a [u8]),
}

/// The code in an image, less what is compressed.
pub(super) fn parts(bytes: &[u8]) -> Vec<Part<'_>> {
    if bytes.starts_with(FATBIN) {
        return Binary { bytes, kind: "fatbin" }.fatbin_parts().unwrap_or_default();
    }
    vec![if bytes.starts_with(ELF) { Part::Cubin(bytes) } else { Part::Ptx(bytes) }]
}

/// The symbols of a cubin's kernels.
pub(super) fn kernels(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    /// NVIDIA's flag for a function that the host can launch.
    const ENTRY: u8 = 0x10;
    let sections = FileHeader64::<LE>::parse(bytes).and_then(|header| header.sections(LE, bytes));
    let symbols = sections.and_then(|all| all.symbols(LE, bytes, elf::SHT_SYMTAB));
    let symbols = symbols.unwrap_or_default();
    (symbols.iter())
        .filter(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_other.0 & ENTRY != 0)
        .filter_map(move |symbol| symbols.symbol_name(LE, symbol).ok())
}

struct Binary<'a> {
    bytes: &'a [u8],
    kind: &'static str,
}

impl<'a> Binary<'a> {
    fn part(&self, start: u64, len: u64) -> CudaResult<&'a [u8]> {
        let (end, Self { bytes, kind }) = (start.saturating_add(len), self);
        match bytes.get(start as usize..end as usize) {
            Some(part) => Ok(part),
            None => refuse!(
                InvalidImage,
                "the {kind} is cut short: it has {} bytes, and needs at least {end}",
                bytes.len()
            ),
        }
    }

    /// The little-endian number of `len` bytes at `start`.
    fn number(&self, start: u64, len: u64) -> CudaResult<u64> {
        Ok(self.part(start, len)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    /// The `count` entries at `start`, which claim to have `size` bytes each.
    fn table<T: Pod>(&self, start: u64, size: u16, count: u16) -> CudaResult<&'a [T]> {
        let right = size_of::<T>();
        if count > 0 && usize::from(size) != right {
            refuse!(
                InvalidImage,
                "the cubin has a table with entries of {size} bytes, not {right}"
            );
        }
        let table = self.part(start, u64::from(size) * u64::from(count))?;
        Ok(table.read_slice_at(0, count.into()).unwrap_or_default())
    }

    /// `object`'s own reader passes over a table at offset 0, and doesn't say what is missing.
    fn check_elf(&self) -> CudaResult<()> {
        let header = match self.part(0, 64)?.read_at::<FileHeader64<LE>>(0) {
            Ok(header) if header.is_class_64() => header,
            _ => refuse!(InvalidImage, "the cubin is not a 64-bit one"),
        };
        let segments: &[ProgramHeader64<LE>] =
            self.table(header.e_phoff(LE), header.e_phentsize(LE), header.e_phnum(LE))?;
        for segment in segments {
            self.part(segment.p_offset.get(LE), segment.p_filesz.get(LE))?;
        }
        let sections: &[SectionHeader64<LE>] =
            self.table(header.e_shoff(LE), header.e_shentsize(LE), header.e_shnum(LE))?;
        for section in sections {
            // Some of NVIDIA's own types, such as shared memory's, have a size and no content.
            let kind = section.sh_type.get(LE);
            if kind != elf::SHT_NULL && kind != elf::SHT_NOBITS && kind.0 < elf::SHT_LOOS {
                self.part(section.sh_offset.get(LE), section.sh_size.get(LE))?;
            }
        }
        Ok(())
    }

    /// Checks a fatbin, and gives the parts that can be read.
    fn fatbin_parts(&self) -> CudaResult<Vec<Part<'a>>> {
        const PTX: u64 = 1;
        const CUBIN: u64 = 2;
        /// The flags of the four kinds of compression.
        const COMPRESSED: u64 = 0xf000;
        let (mut entry, size) = (self.number(6, 2)?, self.number(8, 8)?);
        if entry < 16 {
            refuse!(
                InvalidImage,
                "the fatbin's header claims {entry} bytes, and no header has fewer than 16"
            );
        }
        let end = entry + self.part(entry, size)?.len() as u64;
        let mut parts = Vec::new();
        while entry < end {
            let (header, payload) = (self.number(entry + 4, 4)?, self.number(entry + 8, 8)?);
            if header < 16 {
                refuse!(InvalidImage, "the fatbin's entry at byte {entry} has no header");
            }
            let whole = self.part(entry, header.saturating_add(payload))?;
            if header >= 48 && self.number(entry + 40, 8)? & COMPRESSED == 0 {
                match self.number(entry, 2)? {
                    PTX => parts.push(Part::Ptx(&whole[header as usize..])),
                    CUBIN => parts.push(Part::Cubin(&whole[header as usize..])),
                    _ => {}
                }
            }
            entry += whole.len() as u64;
        }
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_objects_and_libraries_are_told_from_device_code() {
        let elf =
            |kind, machine| [ELF, &[2, 1, 1], &[0; 9], &[kind, 0, machine, 0], &[0; 44]].concat();
        let object = Some(CUjitInputType::CU_JIT_INPUT_OBJECT);
        assert_eq!([&elf(1, 62)[..], &elf(1, 183), b"\x64\x86\x05"].map(host_input), [object; 3]);
        assert_eq!(host_input(b"!<arch>\n/"), Some(CUjitInputType::CU_JIT_INPUT_LIBRARY));
        assert_eq!([&elf(1, 190)[..], &elf(2, 190), ELF, FATBIN, b""].map(host_input), [None; 5]);
    }

    /// A reader that stepped by the format's own sizes would go past the end of these.
    #[test]
    fn headers_that_understate_their_size_are_refused() {
        for count_at in [0x38, 0x3c] {
            let mut cubin = [ELF, &[2], &[0; 59]].concat();
            assert!(recognise(&cubin).unwrap());
            cubin[count_at] = 64;
            assert!(recognise(&cubin).unwrap_err().to_string().contains("entries of 0 bytes"));
        }
        let fatbin = [FATBIN, &[1, 0, 0, 0], &16_u64.to_le_bytes(), &[0; 4]].concat();
        assert!(recognise(&fatbin).unwrap_err().to_string().contains("claims 0 bytes"));
    }
}
