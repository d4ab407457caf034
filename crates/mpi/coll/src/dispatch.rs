//! The one way into a collective, for every form of call: on the node's segment, as a plan, or as a plan with steps on
//! the segment.

use std::cell::Cell;

use rankwire_coll_shm::Stop;
use rankwire_engine::{Engine, Result};

use crate::arguments::operation::Kind;
use crate::arguments::{Operation, Root};
use crate::caller::Caller;
use crate::messages::Link;
use crate::node::{Attachment, NodeCall, Outcome};
use crate::plans::{Executor, Workspace};

/// One call, whose buffers are ready.
pub struct Dispatch<'a, 'b> {
    pub caller: &'a mut Caller<'b>,
    pub link: Link<'a>,
    pub operation: &'a Operation,
    /// A persistent operation's own.
    pub workspace: Option<&'a mut Workspace>,
    /// The root's length, after a broadcast on one node's segment or one that has announced it.
    pub broadcast_len: Option<usize>,
    /// Whether this rank's plan has been given up.
    pub is_aborted: bool,
}

/// The workspace of the last call that needed one.
#[derive(Default)]
struct SpareWorkspace(Cell<Option<Box<Workspace>>>);

impl<'a, 'b> Dispatch<'a, 'b> {
    #[inline(always)]
    pub fn new(caller: &'a mut Caller<'b>, link: Link<'a>, operation: &'a Operation) -> Self {
        Self { caller, link, operation, workspace: None, broadcast_len: None, is_aborted: false }
    }

    /// The attachment suits the operation. With `confirms`, the call first makes sure that no rank has declined it.
    pub async fn on_segment(&mut self, attachment: &mut Attachment, confirms: bool) -> Outcome {
        let mut node = NodeCall::begin(attachment, self.link, self.operation);
        let confirmed: Result<(), Stop> = if confirms { node.confirm(self.caller).await } else { Ok(()) };
        let ran = match confirmed {
            Err(stop) => Err(stop),
            Ok(()) if self.link.ranks.nodes(self.caller).count() > 1 => {
                return Outcome::Done(Box::pin(self.run_plan(Some(node), false, usize::MAX)).await);
            }
            Ok(()) => node.run(self.caller, self.operation).await,
        };
        self.broadcast_len = Some(node.broadcast_len);
        node.end(self.caller, ran).await
    }

    /// `direct` is for a call that began on the segment. A broadcast's root announces any length of `announced_from`
    /// or more.
    pub async fn by_messages(&mut self, direct: bool, announced_from: usize) -> Result<()> {
        self.run_plan(None, direct, announced_from).await
    }

    async fn run_plan(&mut self, node: Option<NodeCall<'_>>, direct: bool, announced_from: usize) -> Result<()> {
        let mut borrowed = self.workspace.is_none().then(|| take_spare(self.caller));
        let workspace = self.workspace.as_deref_mut().or(borrowed.as_deref_mut()).expect("one of the two");
        let link = Link { other_path: self.link.other_path.filter(|_| !direct), ..self.link };
        let mut executor = Executor::new(self.caller, Some(link), self.operation, workspace, node);
        match self.operation.kind {
            Kind::Broadcast(root) if root != Root::Idle => {
                self.broadcast_len = executor.broadcast(root, announced_from).await
            }
            _ => executor.run(direct).await,
        }
        self.is_aborted = executor.is_aborted();
        let result = executor.finish();
        if borrowed.is_some() {
            self.caller.extension::<SpareWorkspace>().0.set(borrowed);
        }
        result
    }
}

fn take_spare(engine: &mut Engine) -> Box<Workspace> {
    engine.extension::<SpareWorkspace>().0.take().unwrap_or_default()
}
