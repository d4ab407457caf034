//! The daemon's part in surveys. It reads one rank's stacks in each turn of its loop, so the job is served meanwhile.

use super::pmi_server::{Inspection, PmiServer};
use crate::control::{Assignment, ControlChannel, Ticket, ToLauncher};
use crate::survey::Survey;
use std::collections::VecDeque;

/// The local ranks whose stacks the launcher still waits for.
#[derive(Default)]
pub struct Surveys(VecDeque<(Ticket, usize)>);

impl Surveys {
    pub fn begin(&mut self, ticket: Ticket, stacks: bool, pmi: &mut PmiServer, control: &mut ControlChannel) {
        let ranks = pmi.statuses();
        self.0.extend((0..ranks.len()).filter(|_| stacks).map(|index| (ticket, index)));
        control.send(&ToLauncher::Surveyed(ticket, ranks));
    }

    pub fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn advance(&mut self, job: &Assignment, pmi: &mut PmiServer, control: &mut ControlChannel) {
        for Inspection { client, whole, stacks } in std::mem::take(&mut pmi.inspections) {
            if whole {
                control.send(&ToLauncher::Inspect { node: job.node, client, stacks });
                continue;
            }
            let mut ranks = pmi.statuses();
            for (index, status) in ranks.iter_mut().enumerate().filter(|_| stacks) {
                status.stacks = pmi.live_stacks(index, control);
            }
            Survey { ranks, ..Survey::of(job) }.send_to(client, &pmi.clients);
        }
        if let Some((ticket, index)) = self.0.pop_front() {
            let stacks = pmi.live_stacks(index, control);
            control.send(&ToLauncher::Stacks { ticket, rank: job.ranks[index].0, stacks });
        }
    }
}
