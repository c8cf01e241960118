//! Tensors in safetensors files.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context as _, Result, bail, ensure};
use cuda_safe::dnn::{CastElement, DnnHandle, Scaling, bf16, f16};
use cuda_safe::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use crate::{Files, Wanted};

/// A model's safetensors files.
pub struct Shards(Vec<Shard>);

struct Shard {
    file: File,
    tensors: Metadata,
    /// Where the tensors' bytes start.
    start: u64,
}

impl Shards {
    /// Downloads the files that aren't here yet, and reads their headers.
    pub fn open(files: &Files) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let names: BTreeSet<_> = match files.has("model.safetensors.index.json") {
            true => files
                .json::<Index>("model.safetensors.index.json")?
                .weight_map
                .into_values()
                .collect(),
            false => ["model.safetensors".into()].into(),
        };
        let open = |name: &String| {
            Shard::new(File::open(files.path(name)?)?).with_context(|| format!("reading `{name}`"))
        };
        names.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Uploads a part of a tensor, as `bf16`.
    pub fn read(
        &self,
        dnn: &mut DnnHandle,
        Wanted { mut to, name, shape, first }: Wanted,
    ) -> Result<()> {
        let found = self.0.iter().find_map(|shard| Some((shard, shard.tensors.info(name)?)));
        let (shard, info) = found.with_context(|| format!("the model has no tensor `{name}`"))?;
        ensure!(
            info.shape == shape,
            "`{name}` is {:?}, and `config.json` makes it {shape:?}",
            info.shape
        );
        let offset = shard.start + (info.data_offsets.0 + first * info.dtype.bitsize() / 8) as u64;
        let loaded = match info.dtype {
            Dtype::BF16 => dnn
                .stream()
                .upload_file(&mut to, &shard.file, offset, |_, _| ())
                .map_err(Into::into),
            Dtype::F16 => convert::<f16>(dnn, to, &shard.file, offset),
            Dtype::F32 => convert::<f32>(dnn, to, &shard.file, offset),
            other => bail!("`{name}` is {other:?}, not BF16, F16 or F32"),
        };
        loaded.with_context(|| format!("loading `{name}`"))
    }
}

impl Shard {
    fn new(mut file: File) -> Result<Self> {
        let mut size = [0; 8];
        file.read_exact(&mut size)?;
        let size = u64::from_le_bytes(size);
        ensure!(size < file.metadata()?.len(), "it is cut short, or is a pointer of Git LFS");
        let tensors = serde_json::from_reader(BufReader::new((&file).take(size)))?;
        Ok(Self { file, tensors, start: 8 + size })
    }
}

fn convert<T: CastElement>(
    dnn: &mut DnnHandle,
    mut to: ViewMut<bf16>,
    file: &File,
    offset: u64,
) -> Result<()> {
    let mut stored = DeviceBuffer::<T>::alloc(dnn.stream(), to.len())?;
    dnn.stream().upload_file(&mut stored, file, offset, |_, _| ())?;
    Ok(dnn.cast(&mut to, &stored, Scaling::none())?)
}
