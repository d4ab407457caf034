//! Blocking point-to-point messages.

use crate::buffer::Loan;
use crate::watch::{Done, envelope};
use crate::{Buffer, BufferMut, Communicator, Element};
use rankwire_engine::{self as engine, Awaited, Error, ErrorClass, Mode, Pattern, Rank, Result, Tag};

/// In place of a rank, for a message from any.
pub const ANY_SOURCE: Option<usize> = None;
/// In place of a tag, for a message with any.
pub const ANY_TAG: Option<u32> = None;

/// What a receive got, or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank.
    pub source: usize,
    /// The message's tag.
    pub tag: u32,
    /// The number of elements in the message.
    pub count: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn of<T: Element>(engine::Status { source, tag, len, .. }: engine::Status) -> Result<Self> {
        let len = len as usize;
        if !len.is_multiple_of(T::DATA_SIZE) {
            return Err(not_whole(len, T::DATA_SIZE, std::any::type_name::<T>()));
        }
        Ok(Self { source: source.0 as usize, tag: tag.0 as u32, count: len.checked_div(T::DATA_SIZE).unwrap_or(0) })
    }

    fn received<T: Element>(&self, comm: &rankwire_comm::Communicator) -> Done {
        let from = envelope(comm, Rank(self.source as u32), Tag(self.tag as i32));
        Done { bytes: (self.count * T::DATA_SIZE) as u64, from, ..Done::default() }
    }
}

#[cold]
fn not_whole(len: usize, size: usize, element: &str) -> Error {
    let problem = format!("a message of {len} bytes is no whole number of {element}, which has {size}");
    Error::new(ErrorClass::Truncate, format!("{problem}: receive the type that was sent"))
}

#[inline(always)]
fn checked(tag: u32) -> Result<Tag> {
    i32::try_from(tag).map(Tag).map_err(|_| too_large(tag))
}

#[cold]
fn too_large(tag: u32) -> Error {
    Error::new(ErrorClass::Tag, format!("tag {tag} is not valid: the tags are 0 to {}", i32::MAX))
}

/// Messages from one rank to another never overtake each other. A tag is a number from 0 to `i32::MAX`.
impl Communicator {
    /// Sends `data`, and returns when it may be changed. A long message waits for its receive.
    #[inline]
    pub fn send<B: Buffer + ?Sized>(&self, data: &B, to: usize, tag: u32) -> Result<()> {
        let ((to, tag), data) = (self.envelope(to, tag)?, Loan::of(data)?);
        self.call(
            "send",
            |call, inside| {
                // SAFETY: the call blocks.
                let data = unsafe { data.lend(call) }?;
                call.send(inside.comm_context().point_to_point(), to, tag, data, Mode::Standard)
            },
            |inside, ()| Done { bytes: data.bytes(), to: envelope(inside, to, tag), ..Done::default() },
        )
    }

    /// Receives a message into the start of `data`. One that does not fit is an error.
    #[inline]
    pub fn receive<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let (pattern, data) = (self.pattern(from.into(), tag.into())?, Loan::of_mut(data)?);
        self.call(
            "receive",
            |call, inside| {
                // SAFETY: the call blocks.
                let data = unsafe { data.lend(call) }?;
                Status::of::<B::Element>(
                    call.receive(inside.comm_context().point_to_point(), pattern, data)?.into_result()?,
                )
            },
            |inside, status| status.received::<B::Element>(inside),
        )
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Element>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let pattern = self.pattern(from.into(), tag.into())?;
        self.call(
            "receive_vec",
            |call, inside| {
                let (comm_context, mut taken) = (inside.comm_context(), None);
                call.wait_until(Awaited::Message(comm_context, pattern), |engine| {
                    taken = engine.take_message(comm_context.point_to_point(), pattern);
                    taken.is_some()
                });
                let message = taken.expect("the wait has ended");
                let status = Status::of::<T>(message.status());
                // SAFETY: any bits are an element.
                let mut data =
                    vec![unsafe { std::mem::zeroed::<T>() }; status.as_ref().map_or(0, |status| status.count)];
                // SAFETY: the call blocks.
                let buffer = unsafe { Loan::of_mut(&mut data)?.lend(call) }?;
                let request =
                    call.receive_message(message, buffer, comm_context.owner.get(), comm_context.gpu_order.get())?;
                let received = call.wait(request).into_result();
                Ok((data, status.and_then(|status| received.map(|_| status))?))
            },
            |inside, (_, status)| status.received::<T>(inside),
        )
    }

    /// Sends and receives at once, with one tag, so that ranks in a ring cannot wait for each other.
    #[inline]
    pub fn send_receive<S: Buffer + ?Sized, R: BufferMut + ?Sized>(
        &self,
        outgoing: &S,
        to: usize,
        incoming: &mut R,
        from: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Status> {
        let (pattern, (to, tag)) = (self.pattern(from.into(), Some(tag))?, self.envelope(to, tag)?);
        let (outgoing, incoming) = (Loan::of(outgoing)?, Loan::of_mut(incoming)?);
        self.call(
            "send_receive",
            |call, inside| {
                // SAFETY: the call blocks.
                let (outgoing, incoming) = unsafe { (outgoing.lend(call)?, incoming.lend(call)?) };
                let completion = call.exchange(
                    inside.comm_context().point_to_point(),
                    Some((to, tag, outgoing)),
                    Some((pattern, incoming)),
                )?;
                Status::of::<R::Element>(completion.into_result()?)
            },
            |inside, status| Done {
                bytes: outgoing.bytes(),
                to: envelope(inside, to, tag),
                ..status.received::<R::Element>(inside)
            },
        )
    }

    /// Describes the message of `T` that a receive would get now, if there is one. It neither waits nor takes it.
    pub fn probe<T: Element>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        let pattern = self.pattern(from.into(), tag.into())?;
        self.call(
            "probe",
            |call, inside| {
                call.poll();
                call.probe(inside.comm_context().point_to_point(), pattern).map(Status::of::<T>).transpose()
            },
            |_, found| Done { found_nothing: found.is_none(), ..Done::default() },
        )
    }

    #[inline(always)]
    pub(crate) fn envelope(&self, to: usize, tag: u32) -> Result<(Rank, Tag)> {
        Ok((self.member(to, ErrorClass::Rank)?, checked(tag)?))
    }

    #[inline(always)]
    pub(crate) fn pattern(&self, from: Option<usize>, tag: Option<u32>) -> Result<Pattern> {
        let source = from.map(|rank| self.member(rank, ErrorClass::Rank)).transpose()?;
        Ok(Pattern::new(source, tag.map(checked).transpose()?))
    }
}
