//! GPU memory as a buffer. The host never makes a reference to the elements themselves.

use crate::{Buffer, BufferMut, Element};
use rankwire_engine::{Error, ErrorClass, Result};
use rankwire_gpu::driver::Stream;
use rankwire_settings::Settings;
use rankwire_shared_array::device::{self, Device, Memory};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut, RangeBounds};
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use std::sync::Arc;

/// Elements in CUDA or ROCm memory, borrowed like a slice. A range such as `&slice[2..5]` gives a part of it.
///
/// Calls come after the default stream's work; finish other streams' kernels first. When a call has completed,
/// its data is there for any stream. The host cannot read an element:
///
/// ```compile_fail,E0277
/// fn first(values: &rankwire::DeviceSlice<f32>) -> f32 {
///     values[0]
/// }
/// ```
#[repr(C)]
pub struct DeviceSlice<T> {
    element: PhantomData<T>,
    /// A reference to this has the address and the length, and points at no bytes.
    places: [()],
}

impl<T: Element> DeviceSlice<T> {
    /// Borrows GPU memory that another library has allocated.
    ///
    /// # Safety
    /// `first` is not null. For `'a`, the `len` elements there stay allocated, and nothing writes them while a call
    /// reads them.
    pub unsafe fn from_raw_parts<'a>(first: *const T, len: usize) -> &'a Self {
        // SAFETY: a slice of `()` is valid at any address but null.
        unsafe { &*(slice_from_raw_parts(first.cast::<()>(), len) as *const Self) }
    }

    /// As [`from_raw_parts`](Self::from_raw_parts), for calls to write.
    ///
    /// # Safety
    /// `first` is not null. For `'a`, the `len` elements there stay allocated, and nothing else uses them while a call
    /// does.
    pub unsafe fn from_raw_parts_mut<'a>(first: *mut T, len: usize) -> &'a mut Self {
        // SAFETY: a slice of `()` is valid at any address but null.
        unsafe { &mut *(slice_from_raw_parts_mut(first.cast::<()>(), len) as *mut Self) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The first element's address on the GPU, for a kernel to read.
    pub fn as_ptr(&self) -> *const T {
        self.places.as_ptr().cast()
    }

    /// The first element's address on the GPU, for a kernel to write.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.places.as_mut_ptr().cast()
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Panics
    /// If `middle` is past the end.
    pub fn split_at_mut(&mut self, middle: usize) -> (&mut Self, &mut Self) {
        let ((rest, len), first) = (self.part(middle..), self.as_mut_ptr());
        // SAFETY: the two parts are disjoint, and are borrowed from `self`.
        unsafe { (Self::from_raw_parts_mut(first, middle), Self::from_raw_parts_mut(rest, len)) }
    }

    /// Panics as a slice does if the range is not inside.
    fn part(&self, range: impl RangeBounds<usize>) -> (*mut T, usize) {
        let (start, end) = (range.start_bound().cloned(), range.end_bound().cloned());
        let skipped = self.len() - self.places[(start, std::ops::Bound::Unbounded)].len();
        (self.as_ptr().wrapping_add(skipped).cast_mut(), self.places[(start, end)].len())
    }
}

impl<T: Element, R: RangeBounds<usize>> Index<R> for DeviceSlice<T> {
    type Output = Self;

    fn index(&self, range: R) -> &Self {
        let (first, len) = self.part(range);
        // SAFETY: the part is borrowed from `self`.
        unsafe { Self::from_raw_parts(first, len) }
    }
}

impl<T: Element, R: RangeBounds<usize>> IndexMut<R> for DeviceSlice<T> {
    fn index_mut(&mut self, range: R) -> &mut Self {
        let (first, len) = self.part(range);
        // SAFETY: the part is borrowed mutably from `self`.
        unsafe { Self::from_raw_parts_mut(first, len) }
    }
}

/// Elements that this value owns on a CUDA or ROCm GPU. It dereferences to a [`DeviceSlice`], and needs no job.
pub struct DeviceBuffer<T> {
    gpu: Arc<Device>,
    memory: Memory,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> DeviceBuffer<T> {
    /// Copies `data` to the GPU with this CUDA or HIP device number. With no GPU at all, the error's class is
    /// [`ErrorClass::UnsupportedOperation`].
    pub fn from_slice(gpu: u32, data: &[T]) -> Result<Self> {
        let driver = device::driver(&Settings::from_env()?)?;
        if gpu >= driver.device_count() {
            let message = format!("there is no GPU {gpu}: this process sees GPUs 0 to {}", driver.device_count() - 1);
            return Err(Error::new(ErrorClass::Arg, message));
        }
        let gpu = Device::open(driver, gpu)?;
        let memory = gpu.allocate(size_of_val(data).max(1))?;
        // SAFETY: the memory is new, and as large as the slice.
        unsafe { gpu.copy(memory.address(), data.as_ptr().expose_provenance(), size_of_val(data)) }?;
        Ok(Self { gpu, memory, len: data.len(), element: PhantomData })
    }

    /// Copies the elements to the host, after the work in the default stream, as `cudaMemcpy` does.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.gpu.driver().synchronize(Stream::default_of(self.gpu.context()))?;
        let mut data = Vec::<T>::with_capacity(self.len);
        // SAFETY: the vector has room for the elements, which are borrowed, and the copy has finished on return.
        unsafe {
            self.gpu.copy(data.as_mut_ptr().expose_provenance(), self.memory.address(), self.len * size_of::<T>())?;
            data.set_len(self.len);
        }
        Ok(data)
    }
}

impl<T: Element> Deref for DeviceBuffer<T> {
    type Target = DeviceSlice<T>;

    fn deref(&self) -> &DeviceSlice<T> {
        // SAFETY: the memory holds that many elements, and is borrowed from `self`.
        unsafe { DeviceSlice::from_raw_parts(self.memory.address() as *const T, self.len) }
    }
}

impl<T: Element> DerefMut for DeviceBuffer<T> {
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        // SAFETY: the memory holds that many elements, and is borrowed mutably from `self`.
        unsafe { DeviceSlice::from_raw_parts_mut(self.memory.address() as *mut T, self.len) }
    }
}

macro_rules! device_buffers {
    ($($owner:ident),*) => {$(
        // SAFETY: the elements are borrowed from `self`.
        unsafe impl<T: Element> Buffer for $owner<T> {
            type Element = T;
            const MAY_BE_ON_GPU: bool = true;

            fn elements(&self) -> Result<*const [T]> {
                Ok(slice_from_raw_parts(self.as_ptr(), self.len()))
            }
        }

        // SAFETY: the elements are borrowed mutably from `self`.
        unsafe impl<T: Element> BufferMut for $owner<T> {
            fn elements_mut(&mut self) -> Result<*mut [T]> {
                Ok(slice_from_raw_parts_mut(self.as_mut_ptr(), self.len()))
            }
        }
    )*};
}

device_buffers!(DeviceSlice, DeviceBuffer);
