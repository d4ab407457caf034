//! Runs part of a tool on the ranks of a real job.
//!
//! Started by a launcher, this process is one of those ranks. Otherwise it starts its own command line again under
//! `rankwire run`, and reads rank 0's results from the job's output, a line of JSON for each.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;

use rankwire_comm::Communicator;
use rankwire_engine::{Call, GlobalLock};
use rankwire_gpu::Driver;
use rankwire_runtime::{Model, ThreadLevel};
use rankwire_settings::Settings;
use rankwire_shared_array::device::Device;
use serde::{Serialize, de::DeserializeOwned};

use crate::console::Outcome;

/// Marks the ranks that a tool has started itself.
const STARTED_BY_TOOL: &str = "RANKWIRE_INTERNAL_TOOL_RANK";

pub struct Member {
    pub world: Communicator,
    pub call: Call,
}

impl Member {
    /// The GPUs of a node are dealt out to its ranks in turn.
    pub fn own_gpu(&self, driver: &'static dyn Driver) -> Outcome<Arc<Device>> {
        let local_rank = self.call.transport.neighbours().iter().position(|&peer| peer == self.call.me()).unwrap_or(0);
        Ok(Device::open(driver, local_rank as u32 % driver.device_count())?)
    }
}

pub fn is_rank() -> bool {
    rankwire_pmi::LAUNCHER_VARIABLES.iter().any(|name| std::env::var_os(name).is_some())
}

/// Runs `work` on every rank, and gives `each` what rank 0 reports. Returns only in the process that is to print.
/// `flags` are for the launcher, if one must be started.
pub fn on_ranks<T: Serialize + DeserializeOwned>(
    flags: &[&str],
    work: impl FnOnce(&mut Member, &mut dyn FnMut(T)) -> Outcome,
    mut each: impl FnMut(T),
) -> Outcome {
    let started_by_tool = std::env::var_os(STARTED_BY_TOOL).is_some();
    if !started_by_tool && !is_rank() {
        return launch(flags, each);
    }
    static GLOBAL_LOCK: GlobalLock = GlobalLock::new();
    // SAFETY: a tool runs one job, on this thread, and the communicator is dropped before the call.
    let mut call = unsafe { GLOBAL_LOCK.enter("rankwire") };
    rankwire_runtime::start(&mut call, ThreadLevel::Single, Settings::from_env()?)?;
    let mut member = Member { world: rankwire_runtime::world(&mut call)?, call };
    let leads = member.world.rank().0 == 0;
    let mut report = |item: T| match (leads, started_by_tool) {
        (true, true) => println!("{}", serde_json::to_string(&item).expect("results are plain data")),
        (true, false) => each(item),
        (false, _) => {}
    };
    if let Err(error) = work(&mut member, &mut report) {
        rankwire_runtime::abort(1, &error.to_string());
    }
    let Member { mut call, world } = member;
    drop(world);
    rankwire_runtime::end(&mut call, Model::World)?;
    if started_by_tool || !leads {
        std::process::exit(0);
    }
    Ok(())
}

fn launch<T: DeserializeOwned>(flags: &[&str], mut each: impl FnMut(T)) -> Outcome {
    let program = crate::prefix::program();
    let mut command = Command::new(&program);
    command.arg("run").args(flags).arg(&program).args(std::env::args_os().skip(1)).env(STARTED_BY_TOOL, "1");
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut job = spawned.map_err(|error| format!("cannot start {}: {error}", program.display()))?;
    let (results, mut errors) = job.stdout.take().zip(job.stderr.take()).expect("both were piped");
    let mut complaint = Vec::new();
    std::thread::scope(|threads| {
        threads.spawn(|| errors.read_to_end(&mut complaint));
        // A driver may print lines of its own.
        let lines = BufReader::new(results).split(b'\n').map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_slice(&line).ok()).for_each(&mut each);
    });
    let (status, complaint) = (job.wait()?, String::from_utf8_lossy(&complaint));
    if !status.success() {
        return Err(format!("the job failed ({status}): {}", complaint.trim()).into());
    }
    eprint!("{complaint}");
    Ok(())
}
