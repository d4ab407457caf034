//! A broadcast's receivers may have room to spare, so its plan cannot rest on their lengths.
//!
//! All plan one message down a tree, and pass on as much as they got. If the root has more than that takes, the message
//! is empty; a second broadcast then gives the root's length, and a third, planned for that length, the data.

use super::executor::{Executor, Payload};
use super::planning;
use crate::arguments::Root;
use crate::arguments::operation::broadcast_too_long;
use crate::memory::Memory;

impl Executor<'_, '_> {
    /// The root announces a length of `announced_from` or more in any case. Returns the length if it did.
    pub async fn broadcast(&mut self, root: Root, announced_from: usize) -> Option<usize> {
        let ranks = self.link?.ranks;
        let (is_root, room) =
            (root == if ranks.inter { Root::Me } else { Root::Rank(ranks.me) }, self.operation.output.size(0));
        let longest = planning::longest_whole_broadcast(ranks, root);
        let announces = is_root && (room > longest || room >= announced_from);
        let transfers = &mut self.workspace.transfers;
        (transfers.exact_above, transfers.last_len) = (u64::MAX, if announces { 0 } else { u64::MAX });
        self.run_broadcast(root, room.min(longest), Payload::WholeBroadcast).await;
        if self.workspace.transfers.last_len != 0 || self.workspace.transfers.is_aborted() {
            return None;
        }

        let mut length = room.to_ne_bytes();
        // SAFETY: `length` outlives the rounds below, and is read only after them.
        self.workspace.scratch =
            Some(unsafe { Memory::borrowed(length.as_mut_ptr().expose_provenance(), length.len()) });
        self.run_broadcast(root, length.len(), Payload::BroadcastLength).await;
        self.workspace.scratch = None;
        if !is_root && self.workspace.transfers.last_len != length.len() as u64 {
            return None;
        }

        let sent = usize::from_ne_bytes(length);
        if let Root::Rank(root) = root
            && sent > room
        {
            self.workspace.transfers.note(Err(broadcast_too_long(root, sent, room)));
        }
        self.run_broadcast(root, sent, Payload::Data).await;
        Some(sent)
    }

    async fn run_broadcast(&mut self, root: Root, len: usize, payload: Payload) {
        let Some(link) = self.link else { return };
        planning::broadcast(&mut self.workspace.plan, self.caller, link.ranks, self.node.is_some(), root, len);
        self.payload = payload;
        self.run_rounds().await
    }
}
