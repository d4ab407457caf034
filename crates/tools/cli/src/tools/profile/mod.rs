//! The reports of `--profile` and `--trace`, from the ranks' records.

mod show;
mod summary;
mod trace;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use rankwire_profile::Record;
use rankwire_settings::Settings;

use crate::{fail, json, warn};
use summary::Profile;

/// Which reports are wanted. An empty name is no file.
pub struct Reports {
    screen: bool,
    json: String,
    html: String,
    trace: String,
}

impl Reports {
    /// Fails if a file cannot be written, which is better known before a job than after it.
    pub fn prepare(settings: &Settings) -> Result<Self, String> {
        let Settings { profile: screen, profile_json: json, profile_html: html, trace, .. } = settings.clone();
        let reports = Self { screen, json, html, trace };
        for name in reports.files() {
            touch(name)?;
        }
        Ok(reports)
    }

    fn files(&self) -> impl Iterator<Item = &String> {
        [&self.json, &self.html, &self.trace].into_iter().filter(|name| !name.is_empty())
    }

    /// `speaker` starts each message.
    pub fn make(&self, speaker: &str, is_spawned: bool, mut records: Vec<Record>) -> Result<(), String> {
        let has_files = self.files().next().is_some();
        if records.is_empty() {
            if self.screen || has_files {
                warn(speaker, "there is no profile, since no rank started MPI with Rankwire's library");
            }
            return Ok(());
        }
        records.sort_by_key(|record| record.rank);
        let profile = Profile::new(&records);
        // A wrapper script may have set the variable for the ranks alone.
        if self.screen || !has_files {
            _ = io::stderr().write_all(profile.to_text(is_spawned).as_bytes());
        }
        let dropped: u64 = records.iter().map(|record| record.dropped_events).sum();
        if dropped > 0 && !self.trace.is_empty() {
            warn(speaker, &format!("the trace was cut, and lacks {dropped} events: raise RANKWIRE_TRACE_LIMIT"));
        }
        let written = [
            write(&self.json, |file| file.write_all(json::document("profile", &profile).as_bytes())),
            write(&self.html, |file| file.write_all(profile.to_html().as_bytes())),
            write(&self.trace, |file| trace::write(file, &records)),
        ];
        written.into_iter().collect()
    }
}

fn touch(name: &str) -> Result<(), String> {
    File::options()
        .append(true)
        .create(true)
        .open(name)
        .map(drop)
        .map_err(|error| format!("cannot write {name}: {error}"))
}

/// A spawned job has files of its own, beside its parent's: `run.json` becomes `run.spawn-PID.json`.
pub fn variables_for_spawned_job(speaker: &str, parent: &Settings) -> [(&'static str, String); 4] {
    let own = |name: &String| {
        let path = Path::new(name);
        // Such as /dev/stdout.
        if name.is_empty() || path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd") {
            return name.clone();
        }
        let extension = path.extension().map_or(String::new(), |extension| format!(".{}", extension.display()));
        let own = path.with_extension(format!("spawn-{}{extension}", std::process::id())).display().to_string();
        // The spawn must not fail for its report's sake.
        touch(&own).inspect_err(|problem| warn(speaker, problem)).map_or(String::new(), |()| own)
    };
    [
        ("RANKWIRE_PROFILE", if parent.profile { "on" } else { "off" }.into()),
        ("RANKWIRE_PROFILE_JSON", own(&parent.profile_json)),
        ("RANKWIRE_PROFILE_HTML", own(&parent.profile_html)),
        ("RANKWIRE_TRACE", own(&parent.trace)),
    ]
}

fn write(name: &str, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), String> {
    if name.is_empty() {
        return Ok(());
    }
    let written =
        File::create(name).map(BufWriter::new).and_then(|mut file| fill(&mut file).and_then(|()| file.flush()));
    written.map_err(|error| format!("cannot write {name}: {error}"))
}

/// For a job that another launcher started, or none: rank 0 passes the records on standard input.
pub fn report_from_input() -> ExitCode {
    let report = || {
        let mut bytes = Vec::new();
        let records = io::stdin().read_to_end(&mut bytes).ok().and_then(|_| Record::decode_all(&bytes));
        let records = records.ok_or("the profile is from another version of Rankwire")?;
        Reports::prepare(&Settings::from_env().map_err(|error| error.to_string())?)?.make("rankwire", false, records)
    };
    report().map_or_else(|message| fail("rankwire", &message, 1), |()| ExitCode::SUCCESS)
}
