//! `rankwire doctor`: runs a small real job and prints what the library found out. It has no probes of its own.

mod check;
mod devices;
#[allow(unsafe_code)]
mod exercise;
mod machine;

use rankwire_gpu::Vendor;
use rankwire_settings::Settings;
use rankwire_shared_array::device;
use rankwire_topo::Topology;
use serde::Serialize;

use super::job;
use super::output::{Format, Progress, Report, Table};
use crate::console::Outcome;
use check::Check;
use exercise::{GPU_MESSAGES, HOST_MESSAGES};

/// Time enough to start a driver on many GPUs.
const TIMEOUT_SECONDS: &str = "300";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Diagnosis {
    jobs_can_run: bool,
    checks: Vec<Check>,
    gpus: Vec<devices::Attributes>,
}

pub fn run(options: &Options) -> Outcome {
    let (mut checks, progress) = (Vec::<Check>::new(), Progress::new());
    progress.show("running a job");
    let job = job::on_ranks(&["-n", "2", "--timeout", TIMEOUT_SECONDS], exercise::run, |check| checks.push(check));
    let passed = |name| checks.iter().any(|check| check.capability == name);
    let jobs_can_run = passed(HOST_MESSAGES);

    let settings = Settings::from_env().unwrap_or_default();
    let driver = device::driver(&settings).ok();
    if let Err(error) = job {
        let stages = ["launcher", HOST_MESSAGES].into_iter().chain(driver.map(|_| GPU_MESSAGES)).chain(["UCX"]);
        let stage = stages.into_iter().find(|stage| !passed(stage)).unwrap_or("ending a job");
        checks.push(Check::new(stage, Err(error.to_string())));
    }
    checks.extend(Vendor::ALL.map(|vendor| machine::driver(vendor, &settings)));
    checks.extend(driver.into_iter().flat_map(|driver| machine::peer_access(driver, &settings, &progress)));
    checks.extend(Topology::of_this_machine().iter().flat_map(machine::large_bars));
    checks.push(machine::search_paths());
    drop(progress);

    options.format.print(&Diagnosis { jobs_can_run, checks, gpus: driver.map(devices::list).unwrap_or_default() })?;
    if jobs_can_run { Ok(()) } else { Err("jobs cannot run here; the report says why".into()) }
}

impl Report for Diagnosis {
    const NAME: &'static str = "doctor";

    fn tables(&self) -> Vec<Table> {
        let verdict = Table::new(if self.jobs_can_run { "Jobs can run." } else { "Jobs cannot run." }, &[], []);
        [check::table(&self.checks)]
            .into_iter()
            .chain(self.gpus.iter().map(devices::Attributes::table))
            .chain([verdict])
            .collect()
    }
}
