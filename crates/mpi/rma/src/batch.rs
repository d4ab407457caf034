//! Short operations on one process's host memory, written down so that either end can perform them together.

use crate::data::Data;
use crate::lock::WindowLock;
use crate::wire::Action;
use bytemuck::{Pod, Zeroable};
use rankwire_copy::copy_bytes;
use std::ptr::null_mut;

/// Its operand follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    address: u64,
    len: u32,
    action: [u8; 4],
}

/// An operation on one run, at an address in the target's process.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    pub action: Action,
    pub address: u64,
    pub len: usize,
    pub operand: &'a [u8],
}

impl Operation<'_> {
    pub fn fetched_len(&self) -> usize {
        if self.action.fetches() { self.len } else { 0 }
    }

    /// Performs it on `target`, and moves `fetched` past what it has written there. False if the target is unchanged.
    ///
    /// # Safety
    /// `target` holds `len` bytes, `fetched` has room for `fetched_len`, and an update has the window's lock.
    #[inline]
    pub unsafe fn perform(&self, target: *mut u8, fetched: &mut *mut u8) -> bool {
        let old = if self.action.fetches() { *fetched } else { null_mut() };
        *fetched = fetched.wrapping_add(self.fetched_len());
        // SAFETY: the operand is as long as the action needs, and the caller vouches for the rest.
        unsafe {
            match self.action {
                Action::Update { update, .. } => {
                    return update.apply_to_run(target, self.operand.as_ptr(), old, self.len);
                }
                Action::Get => copy_bytes(target, old, self.len),
                _ => copy_bytes(self.operand.as_ptr(), target, self.len),
            }
        }
        old.is_null()
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    /// If there are updates, the first record gives the address of the target's lock.
    bytes: Vec<u8>,
    has_lock: bool,
    /// Where the fetched bytes go, in order.
    pub results: Vec<Data>,
    pub fetched_len: usize,
    pub operand_len: u64,
    pub count: u32,
}

impl Batch {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// `operand` and `result` are on the host, and empty where the action has none. `lock` is at the target.
    #[inline]
    pub fn push(&mut self, action: Action, address: u64, len: u32, [operand, result]: [&Data; 2], lock: u64) {
        if matches!(action, Action::Update { .. }) && !std::mem::replace(&mut self.has_lock, true) {
            let record = Record { address: lock, len: 0, action: Action::Flush.encode() };
            self.bytes.extend_from_slice(bytemuck::bytes_of(&record));
            if self.count > 0 {
                self.bytes.rotate_right(size_of::<Record>());
            }
        }
        self.bytes.extend_from_slice(bytemuck::bytes_of(&Record { address, len, action: action.encode() }));
        operand.append_to(&mut self.bytes);
        self.results.extend((!result.is_empty()).then(|| result.clone()));
        self.fetched_len += result.len() as usize;
        self.operand_len += operand.len();
        self.count += 1;
    }

    pub fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        operations(&self.bytes).skip(self.has_lock.into())
    }

    /// Gives the first `fetched` bytes to their results.
    pub fn deliver(&self, mut fetched: &[u8]) {
        for result in &self.results {
            let Some(bytes) = fetched.split_off(..result.len() as usize) else { return };
            // SAFETY: a result is on the host, and the program leaves it alone until its operation is complete.
            unsafe { result.write(0, bytes.as_ptr(), bytes.len()) };
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.results.clear();
        (self.has_lock, self.fetched_len, self.operand_len, self.count) = (false, 0, 0, 0);
    }
}

#[inline]
fn operations(mut bytes: &[u8]) -> impl Iterator<Item = Operation<'_>> {
    std::iter::from_fn(move || {
        let Record { address, len, action } = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<Record>())?);
        let action = Action::decode(action);
        let operand = bytes.split_off(..action.operand_len(len.into()) as usize)?;
        Some(Operation { action, address, len: len as usize, operand })
    })
}

/// Performs a batch that a neighbour has offered, unless its lock is busy.
///
/// # Safety
/// The batch's addresses lie in a window of this process, and `fetched` has room for all that it fetches.
pub(crate) unsafe fn perform_offered(batch: &[u8], mut fetched: *mut u8) -> bool {
    let mut operations = operations(batch).peekable();
    let lock = operations.next_if(|first| matches!(first.action, Action::Flush));
    // SAFETY: the caller vouches for the addresses, that of the lock among them.
    unsafe {
        let perform = || operations.for_each(|it| _ = it.perform(it.address as *mut u8, &mut fetched));
        match lock {
            Some(lock) => (*(lock.address as *const WindowLock)).try_atomically(perform),
            None => (perform(), true).1,
        }
    }
}
