//! The steps that are fused onto the end of a product or a convolution.

use super::{Activation, BlasElement};
use crate::memory::{Buffer, View};

/// What is done to each result before it is stored: `activation(result + residual + bias)`.
///
/// ```
/// # use cuda_safe::{DeviceBuffer, dnn::{Activation, Epilogue}};
/// # fn block(bias: &DeviceBuffer<f32>, shortcut: &DeviceBuffer<f32>) {
/// let epilogue = Epilogue::new().bias(bias).residual(shortcut).activation(Activation::Relu);
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Epilogue<'a, T> {
    pub(super) bias: Option<View<'a, T>>,
    pub(super) residual: Option<View<'a, T>>,
    pub(super) activation: Option<Activation>,
}

impl<'a, T: BlasElement> Epilogue<'a, T> {
    /// Nothing is done.
    pub fn new() -> Self {
        Self { bias: None, residual: None, activation: None }
    }

    /// Adds a value for each output channel of a convolution, each column of a row-major product,
    /// or each row of a column-major one.
    pub fn bias(self, bias: &'a impl Buffer<Elem = T>) -> Self {
        Self { bias: Some(bias.as_view()), ..self }
    }

    /// Adds elements that are laid out as the output is.
    pub fn residual(self, residual: &'a impl Buffer<Elem = T>) -> Self {
        Self { residual: Some(residual.as_view()), ..self }
    }

    /// Ends with this function. A convolution takes only [`Activation::Relu`]. In a product, all but
    /// [`Activation::GeluTanh`] cost a second pass over the output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }
}

impl<T: BlasElement> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}
