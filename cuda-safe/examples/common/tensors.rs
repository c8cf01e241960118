//! Reading a safetensors file.

#![allow(dead_code, reason = "each example uses only some of it")]

use std::path::{Path, PathBuf};

use cuda_safe::dnn::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Tensors {
    path: PathBuf,
    bytes: Vec<u8>,
}

/// Values in row-major order, and `N` dimensions.
pub struct Tensor<const N: usize, T = f32> {
    pub shape: [usize; N],
    pub values: Vec<T>,
}

impl Tensors {
    pub fn read(path: &Path) -> Outcome<Self> {
        let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { path: path.into(), bytes })
    }

    pub fn has(&self, name: &str) -> bool {
        SafeTensors::deserialize(&self.bytes).is_ok_and(|file| file.tensor(name).is_ok())
    }

    /// A tensor of floats.
    pub fn get<const N: usize>(&self, name: &str) -> Outcome<Tensor<N>> {
        self.decode(name, |kind, data| match kind {
            Dtype::F32 => Ok(values(data, f32::from_le_bytes)),
            Dtype::F16 => Ok(values(data, |bytes| f16::from_le_bytes(bytes).into())),
            Dtype::BF16 => Ok(values(data, |bytes| bf16::from_le_bytes(bytes).into())),
            other => Err(format!("it is {other:?}, not F32, F16 or BF16").into()),
        })
    }

    /// The values of a tensor of floats, which must have this shape.
    pub fn shaped<const N: usize>(&self, name: &str, wanted: [usize; N]) -> Outcome<Vec<f32>> {
        match self.get(name)? {
            Tensor { shape, values } if shape == wanted => Ok(values),
            Tensor { shape, .. } => {
                Err(format!("`{name}` in {} is {shape:?}, not {wanted:?}", self.path.display())
                    .into())
            }
        }
    }

    /// A tensor of integers, each of which fits 32 bits.
    pub fn integers<const N: usize>(&self, name: &str) -> Outcome<Tensor<N, i32>> {
        self.decode(name, |kind, data| match kind {
            Dtype::I32 => Ok(values(data, i32::from_le_bytes)),
            Dtype::I64 => values(data, i64::from_le_bytes)
                .into_iter()
                .map(|wide| Ok(wide.try_into()?))
                .collect(),
            other => Err(format!("it is {other:?}, not I32 or I64").into()),
        })
    }

    fn decode<const N: usize, T>(
        &self,
        name: &str,
        values: impl FnOnce(Dtype, &[u8]) -> Outcome<Vec<T>>,
    ) -> Outcome<Tensor<N, T>> {
        let read = || {
            let file = SafeTensors::deserialize(&self.bytes)?;
            let tensor = file.tensor(name)?;
            let (values, shape) = (values(tensor.dtype(), tensor.data())?, tensor.shape());
            match shape.try_into() {
                Ok(shape) if !values.is_empty() => Outcome::Ok(Tensor { shape, values }),
                _ => Err(format!("it is {shape:?}, and needs {N} dimensions, none 0").into()),
            }
        };
        read()
            .map_err(|error| format!("reading `{name}` in {}: {error}", self.path.display()).into())
    }
}

fn values<const BYTES: usize, T>(data: &[u8], decode: impl Fn([u8; BYTES]) -> T) -> Vec<T> {
    data.as_chunks().0.iter().copied().map(decode).collect()
}
