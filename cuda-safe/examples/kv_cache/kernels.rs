//! The kernels, which touch a cache as a model does: one writes the new tokens, and one reads all.
//! Word `i` of a cache is `i * ODD + key`, so a word that is lost, moved or another's shows.

use cuda_safe::PointerTable;
use cuda_safe::prelude::*;

const ODD: u32 = 0x9e37_79b1;

/// For one slot of the batch: the first word that is new in this step, and the sequence's key.
pub type News = [u32; 2];

kernel! {
    /// Writes the new words of each cache.
    // SAFETY: row y of the grid reads news[y], and writes only below the length that slot y has.
    pub unsafe fn append(caches: &mut PointerTable<u32>, news: &[News], slots: u32)
    where caches.len() == slots, news.len() >= slots, news.is_aligned(8);
    launch Launch::new((256, slots), 256);

    /// Reads all of each cache, and adds the number of its right words to `intact[0]`.
    // SAFETY: likewise, but it only reads the caches. Its blocks are whole warps.
    pub unsafe fn attend(caches: &PointerTable<u32>, news: &[News], slots: u32, intact: &mut [u64])
    where caches.len() == slots, news.len() >= slots, news.is_aligned(8), intact.len() >= 1;
    launch Launch::new((256, slots), 256)
}

pub fn load(context: &Context) -> CudaResult<(append, attend)> {
    let module = Module::from_ptx(context, include_str!("kernels.ptx"))?;
    Ok((append::load(&module)?, attend::load(&module)?))
}

/// What the simulator runs in the kernels' place.
pub fn stand_ins() {
    fn word(index: u64, key: u32) -> u32 {
        (index as u32).wrapping_mul(ODD).wrapping_add(key)
    }
    /// The address, the length and the news of each slot.
    fn slots(kernel: &cuda_safe_sim::Kernel) -> Vec<(u64, u64, News)> {
        let count = kernel.arg::<u32>(2) as usize;
        let (table, news) =
            (kernel.read(kernel.arg(0), 2 * count), kernel.read(kernel.arg(1), count));
        (0..count).map(|slot| (table[slot], table[count + slot], news[slot])).collect()
    }
    cuda_safe_sim::register_kernel("append", |kernel| {
        for (cache, len, [start, key]) in slots(kernel) {
            let words: Vec<_> = (start.into()..len).map(|index| word(index, key)).collect();
            kernel.write(cache + 4 * u64::from(start), &words);
        }
    });
    cuda_safe_sim::register_kernel("attend", |kernel| {
        let mut count = kernel.read::<u64>(kernel.arg(3), 1)[0];
        for (cache, len, [_, key]) in slots(kernel) {
            for (got, index) in kernel.read::<u32>(cache, len as usize).into_iter().zip(0..) {
                count += u64::from(got == word(index, key));
            }
        }
        kernel.write(kernel.arg(3), &[count]);
    });
}
