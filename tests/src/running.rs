//! Watching a started job. Its output goes to files, so no pipe can block it, and it never outlives its [`Running`].

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::folders::folder;

const POLL: Duration = Duration::from_millis(5);

/// A job in progress.
pub struct Running {
    child: Child,
    command: String,
    stdout: File,
    stderr: File,
    started: Instant,
    deadline: Duration,
}

impl Running {
    pub(crate) fn start(command: &mut Command, input: &[u8], deadline: Duration) -> Self {
        let [stdin, stdout, stderr] = [(); 3].map(|()| nameless_file());
        stdin.write_all_at(input, 0).expect("room for the input");
        let shared = |file: &File| file.try_clone().expect("a file descriptor");
        let child = command.stdin(stdin).stdout(shared(&stdout)).stderr(shared(&stderr)).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, command: format!("{command:?}"), stdout, stderr, started: Instant::now(), deadline }
    }

    /// The id of the outermost process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The ids of all processes below the outermost one.
    pub fn descendants(&self) -> Vec<u32> {
        let parent_of = |id: u32| {
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            Some((id, stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()?))
        };
        let processes = fs::read_dir("/proc").expect("/proc").flatten();
        let parents: Vec<_> =
            processes.filter_map(|entry| parent_of(entry.file_name().to_str()?.parse().ok()?)).collect();
        let (mut found, mut pending) = (Vec::new(), vec![self.id()]);
        while let Some(next) = pending.pop() {
            let children = parents.iter().filter(|(_, parent)| *parent == next).map(|(id, _)| *id);
            found.extend(children.clone());
            pending.extend(children);
        }
        found
    }

    /// Sends a signal, by number, to the outermost process.
    pub fn signal(&self, number: i32) {
        send(self.id(), Signal::from_named_raw(number).expect("a signal's number"));
    }

    /// Waits until `text` has appeared on stdout or stderr, and returns both so far.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        loop {
            let over = self.status().is_some() || self.started.elapsed() > self.deadline;
            let output = contents(&self.stdout) + &contents(&self.stderr);
            if output.contains(text) {
                return output;
            }
            assert!(!over, "{text:?} never came from {}\n{output}", self.command);
            sleep(POLL);
        }
    }

    /// Waits for the end, or kills the job at its deadline.
    pub fn wait(mut self) -> Outcome {
        while self.status().is_none() && self.started.elapsed() < self.deadline {
            sleep(POLL);
        }
        let timed_out = self.status().is_none();
        Outcome {
            status: self.end(),
            timed_out,
            elapsed: self.started.elapsed(),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
            command: self.command.clone(),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the job is our child")
    }

    fn end(&mut self) -> ExitStatus {
        if self.status().is_none() {
            self.descendants().into_iter().chain([self.id()]).for_each(|id| send(id, Signal::KILL));
        }
        self.child.wait().expect("the job is our child")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}

/// How a job ended. It displays as a full report.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub elapsed: Duration,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Outcome {
    /// Success, with nothing on stderr.
    pub fn is_clean(&self) -> bool {
        self.status.success() && self.stderr.is_empty()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.timed_out { "killed at its deadline".into() } else { self.status.to_string() };
        writeln!(f, "{}\n{end}, after {:.1?}", self.command, self.elapsed)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}

/// Runs a tool such as a compiler, asserts that it succeeds, and returns its stdout. It may write to stderr.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let outcome = Running::start(command, &[], Duration::from_secs(30 * 60)).wait();
    assert!(outcome.status.success(), "{outcome}");
    outcome.stdout
}

fn send(id: u32, signal: Signal) {
    // The process may have ended meanwhile, which is no fault.
    let _ = kill_process(Pid::from_raw(id.cast_signed()).expect("a process id"), signal);
}

fn nameless_file() -> File {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let path =
        folder("scratch").join(format!("output-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
    let file = File::options().read(true).append(true).create(true).open(&path).expect("a file for output");
    fs::remove_file(path).expect("the file was just made");
    file
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("an open file").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("an open file");
    String::from_utf8_lossy(&bytes).into_owned()
}
