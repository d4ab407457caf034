//! Calls of one step, written straight, since instructions are most of their cost. Each posts and reads exactly what
//! its general form does at that size, so members need not agree on which they use.

use std::ops::Range;

use crate::layout::Step;
use crate::phase::Phase;
use crate::process::{Process, Stop};
use crate::segment::{Room, Segment};

/// Which members give data to which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Barrier,
    Broadcast(usize),
    Allgather,
    Alltoall,
    /// It has no common length, and is never short.
    Alltoallv,
    /// To a root, or to all.
    Reduce(Option<usize>),
    ReduceScatter,
    Scan {
        inclusive: bool,
    },
}

/// The buffers are valid for their blocks. They do not overlap, except that a side of one block may be that block of
/// the other side.
pub struct ShortCall<B, F> {
    pub form: Form,
    pub input: *const u8,
    pub output: *mut u8,
    /// The longest block.
    pub len: usize,
    /// Where a member's block is, in a side that has one for each.
    pub block: B,
    /// Folds so many bytes of some operands into the output.
    pub fold: F,
}

impl Segment {
    /// Whether a call whose longest block has `len` bytes takes one step.
    #[inline(always)]
    pub fn is_short(&self, form: Form, len: usize) -> bool {
        len <= self.short
            && !matches!(form, Form::Alltoallv)
            && (len <= self.tuning.whole_fold || !matches!(form, Form::Reduce(_)))
    }

    /// The length of this member's post, if it makes one.
    #[inline(always)]
    fn short_post(&self, form: Form, len: usize) -> Option<usize> {
        match form {
            Form::Broadcast(root) => (root == self.me).then_some(len),
            Form::Reduce(root) => (root != Some(self.me)).then_some(len),
            Form::Scan { .. } => (self.me + 1 < self.members).then_some(len),
            Form::Alltoall | Form::ReduceScatter => Some(len * (self.members - 1)),
            _ => Some(len),
        }
    }

    /// The members whose data this one uses, which may include itself.
    #[inline(always)]
    fn sources(&self, form: Form) -> Range<usize> {
        match form {
            Form::Broadcast(root) => root..root + 1,
            Form::Reduce(Some(root)) if root != self.me => 0..0,
            Form::Scan { inclusive } => 0..self.me + usize::from(inclusive),
            _ => 0..self.members,
        }
    }
}

impl<P: Process> Phase<'_, P> {
    /// False in a broadcast whose root has another length. This member may then begin the call again.
    ///
    /// # Safety
    /// The call [is short](Segment::is_short), and its buffers are as [`ShortCall`] says.
    pub async unsafe fn short(
        mut self,
        call: ShortCall<impl Fn(usize) -> Range<usize>, impl FnOnce(&[*const u8], usize)>,
    ) -> Result<bool, Stop> {
        let (step, me) = (self.take_steps(1), self.segment.me);
        if let Some(len) = self.segment.short_post(call.form, call.len).filter(|_| !self.segment.has_posted(step)) {
            let room = self.room(step, len).await?;
            // SAFETY: the input is valid, and the room was found for this call.
            unsafe { self.post_short(room, &call) };
        }
        for member in self.segment.sources(call.form).filter(|&member| member != me) {
            if self.segment.label(member, step).is_none() {
                self.label(member, step).await?;
            }
        }
        // SAFETY: the buffers are valid. Every post has come, so nothing waits.
        unsafe { self.collect_short(step, call) }
    }

    /// The same, for a process that never suspends.
    ///
    /// # Safety
    /// As for [`Phase::short`].
    #[inline(always)]
    pub unsafe fn short_blocking(
        mut self,
        call: ShortCall<impl Fn(usize) -> Range<usize>, impl FnOnce(&[*const u8], usize)>,
    ) -> Result<bool, Stop> {
        let step = self.take_steps(1);
        if let Some(len) = self.segment.short_post(call.form, call.len) {
            let room = self.room_blocking(step, len)?;
            // SAFETY: the input is valid, and the room was found for this call.
            unsafe { self.post_short(room, &call) };
        }
        // SAFETY: the buffers are valid.
        unsafe { self.collect_short(step, call) }
    }

    /// The same, if that takes no more waiting than the process's spins, for all posts together. If it returns false,
    /// this member may have posted, and must begin the call again with [`Phase::short`].
    ///
    /// # Safety
    /// As for [`Phase::short`].
    #[inline(always)]
    pub unsafe fn try_short(
        mut self,
        call: ShortCall<impl Fn(usize) -> Range<usize>, impl FnOnce(&[*const u8], usize)>,
    ) -> bool {
        let (step, me, mut looks) = (self.take_steps(1), self.segment.me, self.process.spins());
        if let Some(len) = self.segment.short_post(call.form, call.len) {
            let Ok(room) = self.segment.find_room(step, len, step) else { return false };
            // SAFETY: the input is valid, and the room was found for this call.
            unsafe { self.post_short(room, &call) };
        }
        for member in self.segment.sources(call.form).filter(|&member| member != me) {
            loop {
                match self.segment.label(member, step) {
                    Some(label) if label.signature() == self.segment.signature => break,
                    None if looks > 0 => looks -= 1,
                    _ => return false,
                }
            }
        }
        // SAFETY: the buffers are valid. Every post has come and agrees, so nothing waits or stops.
        unsafe { self.collect_short(step, call) }.is_ok()
    }

    #[inline(always)]
    unsafe fn post_short<F>(&mut self, room: Room, call: &ShortCall<impl Fn(usize) -> Range<usize>, F>) {
        let &ShortCall { form, input, len, ref block, .. } = call;
        // SAFETY: each block is within the input, and no longer than `len`.
        unsafe {
            if matches!(form, Form::Alltoall | Form::ReduceScatter) {
                return self.publish_parts(room, len, |member| (input.add(block(member).start), block(member).len()));
            }
            self.fill(
                &room,
                0,
                input,
                if matches!(form, Form::Allgather) { block(self.segment.me).len() } else { len },
            );
        }
        self.publish(room);
    }

    /// What `member` gives to this one, whose gift to itself is at `own`.
    #[inline(always)]
    fn read_short(
        &mut self,
        member: usize,
        step: Step,
        len: usize,
        pitch: usize,
        own: *const u8,
    ) -> Result<*const u8, Stop> {
        if member == self.segment.me {
            return Ok(own);
        }
        Ok(self.read_blocking(member, step, len)?.wrapping_add(self.segment.place_at(member) * pitch))
    }

    #[inline(always)]
    unsafe fn collect_short(
        mut self,
        step: Step,
        call: ShortCall<impl Fn(usize) -> Range<usize>, impl FnOnce(&[*const u8], usize)>,
    ) -> Result<bool, Stop> {
        let (ShortCall { form, input, output, len, block, fold }, me) = (call, self.segment.me);
        let (pitch, own) = match form {
            Form::Alltoall | Form::ReduceScatter => (len, input.wrapping_add(block(me).start)),
            _ => (0, input),
        };
        let sources = self.segment.sources(form);
        if sources.len() > 2 && len > 0 {
            for member in sources.filter(|&member| member != me) {
                let label = self.label_blocking(member, step)?;
                self.segment.prefetch(member, label, pitch, len);
            }
        }
        match form {
            Form::Broadcast(root) if root == me => {}
            Form::Broadcast(root) => {
                let label = self.label_blocking(root, step)?;
                let Ok(post) = self.open(root, step, label, len) else {
                    return self.check_kind(root, label).map(|_| false);
                };
                // SAFETY: the signature shows that the post has `len` bytes.
                unsafe { self.deliver(post, output, len, 0) };
            }
            Form::Barrier | Form::Allgather | Form::Alltoall | Form::Alltoallv => {
                for member in (me..self.segment.members).chain(0..me) {
                    let (from, to) = (self.read_short(member, step, len, pitch, own)?, block(member));
                    // SAFETY: the block is within the output, and its member has given as much.
                    unsafe { self.deliver(from, output.wrapping_add(to.start), to.len(), 0) };
                }
            }
            Form::Reduce(_) | Form::ReduceScatter | Form::Scan { .. } => {
                let count = self.segment.sources(form).end;
                for member in 0..count {
                    self.segment.operands[member] = self.read_short(member, step, len, pitch, own)?;
                }
                if count > 0 {
                    fold(
                        &self.segment.operands[..count],
                        if matches!(form, Form::ReduceScatter) { block(me).len() } else { len },
                    );
                }
            }
        }
        self.end();
        Ok(true)
    }
}
