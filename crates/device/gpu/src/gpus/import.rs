//! Maps another process's buffers, once a test has verified that such mappings hold the right bytes.
//!
//! Each owner's canary is read before its first buffer. If it is on another GPU, the [peer access](super::peer_access) between the
//! two is verified first; until that ends, imports are refused for the time being.

use std::rc::Rc;

use crate::capability::Capability;
use crate::context::guard::ContextGuard;
use crate::context::streams::Direction;
use crate::error::Result;
use crate::gpus::state::Gpus;
use crate::handle::Export;
use crate::ipc::mappings::{Imported, Lease};
use crate::ipc::probe::ordinal_of;
use crate::span::Device;
use crate::verify::{Refusal, Verdict, Verifier};

impl Gpus {
    /// Maps a buffer for use as memory of `onto`. `owner` is any number that names the exporting process.
    pub fn import(&mut self, owner: u64, export: &Export, onto: Device) -> Result<Imported, Refusal> {
        let (guard, key) = (self.checked_gpu(onto)?.guard.clone(), (owner, export.uuid, onto));
        let tested = self.imports.verdicts.get(&key).cloned().transpose()?;
        self.imports.subscribe(owner, export);
        // The first mapping of another GPU's memory turns peer access on. That waits for all of the device's streams,
        // and one of them may be waiting for this message.
        if export.uuid != self.uuid(onto)
            && !self.imports.cache.has(owner, &export.canary, onto)
            && (guard.has_waiting_streams() || guard.driver.default_stream_is_idle(guard.context) == Ok(false))
        {
            return Err(Refusal::Busy);
        }
        if tested.is_none() {
            let verdict = self.verify(owner, export, onto, &guard);
            if verdict.as_ref().err().is_none_or(Refusal::is_lasting) {
                self.imports.verdicts.insert(key, verdict.clone());
            }
            verdict?;
        }
        self.imports.cache.open((owner, onto), &guard, &export.buffer, export.address).inspect_err(|refusal| {
            if *refusal != Refusal::Busy {
                drop(self.gpu(onto).map(|gpu| gpu.note(Capability::Import, Err(refusal.to_string()))));
            }
        })
    }

    /// Maps the whole of a buffer's allocation, on the same GPU, for kernels that may run at any later time. The owner
    /// may have freed it already. Only its canary is imported as a buffer is, so a failure costs and says nothing.
    pub fn lease(&mut self, owner: u64, export: &Export, onto: Device) -> Option<Lease> {
        let canary = Export { buffer: export.canary, address: export.canary.base, ..*export };
        (export.uuid == self.uuid(onto)).then(|| self.import(owner, &canary, onto).ok())??;
        let guard = self.gpu(onto).ok()?.guard.clone();
        self.imports.cache.lease((owner, onto), &guard, &export.buffer)
    }

    pub(crate) fn open_canary(
        &self,
        owner: u64,
        export: &Export,
        onto: Device,
        guard: &Rc<ContextGuard>,
    ) -> Result<Imported, Refusal> {
        match self.imports.cache.open((owner, onto), guard, &export.canary, export.canary.base) {
            // If this does not open, none of the owner's buffers will.
            Err(Refusal::Buffer(error)) => Err(error.into()),
            canary => canary,
        }
    }

    #[cold]
    fn verify(&mut self, owner: u64, export: &Export, onto: Device, guard: &Rc<ContextGuard>) -> Verdict {
        let name = self.gpu(onto)?.name.clone();
        let note = |gpus: &Self, capability, subject: &str, outcome: Result<&str, Refusal>| {
            if !matches!(outcome, Err(Refusal::Probing | Refusal::Busy)) {
                gpus.process.note(capability, subject, outcome.clone().map_err(|refusal| refusal.to_string()));
            }
            outcome.map(drop)
        };
        let verdict = if !self.process.settings.gpu_ipc {
            Err(Refusal::Off("RANKWIRE_GPU_IPC"))
        } else if export.vendor() != guard.driver.vendor() {
            Err(Refusal::OtherVendor)
        } else {
            if export.uuid != self.uuid(onto) {
                let bus_id = ordinal_of(guard.driver, export.uuid).and_then(|peer| guard.driver.pci_bus_id(peer).ok());
                let subject = format!("{name} to {}", bus_id.map_or("a hidden GPU".into(), |id| format!("GPU {id}")));
                let tested = self.verify_peer_access(owner, export, onto, guard);
                let (pair, unreported) = ((export.uuid, self.uuid(onto)), &mut self.imports.peer_access.unreported);
                match tested {
                    Err(Refusal::Probing) => unreported.insert(pair, subject.clone()),
                    _ => unreported.remove(&pair),
                };
                note(self, Capability::PeerAccess, &subject, tested)?;
            }
            self.read_canary(owner, export, onto, guard)
        };
        note(self, Capability::Import, &name, verdict.map(|()| "a pattern was read from another process"))
    }

    fn read_canary(&mut self, owner: u64, export: &Export, onto: Device, guard: &Rc<ContextGuard>) -> Verdict {
        let canary = self.open_canary(owner, export, onto, guard)?;
        // Making a stream can wait for one that waits for this message.
        let verifier = Verifier::on(guard.driver, self.gpu(onto)?.streams.stream(Direction::Download));
        // SAFETY: it is a canary, and stays mapped.
        unsafe { verifier.read(canary.address(), export.seed) }
    }
}
