//! A model's tensors from a file in the page cache, into a buffer each.

use std::io::Write;
use std::iter;
use std::time::Instant;

use anyhow::Result;
use cuda_safe::prelude::*;

use crate::data;
use crate::row::{Bound, OURS, Row, WHOLE, WHOLE_AGAIN};
use crate::trial::{Figures, Trial};

pub const ROWS: &[Row] = &[Row {
    name: "load_weights",
    unit: "ms",
    contenders: &[OURS, WHOLE, WHOLE_AGAIN],
    against: WHOLE,
    bound: Bound::AtMost(2.0),
    run: load,
}];

/// The bytes of each of SmolLM2-135M's 272 tensors, in bf16.
fn tensor_bytes() -> impl Iterator<Item = usize> {
    let (hidden, keys, inner, vocabulary, layers) = (576, 192, 1536, 49152, 30);
    let layer = [1, inner, inner, inner, 1, keys, hidden, hidden, keys];
    let rows = iter::once(vocabulary).chain(iter::repeat_n(layer, layers).flatten()).chain([1]);
    rows.map(move |rows| rows * hidden * 2)
}

fn load(trial: &Trial) -> Result<Figures> {
    let (stream, words) = (Stream::new(trial.context)?, data::random(tensor_bytes().sum()));
    let mut file = tempfile::tempfile()?;
    file.write_all(bytemuck::cast_slice(&words))?;
    let buffer = |bytes| DeviceBuffer::<u32>::alloc(&stream, bytes / size_of::<u32>());
    let mut tensors = tensor_bytes().map(buffer).collect::<CudaResult<Vec<_>>>()?;
    let (mut whole, mut got) = ([buffer(size_of_val(&*words))?], vec![0; words.len()]);

    trial.measure(|who| {
        let buffers = if who == OURS { &mut tensors[..] } else { &mut whole };
        buffers.iter_mut().try_for_each(|buffer| stream.fill(buffer, 0))?;
        stream.synchronize()?;
        let start = Instant::now();
        let targets = buffers.iter_mut().scan(0, |end, buffer| {
            let offset = *end;
            *end += (buffer.len() * size_of::<u32>()) as u64;
            Some((buffer, offset))
        });
        stream.upload_file_ranges(targets, &file, |_, _| ())?;
        let millis = start.elapsed().as_secs_f64() * 1e3;

        let mut at = 0;
        for buffer in buffers {
            stream.copy(&mut got[at..][..buffer.len()], buffer)?;
            at += buffer.len();
        }
        data::check(&got, &words).map(|()| millis)
    })
}
