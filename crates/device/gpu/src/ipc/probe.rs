//! Runs the test between two GPUs in a disposable process, since a copy that hangs cannot be cancelled.
//!
//! The process is `rankwire gpu-probe`. Its first task is in a variable, later ones come on its input, and its verdict
//! is its last line of output.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::driver::{Driver, IpcHandle, Vendor};
use crate::error::Result;
use crate::ipc::fabric::are_linked_directly;
use crate::kernels::Kernel;
use crate::verify::{CANARY_LEN, NO_ROOM, Refusal, Verifier};

const TASK: &str = "RANKWIRE_INTERNAL_GPU_PROBE";
/// Names the program to run in place of `rankwire`.
const PROGRAM: &str = "RANKWIRE_INTERNAL_GPU_PROBE_PROGRAM";
/// Starting a driver on a busy machine with many GPUs takes tens of seconds.
const DEADLINE: Duration = Duration::from_secs(60);
/// After a test that has worked, the process waits this long for another, so that one context serves for all peers.
const STAYS: Duration = Duration::from_secs(4);
/// The process says this once it has a context.
const STARTED: &str = "started";
const WORKS: &str = "works";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProbeTask {
    pub vendor: u64,
    pub onto: [u8; 16],
    pub peer: [u8; 16],
    /// Zero if the process is to make a canary on `peer` itself.
    pub seed: u64,
    pub canary: IpcHandle,
}

pub struct Probe {
    child: Child,
    /// When it was given its task, or gave its verdict.
    since: Instant,
    output: Vec<u8>,
}

impl Probe {
    pub fn start(task: &ProbeTask) -> Result<Self, Refusal> {
        let mut command = Command::new(program());
        command.arg("gpu-probe").env(TASK, hex::encode(bytemuck::bytes_of(task)));
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(|error| {
                Refusal::Failed(format!("the probe, {}, did not start: {error}", command.get_program().display()))
            })?;
        child.stdout.iter().for_each(|pipe| _ = rustix::io::ioctl_fionbio(pipe, true));
        Ok(Self { child, since: Instant::now(), output: Vec::new() })
    }

    /// Gives a probe whose last test has worked another task on the same GPU, unless it may have left.
    pub fn again(mut self, task: &ProbeTask) -> Option<Self> {
        let is_there = self.since.elapsed() < STAYS / 2 && matches!(self.child.try_wait(), Ok(None));
        self.child.stdin.as_mut().filter(|_| is_there)?.write_all(bytemuck::bytes_of(task)).ok()?;
        (self.since, self.output) = (Instant::now(), Vec::new());
        Some(self)
    }

    /// [`Refusal::Probing`] while the test runs.
    pub fn verdict(&mut self) -> Result<(), Refusal> {
        // An error means that the program has reaped the process for us.
        let is_running = matches!(self.child.try_wait(), Ok(None));
        self.child.stdout.iter_mut().for_each(|pipe| _ = pipe.read_to_end(&mut self.output));
        let output = String::from_utf8_lossy(&self.output);
        if is_running && self.since.elapsed() < DEADLINE && output.lines().last() != Some(WORKS) {
            return Err(Refusal::Probing);
        }
        self.since = Instant::now();
        let line = match output.lines().last() {
            Some(WORKS) => return Ok(()),
            Some(STARTED) if is_running => return Err(Refusal::Hangs),
            _ if is_running => return Err(Refusal::NoRoom("the probe got no context in time".into())),
            None | Some(STARTED) => "the probe ended with no verdict",
            Some(line) => line,
        };
        if let Some(reason) = line.strip_prefix(NO_ROOM) {
            return Err(Refusal::NoRoom(reason.into()));
        }
        let known = [Refusal::Denied, Refusal::Zeros, Refusal::Corrupts, Refusal::Hangs];
        Err(known.into_iter().find(|known| known.to_string() == line).unwrap_or_else(|| Refusal::Failed(line.into())))
    }

    pub fn wait(&mut self) -> Result<(), Refusal> {
        loop {
            match self.verdict() {
                Err(Refusal::Probing) => std::thread::sleep(Duration::from_millis(2)),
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

fn program() -> PathBuf {
    let named = std::env::var_os(PROGRAM).map(PathBuf::from);
    named.or_else(rankwire_os::process::rankwire_program).unwrap_or_else(|| "rankwire".into())
}

pub fn ordinal_of(driver: &dyn Driver, uuid: [u8; 16]) -> Option<u32> {
    (0..driver.device_count()).find(|&ordinal| driver.uuid(ordinal) == Ok(uuid))
}

/// Whether device `ordinal` really can read and write the memory of `peer`. The first call for a pair waits for a
/// process, for a second or so; the answer is remembered.
pub fn verify_peer(driver: &dyn Driver, ordinal: u32, peer: u32) -> Result<(), Refusal> {
    type Verdicts = HashMap<(Vendor, u32, u32), Result<(), Refusal>>;
    static VERDICTS: LazyLock<Mutex<Verdicts>> = LazyLock::new(Mutex::default);
    if !driver.can_access_peer(ordinal, peer)? {
        return Err(Refusal::Denied);
    }
    let (onto, other) = (driver.uuid(ordinal)?, driver.uuid(peer)?);
    let task = ProbeTask { vendor: driver.vendor() as u64, onto, peer: other, ..ProbeTask::zeroed() };
    let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (driver.vendor(), ordinal, peer);
    let verdict = verdicts.remove(&key).unwrap_or_else(|| Probe::start(&task)?.wait());
    if verdict.as_ref().err().is_none_or(Refusal::is_lasting) {
        verdicts.insert(key, verdict.clone());
    }
    verdict
}

/// The same, but a link that NVLink or xGMI makes is taken on trust, which needs no process.
pub fn reaches_peer(driver: &dyn Driver, ordinal: u32, peer: u32) -> Result<(), Refusal> {
    let is_direct = driver.can_access_peer(ordinal, peer)?
        && are_linked_directly(driver.vendor(), driver.uuid(ordinal)?, driver.uuid(peer)?);
    if is_direct { Ok(()) } else { verify_peer(driver, ordinal, peer) }
}

/// The body of `rankwire gpu-probe`.
pub fn run_probe() -> ! {
    let mut task = task().ok_or_else(|| Refusal::Failed("gpu-probe is only for Rankwire's own use".into()));
    loop {
        // SAFETY: this only sets a timer, which ends a process whose parent has gone.
        unsafe { libc::alarm(2 * DEADLINE.as_secs() as u32) };
        let verdict = task.and_then(verify);
        let _ = writeln!(std::io::stdout(), "{}", verdict.as_ref().map_or_else(Refusal::to_string, |()| WORKS.into()));
        match verdict.is_ok().then(next_task).flatten() {
            Some(next) => task = Ok(next),
            // SAFETY: nothing needs cleaning up, and the driver's exit handlers would wait for a hung copy.
            None => unsafe { libc::_exit(verdict.is_err().into()) },
        }
    }
}

fn next_task() -> Option<ProbeTask> {
    let (input, mut task) = (std::io::stdin(), ProbeTask::zeroed());
    let ready = rustix::event::poll(&mut [PollFd::new(&input, PollFlags::IN)], Timespec::try_from(STAYS).ok().as_ref());
    (ready == Ok(1) && input.lock().read_exact(bytemuck::bytes_of_mut(&mut task)).is_ok()).then_some(task)
}

fn task() -> Option<ProbeTask> {
    bytemuck::try_pod_read_unaligned(&hex::decode(std::env::var(TASK).ok()?).ok()?).ok()
}

fn verify(task: ProbeTask) -> Result<(), Refusal> {
    let driver = Vendor::ALL.get(task.vendor as usize).ok_or(Refusal::OtherVendor)?.load()?;
    let context_of = |uuid| match ordinal_of(driver, uuid) {
        Some(ordinal) => Ok(driver.retain(ordinal)?),
        None => Err(Refusal::Failed("the probe cannot see the GPU".into())),
    };
    let context = context_of(task.onto)?;
    let _ = writeln!(std::io::stdout(), "{STARTED}");
    let (canary, seed) = if task.seed == 0 {
        let peer = context_of(task.peer)?;
        let canary = driver.allocate(peer, CANARY_LEN)?;
        // SAFETY: that is a canary's length.
        unsafe { Verifier::new(driver, peer)?.fill(canary, 1) }?;
        driver.enable_peer(context, peer)?;
        (canary, 1)
    } else {
        (driver.import(context, &task.canary)?, task.seed)
    };
    let local = driver.allocate(context, CANARY_LEN)?;
    let kernel = Kernel::CopyWords.load(driver, context).ok().map(|(_, function)| function);
    // Destroying the stream could wait for a hung copy.
    let verifier = std::mem::ManuallyDrop::new(Verifier::new(driver, context)?);
    // SAFETY: it is a canary, and this process ends if the test fails.
    unsafe { verifier.read_and_write(canary, seed, local, kernel) }
}
