//! Flags in a node's shared memory for exits and signals. Rankwire's launcher sets most, and then wakes the ranks.

use crate::stall::wait_state::WaitState;
use rankwire_engine::{ControlBlock, Engine, Node};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

const SAVING_STATE: u32 = 1;
const A_RANK_HAS_EXITED: u32 = 2;
const AN_END_IS_AWAITED: u32 = 4;

/// What the launcher's daemon tells the ranks of its node.
#[derive(Clone, Copy)]
pub enum NodeEvent {
    /// The node's rank with this index has ended, and the job goes on.
    Exit(usize),
    /// Some rank of the job has ended, on any node.
    ExitAnywhere,
    /// The ranks have been told to end, and have some time to save their state.
    SaveState,
}

impl NodeEvent {
    /// No rank need have started yet.
    pub fn post(self, node: &Node) {
        match self {
            Self::Exit(index) => _ = node.control_blocks().nth(index).inspect(|block| record_exit(node, block)),
            Self::ExitAnywhere => {
                node.news().fetch_or(A_RANK_HAS_EXITED, Release);
                node.wake_all();
            }
            Self::SaveState => _ = node.news().fetch_or(SAVING_STATE, Release),
        }
    }
}

/// After this, nobody on the node waits for that rank to finalize or to receive.
pub fn record_exit(node: &Node, control_block: &ControlBlock) {
    WaitState::at(control_block).exited().publish(control_block);
    let had_left = control_block.has_left();
    control_block.set_left(true);
    node.reach_finalize(control_block);
    if !had_left {
        node.wake_all();
    }
}

/// Before a wait for a neighbour to close or to leave.
pub fn ask_to_be_woken(engine: &Engine) {
    engine.transport.node().news().fetch_or(AN_END_IS_AWAITED, SeqCst);
}

/// After closing or leaving. Usually nobody waits for that, and each rank would touch every other's control block in vain.
pub fn wake_those_who_asked(engine: &Engine) {
    fence(SeqCst);
    if engine.transport.node().news().load(Acquire) & AN_END_IS_AWAITED != 0 {
        engine.transport.node().wake_all();
    }
}

pub fn is_saving_state(engine: &Engine) -> bool {
    engine.transport.node().news().load(Acquire) & SAVING_STATE != 0
}

pub fn has_a_rank_exited(engine: &Engine) -> bool {
    engine.transport.node().news().load(Acquire) & A_RANK_HAS_EXITED != 0
}
