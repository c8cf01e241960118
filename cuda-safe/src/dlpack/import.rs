//! Using another library's memory.

use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, iter, slice};

use cuda_sys::CUdeviceptr;
use cuda_sys::dlpack::{DLDataType, DLDevice, DLDeviceType, DLTensor};

use super::element::{bits_of, name_of};
use super::managed::{Parts, row_major};
use super::{Element, ManagedTensor};
use crate::context::Context;
use crate::error::{CudaResult, refuse};
use crate::memory::{Span, View, ViewMut};
use crate::order::{Access, Record, Resource, Use, keeper, refuse_in_capture};
use crate::stream::Stream;
use crate::util::Handle;

/// Another library's tensor, whose uses are ordered like a buffer's.
///
/// Dropping it doesn't wait. The producer's deleter is called once the work that uses it has ended
/// and no graph holds it, perhaps on another thread.
pub struct Import {
    resource: Arc<dyn Resource>,
    address: CUdeviceptr,
    data_type: DLDataType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    read_only: bool,
    element_bits: usize,
}

/// Calls the producer's deleter when it is dropped.
struct Deleter(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Import {
    /// Takes over a tensor that is ready once the work now queued on `stream` has run. After an
    /// error it is still the caller's, to delete.
    ///
    /// # Safety
    ///
    /// - `tensor` is valid, and nothing else will delete it. The stream's context can reach its
    ///   memory, as the primary one can. Its deleter may be called from any thread.
    /// - The producer's uses of the memory that conflict with ours are ordered with them by
    ///   [`Stream::enqueue`]. Another import of the same memory counts as the producer.
    pub unsafe fn new<M: ManagedTensor>(stream: &Stream, tensor: NonNull<M>) -> CudaResult<Self> {
        refuse_in_capture("an import")?;
        let (context, managed) = (stream.context(), Handle::new(tensor.as_ptr()));
        // SAFETY: the caller vouches for the tensor.
        let Parts { tensor, read_only, is_padded, deleter } = unsafe { M::split(managed.get()) }?;
        ensure_on(context, tensor.device)?;
        // SAFETY: likewise.
        let (shape, strides) = unsafe { layout(&tensor) }?;
        let Some(address) = (tensor.data.addr() as u64).checked_add(tensor.byte_offset) else {
            refuse!(InvalidValue, "the tensor's offset of {} is too large", tensor.byte_offset);
        };
        let record = Record::ready_after(Record::ALL, &stream.queued_work()?);
        let delete = move || {
            // SAFETY: the tensor is ours from here on, and this runs once.
            deleter.into_iter().for_each(|deleter| unsafe { deleter(managed.get()) });
        };
        let resource = keeper(context, record, Deleter(Some(Box::new(delete))));
        let (data_type, bits) = (tensor.dtype, bits_of(tensor.dtype));
        let element_bits = if is_padded { bits.next_multiple_of(8) } else { bits };
        Ok(Self { resource, address, data_type, shape, strides, read_only, element_bits })
    }

    /// Its dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements from one index to the next, for each dimension.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DLDataType {
        self.data_type
    }

    /// Whether the producer forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Its elements, in the order that they have in memory: a transposed tensor's are not in the
    /// order of its indices. Another type is refused, and so is a tensor with gaps or repeats.
    pub fn view<T: Element>(&self) -> CudaResult<View<'_, T>> {
        let (found, wanted) = (self.data_type, T::DATA_TYPE);
        if (found.code, found.bits, found.lanes) != (wanted.code, wanted.bits, wanted.lanes) {
            refuse!(InvalidValue, "the tensor is of {}, not {}", name_of(found), name_of(wanted));
        }
        self.bytes()?.into_cast()
    }

    /// As [`view`](Self::view), for the bytes of any type, such as `bool`, complex numbers, or floats
    /// of 8 bits or fewer.
    pub fn bytes(&self) -> CudaResult<View<'_, u8>> {
        let Some(len) = self.dense_len() else {
            refuse!(NotSupported, "{self:?} has gaps, repeats or reversals: make it contiguous");
        };
        let bytes = (len as u128 * self.element_bits as u128).div_ceil(8) as usize;
        Ok(View::borrowing(Span::new(&self.resource, self.address, bytes)))
    }

    /// As [`bytes`](Self::bytes), to write.
    pub fn bytes_mut(&mut self) -> CudaResult<ViewMut<'_, u8>> {
        self.ensure_writable().and_then(|()| self.bytes()).map(ViewMut::new)
    }

    /// As [`view`](Self::view), to write.
    pub fn view_mut<T: Element>(&mut self) -> CudaResult<ViewMut<'_, T>> {
        self.ensure_writable().and_then(|()| self.view()).map(ViewMut::new)
    }

    /// Declares that a kernel or a library reads it, whatever its type and strides. The address is
    /// that of its first element.
    pub fn read(&self) -> Use<'_> {
        Use { address: self.address, ..Use::whole(&self.resource, Access::Read) }
    }

    /// As [`read`](Self::read), for work that writes it.
    pub fn write(&mut self) -> CudaResult<Use<'_>> {
        self.ensure_writable().map(|()| Use { access: Access::Write, ..self.read() })
    }

    fn ensure_writable(&self) -> CudaResult<()> {
        if self.read_only {
            refuse!(NotPermitted, "the producer has marked {self:?} read-only");
        }
        Ok(())
    }

    /// The number of its elements, if they fill a run that begins with the first.
    fn dense_len(&self) -> Option<usize> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        let mut axes: Vec<_> =
            iter::zip(&self.strides, &self.shape).filter(|axis| *axis.1 > 1).collect();
        axes.sort();
        axes.into_iter()
            .try_fold(1, |len, (&stride, extent)| (stride == len as isize).then(|| len * extent))
    }
}

fn ensure_on(context: &Context, DLDevice { device_type, device_id }: DLDevice) -> CudaResult<()> {
    let ordinal = context.device().ordinal();
    match device_type {
        // Every GPU reaches managed memory, whose device is always given as 0.
        DLDeviceType::kDLCUDAManaged => Ok(()),
        DLDeviceType::kDLCUDA if device_id == ordinal as i32 => Ok(()),
        DLDeviceType::kDLCUDA => {
            refuse!(
                InvalidDevice,
                "the tensor is on device {device_id}, and the stream on {ordinal}"
            )
        }
        DLDeviceType::kDLCPU | DLDeviceType::kDLCUDAHost => {
            refuse!(InvalidDevice, "the tensor is in the host's memory: move it to the GPU first")
        }
        DLDeviceType(other) => {
            refuse!(InvalidDevice, "the tensor is on DLPack's device type {other}, not on CUDA")
        }
    }
}

/// The shape and strides of a tensor whose size in bytes fits an `isize`.
///
/// # Safety
///
/// Each of the two arrays is null, or has a number for each dimension.
unsafe fn layout(tensor: &DLTensor) -> CudaResult<(Vec<usize>, Vec<isize>)> {
    let numbers = |array: *mut i64| match usize::try_from(tensor.ndim).ok()? {
        0 => Some(&[][..]),
        // SAFETY: the caller vouches for it.
        rank => (!array.is_null()).then(|| unsafe { slice::from_raw_parts(array, rank) }),
    };
    let Some(extents) = numbers(tensor.shape) else {
        refuse!(InvalidValue, "the tensor has {} dimensions, and no shape for them", tensor.ndim);
    };
    let shape: Option<Vec<_>> = extents.iter().map(|&extent| extent.try_into().ok()).collect();
    let in_bytes =
        |shape: &[usize]| row_major(&[shape, &[bits_of(tensor.dtype).div_ceil(8)]].concat());
    let sized = shape.filter(|shape| in_bytes(shape).is_some());
    let Some((compact, shape)) = sized.and_then(|shape| Some((row_major(&shape)?, shape))) else {
        refuse!(InvalidValue, "a tensor can't have the shape {extents:?}");
    };
    let strides = match numbers(tensor.strides) {
        Some(strides) => strides.iter().map(|&stride| stride as isize).collect(),
        None => compact.into_iter().map(|stride| stride as isize).collect(),
    };
    Ok((shape, strides))
}

impl Drop for Deleter {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|delete| delete());
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shape, strides, address, .. } = self;
        write!(
            f,
            "Import({} {shape:?}, strides {strides:?}, at {address:#x})",
            name_of(self.data_type)
        )
    }
}
