//! The commonest blocking calls, on a warm board and plain host memory, without an [`Operation`](crate::Operation).
//!
//! Each gives `None`, having done nothing, if it does not apply; the caller then uses [`Collectives::run`], which
//! also reports bad arguments. They do on the board exactly what that does, so ranks need not agree on using them.

use rankwire_datatype::{Datatype, Op};
use rankwire_engine::{Buffer, Call, Result};

use super::attachment::{Attachment, Member};
use crate::tuning::{DEVICE_WORK, DIRECT_BLOCK};
use crate::{Collectives, Operator};

/// The address and length of a plain host buffer that is too small to be asked about GPUs.
#[inline(always)]
fn plain(buffer: &Buffer) -> Option<(*mut u8, usize)> {
    let start = buffer.contiguous()?;
    (buffer.is_on_host() && buffer.len() < DEVICE_WORK as u64).then_some((start as *mut u8, buffer.len() as usize))
}

impl Collectives {
    /// Explaining needs the traffic counted, which only the general path does.
    #[inline(always)]
    fn if_warm(
        &self,
        call: &mut Call,
        body: impl FnOnce(&mut Attachment, &mut Call) -> Option<Result<()>>,
    ) -> Option<Result<()>> {
        let mut attachment = self.shared.attachment.take()?;
        let result = if call.settings().explain { None } else { body(&mut attachment, call) };
        // What it replaces is the `None` that was left above.
        std::mem::forget(self.shared.attachment.replace(Some(attachment)));
        result
    }

    #[inline(never)]
    pub fn try_barrier(&self, call: &mut Call) -> Option<Result<()>> {
        self.if_warm(call, |Attachment { board, handoff, .. }, call| {
            Some(board.turn(&mut Member { call, party: &self.party, handoff }).barrier().map_err(Into::into))
        })
    }

    #[inline(never)]
    pub fn try_broadcast(&self, call: &mut Call, root: usize, data: &Buffer) -> Option<Result<()>> {
        let (data, len) = plain(data).filter(|_| root < self.peers())?;
        self.if_warm(call, |Attachment { board, handoff, .. }, call| {
            // SAFETY: a host buffer, and the call blocks.
            let sent =
                unsafe { board.turn(&mut Member { call, party: &self.party, handoff }).broadcast(root, data, len) };
            Some(sent.map(drop).map_err(Into::into))
        })
    }

    /// In place, both buffers are the same.
    #[inline(never)]
    pub fn try_allreduce(
        &self,
        call: &mut Call,
        op: Op,
        datatype: &Datatype,
        input: &Buffer,
        output: &Buffer,
    ) -> Option<Result<()>> {
        let ((input, len), (output, output_len), element) = (plain(input)?, plain(output)?, datatype.element()?);
        self.if_warm(call, |Attachment { board, handoff, last_reducer, .. }, call| {
            let (_, reducer) = match last_reducer {
                Some(last) if last.0 == element && last.1.op() == op => last,
                _ => last_reducer.insert((element, *Operator::predefined(op, datatype).ok()?.reducer()?)),
            };
            (len == output_len && board.is_short_fold(len)).then(|| {
                let member = &mut Member { call, party: &self.party, handoff };
                // SAFETY: host buffers of one short length, and the call blocks.
                Ok(unsafe { board.turn(member).short_allreduce(reducer, input, output, len) }?)
            })
        })
    }

    /// `output` has a block like `input` for each rank.
    #[inline(never)]
    pub fn try_allgather(&self, call: &mut Call, input: &Buffer, output: &Buffer) -> Option<Result<()>> {
        let ((input, len), (output, total)) = (plain(input)?, plain(output)?);
        self.if_warm(call, |Attachment { board, handoff, .. }, call| {
            (total == len * self.peers() && len < DIRECT_BLOCK && board.is_short(len)).then(|| {
                let member = &mut Member { call, party: &self.party, handoff };
                // SAFETY: host buffers of these lengths, and the call blocks.
                Ok(unsafe { board.turn(member).short_allgather(input, output, len) }?)
            })
        })
    }

    /// Both buffers have a block for each rank.
    #[inline(never)]
    pub fn try_alltoall(&self, call: &mut Call, input: &Buffer, output: &Buffer) -> Option<Result<()>> {
        let ((input, total), (output, output_total)) = (plain(input)?, plain(output)?);
        let len = (total as u32 / self.peers() as u32) as usize;
        self.if_warm(call, |Attachment { board, handoff, .. }, call| {
            (total == output_total && len < DIRECT_BLOCK && board.is_short(len)).then(|| {
                let member = &mut Member { call, party: &self.party, handoff };
                // SAFETY: host buffers of these lengths, and the call blocks.
                Ok(unsafe { board.turn(member).short_alltoall(input, output, len) }?)
            })
        })
    }
}
