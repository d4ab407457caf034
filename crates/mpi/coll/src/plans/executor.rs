//! A plan under way.
//!
//! Folds run where the scratch is, and operands that are elsewhere or have gaps are staged there.

use std::ops::Range;

use rankwire_coll_shm::Stop;
use rankwire_datatype::Reducer;
use rankwire_engine::{Buffer, Engine, Error, Place, RequestId, Result};
use rankwire_gpu::Device;
use rankwire_plan::{Area, NodeStep, Plan, Span, Step, Thresholds};

use super::planning;
use crate::arguments::operation::{Kind, too_long_for_itself};
use crate::arguments::operator::no_kernel;
use crate::arguments::{Blocks, Operation, Root};
use crate::caller::Caller;
use crate::memory::Memory;
use crate::messages::{Link, Transfers};
use crate::node::{NodeCall, Outcome, kernel_alignment};
use crate::tuning::{FOLD_ON_DEVICE, PLANS};

/// What is kept from one call to the next, so that a warm one allocates nothing.
#[derive(Default)]
pub struct Workspace {
    pub(super) plan: Plan,
    pub(super) scratch: Option<Memory>,
    pub transfers: Transfers,
    addresses: Vec<*const u8>,
    /// For an operation that is run again and again.
    pub keeps_plan: bool,
    /// Whether the plan that was kept is direct, and whether it has steps on the segment.
    planned: Option<(bool, bool)>,
}

/// What the plan under way carries. See `broadcast`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payload {
    Data,
    WholeBroadcast,
    BroadcastLength,
}

pub struct Executor<'a, 'b> {
    pub(super) caller: &'a mut Caller<'b>,
    /// `None` for a plan without messages.
    pub(super) link: Option<Link<'a>>,
    pub(super) operation: &'a Operation,
    pub(super) workspace: &'a mut Workspace,
    /// If the plan has steps on the node's segment.
    pub(super) node: Option<NodeCall<'a>>,
    pub(super) payload: Payload,
    /// The call failed before it began, so that not even its input is sent.
    is_doomed: bool,
}

impl<'a, 'b> Executor<'a, 'b> {
    #[inline(always)]
    pub fn new(
        caller: &'a mut Caller<'b>,
        link: Option<Link<'a>>,
        operation: &'a Operation,
        workspace: &'a mut Workspace,
        node: Option<NodeCall<'a>>,
    ) -> Self {
        Self { caller, link, operation, workspace, node, payload: Payload::Data, is_doomed: false }
    }

    /// Runs any operation but a broadcast. With `direct`, every block on one node goes straight to its
    /// rank, so ranks may differ in their lengths. After an error the plan still runs, to tell the other ranks.
    pub async fn run(&mut self, direct: bool) {
        self.prepare(direct);
        self.run_rounds().await
    }

    pub fn is_aborted(&self) -> bool {
        self.workspace.transfers.is_aborted()
    }

    pub fn finish(self) -> Result<()> {
        let result = self.workspace.transfers.finish();
        self.workspace.scratch = None;
        self.node.into_iter().for_each(|node| node.leave(self.caller));
        result
    }

    /// Makes the plan, and completes the link's mark.
    #[inline(always)]
    fn prepare(&mut self, direct: bool) {
        let (operation, ranks) = (self.operation, self.link.map(|link| &**link.ranks));
        let thresholds = if direct { &Thresholds { few_ranks: usize::MAX, ..PLANS } } else { &PLANS };
        let Workspace { plan, transfers, keeps_plan, planned, .. } = &mut *self.workspace;
        let how = (direct, self.node.is_some());
        if *planned != Some(how) {
            planning::plan(plan, self.caller, ranks, how.1, operation, thresholds);
        }
        // Where the scratch of a plan on a GPU lies, and so the plan itself, depends on the memory that is free.
        let is_planned =
            std::mem::replace(planned, Some(how).filter(|_| *keeps_plan && operation.is_on_host())) == Some(how);
        let bundled_block = plan.bundled_block().unwrap_or(usize::MAX);
        transfers.exact_above = if operation.operator.is_some() { 0 } else { bundled_block as u64 };
        if let Some(link) = &mut self.link {
            link.id.mark = link.id.mark.with_digest(planning::digest(plan, link.ranks, operation));
            if let Some((sent, room)) = operation.own_block(link.ranks).filter(|(sent, room)| sent > room) {
                self.doom(too_long_for_itself(sent, room));
            }
        }
        if (operation.operator.is_some() || self.workspace.plan.scratch_bytes() > 0 || !operation.is_on_host())
            && let Err(error) = self.find_scratch(thresholds, is_planned)
        {
            self.doom(error);
        }
    }

    #[cold]
    fn doom(&mut self, error: Error) {
        self.workspace.transfers.note(Err(error));
        self.is_doomed = true;
    }

    #[inline(never)]
    fn find_scratch(&mut self, thresholds: &Thresholds, is_planned: bool) -> Result<()> {
        let (operation, Workspace { plan, scratch, .. }) = (self.operation, &mut *self.workspace);
        let device = operation.device();
        if let Some(device) = device.filter(|&device| works_on_device(self.caller, device, operation)) {
            stage_folds(plan, operation, Place::Device(device));
            *scratch = Memory::on_device(self.caller, plan.scratch_bytes(), device);
            if scratch.is_some() {
                return Ok(());
            }
            let ranks = self.link.map(|link| &**link.ranks);
            planning::plan(plan, self.caller, ranks, self.node.is_some(), operation, thresholds);
        }
        if !is_planned {
            stage_folds(plan, operation, Place::Host);
        }
        if plan.scratch_bytes() > 0 {
            *scratch = Some(Memory::on_host(self.caller, plan.scratch_bytes(), device)?);
        }
        Ok(())
    }

    #[inline(always)]
    fn buffer(&self, Span { area, offset, len }: Span) -> Buffer {
        let (operation, range) = (self.operation, offset..offset + len);
        match (if self.payload == Payload::BroadcastLength { Area::Scratch } else { area }, &self.workspace.scratch) {
            (Area::Input(_), _) if matches!(operation.kind, Kind::ReduceScatter) => {
                operation.input.find(0).0.part(offset as u64..range.end as u64)
            }
            (Area::Input(block), _) => operation.input.part(block, range),
            (Area::Output(block), _) => operation.output.part(block, range),
            (Area::Scratch, Some(scratch)) => scratch.buffer().part(offset as u64..range.end as u64),
            (Area::Scratch, None) => Buffer::EMPTY,
        }
    }

    pub(super) async fn run_rounds(&mut self) {
        // A round's last receive is left to its end, where it may need no request for it.
        let mut last_receive = None;
        for index in 0..self.workspace.plan.steps().len() {
            match (self.workspace.plan.steps()[index].clone(), self.link) {
                _ if self.workspace.transfers.is_aborted() => break,
                (Step::Wait, link) => {
                    if let Some(((from, span), link)) = last_receive.take().zip(link) {
                        let (buffer, looks) = (self.buffer(span), self.caller.message_looks());
                        self.workspace.transfers.receive_soon(self.caller, link, from, buffer, looks);
                    }
                    if !self.workspace.transfers.is_idle() {
                        self.workspace.transfers.wait(self.caller, link).await;
                    }
                }
                (Step::Send { to, span }, Some(link)) => self.send(link, to, span),
                (Step::Receive { from, span }, Some(link)) => self.receive(link, last_receive.replace((from, span))),
                (Step::Node(step), Some(link)) => {
                    self.receive(link, last_receive.take());
                    // It is boxed so that the future of a plan without such steps is small.
                    Box::pin(self.run_on_node(step)).await
                }
                (Step::Copy { .. } | Step::Fold { .. }, _) if self.workspace.transfers.has_failed() => {}
                (Step::Copy { from, to }, _) => {
                    let started = self.copy(from, to);
                    self.workspace.transfers.track(started);
                }
                (Step::Fold { operands, into }, _) => {
                    let started = self.fold(operands, into).await;
                    self.workspace.transfers.track(started);
                }
                (_, None) => unreachable!("a local plan has no messages"),
            }
        }
        // An abort leaves requests that it could not cancel.
        if !self.workspace.transfers.is_idle() {
            self.workspace.transfers.wait(self.caller, self.link).await;
        }
    }

    #[inline(always)]
    fn receive(&mut self, link: Link, receive: Option<(usize, Span)>) {
        if let Some((from, span)) = receive {
            let buffer = self.buffer(span);
            self.workspace.transfers.receive(self.caller, link, from, buffer);
        }
    }

    /// As much of a span as there is to pass on.
    #[inline(always)]
    fn to_send(&self, mut span: Span) -> Span {
        if self.payload == Payload::WholeBroadcast {
            span.len = span.len.min(self.workspace.transfers.last_len as usize);
        }
        span
    }

    #[inline(always)]
    fn send(&mut self, link: Link, to: usize, span: Span) {
        let span = self.to_send(span);
        if self.workspace.transfers.has_failed() && self.may_be_wrong(span) {
            return self.workspace.transfers.send_failure(self.caller, link, to);
        }
        let buffer = self.buffer(span);
        self.workspace.transfers.send(self.caller, link, to, buffer);
    }

    /// Whether a rank that has had an error must send that, and not `span`.
    #[cold]
    fn may_be_wrong(&self, span: Span) -> bool {
        self.is_doomed
            || match self.payload {
                Payload::Data => !matches!(span.area, Area::Input(_)),
                Payload::WholeBroadcast => span.len > 0,
                Payload::BroadcastLength => self.workspace.transfers.last_len == u64::MAX,
            }
    }

    /// A rank that stops in one such step leaves the segment, and takes no part in later ones.
    async fn run_on_node(&mut self, step: NodeStep) {
        let Some(mut node) = self.node.take() else { return };
        let operator = || self.operation.operator.clone().expect("a reduction has an operator");
        let (me, members) = node.place();
        let slices = |span: Span, slice: usize| {
            let range = |member| NodeStep::slice(span.len, slice, member);
            let ranges = (0..members).map(|member| range(member).start as u64..range(member).end as u64).collect();
            Blocks::Ranges { all: self.buffer(span), ranges }
        };
        let (operation, given) = match step {
            NodeStep::ReduceScatter { input, slice, output } => (
                Operation::reduce_scatter(operator(), me, slices(input, slice), Some(self.buffer(output))),
                Some(input),
            ),
            NodeStep::Allgather { span, slice } => (Operation::allgather(me, None, slices(span, slice)), Some(span)),
            NodeStep::Barrier => (Operation::barrier(), Some(Span::SIGNAL)),
            NodeStep::Broadcast { root, is_root, span } => {
                let given = is_root.then(|| self.to_send(span));
                (Operation::broadcast(Root::Rank(root), self.buffer(given.unwrap_or(span))), given)
            }
            NodeStep::Reduce { root, input, output } => (
                Operation::reduce(Root::Rank(root), operator(), Some(self.buffer(input)), self.buffer(output)),
                Some(input),
            ),
        };
        let is_receiver = given.is_none();
        let ran: Result<Result<()>, Stop> = match self.workspace.transfers.failure() {
            Some(error) if given.is_some_and(|span| self.may_be_wrong(span)) => Err(node.stop_for(error.clone())),
            _ => node.run(self.caller, &operation).await,
        };
        let transfers = &mut self.workspace.transfers;
        if let Ok(result) = ran {
            transfers.note(result);
            transfers.last_len = if is_receiver { node.broadcast_len as u64 } else { transfers.last_len };
            self.node = Some(node);
        } else if let Outcome::Done(result) = node.end(self.caller, ran).await {
            transfers.note(result);
            transfers.last_len = u64::MAX;
            // The ranks have been told, if their tags have marks.
            if self.link.is_some_and(|link| link.id.is_marked()) {
                transfers.cancel_messages(self.caller);
            }
        }
    }

    #[inline(always)]
    fn copy(&mut self, from: Span, to: Span) -> Result<RequestId> {
        let operation = self.operation;
        if operation.in_place && matches!((from.area, to.area), (Area::Input(_), Area::Output(_))) {
            return Ok(RequestId::DONE);
        }
        // A plan in which ranks pass on each other's blocks may take less of this rank's own than it has.
        let sent = match from.area {
            Area::Input(block) if operation.operator.is_none() => operation.input.size(block),
            _ => 0,
        };
        let (from, to) = (self.buffer(from), self.buffer(to));
        if sent.max(from.len() as usize) > to.len() as usize {
            return Err(too_long_for_itself(sent.max(from.len() as usize), to.len() as usize));
        }
        self.caller.copy(&to, &from)
    }

    async fn fold(&mut self, operands: Range<usize>, into: Span) -> Result<RequestId> {
        let mut addresses = std::mem::take(&mut self.workspace.addresses);
        let locate = |span: Span| {
            let buffer = self.buffer(span);
            assert!(buffer.len() == span.len as u64, "a reduction's buffers are equally long");
            (buffer.contiguous().expect("an operand with gaps is staged"), buffer.place())
        };
        addresses.clear();
        addresses.extend(self.workspace.plan.operands(operands).iter().map(|&span| locate(span).0 as *const u8));
        let (len, (into, place)) = (into.len, locate(into));
        self.workspace.addresses = addresses;
        let (operator, addresses) =
            (self.operation.operator.as_ref().expect("a reduction has an operator"), &self.workspace.addresses);
        let (Place::Device(device), Some(reducer)) = (place, operator.reducer()) else {
            let owner = self.link.map_or(0, |link| link.ranks.owner());
            // SAFETY: the spans are a checked plan's, packed on the host, and no other step is using them.
            let folded = unsafe { operator.fold(self.caller, owner, addresses, into as *mut u8, len) }.await;
            return folded.map(|()| RequestId::DONE);
        };
        let operands: Vec<usize> = addresses.iter().map(|address| address.addr()).collect();
        let (op, basic, count) = (reducer.op(), reducer.basic(), len / operator.element());
        // SAFETY: the spans are a checked plan's, packed and on this device, and the round waits for the request.
        let token = unsafe { self.caller.gpus.reduce(device, op, basic, count, &operands, &[into]) }?;
        self.caller.request_for(token.ok_or_else(no_kernel)?)
    }
}

fn stage_folds(plan: &mut Plan, operation: &Operation, place: Place) {
    let Some(operator) = &operation.operator else { return };
    let alignment = operator.reducer().filter(|_| place != Place::Host).map_or(1, kernel_alignment);
    let foldable = |buffer: &Buffer| {
        buffer.is_empty() || buffer.place() == place && buffer.contiguous().is_some_and(|start| start % alignment == 0)
    };
    let (input, output) = (foldable(operation.input.find(0).0), foldable(operation.output.find(0).0));
    if !(input && output) {
        plan.stage_folds(|area| match area {
            Area::Input(_) => input,
            Area::Output(_) => output,
            Area::Scratch => true,
        });
    }
}

fn works_on_device(engine: &mut Engine, device: Device, operation: &Operation) -> bool {
    let is_large = operation.buffers().any(|buffer| buffer.len() >= FOLD_ON_DEVICE as u64);
    let can_fold = |reducer: &Reducer| engine.gpus.can_reduce(device, reducer.op(), reducer.basic());
    is_large
        && operation.operator.as_ref().map_or(operation.overwrites_input(), |it| it.reducer().is_some_and(can_fold))
}
