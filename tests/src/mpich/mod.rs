//! MPICH's own test suite, from Debian's source package: building it, and running its tests as its `runtests` does.
//!
//! The suite's own `configure` and makefiles build it, once for C and once for Fortran. The programs find the
//! libraries through `LD_LIBRARY_PATH`, and are built again only when `mpi.h` or the modules change.

mod testlist;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

pub use testlist::{Expected, Test};

use crate::build::digest;
use crate::folders::{folder, made_once};
use crate::suite::working_folder;
use crate::{Job, Mpi, chosen, fetch, output_of, prefix};

const CONFIGURE: [&str; 13] = [
    "--enable-threads=multiple",
    "--enable-large-tests",
    "--disable-cxx",
    "--without-cuda",
    "--without-hip",
    "--without-ze",
    "--disable-shared",
    "--disable-maintainer-mode",
    "--disable-dependency-tracking",
    "CFLAGS=-O0 -w -pipe",
    "FFLAGS=-O0 -w -pipe",
    "FCFLAGS=-O0 -w -pipe",
    // MPI 4.1 took these three extensions in, under other names.
    "CPPFLAGS=-DMPIX_Delete_error_class=MPI_Remove_error_class -DMPIX_Delete_error_code=MPI_Remove_error_code \
     -DMPIX_Delete_error_string=MPI_Remove_error_string",
];

/// Tests that need this much memory run one after another.
const LARGE_GIBIBYTES: f64 = 1.0;
/// How many of the others run at once. Many of them sleep, or keep only one core busy.
const SMALL_AT_ONCE: usize = 3;
/// Tests with more ranks than cores take minutes beside other jobs.
const USUAL_LIMIT: Duration = Duration::from_secs(400);
/// How long the launcher may take to end a job that is past its time limit.
const GRACE: Duration = Duration::from_secs(60);

/// One language's part of the suite.
pub struct Part {
    name: &'static str,
    configure: &'static str,
    /// The script that builds what a plain `make` of its folders needs or omits.
    prepare: &'static str,
    /// The installed file that its programs are built from.
    interface: &'static str,
    folders: &'static [&'static str],
}

impl Part {
    /// DTPools fills and checks every buffer, so only it is worth optimising. `configure` never looks for
    /// `pthread_barrier_init`, and without it threads spin at their barriers, which takes minutes on few cores.
    pub const C: Self = Self {
        name: "mpich-suite",
        configure: "--disable-fortran",
        prepare: "make -C dtpools CFLAGS='-O2 -w' && make -C util CPPFLAGS=-DHAVE_PTHREAD_BARRIER_INIT",
        interface: "include/mpi.h",
        folders: &[""],
    };

    /// Outside MPICH's own build, `configure` leaves the source of the f08 tests' library out. The 39
    /// generated tests of files repeat their shortest write 40 times, not 4,000.
    pub const FORTRAN: Self = Self {
        name: "mpich-suite-fortran",
        configure: "--enable-fortran=all",
        prepare: "make -C util libmtest_single.la libmtest_f77.la libmtest_f90.la &&
               make -C util libmtest_f08.la am_libmtest_f08_la_OBJECTS=mtest_f08.lo && make -C dtpools &&
               make -C f77/ext allocmemf && make -C f90/ext allocmemf90 && make -C f08/ext allocmemf90 &&
               for folder in f*/io; do make -C $folder gen-src-stamp; done &&
               sed -i 's|fparms/1,4000,|fparms/1,40,|' f*/io/*write*.f*",
        interface: "share/rankwire/modules.f90",
        folders: &["f77", "f90", "f08"],
    };
}

/// A part, built.
pub struct Tree {
    source: PathBuf,
    build: PathBuf,
    folders: &'static [&'static str],
}

impl Tree {
    /// Fetches the suite, and builds a part of it against the installed tree.
    pub fn build(Part { name, configure, prepare, interface, folders }: Part) -> Self {
        let source = fetch::debian_source("mpich", "test/mpi");
        let interface = fs::read(prefix().join(interface)).expect("an installed tree");
        let (recipe, jobs) = (digest((interface, CONFIGURE, configure, prepare)), "export MAKEFLAGS=-j$(nproc)");
        let build = made_once(folder("fetched").join(name), &recipe, |build| {
            fs::create_dir(build).expect("a folder to build in");
            let with_mpi = format!("--with-mpi={}", prefix().display());
            output_of(
                Command::new(source.join("configure")).current_dir(build).args([&with_mpi, configure]).args(CONFIGURE),
            );
            output_of(Command::new("sh").current_dir(build).args(["-c", &format!("{jobs}; {prepare}")]));
        });
        // Programs that use MPICH's extensions do not compile; any other that is missing fails when it is run.
        let link = concat!(env!("CARGO_MANIFEST_DIR"), "/src/mpich/link.sh");
        let make =
            format!("{jobs}; for folder; do make -k -C ./$folder LIBTOOL='sh {link}'; done >make.log 2>&1; true");
        output_of(Command::new("sh").current_dir(&build).args(["-c", &make, "sh"]).args(folders));
        Self { source, build, folders }
    }

    /// Every test that the part's lists name, but for those that start a line of `left_out`.
    pub fn tests(&self, left_out: &str) -> Vec<Test> {
        let lists = self.folders.iter().map(|folder| testlist::read(&self.source, &self.build, Path::new(folder)));
        let mut tests: Vec<_> = lists.flatten().collect();
        for name in
            left_out.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_whitespace().next())
        {
            assert!(
                tests.extract_if(.., |test| test.name == name).count() > 0,
                "{name} is left out, but is not in the suite"
            );
        }
        tests
    }

    /// Runs those of `tests` that `TEST_ONLY` chooses, and asserts that all pass. With `TEST_ON=mpich` they run on
    /// MPICH instead, which shows whether a test is at fault.
    pub fn run(&self, tests: &[Test]) {
        let on_mpich = std::env::var("TEST_ON").is_ok_and(|library| library == "mpich");
        let mpi = if on_mpich { Mpi::mpich() } else { Mpi::rankwire() };
        let chosen = chosen(tests, tests, |test| &test.name);
        let (large, small) = chosen.iter().partition(|test| test.gibibytes >= LARGE_GIBIBYTES);
        let [large, small]: [Mutex<Vec<&Test>>; 2] = [large, small].map(Mutex::new);
        let work = |queue: &Mutex<Vec<&Test>>| {
            // From the end, where the lists have the tests that sleep longest.
            let taken = std::iter::from_fn(|| queue.lock().expect("nothing panics with the lock").pop());
            taken.filter(|test| !self.passes(test, &mpi)).map(|test| test.name.clone()).collect::<Vec<_>>()
        };
        let failed: Vec<_> = thread::scope(|scope| {
            let queues = [&small; SMALL_AT_ONCE].into_iter().chain([&large]);
            let workers: Vec<_> = queues.map(|queue| scope.spawn(|| work(queue))).collect();
            workers.into_iter().flat_map(|worker| worker.join().expect("a worker's failures")).collect()
        });
        assert!(failed.is_empty(), "{} of {} failed: {failed:?}", failed.len(), chosen.len());
    }

    fn passes(&self, test: &Test, mpi: &Mpi) -> bool {
        let program = self.build.join(&test.name);
        if !program.exists() {
            println!("FAILED {} was not built: see {}", test.name, self.build.join("make.log").display());
            return false;
        }
        // Tests spawn themselves from the working folder, and write files there.
        let (folder, here) = (working_folder(), Path::new(".").join(program.file_name().expect("a file's name")));
        symlink(&program, folder.join(&here)).expect("a link to the program");

        let mut job = Job::new(here).args(&test.arguments).ranks(test.ranks).current_dir(&folder);
        job = job.launcher(&mpi.launcher).flags(&test.launcher_flags).library_folder(mpi.prefix.join("lib"));
        // A test that spawns does nothing, and passes, unless the universe is larger than its job.
        job = job.flags(["-usize", "64"]);
        job = test.variables.iter().fold(job, |job, (name, value)| job.env(name, value));
        job = job.deadline(test.time_limit.unwrap_or(USUAL_LIMIT) + GRACE);
        if let Some(limit) = test.time_limit {
            job = job.env("MPIEXEC_TIMEOUT", limit.as_secs().to_string());
        }
        let outcome = job.run();
        let passed = match test.expected {
            Expected::NoErrors => outcome.is_clean() && outcome.stdout.trim().eq_ignore_ascii_case("No Errors"),
            Expected::Failure => !outcome.status.success() && !outcome.timed_out,
        };
        println!(
            "{:.2} s: {} on {} {}",
            outcome.elapsed.as_secs_f64(),
            test.name,
            test.ranks,
            test.arguments.join(" ")
        );
        if passed {
            fs::remove_dir_all(folder).expect("the job's folder is ours");
        } else {
            println!("FAILED {}: {outcome}", test.name);
        }
        passed
    }
}
