//! `rankwire status`: the surveys of this user's jobs that have their launcher or some ranks on this host.

use super::{HOST_PATIENCE, Survey};
use rankwire_pmi::RunningJob;
use serde_json::json;
use std::io::Read;
use std::process::ExitCode;
use std::time::Duration;

/// For all of a job's stacks.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

fn ask(socket: &str, whole: bool, stacks: bool) -> Option<Survey> {
    let patience = if stacks { LONGEST_WAIT } else { 2 * HOST_PATIENCE };
    let (file, mut bytes) = (rankwire_pmi::inspect(socket, whole, stacks, patience)?, Vec::new());
    std::fs::File::from(file).read_to_end(&mut bytes).ok().and_then(|_| Survey::decode(&bytes))
}

fn survey(RunningJob { launcher, daemons, .. }: &RunningJob, stacks: bool) -> Option<Survey> {
    let nearest = launcher.as_ref().or(daemons.first())?;
    // Whether the launcher answers is known sooner without the stacks.
    if let Some(whole) = ask(nearest, true, false) {
        return stacks.then(|| ask(nearest, true, true)).flatten().or(Some(whole));
    }
    let mut parts = daemons.iter().filter_map(|socket| ask(socket, false, stacks));
    let mut survey = parts.next()?;
    survey.ranks.extend(parts.flat_map(|part| part.ranks));
    survey.ranks.sort_by_key(|status| status.rank);
    let is_partial = survey.ranks.len() < survey.size as usize;
    survey.error = is_partial.then(|| "the launcher does not answer, so other hosts' ranks are missing".into());
    Some(survey)
}

/// `chosen` is the start of a job's id.
pub fn status(chosen: Option<&str>, as_json: bool, stacks: bool) -> ExitCode {
    let is_chosen = |job: &RunningJob| format!("{:x}", job.id).starts_with(chosen.unwrap_or_default());
    let jobs = rankwire_pmi::running_jobs().into_iter().filter(is_chosen);
    let jobs: Vec<_> = jobs.filter_map(|job| survey(&job, stacks)).collect();
    if let Some(id) = chosen.filter(|_| jobs.is_empty()) {
        return crate::fail(
            "rankwire",
            &format!("you have no job {id:?} on this host: `rankwire status` lists them"),
            1,
        );
    }
    let text = |job: &Survey| {
        let plural = if job.size == 1 { "" } else { "s" };
        format!("job {:x}: {:?}, {} rank{plural}\n{}", job.id, job.program, job.size, job.to_text())
    };
    crate::print(&if as_json {
        crate::json::document("status", &json!({"jobs": Vec::from_iter(jobs.iter().map(|job| job.to_json(stacks)))}))
    } else if jobs.is_empty() {
        "No job that you started with Rankwire's launcher is running on this host.\n".into()
    } else {
        jobs.iter().map(text).collect()
    })
}
