//! The requests on their way to one server. Short ones wait for each other, and leave as one message.

use crate::background::Waiting;
use crate::data::Data;
use crate::wire::{self, Action, Header};
use rankwire_engine::{CommContext, Engine, Rank, Result};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub(crate) struct Outbox {
    comm_context: Rc<CommContext>,
    target: Rank,
    unsent: RefCell<Vec<u8>>,
    /// The longest message that the server has room for.
    inbox_len: Cell<u64>,
    is_listed: Cell<bool>,
}

impl Outbox {
    pub fn new(comm_context: Rc<CommContext>, target: Rank) -> Self {
        let (unsent, is_listed) = Default::default();
        Self { comm_context, target, unsent, inbox_len: wire::LONGEST_FIRST_REQUEST.into(), is_listed }
    }

    /// `operand` is on the host.
    pub fn add(&self, engine: &mut Engine, header: Header, layout: &[u8], operand: &Data) -> Result<()> {
        let len = Header::SIZE + layout.len() as u64 + operand.len();
        // A flush joins a request of any length.
        let is_access = matches!(header.action(), Action::Put | Action::Get | Action::Update { .. });
        if is_access && self.unsent.borrow().len() as u64 + len > wire::LONGEST_REQUEST {
            self.send(engine)?;
        }
        let unsent = &mut *self.unsent.borrow_mut();
        unsent.extend_from_slice(bytemuck::bytes_of(&header));
        unsent.extend_from_slice(layout);
        operand.append_to(unsent);
        Ok(())
    }

    pub fn send(&self, engine: &mut Engine) -> Result<()> {
        let unsent = &mut *self.unsent.borrow_mut();
        let mut send =
            |bytes: &[u8]| engine.send_copy(self.comm_context.point_to_point(), self.target, wire::REQUEST, bytes);
        if unsent.len() as u64 > self.inbox_len.get() {
            let mut grow = Header::new(Action::GrowInbox);
            grow.len = (unsent.len() as u64).next_multiple_of(wire::LONGEST_REQUEST);
            send(bytemuck::bytes_of(&grow))?;
            self.inbox_len.set(grow.len);
        }
        if unsent.is_empty() { Ok(()) } else { send(unsent).map(|()| unsent.clear()) }
    }
}

impl Waiting for Outbox {
    fn advance(&self, engine: &mut Engine) -> bool {
        self.send(engine).unwrap_or_else(|error| engine.end_job(&error));
        true
    }

    fn is_listed(&self) -> &Cell<bool> {
        &self.is_listed
    }
}
