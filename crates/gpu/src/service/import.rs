//! Maps another process's buffers, once a test has proved that such mappings hold the right bytes.
//!
//! Each owner's canary is read before its first buffer. If it is on another GPU, a disposable process first proves
//! that the two GPUs can reach each other at all; until that ends, imports are refused for the time being.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rankwire_settings::Settings;

use super::lease::Lease;
use super::mappings::Mappings;
use super::{Device, Export, Gpus, Imported};
use crate::Capability;
use crate::probe::{Probe, Task, ordinal_of};
use crate::proof::{Prover, Refusal};

type Verdict = Result<(), Refusal>;

enum Link {
    Probing(Probe),
    Known(Verdict),
}

pub struct Imports {
    mappings: Rc<RefCell<Mappings>>,
    /// By owner, the owner's GPU and our device.
    proofs: HashMap<(u64, [u8; 16], Device), Verdict>,
    /// By the other GPU and ours.
    links: HashMap<([u8; 16], [u8; 16]), Link>,
}

impl Imports {
    pub fn new(settings: &Settings) -> Self {
        Self { mappings: Mappings::new(settings.gpu_idle_mappings.0), proofs: HashMap::new(), links: HashMap::new() }
    }

    pub fn forget_device(&mut self, device: Device) {
        self.mappings.borrow_mut().forget_where(|_, onto| onto == device);
    }
}

impl Gpus {
    /// Maps a buffer for use as memory of `onto`. `owner` is any number that names the exporting process.
    ///
    /// With `RANKWIRE_EXPLAIN` on, this waits for a probe rather than give [`Refusal::Proving`], so that what is
    /// explained is final.
    pub fn import(&mut self, owner: u64, export: &Export, onto: Device) -> Result<Imported, Refusal> {
        let (lease, key) = (self.checked_gpu(onto)?.lease.clone(), (owner, export.uuid, onto));
        if !self.imports.proofs.contains_key(&key) {
            let verdict = self.prove(owner, export, onto, &lease);
            if verdict == Err(Refusal::Proving) {
                return Err(Refusal::Proving);
            }
            self.imports.proofs.insert(key, verdict);
        }
        self.imports.proofs[&key].clone()?;
        Mappings::open(&self.imports.mappings, (owner, onto), &lease, &export.buffer, export.address).map_err(|error| {
            let refusal = Refusal::Buffer(error);
            drop(self.gpu(onto).map(|gpu| gpu.note(Capability::Import, Err(refusal.to_string()))));
            refusal
        })
    }

    /// Lets go of the memory of a process that has left.
    pub fn forget(&mut self, owner: u64) {
        self.imports.mappings.borrow_mut().forget_where(|other, _| other == owner);
        self.imports.proofs.retain(|key, _| key.0 != owner);
    }

    #[cold]
    fn prove(&mut self, owner: u64, export: &Export, onto: Device, lease: &Rc<Lease>) -> Verdict {
        let name = self.gpu(onto)?.name.clone();
        let note = |gpus: &Self, capability, subject: &str, verdict: Verdict, proof| {
            if verdict != Err(Refusal::Proving) {
                gpus.shared.note(capability, subject, verdict.as_ref().map(|()| proof).map_err(Refusal::to_string));
            }
            verdict
        };
        let verdict = if !self.shared.settings.gpu_ipc {
            Err(Refusal::Off("RANKWIRE_GPU_IPC"))
        } else if export.vendor() != lease.driver.vendor() {
            Err(Refusal::OtherVendor)
        } else {
            if export.uuid != self.uuid(onto) {
                let bus_id = ordinal_of(lease.driver, export.uuid).and_then(|peer| lease.driver.pci_bus_id(peer).ok());
                let subject = format!("{name} to {}", bus_id.map_or("a hidden GPU".into(), |id| format!("GPU {id}")));
                let verdict = self.prove_link(export, onto, lease);
                note(self, Capability::PeerAccess, &subject, verdict, "copies and kernels moved a pattern both ways")?;
            }
            self.read_canary(owner, export, onto, lease)
        };
        note(self, Capability::Import, &name, verdict, "a pattern was read from another process")
    }

    fn read_canary(&self, owner: u64, export: &Export, onto: Device, lease: &Rc<Lease>) -> Verdict {
        let canary = Mappings::open(&self.imports.mappings, (owner, onto), lease, &export.canary, export.canary.base)?;
        // SAFETY: it is a canary, and stays mapped.
        unsafe { Prover::new(lease.driver, lease.context)?.read(canary.address(), export.seed) }
    }

    fn prove_link(&mut self, export: &Export, onto: Device, lease: &Lease) -> Verdict {
        if !self.shared.settings.gpu_peer {
            return Err(Refusal::Off("RANKWIRE_GPU_PEER"));
        }
        let key = (export.uuid, self.uuid(onto));
        let link = match self.imports.links.remove(&key) {
            Some(link) => link,
            None => match ordinal_of(lease.driver, export.uuid) {
                Some(peer) if !lease.driver.can_access_peer(lease.context.ordinal(), peer)? => {
                    return Err(Refusal::Denied);
                }
                _ => {
                    let Export { vendor, uuid: peer, seed, .. } = *export;
                    Link::Probing(Probe::start(&Task {
                        vendor,
                        onto: key.1,
                        peer,
                        seed,
                        canary: export.canary.handle,
                    })?)
                }
            },
        };
        let (verdict, probe) = match link {
            Link::Known(verdict) => (verdict, None),
            Link::Probing(mut probe) if self.shared.settings.explain => (probe.wait(), None),
            Link::Probing(mut probe) => (probe.verdict(), Some(probe)),
        };
        match (&verdict, probe) {
            (Err(Refusal::Proving), Some(probe)) => self.imports.links.insert(key, Link::Probing(probe)),
            // That may have been one owner's doing, so the next gets a probe of its own.
            (Err(Refusal::Failed(_)), _) => None,
            _ => self.imports.links.insert(key, Link::Known(verdict.clone())),
        };
        verdict
    }
}
