//! Verifies that one GPU can read and write another's memory.
//!
//! A copy across PCIe may never finish, so a disposable process makes the first. That process needs a context of its
//! own. Where it is not needed or can get none, the test is made here.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::capability::Capability;
use crate::context::guard::ContextGuard;
use crate::driver::Attribute;
use crate::gpus::state::Gpus;
use crate::handle::Export;
use crate::ipc::fabric::{are_linked_directly, is_behind_iommu};
use crate::ipc::imports::{Pair, Tested};
use crate::ipc::probe::{Probe, ProbeTask, ordinal_of};
use crate::span::Device;
use crate::verify::{CANARY_LEN, LOCAL_LEN, Refusal, Verdict, Verifier};

/// A context takes some hundreds of MiB, which the program's own allocations must not come to lack.
const ROOM_FOR_A_PROBE: usize = 1 << 30;
/// Between two tries at a test that lacked memory or a context.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const PROBE_WORKS: &str = "copies and kernels moved a pattern both ways";

/// For tests, which must know the path of every message.
static WAITS_FOR_PROBES: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("RANKWIRE_INTERNAL_AWAIT_PROBES").is_some());

impl Gpus {
    /// Whether NVLink or xGMI joins a device to the GPU with this UUID. Without, writes are much faster than reads.
    pub fn is_linked_directly(&mut self, device: Device, other: [u8; 16]) -> bool {
        let (vendor, own) = (self.vendor(device), self.uuid(device));
        *self
            .imports
            .peer_access
            .is_direct
            .entry((other, own))
            .or_insert_with(|| are_linked_directly(vendor, own, other))
    }

    /// For a job that ends before its probes: waits for the one that runs, and adds to the findings what no later
    /// message has asked about.
    pub fn finish_probes(&mut self) {
        let access = &mut self.imports.peer_access;
        access.collect_verdict(true);
        for (pair, subject) in access.unreported.drain() {
            let outcome = match access.verdicts.get(&pair) {
                Some(Ok(())) => Ok(format!("{PROBE_WORKS}, after the last message had been staged")),
                Some(Err(refusal)) => Err(refusal.to_string()),
                None => Err("the last message left before this pair had been probed".into()),
            };
            self.process.note(Capability::PeerAccess, &subject, outcome.as_deref().map_err(String::clone));
        }
    }

    pub(crate) fn verify_peer_access(
        &mut self,
        owner: u64,
        export: &Export,
        onto: Device,
        guard: &Rc<ContextGuard>,
    ) -> Tested {
        if !self.process.settings.gpu_peer {
            return Err(Refusal::Off("RANKWIRE_GPU_PEER"));
        }
        let pair = (export.uuid, self.uuid(onto));
        if let Some((tested, when)) = self.imports.peer_access.tried.get(&pair)
            && (tested.as_ref().err().is_none_or(Refusal::is_lasting) || when.elapsed() < RETRY_AFTER)
        {
            return tested.clone();
        }
        let tested = self.test_peer_access(owner, export, onto, guard);
        // A failure may have been one owner's doing, so the next gets a test of its own.
        if !matches!(tested, Err(Refusal::Probing | Refusal::Busy | Refusal::Failed(_))) {
            self.imports.peer_access.tried.insert(pair, (tested.clone(), Instant::now()));
        }
        tested
    }

    fn test_peer_access(&mut self, owner: u64, export: &Export, onto: Device, guard: &Rc<ContextGuard>) -> Tested {
        let (pair, driver, ordinal) = ((export.uuid, self.uuid(onto)), guard.driver, guard.context.ordinal());
        if let Some(peer) = ordinal_of(driver, export.uuid)
            && !driver.can_access_peer(ordinal, peer)?
        {
            return Err(Refusal::Denied);
        }
        if self.is_linked_directly(onto, export.uuid) {
            return self.test_here(owner, export, onto, guard).map(|()| "a direct link moved a pattern both ways");
        }
        match self.probe(pair, export, guard) {
            // A copy that hung here would hang the program's next wait for the device.
            Err(Refusal::NoRoom(_)) if !driver.pci_bus_id(ordinal).is_ok_and(|id| is_behind_iommu(&id)) => {
                self.test_here(owner, export, onto, guard).map(|()| "copies moved a pattern both ways")
            }
            verdict => verdict.map(|()| PROBE_WORKS),
        }
    }

    fn probe(&mut self, pair: Pair, export: &Export, guard: &ContextGuard) -> Verdict {
        let (access, waits) = (&mut self.imports.peer_access, *WAITS_FOR_PROBES);
        access.collect_verdict(waits);
        if access.probe.is_none() && !access.verdicts.contains_key(&pair) {
            let is_set =
                |attribute| guard.driver.attribute(guard.context.ordinal(), attribute).is_some_and(|it| it != 0);
            if is_set(Attribute::ComputeMode) && !is_set(Attribute::Mps) {
                return Err(Refusal::NoRoom("the GPU admits only one process".into()));
            }
            if guard.driver.free_memory(guard.context)? < ROOM_FOR_A_PROBE {
                return Err(Refusal::NoRoom("the GPU is nearly full".into()));
            }
            let Export { vendor, seed, canary, .. } = *export;
            let task = ProbeTask { vendor: vendor.into(), onto: pair.1, peer: pair.0, seed, canary: canary.handle };
            let idle =
                access.idle_probe.take().filter(|(gpu, _)| *gpu == pair.1).and_then(|(_, probe)| probe.again(&task));
            access.probe = Some((pair, idle.map_or_else(|| Probe::start(&task), Ok)?));
            access.collect_verdict(waits);
        }
        access.verdicts.remove(&pair).unwrap_or(Err(Refusal::Probing))
    }

    /// By the copy engines alone, since loading a kernel would wait for the program's.
    fn test_here(&mut self, owner: u64, export: &Export, onto: Device, guard: &Rc<ContextGuard>) -> Verdict {
        let canary = self.open_canary(owner, export, onto, guard)?;
        let (local, block) = match guard.canary() {
            Ok((own, _)) => (own.base + CANARY_LEN - LOCAL_LEN, None),
            Err(_) => self.pinned(onto, LOCAL_LEN).map(|block| (block.address(), Some(block)))?,
        };
        let verifier = Verifier::new(guard.driver, guard.context)?;
        // SAFETY: it is a canary, nobody else uses the end of ours, and all is kept for as long as a copy may run.
        let verdict = unsafe { verifier.read_and_write(canary.address(), export.seed, local, None) };
        if verdict == Err(Refusal::Hangs) {
            std::mem::forget((verifier, canary, block));
        }
        verdict
    }
}
