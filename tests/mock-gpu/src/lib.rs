//! Builds the mock GPU drivers, and runs Rust tests on them.

use std::ffi::{CString, c_char, c_long};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use libloading::os::unix::Library;

/// Tells a rerun test which of its `inside` calls it is there for.
const CASE: &str = "MOCK_GPU_CASE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MockGpu {
    Cuda,
    /// CUDA 10.2, which lacks the newer calls.
    OldCuda,
    Hip5,
    Hip6,
}

impl MockGpu {
    pub const ALL: [Self; 4] = [Self::Cuda, Self::OldCuda, Self::Hip5, Self::Hip6];

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Cuda => ("cuda", "libcuda.so.1"),
            Self::OldCuda => ("cuda-10.2", "libcuda.so.1"),
            Self::Hip5 => ("hip-5", "libamdhip64.so.5"),
            Self::Hip6 => ("hip-6", "libamdhip64.so.6"),
        }
    }

    /// The folder to put on `LD_LIBRARY_PATH`. Builds the drivers if need be.
    pub fn folder(self) -> PathBuf {
        static BUILT: OnceLock<PathBuf> = OnceLock::new();
        let built = BUILT.get_or_init(|| {
            let here = Path::new(env!("CARGO_MANIFEST_DIR"));
            let built = here.join("../../target/mock-gpu");
            let status = Command::new(here.join("build")).arg(&built).env_remove("LD_LIBRARY_PATH").status();
            assert!(status.is_ok_and(|status| status.success()), "the mock drivers do not build");
            built.canonicalize().expect("the script made this folder")
        });
        built.join(self.names().0)
    }

    /// Runs `body` in a new process of the calling `#[test]`, which finds this driver and has these variables.
    /// One test may make several such calls, if they differ in driver or variables.
    pub fn inside(self, variables: &[(&str, &str)], body: impl FnOnce()) {
        let case = format!("{self:?} {variables:?}");
        match std::env::var(CASE) {
            Ok(wanted) if wanted == case => {
                body();
                println!("{CASE} passed");
            }
            Ok(_) => {}
            Err(_) => {
                let mut command = this_test();
                command.env("LD_LIBRARY_PATH", self.folder()).env(CASE, &case).envs(variables.iter().copied());
                let output = command.output().expect("the test starts again");
                let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                let passed = output.status.success() && text.contains(&format!("{CASE} passed"));
                assert!(passed, "on {case}: {}\n{text}", output.status);
            }
        }
    }

    /// Reads one of the counters that README.md lists. Only for use [`inside`](Self::inside).
    #[allow(unsafe_code)]
    pub fn counter(self, name: &str) -> i64 {
        let name = CString::new(name).expect("a counter's name has no zero byte");
        // SAFETY: this is the mock, and that is the function's prototype.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new(self.names().1).expect("the mock loads"));
            let read = library.get::<unsafe extern "C" fn(*const c_char) -> c_long>("mock_counter");
            read.expect("this is a mock")(name.as_ptr())
        }
    }
}

/// A command that runs the calling `#[test]`, and no other, again.
pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().expect("the test knows its own path"));
    let thread = std::thread::current();
    command.args([thread.name().expect("a test's thread has its name"), "--exact", "--nocapture", "--include-ignored"]);
    command
}
