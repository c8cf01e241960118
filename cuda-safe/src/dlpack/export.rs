//! Lending our memory to another library.

use std::iter;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cuda_sys::CUdeviceptr;
use cuda_sys::dlpack::{DLDataType, DLDevice, DLDeviceType, DLTensor};

use super::element::{bits_of, name_of};
use super::managed::{Parts, row_major};
use super::{Element, ManagedTensor, is_unnamed};
use crate::error::{CudaResult, refuse};
use crate::memory::{Buffer, BufferMut};
use crate::order::{Access, Op, Resource, Use, refuse_in_capture};
use crate::runtime::when_allowed;
use crate::stream::Stream;

/// A buffer or view on the GPU, described as a tensor to [hand to](Self::hand_to) a consumer.
#[derive(Debug)]
#[must_use]
pub struct Export<'a> {
    used: Use<'a>,
    len: usize,
    element: DLDataType,
    data_type: DLDataType,
    shape: Vec<usize>,
    strides: Option<Vec<usize>>,
}

/// What an exported tensor owns.
struct Loan {
    resource: Arc<dyn Resource>,
    access: Access,
    bytes: (CUdeviceptr, usize),
    /// The consumer's stream, if we can keep it alive.
    consumer: Option<Stream>,
    /// The shape, and then the strides.
    numbers: Vec<i64>,
}

impl<'a> Export<'a> {
    /// One dimension of elements, marked read-only.
    pub fn read<T: Element>(buffer: &'a (impl Buffer<Elem = T> + ?Sized)) -> Self {
        Self::new::<T>(buffer.len(), Use::read(buffer))
    }

    /// One dimension of elements, which the consumer may also write.
    pub fn write<T: Element>(buffer: &'a mut (impl BufferMut<Elem = T> + ?Sized)) -> Self {
        Self::new::<T>(buffer.len(), Use::write(buffer))
    }

    fn new<T: Element>(len: usize, used: Use<'a>) -> Self {
        let element = T::DATA_TYPE;
        Self { used, len, element, data_type: element, shape: vec![len], strides: None }
    }

    /// Its dimensions. With no [`strides`](Self::strides) it is row-major, and has all the elements.
    pub fn shape(self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self }
    }

    /// The elements from one index to the next, for each dimension.
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// Calls the elements another type of their size, such as an 8-bit float for `u8`.
    pub fn data_type(self, data_type: DLDataType) -> Self {
        Self { data_type, ..self }
    }

    /// Makes `consumer` wait, on the device, for the work that it must follow, and gives the tensor.
    ///
    /// The tensor shares the memory, so the buffer may be dropped. Its deleter doesn't wait: it puts
    /// later uses of the memory, and its free, behind the work that is then on `consumer`. A
    /// borrowed stream may be gone by then, and one that is being captured can't be asked. In those
    /// cases the next use, or the next allocation, follows all the work in the context, and is
    /// refused during a [capture](Stream::capture).
    ///
    /// # Safety
    ///
    /// - The consumer's work is on `consumer`, or joined back to it when it calls the deleter. It
    ///   doesn't write what is read-only.
    /// - It calls the deleter on any thread, but not in another library's CUDA callback.
    /// - Until then, other uses of the memory that conflict with the consumer's are ordered with
    ///   them by [`Stream::enqueue`], and the memory is not shrunk, closed or put to sleep. Inside
    ///   `enqueue` or a [host closure](Stream::run_on_host) a deleter takes effect later, as a drop
    ///   does, so the next such use must still be ordered in that way.
    pub unsafe fn hand_to<M: ManagedTensor>(self, consumer: &Stream) -> CudaResult<NonNull<M>> {
        refuse_in_capture("an export")?;
        let Use { resource, access, address, bytes, .. } = self.used;
        if resource.on_host(address).is_some() {
            refuse!(
                NotSupported,
                "pinned memory can't be exported, since no stream would order the consumer's use \
                 of it on the host: copy it to a `DeviceBuffer`"
            );
        }
        let numbers = self.numbers()?;
        let (held, bytes) = (Arc::clone(resource), (address, bytes));
        let lasting = is_lasting(consumer).then(|| consumer.clone());
        let mut loan = Loan { resource: held, access, bytes, consumer: lasting, numbers };
        let (rank, numbers) = (self.shape.len(), loan.numbers.as_mut_ptr());
        let device_id = resource.context().device().ordinal() as i32;
        let tensor = DLTensor {
            data: ptr::without_provenance_mut(if self.shape.contains(&0) {
                0
            } else {
                address as usize
            }),
            device: DLDevice { device_type: DLDeviceType::kDLCUDA, device_id },
            ndim: rank as i32,
            dtype: self.data_type,
            shape: numbers,
            strides: numbers.wrapping_add(rank),
            byte_offset: 0,
        };
        let read_only = access == Access::Read;
        let managed =
            M::join(Parts { tensor, read_only, is_padded: false, deleter: Some(delete::<M>) })?;
        consumer.submit(Op::Plain, iter::once(self.used), |_| Ok(()))?;
        if is_unnamed(consumer) {
            consumer.synchronize()?;
        }
        Ok(NonNull::from(Box::leak(Box::new(Lent { managed, loan }))).cast())
    }

    /// The shape and the strides, if they stay within the elements.
    fn numbers(&self) -> CudaResult<Vec<i64>> {
        let Self { len, shape, .. } = self;
        if bits_of(self.data_type) != bits_of(self.element) {
            let (element, other) = (name_of(self.element), name_of(self.data_type));
            refuse!(InvalidValue, "{element} can't be exported as {other}, which has another size");
        }
        let Some(strides) = self.strides.clone().or_else(|| row_major(shape)) else {
            refuse!(InvalidValue, "the shape {shape:?} has more elements than can be counted");
        };
        if strides.len() != shape.len() {
            refuse!(InvalidValue, "the shape {shape:?} can't have the strides {strides:?}");
        }
        let reach = |(&extent, &stride)| (extent as u128 - 1) * stride as u128;
        let needed = match shape.contains(&0) {
            true => 0,
            false => iter::zip(shape, &strides).map(reach).fold(1, u128::saturating_add),
        };
        if needed > *len as u128 || (self.strides.is_none() && needed < *len as u128) {
            refuse!(
                InvalidValue,
                "the shape {shape:?} with the strides {strides:?} takes {needed} elements, and the \
                 buffer has {len}"
            );
        }
        match shape.iter().chain(&strides).map(|&number| i64::try_from(number)).collect() {
            Ok(numbers) if i32::try_from(shape.len()).is_ok() => Ok(numbers),
            _ => refuse!(InvalidValue, "DLPack can't hold {shape:?} with the strides {strides:?}"),
        }
    }
}

/// Whether the consumer's stream is sure to live as long as this handle does.
fn is_lasting(stream: &Stream) -> bool {
    (stream.queue.is_owned() && !is_unnamed(stream)) || stream.is_legacy()
}

/// The consumer has a pointer to its first field.
#[repr(C)]
struct Lent<M> {
    managed: M,
    loan: Loan,
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: this is the box of `hand_to`, and a deleter is called once.
    let loan = unsafe { Box::from_raw(managed.cast::<Lent<M>>()) }.loan;
    when_allowed(move || {
        let used = Use::new(&loan.resource, loan.access, loan.bytes);
        // A stream that has been given away since may be gone, and one that is captured refuses.
        let stream = loan.consumer.as_ref().filter(|stream| is_lasting(stream));
        let take_back =
            |stream: &Stream| stream.submit(Op::Housekeeping, iter::once(used), |_| Ok(()));
        if stream.is_none_or(|stream| take_back(stream).is_err()) {
            used.note_foreign();
        }
    });
}
