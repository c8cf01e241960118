//! Copying on the host with stores that bypass the cache, which saves reading the target first.
//! The C library does that only for copies far larger than a slot.

use std::mem::MaybeUninit;

/// The target may be a new `Vec`'s memory.
type Byte = MaybeUninit<u8>;

/// As `copy_from_slice`.
pub(super) fn copy(to: &mut [Byte], from: &[u8]) {
    // SAFETY: a `u8` is a valid `Byte`, and these are only read.
    to.copy_from_slice(unsafe { &*(std::ptr::from_ref(from) as *const [Byte]) });
}

/// As [`copy`].
#[cfg(target_arch = "x86_64")]
pub(super) fn copy_past_cache(to: &mut [Byte], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// One cache line.
    #[derive(Clone, Copy)]
    #[repr(C, align(64))]
    struct Line(MaybeUninit<[__m128i; 4]>);

    // SAFETY: any bytes are a `Line`.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(lines));
    copy(head, first);
    copy(tail, last);
    // SAFETY: every x86-64 has SSE2, each access is within one line of its slice, and the fence
    // comes before anything else can see the stores.
    unsafe {
        for (line, source) in lines.iter_mut().zip(middle.chunks_exact(size_of::<Line>())) {
            let [a, b, c, d] = source.as_ptr().cast::<[__m128i; 4]>().read_unaligned();
            let line = line.0.as_mut_ptr().cast::<__m128i>();
            _mm_stream_si128(line, a);
            _mm_stream_si128(line.add(1), b);
            _mm_stream_si128(line.add(2), c);
            _mm_stream_si128(line.add(3), d);
        }
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy_past_cache(to: &mut [Byte], from: &[u8]) {
    copy(to, from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_alignment_and_length_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (start, len) in (0..70).flat_map(|start| (0..300).map(move |len| (start, len))) {
            let mut to = vec![super::Byte::new(0); 400];
            super::copy_past_cache(&mut to[start..][..len], &from[start % 7..][..len]);
            // SAFETY: every byte was zero or has been written.
            let to: Vec<_> = to.iter().map(|byte| unsafe { byte.assume_init() }).collect();
            let expected =
                [&[0; 400][..start], &from[start % 7..][..len], &[0; 400][start + len..]];
            assert_eq!(to, expected.concat(), "{len} bytes at {start}");
        }
    }
}
