//! The runner for the self-checking programs in `tests/c/AREA/`.
//!
//! A program passes by exiting with 0 and nothing on stderr. It starts in an empty folder. Its opening comment
//! declares:
//!
//! | Line | Meaning |
//! |---|---|
//! | `ranks: 1 2 4` | Its rank counts; `none` for a program that only its own test runs. |
//! | `scope: standard` | It tests only the standard, so it must pass on MPICH too. |
//! | `scope: rankwire` | It runs on both of our libraries. |
//! | `scope: mpich-abi` | It runs on our `libmpi.so.12` alone. |
//! | `tags: one-node heavy` | Optional words for [`Suite::without`]. |

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::folders::files_in;
use crate::{Build, Job, Mpi, chosen, root, scratch};

/// MPICH's waiting ranks spin, so more than this many crawl on a small machine.
const MPICH_RANKS: usize = 3;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Scope {
    MpichAbi,
    Rankwire,
    Standard,
}

struct Program {
    name: String,
    source: PathBuf,
    ranks: Vec<usize>,
    scope: Scope,
    tags: String,
}

impl Program {
    fn read(source: PathBuf) -> Option<Self> {
        let text = std::fs::read_to_string(&source).expect("a readable source");
        let comment = text.split("*/").next().unwrap_or_default();
        let field = |key| comment.lines().find_map(|line| line.trim_start_matches([' ', '*', '/']).strip_prefix(key));
        let ranks =
            field("ranks:").unwrap_or_else(|| panic!("{source:?} needs `ranks:` in its opening comment")).trim();
        if ranks == "none" {
            return None;
        }
        let count = |word: &str| word.parse().unwrap_or_else(|_| panic!("{source:?}: {word:?} is no rank count"));
        let scope = match field("scope:").map(str::trim) {
            Some("standard") => Scope::Standard,
            Some("rankwire") => Scope::Rankwire,
            Some("mpich-abi") => Scope::MpichAbi,
            _ => panic!("{source:?} needs `scope:` with standard, rankwire or mpich-abi in its opening comment"),
        };
        let name = source.strip_prefix(programs_folder()).expect("it was found there").with_extension("");
        let (ranks, tags) = (ranks.split(' ').map(count).collect(), field("tags:").unwrap_or_default().into());
        Some(Self { name: name.display().to_string(), source, ranks, scope, tags })
    }

    /// The largest declared count up to `limit`.
    fn most_ranks(&self, limit: usize) -> Option<usize> {
        self.ranks.iter().copied().filter(|ranks| *ranks <= limit).max()
    }
}

/// A set of programs to run.
#[must_use]
pub struct Suite {
    programs: Vec<Program>,
}

impl Suite {
    /// The programs in `tests/c/AREA/`.
    pub fn area(area: &str) -> Self {
        Self::in_folders([programs_folder().join(area)])
    }

    /// The programs of every area.
    pub fn all() -> Self {
        Self::in_folders(files_in(&programs_folder()).into_iter().filter(|path| path.is_dir()))
    }

    fn in_folders(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_source =
            |file: &PathBuf| file.extension().is_some_and(|extension| extension == "c" || extension == "cpp");
        let sources = folders.into_iter().flat_map(|folder| files_in(&folder)).filter(is_source);
        Self { programs: sources.filter_map(Program::read).collect() }
    }

    /// Leaves out the programs with this tag, area or name (`AREA/NAME`).
    pub fn without(mut self, word: &str) -> Self {
        self.programs.retain(|it| !Path::new(&it.name).starts_with(word) && !it.tags.split(' ').any(|tag| tag == word));
        self
    }

    /// Keeps only the programs with these areas or names.
    pub fn only(mut self, names: &[&str]) -> Self {
        self.programs.retain(|it| names.iter().any(|name| Path::new(&it.name).starts_with(name)));
        self
    }

    /// Runs each program on `libmpi.so.12` at every rank count, and, as far as its scope goes and in its small form,
    /// once on `libmpi_abi.so.1`.
    pub fn run(&self) {
        self.run_on_each(&std::env::var("TEST_ON").unwrap_or("rankwire,abi".into()));
    }

    /// Runs the programs that test only the standard on MPICH, which checks the programs.
    pub fn run_on_mpich(&self) {
        self.run_on_each("mpich");
    }

    fn run_on_each(&self, libraries: &str) {
        let is_known = |word| ["rankwire", "abi", "mpich"].contains(&word);
        assert!(libraries.split(',').all(is_known), "TEST_ON takes rankwire, abi and mpich, not {libraries:?}");
        let wanted = |name| libraries.split(',').any(|word| word == name);
        self.each(|program| {
            let mut runs = Vec::new();
            if wanted("mpich") && program.scope == Scope::Standard {
                runs.extend(program.most_ranks(MPICH_RANKS).map(|ranks| small(job(program, &Mpi::mpich(), ranks))));
            }
            if wanted("rankwire") {
                runs.extend(program.ranks.iter().map(|ranks| job(program, &Mpi::rankwire(), *ranks)));
            }
            if wanted("abi") && program.scope >= Scope::Rankwire {
                runs.extend(
                    program.most_ranks(usize::MAX).map(|ranks| small(job(program, &Mpi::rankwire_abi(), ranks))),
                );
            }
            runs
        });
    }

    /// Runs each program once on `mpi`, in its small form, at its largest rank count up to `most_ranks`. `adjust` gets
    /// each job with its rank count, and may add a launcher, a wrapper or variables.
    pub fn run_on(&self, mpi: &Mpi, most_ranks: usize, adjust: impl Fn(Job, usize) -> Job) {
        self.each(|program| {
            Vec::from_iter(program.most_ranks(most_ranks).map(|ranks| adjust(small(job(program, mpi, ranks)), ranks)))
        });
    }

    fn each(&self, jobs: impl Fn(&Program) -> Vec<Job>) {
        assert!(!self.programs.is_empty(), "the suite has no programs");
        let mut failed = Vec::new();
        for program in chosen(&self.programs, &Self::all().programs, |program| &program.name) {
            for job in jobs(program) {
                let folder = working_folder();
                let outcome = job.current_dir(&folder).run();
                println!("{} {:.1?}", program.name, outcome.elapsed);
                if !outcome.is_clean() {
                    println!("FAILED {outcome}");
                    failed.push(&program.name);
                    break;
                }
                std::fs::remove_dir_all(folder).expect("the job's folder is ours");
            }
        }
        assert!(failed.is_empty(), "failed: {failed:?}");
    }
}

fn job(program: &Program, mpi: &Mpi, ranks: usize) -> Job {
    Job::built(&Build::new(&program.source), mpi).ranks(ranks)
}

/// Makes `check_small()` true in the program.
fn small(job: Job) -> Job {
    job.env("CHECK_SMALL", "1")
}

pub(crate) fn working_folder() -> PathBuf {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    scratch(&format!("job-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
}

fn programs_folder() -> PathBuf {
    root().join("tests/c")
}
