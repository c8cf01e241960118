//! The descriptors of cuDNN's graph API, with typed attributes and errors that name them.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use cuda_sys::cudnn::{cudnnBackendAttributeType_t as Kind, *};

use super::{call, log_failure};
use crate::dnn::DnnResult;
use crate::util::Handle;

/// A constant, with its name for messages.
#[derive(Clone, Copy)]
pub(super) struct Named<T>(pub(super) T, pub(super) &'static str);

impl<T> fmt::Display for Named<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.1)
    }
}

macro_rules! kind {
    ($name:ident) => {
        $crate::dnn::cudnn::descriptor::Named(
            cuda_sys::cudnn::cudnnBackendDescriptorType_t::$name,
            stringify!($name),
        )
    };
}

macro_rules! attribute {
    ($name:ident) => {
        $crate::dnn::cudnn::descriptor::Named(
            cuda_sys::cudnn::cudnnBackendAttributeName_t::$name,
            stringify!($name),
        )
    };
}

/// Makes a descriptor, sets its attributes and finalises it, or returns the error.
macro_rules! describe {
    ($cudnn:expr, $kind:ident { $($attribute:ident: $value:expr),* $(,)? }) => {{
        let mut descriptor = Descriptor::new($cudnn, kind!($kind))?;
        $(descriptor.set(attribute!($attribute), &$value)?;)*
        descriptor.finalize()?
    }};
}

pub(super) use {attribute, describe, kind};

type Attribute = Named<cudnnBackendAttributeName_t>;

/// The type of an attribute's elements.
///
/// # Safety
///
/// cuDNN lays an element of `KIND` out as `Self` is.
pub(super) unsafe trait Element: Copy {
    const KIND: Kind;
}

macro_rules! elements {
    ($($type:ty = $kind:ident,)*) => {$(
        // SAFETY: it is the C type that goes with that kind.
        unsafe impl Element for $type {
            const KIND: Kind = Kind::$kind;
        }
    )*};
}

elements! {
    bool = CUDNN_TYPE_BOOLEAN,
    i64 = CUDNN_TYPE_INT64,
    f32 = CUDNN_TYPE_FLOAT,
    f64 = CUDNN_TYPE_DOUBLE,
    *mut c_void = CUDNN_TYPE_VOID_PTR,
    cudnnHandle_t = CUDNN_TYPE_HANDLE,
    cudnnBackendBehaviorNote_t = CUDNN_TYPE_BEHAVIOR_NOTE,
    cudnnDataType_t = CUDNN_TYPE_DATA_TYPE,
    cudnnConvolutionMode_t = CUDNN_TYPE_CONVOLUTION_MODE,
    cudnnPointwiseMode_t = CUDNN_TYPE_POINTWISE_MODE,
    cudnnReduceTensorOp_t = CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
    cudnnResampleMode_t = CUDNN_TYPE_RESAMPLE_MODE,
    cudnnNanPropagation_t = CUDNN_TYPE_NAN_PROPOGATION,
    cudnnPaddingMode_t = CUDNN_TYPE_PADDING_MODE,
    cudnnBackendHeurMode_t = CUDNN_TYPE_HEUR_MODE,
    cudnnBackendNumericalNote_t = CUDNN_TYPE_NUMERICAL_NOTE,
}

/// What an attribute can be set to: one or more elements, or one or more descriptors.
pub(super) trait Value {
    fn set_in(&self, descriptor: &mut Descriptor, attribute: Attribute) -> DnnResult<()>;
}

impl<T: Element> Value for [T] {
    fn set_in(&self, descriptor: &mut Descriptor, attribute: Attribute) -> DnnResult<()> {
        // SAFETY: an `Element` is laid out as its kind is.
        unsafe { descriptor.set_raw(attribute, T::KIND, self) }
    }
}

impl<T: Element> Value for T {
    fn set_in(&self, descriptor: &mut Descriptor, attribute: Attribute) -> DnnResult<()> {
        slice::from_ref(self).set_in(descriptor, attribute)
    }
}

impl Value for [Arc<Descriptor>] {
    fn set_in(&self, descriptor: &mut Descriptor, attribute: Attribute) -> DnnResult<()> {
        descriptor.held.extend_from_slice(self);
        let raw: Vec<_> = self.iter().map(|part| part.as_raw()).collect();
        // SAFETY: they are descriptors, and are held from now on.
        unsafe { descriptor.set_raw(attribute, Kind::CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw) }
    }
}

impl Value for Arc<Descriptor> {
    fn set_in(&self, descriptor: &mut Descriptor, attribute: Attribute) -> DnnResult<()> {
        slice::from_ref(self).set_in(descriptor, attribute)
    }
}

pub(super) struct Descriptor {
    cudnn: &'static Table,
    raw: Handle<c_void>,
    kind: Named<cudnnBackendDescriptorType_t>,
    /// Those that it was made from, which cuDNN doesn't promise to have copied.
    held: Vec<Arc<Descriptor>>,
}

impl Descriptor {
    pub(super) fn new(
        cudnn: &'static Table,
        kind: Named<cudnnBackendDescriptorType_t>,
    ) -> DnnResult<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(cudnn.cudnnBackendCreateDescriptor(kind.0, &mut raw), " of a {kind}") }?;
        Ok(Self { cudnn, raw: Handle::new(raw), kind, held: Vec::new() })
    }

    pub(super) fn as_raw(&self) -> cudnnBackendDescriptor_t {
        self.raw.get()
    }

    pub(super) fn set(
        &mut self,
        attribute: Attribute,
        value: &(impl Value + ?Sized),
    ) -> DnnResult<()> {
        value.set_in(self, attribute)
    }

    pub(super) fn finalize(self) -> DnnResult<Arc<Self>> {
        let Self { cudnn, kind, .. } = self;
        // SAFETY: the descriptor is alive, and so is all that it refers to.
        unsafe { call!(cudnn.cudnnBackendFinalize(self.as_raw()), " of a {kind}") }?;
        Ok(Arc::new(self))
    }

    /// Fills the start of `values`, and gives that part.
    pub(super) fn get<'a, T: Element>(
        &self,
        attribute: Attribute,
        values: &'a mut [T],
    ) -> DnnResult<&'a [T]> {
        // SAFETY: an `Element` is laid out as its kind is.
        let count = unsafe { self.get_raw(attribute, T::KIND, values) }?;
        Ok(&values[..count.min(values.len())])
    }

    /// The descriptors in an attribute, which are of this `kind`: at most `most`, or else all.
    pub(super) fn parts(
        self: &Arc<Self>,
        attribute: Attribute,
        kind: Named<cudnnBackendDescriptorType_t>,
        most: Option<usize>,
    ) -> DnnResult<Vec<Arc<Self>>> {
        // SAFETY: the call fills the descriptors that it is given. With none, it gives a bound.
        let get = |raw: &mut [cudnnBackendDescriptor_t]| unsafe {
            self.get_raw(attribute, Kind::CUDNN_TYPE_BACKEND_DESCRIPTOR, raw)
        };
        let blank = |_| {
            let mut part = Self::new(self.cudnn, kind)?;
            part.held.push(Arc::clone(self));
            Ok(Arc::new(part))
        };
        let most = most.map_or_else(|| get(&mut []), Ok)?;
        let mut parts = (0..most).map(blank).collect::<DnnResult<Vec<_>>>()?;
        parts.truncate(get(&mut parts.iter().map(|part| part.as_raw()).collect::<Vec<_>>())?);
        Ok(parts)
    }

    /// # Safety
    ///
    /// The values are of that kind.
    unsafe fn set_raw<T>(&self, attribute: Attribute, kind: Kind, values: &[T]) -> DnnResult<()> {
        let (cudnn, count, values) = (self.cudnn, values.len() as i64, values.as_ptr().cast());
        // SAFETY: the call reads that many values.
        unsafe {
            call!(
                cudnn.cudnnBackendSetAttribute(self.as_raw(), attribute.0, kind, count, values),
                " of {attribute} in a {}",
                self.kind
            )
        }
    }

    /// # Safety
    ///
    /// The values are of that kind.
    unsafe fn get_raw<T>(
        &self,
        attribute: Attribute,
        kind: Kind,
        values: &mut [T],
    ) -> DnnResult<usize> {
        let (cudnn, raw, most, mut count) = (self.cudnn, self.as_raw(), values.len() as i64, 0);
        let values = if most == 0 { ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: the call writes a count, and at most that many values.
        unsafe {
            call!(
                cudnn.cudnnBackendGetAttribute(raw, attribute.0, kind, most, &mut count, values),
                " of {attribute} in a {}",
                self.kind
            )
        }?;
        Ok(count.max(0) as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let Self { cudnn, kind, .. } = *self;
        // SAFETY: it is ours. What refers to it holds it, and a plan is retired behind its work.
        log_failure(unsafe {
            call!(cudnn.cudnnBackendDestroyDescriptor(self.as_raw()), " of a {kind}")
        });
    }
}
