//! Bytes that an operation reads or writes: the program's, a window's, or scratch space of ours.
//!
//! Scratch space lives as long as any request that uses it.

use bytemuck::Pod;
use rankwire_engine::{Buffer, CommContext, Engine, Mode, Pattern, Place, Rank, RequestId, Result, Tag};
use std::any::Any;
use std::ops::{Deref, Range};
use std::rc::Rc;

#[derive(Clone)]
pub(crate) struct Data {
    buffer: Buffer,
    scratch: Option<Rc<dyn Any>>,
}

impl From<Buffer> for Data {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self { buffer, scratch: None }
    }
}

impl Deref for Data {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Data {
    pub const EMPTY: Self = Self { buffer: Buffer::EMPTY, scratch: None };

    pub fn owning(mut bytes: Vec<u8>) -> Self {
        // SAFETY: every clone and request keeps the vector, which is reached only through this buffer from now on.
        let buffer = unsafe { Buffer::bytes(bytes.as_mut_ptr() as usize, bytes.len() as u64, Place::Host) };
        Self { buffer, scratch: Some(Rc::new(bytes)) }
    }

    pub fn scratch(len: u64) -> Self {
        Self::owning(vec![0; len as usize])
    }

    /// `None` if `place` is no GPU, or has no room.
    pub fn gpu_scratch(engine: &mut Engine, place: Place, len: u64) -> Option<Self> {
        let scratch = engine.gpus.scratch(place.device()?, len as usize).ok()?;
        // SAFETY: every clone and request keeps the scratch space, which is reached only through this buffer.
        Some(Self { buffer: unsafe { Buffer::bytes(scratch.address(), len, place) }, scratch: Some(Rc::new(scratch)) })
    }

    #[inline]
    pub fn part(&self, range: Range<u64>) -> Self {
        Self { buffer: self.buffer.part(range), scratch: self.scratch.clone() }
    }

    /// The packed bytes of host data.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }

    #[inline]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        assert!(self.is_on_host());
        let len = self.len() as usize;
        bytes.reserve(len);
        // SAFETY: the buffer is on the host, and the room that was just reserved is filled before it counts.
        unsafe {
            self.read(0, bytes.as_mut_ptr().add(bytes.len()), len);
            bytes.set_len(bytes.len() + len);
        }
    }

    /// What the first bytes of host data hold.
    pub fn value<T: Pod>(&self) -> T {
        let mut value = T::zeroed();
        assert!(self.is_on_host() && self.len() >= size_of::<T>() as u64);
        // SAFETY: just checked, and any bytes are a `T`.
        unsafe { self.read(0, (&raw mut value).cast(), size_of::<T>()) };
        value
    }

    /// Starts filling the start of this data. Between host buffers it is done on return.
    #[inline]
    pub fn copy_from(&self, engine: &mut Engine, from: &Self) -> Result<RequestId> {
        engine.after_default_stream([&self.buffer, &from.buffer], None)?;
        let id = engine.copy(self, from)?;
        from.lend(engine, id);
        Ok(self.lend(engine, id))
    }

    pub fn send(&self, engine: &mut Engine, comm_context: &CommContext, to: Rank, tag: Tag) -> Result<RequestId> {
        let id = engine.start_send(
            comm_context.point_to_point().unordered(),
            to,
            tag,
            self.buffer.clone(),
            Mode::Standard,
        )?;
        Ok(self.lend(engine, id))
    }

    pub fn receive(
        &self,
        engine: &mut Engine,
        comm_context: &CommContext,
        from: Option<Rank>,
        tag: Tag,
    ) -> Result<RequestId> {
        let id = engine.start_receive(
            comm_context.point_to_point().unordered(),
            Pattern::new(from, Some(tag)),
            self.buffer.clone(),
        )?;
        Ok(self.lend(engine, id))
    }

    /// Keeps any scratch space until the request has been finished.
    #[inline]
    pub fn lend(&self, engine: &mut Engine, id: RequestId) -> RequestId {
        if let Some(scratch) = self.scratch.as_ref().filter(|_| id != RequestId::DONE) {
            engine.requests.keep_with(id, Box::new(scratch.clone()));
        }
        id
    }
}
