//! A shared array that the ranks of a communicator load together.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use bytemuck::Pod;
use rankwire_shared_array::{CollectiveArray, Request};

use crate::lock::{end_job, enter};
use crate::{Communicator, ErrorClass, Placement, Result, SharedArray};

/// A [`SharedArray`] from [`Communicator::share_array`]. Dropping it is collective: it waits for every rank's drop.
pub struct JointArray<'comm, T> {
    parts: ManuallyDrop<(SharedArray<T>, CollectiveArray)>,
    /// The communicator keeps the job running.
    job: PhantomData<&'comm Communicator>,
}

// SAFETY: the joint is touched only in `drop`, under the global lock.
unsafe impl<T: Send> Send for JointArray<'_, T> {}
// SAFETY: a shared reference reaches only the array.
unsafe impl<T: Sync> Sync for JointArray<'_, T> {}

impl Communicator {
    /// Collective: loads `root`'s `data` once, for the GPU that each rank names. Ranks on one GPU share one copy.
    /// The other ranks' `data` is ignored.
    pub fn share_array<T: Pod>(
        &self,
        data: &[T],
        root: usize,
        gpu: u32,
        placement: Placement,
    ) -> Result<JointArray<'_, T>> {
        let (count, element_size, gpus) = (data.len(), size_of::<T>(), &[gpu]);
        let request = self.member(root, ErrorClass::Root).map(|root| Request {
            count,
            element_size,
            placement,
            gpus,
            root: root.0,
        });
        // SAFETY: the slice has that many elements, and the array and its joint are dropped together.
        let (array, joint) = self.collectively("share_array", |call, ranks| unsafe {
            CollectiveArray::load(call, ranks, request, data.as_ptr() as usize)
        })?;
        // SAFETY: the array was loaded with the size of `T`.
        Ok(JointArray { parts: ManuallyDrop::new((unsafe { array.typed() }, joint)), job: PhantomData })
    }
}

impl<T> std::ops::Deref for JointArray<'_, T> {
    type Target = SharedArray<T>;

    fn deref(&self) -> &Self::Target {
        &self.parts.0
    }
}

impl<T> Drop for JointArray<'_, T> {
    fn drop(&mut self) {
        // A rank that panics must end the job, not wait for ranks that may be waiting for it.
        if std::thread::panicking() {
            return;
        }
        // SAFETY: the parts are not used again.
        let (array, joint) = unsafe { ManuallyDrop::take(&mut self.parts) };
        enter("the drop of a shared array", |call| joint.free(call, array.into()))
            .unwrap_or_else(|error| end_job(&error));
    }
}
