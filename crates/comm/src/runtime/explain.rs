//! What `--explain` prints for each rank: its bytes by peer and path, and every choice with its reason.

use crate::stall::process_name;
use rankwire_engine::{Engine, Finding, Path};
use rankwire_pmi::Job;

pub fn explanation(engine: &Engine, job: &Job) -> String {
    let host = rankwire_os::process::host_name();
    let heading = format!("rankwire: rank {} of {} on {host} ({})", job.rank(), job.size(), job.launcher());
    let sent = engine.traffic().filter_map(|(peer, traffic)| {
        let used = Path::ALL.into_iter().filter(|&path| traffic.bytes(path) != 0);
        let parts: Vec<_> = used.map(|path| format!("{} bytes by {}", traffic.bytes(path), path.name())).collect();
        (!parts.is_empty()).then(|| format!("to {}: {}", process_name(engine, peer), parts.join(", ")))
    });
    let choices = engine.findings().iter().map(|finding| choice(engine, finding));
    let gpu_choices = engine.gpus.findings().into_iter().map(|finding| finding.to_string());
    sent.chain(choices).chain(gpu_choices).fold(heading, |text, line| text + "\n  " + &line)
}

fn choice(engine: &Engine, Finding { capability, peer, works, reason, fallback, remedy }: &Finding) -> String {
    let with = peer.map_or(String::new(), |peer| format!(" with {}", process_name(engine, peer)));
    let clause = |label, text: &Option<&str>| text.map_or(String::new(), |text| format!("; {label}: {text}"));
    let answer = if *works { "yes" } else { "no" };
    format!("{capability}{with}: {answer} ({reason}){}{}", clause("instead", fallback), clause("remedy", remedy))
}
