//! Requests for the accesses of `RemoteMemory`.

use crate::engine::Engine;
use crate::error::Result;
use crate::naming::{RequestId, Status};
use crate::transport::{RemoteAccess, RemoteKey, RemoteMemory};

impl Engine {
    pub fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.transport.network.as_mut()?.remote_memory()
    }

    /// # Safety
    /// As for `RemoteMemory::start_access`, until the request is complete.
    pub unsafe fn start_remote_access(
        &mut self,
        key: &RemoteKey,
        access: RemoteAccess,
        owner: u32,
    ) -> Result<RequestId> {
        let id = self.requests.manual(owner)?;
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.remote_memory().expect("it gave the key").start_access(key, access, id) };
        self.tasks.need_progress_thread();
        finish_remote_accesses(self);
        Ok(id)
    }

    /// Moves remote accesses on, both this rank's and any that the network serves in software, and acts on no packet.
    /// So it may be called in the middle of anything.
    pub fn poll_remote_accesses(&mut self) {
        if self.remote_memory().is_some() {
            self.transport.use_network(|network| network.progress().map(drop));
            self.tasks.count_activity();
            finish_remote_accesses(self);
        }
    }
}

pub(super) fn finish_remote_accesses(engine: &mut Engine) {
    while let Some((id, outcome)) = engine.remote_memory().and_then(|memory| memory.finished_access()) {
        engine.events += 1;
        engine.complete(id, outcome.map(|()| Status::default()));
    }
}
