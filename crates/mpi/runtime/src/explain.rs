//! What `--explain` prints for each rank: its bytes by peer and path, and every choice with its reason.

use crate::stall::dependencies::process_name;
use rankwire_engine::{Engine, Path};
use rankwire_pmi::Job;
use rankwire_settings::Finding;

pub fn explanation(engine: &Engine, job: &Job, transports: Option<String>) -> String {
    let host = rankwire_os::process::host_name();
    let heading = format!("rankwire: rank {} of {} on {host} ({})", job.rank(), job.size(), job.launcher());
    let sent = engine.transport.traffic().filter_map(|(peer, traffic)| {
        let used = Path::ALL.into_iter().filter(|&path| traffic.bytes(path) != 0);
        let parts: Vec<_> = used.map(|path| format!("{} bytes by {}", traffic.bytes(path), path.name())).collect();
        (!parts.is_empty()).then(|| format!("to {}: {}", process_name(engine, peer), parts.join(", ")))
    });
    let with_peer = |&peer: &_| format!(" with {}", process_name(engine, peer));
    let choices = engine.findings.iter().map(|finding| choice(finding, with_peer));
    let gpu_choices = engine.gpus.findings().into_iter().map(|finding| choice(&finding, |gpu| format!(" for {gpu}")));
    sent.chain(transports.map(|used| format!("to other nodes by {used}")))
        .chain(choices)
        .chain(gpu_choices)
        .fold(heading, |text, line| text + "\n  " + &line)
}

fn choice<S>(finding: &Finding<S>, name: impl Fn(&S) -> String) -> String {
    let Finding { capability, subject, works, reason, fallback, remedy } = finding;
    let with = subject.as_ref().map(name).unwrap_or_default();
    let clause = |label, text: &Option<&str>| text.map_or(String::new(), |text| format!("; {label}: {text}"));
    let answer = if *works { "yes" } else { "no" };
    format!("{capability}{with}: {answer} ({reason}){}{}", clause("instead", fallback), clause("remedy", remedy))
}
