//! The state that all devices of the process share.

use std::cell::{Cell, RefCell};

use rankwire_settings::{Finding, Settings};

use crate::capability::Capability;
use crate::error::Result;

/// What all devices of the process have in common.
pub struct ProcessState {
    pub settings: Settings,
    pub findings: RefCell<Vec<Finding<String>>>,
    /// The last number given to a piece of work. Numbers outlive a reset, so an old token reads as done.
    pub clock: Cell<u64>,
    /// Bytes that the pools hold from each [`Source`].
    pub held: [Cell<usize>; 3],
}

impl ProcessState {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), findings: RefCell::default(), clock: Cell::new(0), held: Default::default() }
    }

    /// Keeps the first success and the first failure of each capability and subject.
    pub fn note(&self, capability: Capability, subject: &str, outcome: Result<&str, String>) {
        let (mut findings, new) = (self.findings.borrow_mut(), capability.finding(subject.into(), outcome));
        if !findings
            .iter()
            .any(|old| (old.capability, &old.subject, old.works) == (new.capability, &new.subject, new.works))
        {
            findings.push(new);
        }
    }
}
