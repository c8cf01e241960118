//! Random operands, and a sheet of results that is judged as a whole, so that one run shows all.

use std::any::type_name;
use std::fmt::Debug;

use cuda_safe::dnn::{BlasElement, DnnHandle, DnnResult, Layout, bf16, f16};
use cuda_safe::prelude::*;

use super::reference::{Tensor, indices};
use crate::harness::*;

/// The tolerance for `f32` when TF32 is asked for.
pub const TF32: f64 = 2e-3;
/// What surrounds each buffer, and fills the gaps of an output.
pub const GUARD: f64 = 12288.0;
const GUARDS: usize = 256;

pub trait Real: BlasElement + Into<f64> {
    /// The most that ‖result − reference‖ / ‖reference‖ may be.
    const TOLERANCE: f64;

    fn round(value: f64) -> Self;
}

macro_rules! reals {
    ($($type:ty: $tolerance:expr, $round:expr;)*) => {$(
        impl Real for $type {
            const TOLERANCE: f64 = $tolerance;

            fn round(value: f64) -> Self {
                $round(value)
            }
        }
    )*};
}

reals! {
    f16: 3e-3, f16::from_f64;
    bf16: 2e-2, bf16::from_f64;
    f32: 5e-5, |value| value as f32;
    f64: 1e-12, f64::from;
}

/// Elements between guards.
pub struct Operand<T: Real> {
    buffer: DeviceBuffer<T>,
    inside: std::ops::Range<usize>,
}

impl<T: Real> Operand<T> {
    pub fn view(&self) -> View<'_, T> {
        self.buffer.slice(self.inside.clone()).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.slice_mut(self.inside.clone()).unwrap()
    }
}

pub struct Sheet {
    pub dnn: DnnHandle,
    /// How many elements each operand is moved off its alignment.
    pub offset: usize,
    /// Whether each operation's input has a NaN.
    with_nan: bool,
    random: fastrand::Rng,
    worst: f64,
    cases: usize,
    failures: Vec<String>,
}

impl Sheet {
    pub fn new() -> Outcome<Self> {
        let mut dnn = DnnHandle::new(&Context::primary(&Device::get(0)?)?)?;
        dnn.set_ptx_cache(cuda_safe::PtxCache::disabled());
        // With new values each run, a product of one term would now and then underflow `f16`.
        let random = fastrand::Rng::with_seed(1);
        Ok(Self {
            dnn,
            offset: 0,
            with_nan: false,
            random,
            worst: 0.0,
            cases: 0,
            failures: Vec::new(),
        })
    }

    /// Values from -1 to 1, which `T` holds exactly.
    pub fn values<T: Real>(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| T::round(self.random.f64() * 2.0 - 1.0).into()).collect()
    }

    /// Runs `check` on plain numbers, and again with NaNs.
    pub fn run(&mut self, check: fn(&mut Self) -> Outcome) -> Outcome {
        [false, true].into_iter().try_for_each(|with_nan| {
            self.with_nan = with_nan;
            check(self)
        })
    }

    /// As [`values`](Self::values), for the operand that may have a NaN.
    pub fn input<T: Real>(&mut self, len: usize) -> Vec<f64> {
        let mut values = self.values::<T>(len);
        if self.with_nan && len > 0 {
            values[self.random.usize(..len)] = f64::NAN;
        }
        values
    }

    pub fn image<T: Real>(&mut self, shape: [usize; 4]) -> Tensor {
        Tensor { shape, values: self.input::<T>(shape.iter().product()) }
    }

    pub fn tensor<T: Real>(&mut self, shape: [usize; 4]) -> Tensor {
        Tensor { shape, values: self.values::<T>(shape.iter().product()) }
    }

    pub fn upload<T: Real>(&self, values: &[f64]) -> Outcome<Operand<T>> {
        let (start, guards) = (GUARDS + self.offset, |count| std::iter::repeat_n(&GUARD, count));
        let all = guards(start).chain(values).chain(guards(GUARDS));
        let host: Vec<_> = all.map(|&value| T::round(value)).collect();
        let buffer = DeviceBuffer::from_slice(self.dnn.stream(), &host)?;
        Ok(Operand { buffer, inside: start..start + values.len() })
    }

    /// An output that shows any element that is not written.
    pub fn poisoned<T: Real>(&self, len: usize) -> Outcome<Operand<T>> {
        self.upload(&vec![f64::NAN; len])
    }

    /// Notes how an operation went. Where `expected` has [`GUARD`] or a NaN, so must the output.
    pub fn note<T: Real>(
        &mut self,
        case: impl Debug,
        (outcome, output): (DnnResult<()>, &Operand<T>),
        expected: &[f64],
        tolerance: f64,
    ) -> Outcome {
        let case = format!("{} at offset {}, {case:?}", type_name::<T>(), self.offset);
        let all = output.buffer.to_vec().map_err(|e| Stop::Failed(format!("{case}: {e}")))?;
        let (mut error, mut norm, mut strays, mut lost) = (0.0, 0.0, 0, 0);
        for (index, got) in all.into_iter().map(T::into).enumerate() {
            match index.checked_sub(output.inside.start).and_then(|index| expected.get(index)) {
                None | Some(&GUARD) => strays += usize::from(got != GUARD),
                Some(wanted) if wanted.is_nan() => lost += usize::from(!got.is_nan()),
                Some(&wanted) if wanted.is_infinite() && got == wanted => {}
                Some(wanted) => {
                    (error, norm) = (error + (got - wanted).powi(2), norm + wanted * wanted)
                }
            }
        }
        let error = (error / norm.max(f64::MIN_POSITIVE)).sqrt();
        (self.cases, self.worst) = (self.cases + 1, self.worst.max(error / tolerance));
        match outcome {
            Err(error) => self.failures.push(format!("{case}: {error}")),
            Ok(()) if strays > 0 => self.failures.push(format!("{case}: {strays} stray writes")),
            Ok(()) if lost > 0 => self.failures.push(format!("{case}: {lost} NaNs lost")),
            Ok(()) if error <= tolerance => {}
            Ok(()) => {
                self.failures.push(format!("{case}: error {error:.1e}, over {tolerance:.0e}"))
            }
        }
        Ok(())
    }

    pub fn judge(self) -> Outcome {
        let Self { cases, worst, failures, .. } = self;
        assert!(cases > 0);
        if failures.is_empty() {
            println!("{cases} cases, the worst at {:.0}% of its tolerance", worst * 100.0);
            return Ok(());
        }
        Err(Stop::Failed(format!("{} of {cases} failed:\n{}", failures.len(), failures.join("\n"))))
    }
}

/// A tensor's values as they lie in memory.
pub fn laid_out(tensor: &Tensor, layout: Layout) -> Vec<f64> {
    let [n, c, h, w] = tensor.shape;
    match layout {
        Layout::Nhwc => indices([n, h, w, c]).map(|[n, h, w, c]| tensor.at([n, c, h, w])).collect(),
        _ => tensor.values.clone(),
    }
}
