//! Reads a cubin's or a fatbin's headers. One must be all there: the driver takes no length, and
//! would read on.

use cuda_sys::CUjitInputType;

use crate::error::{CudaResult, refuse};

pub(super) const ELF: &[u8] = b"\x7fELF";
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
    const RELOCATABLE: [u8; 2] = [1, 0];
    const GPU: [u8; 2] = [190, 0];
    /// For x86-64, for ARM64, and with `/bigobj`.
    const COFF: [&[u8]; 3] = [b"\x64\x86", b"\x64\xaa", b"\0\0\xff\xff"];
    if bytes.starts_with(b"!<arch>\n") {
        return Some(CUjitInputType::CU_JIT_INPUT_LIBRARY);
    }
    let is_elf = bytes.starts_with(ELF)
        && bytes.get(16..20).is_some_and(|kind| kind[..2] == RELOCATABLE && kind[2..] != GPU);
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
    Binary { bytes, kind: "cubin" }.kernels().unwrap_or_default().into_iter()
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

    /// The starts of a table's entries, from the header fields that hold its offset and, next to
    /// each other, the size and count of its entries. ELF's own have `least` bytes.
    fn table(
        &self,
        offset_at: u64,
        size_at: u64,
        least: u64,
    ) -> CudaResult<impl Iterator<Item = u64>> {
        let start = self.number(offset_at, 8)?;
        let (size, count) = (self.number(size_at, 2)?, self.number(size_at + 2, 2)?);
        if count > 0 && size < least {
            refuse!(
                InvalidImage,
                "the cubin has a table with entries of {size} bytes, not {least}"
            );
        }
        self.part(start, size * count)?;
        Ok((0..count).map(move |index| start + index * size))
    }

    fn check_elf(&self) -> CudaResult<()> {
        const NO_BITS: u64 = 8;
        const FIRST_VENDOR_TYPE: u64 = 0x6000_0000;
        if self.part(0, 64)?[4] != 2 {
            refuse!(InvalidImage, "the cubin is not a 64-bit one");
        }
        for segment in self.table(0x20, 0x36, 56)? {
            self.part(self.number(segment + 8, 8)?, self.number(segment + 32, 8)?)?;
        }
        for section in self.table(0x28, 0x3a, 64)? {
            // Some of NVIDIA's own types, such as shared memory's, have a size and no content.
            let kind = self.number(section + 4, 4)?;
            if kind != 0 && kind != NO_BITS && kind < FIRST_VENDOR_TYPE {
                self.part(self.number(section + 24, 8)?, self.number(section + 32, 8)?)?;
            }
        }
        Ok(())
    }

    fn kernels(&self) -> CudaResult<Vec<&'a [u8]>> {
        const SYMBOL_TABLE: u64 = 2;
        const FUNCTION: u8 = 2;
        const ENTRY: u8 = 0x10;
        let sections = Vec::from_iter(self.table(0x28, 0x3a, 64)?);
        let content = |at: u64| self.part(self.number(at + 24, 8)?, self.number(at + 32, 8)?);
        let is_symbols = |at: &&u64| self.number(*at + 4, 4).is_ok_and(|kind| kind == SYMBOL_TABLE);
        let Some(&symbols) = sections.iter().find(is_symbols) else { return Ok(Vec::new()) };
        let names = sections.get(self.number(symbols + 40, 4)? as usize);
        let names = names.map_or(Ok(&[][..]), |&at| content(at))?;
        let name = |&[a, b, c, d, kind, other, ..]: &[u8; 24]| {
            let start = u32::from_le_bytes([a, b, c, d]) as usize;
            let name = names.get(start..).filter(|_| kind & 0xf == FUNCTION && other & ENTRY != 0);
            name?.split(|&byte| byte == 0).next()
        };
        Ok(content(symbols)?.as_chunks().0.iter().filter_map(name).collect())
    }

    /// Checks a fatbin, and gives the parts that can be read.
    fn fatbin_parts(&self) -> CudaResult<Vec<Part<'a>>> {
        const PTX: u64 = 1;
        const CUBIN: u64 = 2;
        /// The flags of the four kinds of compression.
        const COMPRESSED: u64 = 0xf000;
        let (mut entry, size) = (self.number(6, 2)?, self.number(8, 8)?);
        if entry < 16 {
            refuse!(InvalidImage, "the fatbin's header claims {entry} bytes, and has 16");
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
        let elf = |kind, machine| [ELF, &[0; 12], &[kind, 0, machine, 0]].concat();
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
