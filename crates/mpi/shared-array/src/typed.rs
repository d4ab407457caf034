//! The typed array of the Rust API, and loading one without an MPI job.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use rankwire_engine::Result;

use crate::array::{Array, Reader};
use crate::{Placement, inventory::Request, load::load, participants::Participants};

impl Array {
    /// Loads an array for `gpus` of this process, or for all of them if that is empty.
    ///
    /// # Safety
    /// `source` is the address of `count * element_size` bytes, on the host or on a GPU.
    pub unsafe fn load(
        source: usize,
        count: usize,
        element_size: usize,
        placement: Placement,
        gpus: &[u32],
    ) -> Result<Self> {
        let request = Request { count, element_size, placement, gpus, root: 0 };
        // SAFETY: `source` holds the whole array. A process that is alone has no node memory.
        Ok(unsafe { load(&mut Participants::Alone, Ok(request), source) }?.0)
    }

    /// # Safety
    /// The array was loaded with the size of `T` as its element size.
    pub unsafe fn typed<T: Pod>(self) -> SharedArray<T> {
        SharedArray { array: self, element: PhantomData }
    }
}

/// A read-only array that was loaded once and that each of several GPUs can read until it is dropped.
///
/// It needs no MPI job. Share it by reference among threads, one for each GPU.
///
/// ```no_run
/// # use rankwire_shared_array::{Placement, SharedArray};
/// let table = SharedArray::new(&[1.5_f32; 1000], Placement::Auto)?;
/// std::thread::scope(|threads| {
///     for view in table.views() {
///         threads.spawn(move || println!("kernels on GPU {} read {:p}", view.gpu(), view.as_ptr()));
///     }
/// });
/// # Ok::<(), rankwire_engine::Error>(())
/// ```
pub struct SharedArray<T> {
    array: Array,
    element: PhantomData<T>,
}

#[doc(hidden)]
impl<T> From<SharedArray<T>> for Array {
    fn from(typed: SharedArray<T>) -> Self {
        typed.array
    }
}

impl<T: Pod> SharedArray<T> {
    /// Loads `data` for every GPU that this process sees.
    pub fn new(data: &[T], placement: Placement) -> Result<Self> {
        Self::on_gpus(data, placement, &[])
    }

    /// Loads `data` for the GPUs with these CUDA or HIP device numbers; an empty list stands for all.
    pub fn on_gpus(data: &[T], placement: Placement, gpus: &[u32]) -> Result<Self> {
        // SAFETY: the slice has that many bytes.
        unsafe { Ok(Array::load(data.as_ptr() as usize, data.len(), size_of::<T>(), placement, gpus)?.typed()) }
    }

    /// What `gpu` reads. It is an error if the array was not loaded for that GPU.
    pub fn view(&self, gpu: u32) -> Result<View<'_, T>> {
        Ok(View { reader: self.array.reader(gpu)?, element: PhantomData })
    }

    /// What each of this process's GPUs reads.
    pub fn views(&self) -> impl ExactSizeIterator<Item = View<'_, T>> {
        self.array.readers.iter().map(|reader| View { reader, element: PhantomData })
    }

    /// The number of elements in the whole array.
    pub fn len(&self) -> usize {
        self.array.count
    }

    /// Whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The placement in use, which is never [`Auto`](Placement::Auto).
    pub fn placement(&self) -> Placement {
        self.array.placement
    }

    /// Why the array has that placement, for people to read.
    pub fn reason(&self) -> &str {
        &self.array.reason
    }
}

/// The elements of a [`SharedArray`] that one GPU reads.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    reader: &'a Reader,
    element: PhantomData<T>,
}

impl<T: Pod> View<'_, T> {
    /// The GPU's CUDA or HIP device number.
    pub fn gpu(&self) -> u32 {
        self.reader.device.ordinal()
    }

    /// The first element of [`range`](Self::range), for kernels on this GPU. They must finish before the array drops.
    pub fn as_ptr(&self) -> *const T {
        self.reader.address as *const T
    }

    /// Which elements these are: all of them, unless the array is sharded.
    pub fn range(&self) -> Range<usize> {
        self.reader.elements.clone()
    }

    /// Copies the elements back to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); self.range().len()];
        // SAFETY: the array, which is borrowed, holds that many elements at this address, and nothing writes them.
        unsafe {
            self.reader.device.copy(elements.as_mut_ptr() as usize, self.reader.address, size_of_val(&*elements))
        }?;
        Ok(elements)
    }
}
