//! The table of matching contexts.

use super::matching::{Posted, Unexpected};
use super::message::Message;
use crate::error::{Error, ErrorClass, Result};
use crate::naming::{Closed, Context, ContextId, RequestId};
use std::collections::VecDeque;

/// The index and the collective bit. The bits above count reuses, so that a stray message for a freed communicator is dropped.
const POSITION_BITS: u32 = 21;

pub(crate) struct Queues {
    id: ContextId,
    pub posted: Posted<RequestId>,
    pub unexpected: Unexpected<Message>,
}

impl Queues {
    fn new(id: u32) -> Self {
        Self { id: ContextId(id), posted: Posted::default(), unexpected: Unexpected::default() }
    }
}

pub(crate) struct Contexts {
    /// Two for each communicator: the point-to-point context, then the collective context.
    queues: Vec<Queues>,
    free: Vec<usize>,
    closed: Closed,
    /// Closed, but with receives still posted when last looked at.
    lingering: VecDeque<ContextId>,
}

impl Default for Contexts {
    fn default() -> Self {
        Self {
            queues: vec![Queues::new(0), Queues::new(1)],
            free: Vec::new(),
            closed: Closed::default(),
            lingering: VecDeque::new(),
        }
    }
}

fn position(id: ContextId) -> usize {
    (id.0 & ((1 << POSITION_BITS) - 1)) as usize
}

impl Contexts {
    /// For a context that this process holds open.
    #[inline(always)]
    pub fn own(&mut self, id: ContextId) -> &mut Queues {
        &mut self.queues[position(id)]
    }

    /// For a context that a packet names.
    #[inline(always)]
    pub fn named(&mut self, id: ContextId) -> Option<&mut Queues> {
        self.queues.get_mut(position(id)).filter(|queues| queues.id == id)
    }

    pub fn open(&mut self) -> Result<Context> {
        let at = match self.free.pop() {
            Some(at) => at,
            // The last position is that of `ContextId::BODIES`.
            None if self.queues.len() + 2 < 1 << POSITION_BITS => {
                let at = self.queues.len();
                self.queues.extend([at, at + 1].map(|id| Queues::new(id as u32)));
                at
            }
            None => {
                let problem = format!("{} communicators, windows and files are open: free some", self.queues.len() / 2);
                return Err(Error::new(ErrorClass::NoMem, problem));
            }
        };
        Ok(Context::new(self.queues[at].id, self.closed.clone()))
    }

    /// Frees closed contexts, and gives the messages that were left in them. It looks at two lingering ones each time,
    /// which is more than each opening adds.
    pub fn reclaim(&mut self) -> Vec<Message> {
        let (mut ids, mut left) = (self.closed.take(), Vec::new());
        ids.extend(self.lingering.drain(..self.lingering.len().min(2)));
        for id in ids {
            let pair = &mut self.queues[position(id)..][..2];
            if pair.iter().any(|queues| !queues.posted.is_empty()) {
                self.lingering.push_back(id);
                continue;
            }
            for (bit, queues) in (0..).zip(pair) {
                let fresh = Queues::new(id.0.wrapping_add(1 << POSITION_BITS) | bit);
                left.extend(std::mem::replace(queues, fresh).unexpected.into_messages());
            }
            self.free.push(position(id));
        }
        left
    }
}
