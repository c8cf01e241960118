//! A workaround for drivers that encode small tensors wrongly for Blackwell.
//!
//! If a tensor has gaps or overlaps and is in less than 128 KiB of memory, copies through its map
//! fault now and then. NVIDIA's remedy, in the release notes of driver 595.71.05, is to clear bit 85.

use cuda_sys::CUtensorMap;

use crate::device::SmVersion;

/// Clears the bit for every tensor that spans so little, as CUTLASS and Triton do: what lies after
/// the tensor may not be mapped. It goes by the GPU alone, since no driver is known to be right.
pub(super) fn mend(map: &mut CUtensorMap, gpu: SmVersion, span_bytes: usize) {
    // On another architecture the bit may mean something else.
    let is_blackwell = matches!((gpu.major, gpu.minor), (10, 0..=3) | (11, 0) | (12, 0..=1));
    if is_blackwell && span_bytes < 128 << 10 {
        map.opaque[85 / 64] &= !(1 << (85 % 64));
    }
}
