//! What calls read and write, and how it is lent to the engine.

use crate::Number;
use crate::element::{Element, datatype_of, has_padding};
use rankwire_engine::{self as engine, Engine, Error, ErrorClass, Place, Result};

/// Elements that a call can read: a number, a slice, an array, a vector, or GPU memory.
///
/// Pass one struct as [`std::slice::from_ref`] of it. Both ends of a reduction have one element type:
///
/// ```compile_fail,E0271
/// # let world = rankwire::init().unwrap();
/// world.allreduce(&[1.0_f32], &mut [0_i32], rankwire::Op::Sum);
/// ```
///
/// # Safety
/// The elements that [`elements`](Self::elements) gives stay valid and unchanged while `self` is borrowed.
pub unsafe trait Buffer {
    /// What it holds.
    type Element: Element;

    /// Whether the elements may be in GPU memory. Calls ask the GPU driver about no other buffer.
    const MAY_BE_ON_GPU: bool = false;

    /// The address and number of the elements, once earlier writes to them have finished.
    fn elements(&self) -> Result<*const [Self::Element]>;
}

/// Elements that a call can write. A vector keeps its length.
///
/// One buffer cannot be both ends of a call; use a form such as
/// [`allreduce_in_place`](crate::Communicator::allreduce_in_place):
///
/// ```compile_fail,E0502
/// # let world = rankwire::init().unwrap();
/// let mut values = [1, 2];
/// world.allreduce(&values, &mut values, rankwire::Op::Sum);
/// ```
///
/// # Safety
/// The elements that [`elements_mut`](Self::elements_mut) gives stay valid, and nothing else uses them, while `self`
/// is borrowed.
pub unsafe trait BufferMut: Buffer {
    /// The address and number of the elements, once earlier uses of them have finished.
    fn elements_mut(&mut self) -> Result<*mut [Self::Element]>;
}

/// Implements both traits for a type that holds `T` in host memory, given how to see it as a slice.
macro_rules! host_buffer {
    ([$($generics:tt)*] $owner:ty, $slice:expr, $slice_mut:expr) => {
        // SAFETY: the slice is borrowed from `self`.
        unsafe impl<$($generics)*> Buffer for $owner {
            type Element = T;

            #[inline(always)]
            fn elements(&self) -> Result<*const [T]> {
                Ok(std::ptr::from_ref($slice(self)))
            }
        }

        // SAFETY: the slice is borrowed mutably from `self`.
        unsafe impl<$($generics)*> BufferMut for $owner {
            #[inline(always)]
            fn elements_mut(&mut self) -> Result<*mut [T]> {
                Ok(std::ptr::from_mut($slice_mut(self)))
            }
        }
    };
}

host_buffer!([T: Number] T, std::slice::from_ref, std::slice::from_mut);
host_buffer!([T: Element] [T], std::convert::identity, std::convert::identity);
host_buffer!([T: Element, const N: usize] [T; N], Self::as_slice, Self::as_mut_slice);
host_buffer!([T: Element] Vec<T>, Self::as_slice, Self::as_mut_slice);

/// A buffer on its way to the engine. It is made without the global lock, since the program's code may run then.
pub(crate) struct Loan<T> {
    elements: *const [T],
    may_be_on_gpu: bool,
}

impl<T: Element> Loan<T> {
    #[inline(always)]
    pub fn of<B: Buffer<Element = T> + ?Sized>(buffer: &B) -> Result<Self> {
        Ok(Self { elements: buffer.elements()?, may_be_on_gpu: B::MAY_BE_ON_GPU })
    }

    #[inline(always)]
    pub fn of_mut<B: BufferMut<Element = T> + ?Sized>(buffer: &mut B) -> Result<Self> {
        Ok(Self { elements: buffer.elements_mut()?, may_be_on_gpu: B::MAY_BE_ON_GPU })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Without padding.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        (self.len() * T::DATA_SIZE) as u64
    }

    /// # Safety
    /// The buffer stays borrowed until the operation has finished, mutably if the operation writes it.
    #[inline(always)]
    pub unsafe fn lend(&self, engine: &mut Engine) -> Result<engine::Buffer> {
        let (address, count) = (self.elements.cast::<T>().expose_provenance(), self.len() as u64);
        // SAFETY: the elements stay valid while their buffer is borrowed, and any bits in their runs are a `T`.
        let mut buffer = unsafe {
            if has_padding::<T>() {
                engine::Buffer::new(address, count, &datatype_of::<T>(engine)?)
            } else {
                engine::Buffer::bytes(address, count * size_of::<T>() as u64, Place::Host)
            }
        };
        if self.may_be_on_gpu {
            if !engine.settings().gpu {
                return Err(Error::new(ErrorClass::Buffer, "this is a GPU buffer, but RANKWIRE_GPU is off: unset it"));
            }
            engine.locate(&mut buffer);
        }
        Ok(buffer)
    }
}
