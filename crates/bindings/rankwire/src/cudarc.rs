//! cudarc's slices and views as buffers. Its kernels start asynchronously from code that knows nothing of ours, so a
//! call first waits for the buffer's stream, which cudarc has made wait for the buffer's other uses.

use crate::{Buffer, BufferMut, Element};
use ::cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice};
use rankwire_engine::{Error, ErrorClass, Result};
use std::ptr::slice_from_raw_parts_mut;

fn settled<T>(stream: &CudaStream, address: u64, len: usize) -> Result<*mut [T]> {
    let failed =
        |error| Error::new(ErrorClass::Buffer, format!("cuStreamSynchronize failed on a buffer's stream: {error}"));
    stream.synchronize().map_err(failed)?;
    Ok(slice_from_raw_parts_mut(address as *mut T, len))
}

macro_rules! readable {
    ($($slice:ty),*) => {$(
        // SAFETY: the memory is borrowed from `self`, and earlier writes have finished.
        unsafe impl<T: Element> Buffer for $slice {
            type Element = T;
            const MAY_BE_ON_GPU: bool = true;

            fn elements(&self) -> Result<*const [T]> {
                let stream = DeviceSlice::stream(self);
                settled(stream, self.device_ptr(stream).0, DeviceSlice::len(self)).map(<*mut _>::cast_const)
            }
        }
    )*};
}

macro_rules! writable {
    ($($slice:ty),*) => {$(
        // SAFETY: the memory is borrowed mutably from `self`, and earlier uses have finished.
        unsafe impl<T: Element> BufferMut for $slice {
            fn elements_mut(&mut self) -> Result<*mut [T]> {
                let (stream, len) = (DeviceSlice::stream(self).clone(), DeviceSlice::len(self));
                let address = self.device_ptr_mut(&stream).0;
                settled(&stream, address, len)
            }
        }
    )*};
}

readable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
writable!(CudaSlice<T>, CudaViewMut<'_, T>);
