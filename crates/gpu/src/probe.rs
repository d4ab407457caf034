//! Runs the proof between two GPUs in a disposable process, since a copy that hangs cannot be cancelled.
//!
//! The process is `rankwire gpu-probe`. Its task is in a variable, and its verdict is one line of output.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::driver::{Driver, IpcHandle, Vendor};
use crate::proof::{CANARY_LEN, Prover, Refusal};

const TASK: &str = "RANKWIRE_INTERNAL_GPU_PROBE";
/// Names the program to run in place of `rankwire`.
const PROGRAM: &str = "RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM";
/// Starting a driver on a busy machine with many GPUs takes tens of seconds.
const DEADLINE: Duration = Duration::from_secs(60);
const WORKS: &str = "works";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub vendor: u64,
    pub onto: [u8; 16],
    pub peer: [u8; 16],
    /// Zero if the process is to make a canary on `peer` itself.
    pub seed: u64,
    pub canary: IpcHandle,
}

pub struct Probe {
    child: Child,
    started: Instant,
}

impl Probe {
    pub fn start(task: &Task) -> Result<Self, Refusal> {
        let text: String = bytemuck::bytes_of(task).iter().map(|byte| format!("{byte:02x}")).collect();
        let mut command = Command::new(program());
        command.arg("gpu-probe").env(TASK, text).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let child = command.spawn().map_err(|error| {
            Refusal::Failed(format!("the probe, {}, did not start: {error}", command.get_program().display()))
        })?;
        Ok(Self { child, started: Instant::now() })
    }

    /// [`Refusal::Proving`] while the process runs.
    pub fn verdict(&mut self) -> Result<(), Refusal> {
        // An error means that the program has reaped the process for us.
        if let Ok(None) = self.child.try_wait() {
            return Err(if self.started.elapsed() < DEADLINE { Refusal::Proving } else { Refusal::Hangs });
        }
        let mut output = String::new();
        let _ = self.child.stdout.take().map(|mut pipe| pipe.read_to_string(&mut output));
        let line = output.lines().last().unwrap_or("the probe ended with no verdict");
        if line == WORKS {
            return Ok(());
        }
        let known = [Refusal::Denied, Refusal::Zeros, Refusal::Corrupts, Refusal::Hangs];
        Err(known.into_iter().find(|known| known.to_string() == line).unwrap_or_else(|| Refusal::Failed(line.into())))
    }

    pub fn wait(&mut self) -> Result<(), Refusal> {
        loop {
            match self.verdict() {
                Err(Refusal::Proving) => std::thread::sleep(Duration::from_millis(2)),
                verdict => return verdict,
            }
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // A process stuck in the driver may not die, so it is not waited for.
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
        }
    }
}

/// The program in an installed tree or in cargo's output folder, or else whatever `PATH` has.
fn program() -> PathBuf {
    let beside = || {
        let file = crate::loader::own_file()?;
        let places = ["../bin/rankwire", "rankwire", "../rankwire"].map(|place| file.with_file_name(place));
        places.into_iter().find(|place| place.is_file())
    };
    std::env::var_os(PROGRAM).map(PathBuf::from).or_else(beside).unwrap_or_else(|| "rankwire".into())
}

pub fn ordinal_of(driver: &dyn Driver, uuid: [u8; 16]) -> Option<u32> {
    (0..driver.device_count()).find(|&ordinal| driver.uuid(ordinal) == Ok(uuid))
}

/// Whether device `ordinal` really can read and write the memory of `peer`. The first call for a pair waits for a
/// process, for a second or so; the answer is remembered.
pub fn prove_peer(driver: &dyn Driver, ordinal: u32, peer: u32) -> Result<(), Refusal> {
    type Verdicts = HashMap<(Vendor, u32, u32), Result<(), Refusal>>;
    static VERDICTS: LazyLock<Mutex<Verdicts>> = LazyLock::new(Mutex::default);
    if !driver.can_access_peer(ordinal, peer)? {
        return Err(Refusal::Denied);
    }
    let (onto, other) = (driver.uuid(ordinal)?, driver.uuid(peer)?);
    let task = Task { vendor: driver.vendor() as u64, onto, peer: other, ..Task::zeroed() };
    let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    verdicts.entry((driver.vendor(), ordinal, peer)).or_insert_with(|| Probe::start(&task)?.wait()).clone()
}

/// The body of `rankwire gpu-probe`.
pub fn run_probe() -> ! {
    // SAFETY: this only sets a timer, which ends a process whose parent has gone.
    unsafe { libc::alarm(2 * DEADLINE.as_secs() as u32) };
    let verdict =
        task().ok_or_else(|| Refusal::Failed("gpu-probe is only for Rankwire's own use".into())).and_then(prove);
    let _ = writeln!(std::io::stdout(), "{}", verdict.as_ref().map_or_else(Refusal::to_string, |()| WORKS.into()));
    // SAFETY: nothing needs cleaning up, and the driver's exit handlers would wait for a hung copy.
    unsafe { libc::_exit(verdict.is_err().into()) }
}

fn task() -> Option<Task> {
    let text = std::env::var(TASK).ok()?;
    let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
    bytemuck::try_pod_read_unaligned(&bytes.collect::<Option<Vec<u8>>>()?).ok()
}

fn prove(task: Task) -> Result<(), Refusal> {
    let driver = Vendor::ALL.get(task.vendor as usize).ok_or(Refusal::OtherVendor)?.load()?;
    let context_of = |uuid| match ordinal_of(driver, uuid) {
        Some(ordinal) => Ok(driver.retain(ordinal)?),
        None => Err(Refusal::Failed("the probe cannot see the GPU".into())),
    };
    let context = context_of(task.onto)?;
    let (canary, seed) = if task.seed == 0 {
        let peer = context_of(task.peer)?;
        let canary = driver.allocate(peer, CANARY_LEN)?;
        // SAFETY: that is a canary's length.
        unsafe { Prover::new(driver, peer)?.fill(canary, 1) }?;
        driver.enable_peer(context, peer)?;
        (canary, 1)
    } else {
        (driver.import(context, &task.canary)?, task.seed)
    };
    // Destroying the stream could wait for a hung copy.
    let prover = std::mem::ManuallyDrop::new(Prover::new(driver, context)?);
    // SAFETY: it is a canary, and this process is about to end.
    unsafe { prover.read_and_write(canary, seed) }
}
