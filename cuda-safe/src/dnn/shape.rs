//! The checked arithmetic of dense tensors.

use std::array;

use super::DnnResult;
use super::error::invalid;

/// The libraries' kernels index with 32 bits.
pub(super) const MAX: usize = i32::MAX as usize;

pub(super) const NCHW: [&str; 4] = ["batch", "channels", "height", "width"];

/// The names of an image's axes.
pub(super) fn axes<const AXES: usize>() -> [&'static str; AXES] {
    array::from_fn(|axis| ["depth", "height", "width"][3 - AXES + axis])
}

/// How the elements of images and filters lie in memory, with no gaps. Whichever it is, a shape is
/// written `[batch, channels, height, width]`, and likewise with one axis or three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Each channel is a plane, as in PyTorch by default.
    #[default]
    Nchw,
    /// A pixel's channels are together, which tensor cores need to run at full speed.
    Nhwc,
}

impl Layout {
    /// The steps, in elements, along the dimensions of a shape that has been counted.
    pub(super) fn strides<const RANK: usize>(self, shape: [usize; RANK]) -> [usize; RANK] {
        let mut strides: [usize; RANK] = array::from_fn(|axis| shape[axis + 1..].iter().product());
        if self == Self::Nhwc {
            strides[1] = 1;
            strides[2..].iter_mut().for_each(|stride| *stride *= shape[1]);
        }
        strides
    }
}

/// Refuses a size that is zero, or too large for the libraries.
pub(super) fn positive(name: impl std::fmt::Display, size: usize) -> DnnResult<()> {
    if !(1..=MAX).contains(&size) {
        invalid!("{name} must be from 1 to {MAX}, not {size}");
    }
    Ok(())
}

/// A tensor of an operation, with the names that messages give it and its dimensions.
#[derive(Clone, Copy)]
pub(super) struct Dense<const N: usize>(pub &'static str, pub [&'static str; N], pub [usize; N]);

impl<const N: usize> Dense<N> {
    /// The number of its elements. The dimensions that are not zero must fit, too.
    pub(super) fn count(self) -> DnnResult<usize> {
        let Self(operand, _, sizes) = self;
        match sizes.into_iter().try_fold(1_usize, |count, size| count.checked_mul(size.max(1))) {
            Some(count @ ..=MAX) => Ok(if sizes.contains(&0) { 0 } else { count }),
            _ => invalid!("the {operand} ({}) has over {MAX} elements", self.describe()),
        }
    }

    /// Refuses a buffer of another length.
    pub(super) fn check(self, len: usize) -> DnnResult<()> {
        let count = self.count()?;
        if len != count {
            let (operand, shape) = (self.0, self.describe());
            invalid!("the {operand} ({shape}) has {count} elements, and its buffer {len}");
        }
        Ok(())
    }

    fn describe(self) -> String {
        let dimensions = self.1.iter().zip(self.2).map(|(name, size)| format!("{name} {size}"));
        dimensions.collect::<Vec<_>>().join(", ")
    }
}

/// A window that slides over images, with a number for each of their axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Window<const AXES: usize = 2> {
    pub(super) size: [usize; AXES],
    pub(super) stride: [usize; AXES],
    pub(super) padding: [usize; AXES],
    pub(super) dilation: [usize; AXES],
}

impl<const AXES: usize> Window<AXES> {
    /// As [`slide`](Self::slide), for a window that may not be empty.
    pub(super) fn places(&self, image: [usize; AXES]) -> DnnResult<[usize; AXES]> {
        for (name, size) in axes::<AXES>().into_iter().zip(self.size) {
            positive(format_args!("the window's {name}"), size)?;
        }
        self.slide(image)
    }

    /// How many places it has in an image that has been counted. It must fit one that isn't empty.
    pub(super) fn slide(&self, image: [usize; AXES]) -> DnnResult<[usize; AXES]> {
        let mut places = [0; AXES];
        for (axis, name) in axes::<AXES>().into_iter().enumerate() {
            positive(format_args!("the stride in {name}"), self.stride[axis])?;
            positive(format_args!("the dilation in {name}"), self.dilation[axis])?;
            let padded = self.padding[axis].saturating_mul(2).saturating_add(image[axis]);
            if padded > MAX {
                invalid!("the {name} with its padding must be at most {MAX}, not {padded}");
            }
            let gaps = self.size[axis].checked_sub(1);
            let reach =
                gaps.map_or(0, |gaps| gaps.saturating_mul(self.dilation[axis]).saturating_add(1));
            if reach > padded && image[axis] > 0 {
                invalid!("the window spans {reach} in {name}, and the padded input only {padded}");
            }
            places[axis] = padded.checked_sub(reach).map_or(0, |room| room / self.stride[axis] + 1);
        }
        Ok(places)
    }
}
