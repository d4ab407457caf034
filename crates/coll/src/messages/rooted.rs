//! Blocking gathers and scatters without an [`Operation`](crate::Operation) or a plan, which would cost more than a
//! small one's messages. They send exactly what the direct plans do, so ranks need not agree on using them.

use rankwire_engine::{Attempt, Buffer, Call, Engine, Mode, Pattern, RequestId, Result};

use crate::collectives::unequal_blocks;
use crate::tuning::AWAITED_BLOCK;
use crate::{Blocks, Collectives};

/// What a root has started. A failure does not stop the rest, so that the other ranks are not left waiting.
struct Started {
    requests: Vec<RequestId>,
    result: Result<()>,
}

impl Started {
    const NOTHING: Self = Self { requests: Vec::new(), result: Ok(()) };

    #[inline(always)]
    fn add(&mut self, started: Result<RequestId>) {
        match started {
            Ok(RequestId::DONE) => {}
            Ok(request) => self.requests.push(request),
            Err(error) => self.result = Err(error),
        }
    }

    #[inline(always)]
    fn wait(self, call: &mut Call) -> Result<()> {
        if self.requests.is_empty() {
            return self.result;
        }
        call.wait_for_all(&self.requests)?;
        self.requests
            .into_iter()
            .fold(self.result, |result, request| result.and(call.finish(request).into_result().map(drop)))
    }
}

impl Collectives {
    /// Whether the functions below may stand for a gather or a scatter. `equal` is false for the `v` forms.
    #[inline(always)]
    pub fn goes_direct(&self, engine: &Engine, equal: bool) -> bool {
        !self.is_inter() && (!equal || self.party.nodes(engine).count() == 1)
    }

    #[inline(always)]
    pub fn send_to_root(&self, call: &mut Call, root: usize, block: Buffer) -> Result<()> {
        let (route, tag) = (self.channel().library(), self.next_blocking_tag());
        if block.is_empty() { Ok(()) } else { call.send(route, self.party.rank(root), tag, block, Mode::Standard) }
    }

    #[inline(always)]
    pub fn receive_from_root(&self, call: &mut Call, root: usize, block: Buffer) -> Result<()> {
        let pattern = Pattern::exactly(self.party.rank(root), self.next_blocking_tag());
        if block.is_empty() {
            Ok(())
        } else {
            call.receive(self.channel().library(), pattern, block)?.into_result().map(drop)
        }
    }

    /// `own` is `None` in place.
    pub fn scatter_as_root(&self, call: &mut Call, blocks: &Blocks, own: Option<&Buffer>) -> Result<()> {
        self.scatter_each(call, |member| blocks.block(member), own)
    }

    /// As `scatter_as_root`, given each member's block.
    #[inline(always)]
    pub fn scatter_each(
        &self,
        call: &mut Call,
        block_of: impl Fn(usize) -> Buffer,
        own: Option<&Buffer>,
    ) -> Result<()> {
        let (route, tag, mut started) = (self.channel().library(), self.next_blocking_tag(), Started::NOTHING);
        for member in 0..self.peers() {
            let block = block_of(member);
            if member != self.me() && !block.is_empty() {
                started.add(call.start_send(route, self.party.rank(member), tag, block, Mode::Standard));
            }
        }
        if let Some(own) = own {
            // A copy on the host holds the root up, so it should come while the others have their blocks to read.
            if own.is_on_host() && !started.requests.is_empty() {
                call.progress_while_moving(|engine| started.requests.iter().all(|&id| engine.is_complete(id)))?;
            }
            started.add(self.copy_own(call, own, &block_of(self.me())));
        }
        started.wait(call)
    }

    /// `own` is `None` in place.
    pub fn gather_as_root(&self, call: &mut Call, blocks: &Blocks, own: Option<&Buffer>) -> Result<()> {
        self.gather_each(call, |member| blocks.block(member), own)
    }

    /// As `gather_as_root`, given each member's block.
    #[inline(always)]
    pub fn gather_each(&self, call: &mut Call, block_of: impl Fn(usize) -> Buffer, own: Option<&Buffer>) -> Result<()> {
        let (route, tag, mut started) = (self.channel().library(), self.next_blocking_tag(), Started::NOTHING);
        if let Some(own) = own {
            started.add(self.copy_own(call, &block_of(self.me()), own));
        }
        let looks = call.spin_allowance();
        for member in 0..self.peers() {
            let (block, pattern) = (block_of(member), Pattern::exactly(self.party.rank(member), tag));
            let is_done = member == self.me()
                || block.is_empty()
                || block.len() <= AWAITED_BLOCK
                    && matches!(call.try_receive(route, pattern, &block, looks), Attempt::Received(_));
            if !is_done {
                started.add(call.start_receive(route, pattern, block));
            }
        }
        started.wait(call)
    }

    #[inline(always)]
    fn copy_own(&self, engine: &mut Engine, to: &Buffer, from: &Buffer) -> Result<RequestId> {
        if from.len() > to.len() {
            return Err(unequal_blocks(from.len() as usize, to.len() as usize));
        }
        engine.admit(to, self.channel().gpu_order.get())?;
        engine.admit(from, self.channel().gpu_order.get())?;
        engine.copy(to, from)
    }
}
