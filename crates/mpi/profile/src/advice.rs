//! What slowed this rank, by the engine's own findings and counts. Ranks with the same cause give the same words.

use rankwire_engine::{Engine, Path};
use rankwire_settings::Finding;
use std::time::Duration;

/// Less than this through the host is not worth advice.
const MUCH_STAGING: u64 = 1 << 20;
/// Nor are waits for the default stream below a tenth of the run, or below this.
const LONG_WAIT: Duration = Duration::from_millis(50);

fn remedy<S>(finding: &Finding<S>) -> String {
    finding.remedy.map_or(String::new(), |remedy| format!(" Remedy: {remedy}."))
}

fn lacks<S>(finding: &Finding<S>, capability: &str) -> bool {
    !finding.works && finding.capability == capability
}

/// One sentence a line. The rank has been measured for `run`.
pub(crate) fn advice(engine: &mut Engine, run: Duration) -> String {
    rankwire_coll::count_traffic(engine);
    engine.note_shared_gpus();
    let (of_gpus, mut lines) = (engine.gpus.findings(), Vec::new());
    let sent = |path, is_local| -> u64 {
        let peers = engine.transport.traffic().filter(|(peer, _)| engine.transport.is_local(*peer) == is_local);
        peers.map(|(_, traffic)| traffic.bytes(path)).sum()
    };

    lines.extend(engine.findings.iter().find(|it| lacks(it, "a core for each rank")).map(|cores| {
        format!("Ranks took turns on the cores ({}). Start fewer on the host, or give the job more.", cores.reason)
    }));
    lines.extend(of_gpus.iter().find(|it| lacks(it, "sharing a GPU")).map(|sharing| {
        format!("Ranks took turns on a GPU ({}), and each change of turn is slow.{}", sharing.reason, remedy(sharing))
    }));
    if sent(Path::GpuHostStaging, true) >= MUCH_STAGING {
        let causes = of_gpus.iter().filter(|it| !it.works && it.fallback.is_some_and(|it| it.contains("staged")));
        let mut causes: Vec<_> = causes.map(|it| (it.capability, &it.reason, remedy(it))).collect();
        // This one only repeats those, where there are any.
        let refusal = engine.findings.iter().find(|it| causes.is_empty() && lacks(it, "GPU IPC"));
        causes.extend(refusal.map(|it| (it.capability, &it.reason, remedy(it))));
        lines.extend(causes.into_iter().map(|(capability, reason, remedy)| {
            format!("GPU data was staged through the host, for lack of {capability} ({reason}).{remedy}")
        }));
    }
    let network_stages = engine.findings.iter().any(|it| it.works && it.reason.ends_with("staged through the host"));
    if network_stages && sent(Path::GpuHostStaging, false) >= MUCH_STAGING {
        let remedy = "Remedy: install a UCX that was built with CUDA or ROCm.";
        lines
            .push(format!("GPU data for other nodes was staged through the host, since UCX cannot carry it. {remedy}"));
    }
    if engine.time_waited_for_default_stream() >= LONG_WAIT.max(run / 10) {
        lines.push(
            "Calls waited over a tenth of the run for work in the GPU's default stream. If their buffers do not \
             depend on that work, move it to a non-blocking stream, or set RANKWIRE_GPU_ORDER=none."
                .into(),
        );
    }
    let has_used_network = sent(Path::Network, false) + sent(Path::GpuHostStaging, false) > 0;
    lines.extend(engine.findings.iter().find(|it| has_used_network && lacks(it, "RDMA")).map(|rdma| {
        format!("Messages between nodes went by TCP beside a faster network ({}).{}", rdma.reason, remedy(rdma))
    }));
    lines.join("\n")
}
