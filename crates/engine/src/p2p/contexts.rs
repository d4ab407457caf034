//! The table of matching spaces.

use super::matching::{Posted, Unmatched};
use super::{Message, RequestId};
use crate::naming::{Closed, Context, ContextId};
use crate::{Engine, Error, ErrorClass, Result};

/// Index and lane. The bits above count reuses, so that a stray message for a freed communicator is dropped.
const POSITION_BITS: u32 = 21;

pub(crate) struct Queues {
    id: ContextId,
    pub posted: Posted<RequestId>,
    pub unmatched: Unmatched<Message>,
}

impl Queues {
    fn new(id: u32) -> Self {
        Self { id: ContextId(id), posted: Posted::default(), unmatched: Unmatched::default() }
    }
}

pub(crate) struct Contexts {
    /// Two for each context: the user lane, then the library lane.
    queues: Vec<Queues>,
    free: Vec<usize>,
    closed: Closed,
}

impl Default for Contexts {
    fn default() -> Self {
        Self { queues: vec![Queues::new(0), Queues::new(1)], free: Vec::new(), closed: Closed::default() }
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
}

impl Engine {
    /// Opens a matching space, which takes messages from now on. The first ones that a fresh engine opens have
    /// the same ids in every process.
    pub fn open_context(&mut self) -> Result<Context> {
        self.reclaim_contexts()?;
        let Contexts { queues, free, closed } = &mut self.p2p.contexts;
        let at = match free.pop() {
            Some(at) => at,
            None if queues.len() < 1 << POSITION_BITS => {
                let at = queues.len();
                queues.extend([at, at + 1].map(|id| Queues::new(id as u32)));
                at
            }
            None => {
                let problem = format!("{} communicators, windows and files are open: free some", queues.len() / 2);
                return Err(Error::new(ErrorClass::NoMem, problem));
            }
        };
        Ok(Context::new(queues[at].id, closed.clone()))
    }

    fn reclaim_contexts(&mut self) -> Result<()> {
        for id in self.p2p.contexts.closed.take() {
            let at = position(id);
            if self.p2p.contexts.queues[at..at + 2].iter().any(|queues| !queues.posted.is_empty()) {
                self.p2p.contexts.closed.borrow_mut().push(id);
                continue;
            }
            for lane in 0..2 {
                let fresh = Queues::new(id.0.wrapping_add(1 << POSITION_BITS) | lane);
                let old = std::mem::replace(&mut self.p2p.contexts.queues[at + lane as usize], fresh);
                old.unmatched.into_messages().try_for_each(|message| self.give_credit(&message))?;
            }
            self.p2p.contexts.free.push(at);
        }
        Ok(())
    }
}
