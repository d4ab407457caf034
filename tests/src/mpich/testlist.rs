//! Reading the suite's test lists. A line names a folder with further lists, or is `PROGRAM RANKS KEY=VALUE...`.

use std::path::{Path, PathBuf};
use std::time::Duration;

/// The plain tests, and those that DTPools gives random datatypes. The other lists only tune MPICH's own algorithms.
const LISTS: [&str; 2] = ["testlist", "testlist.dtp"];

/// What the suite expects of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expected {
    /// Success, and " No Errors" as the only output.
    #[default]
    NoErrors,
    /// A status other than 0, with any output.
    Failure,
}

/// One line of a list.
#[derive(Clone, Debug, Default)]
pub struct Test {
    /// The program's path inside the suite, such as `pt2pt/sendrecv2`.
    pub name: String,
    pub ranks: usize,
    pub arguments: Vec<String>,
    pub launcher_flags: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub expected: Expected,
    pub time_limit: Option<Duration>,
    /// The memory that all ranks need together.
    pub gibibytes: f64,
}

impl Test {
    fn parse<'a>(name: String, mut words: impl Iterator<Item = &'a str>) -> Self {
        let ranks = words.next().and_then(|ranks| ranks.parse().ok());
        let mut test =
            Self { ranks: ranks.unwrap_or_else(|| panic!("{name} has no rank count")), name, ..Self::default() };
        for (key, value) in words.filter_map(|word| word.split_once('=')) {
            match (key, value) {
                ("arg", _) => test.arguments.push(value.into()),
                ("mpiexecarg", _) => test.launcher_flags.push(value.into()),
                ("env", _) => test.variables.extend(value.split_once('=').map(|(name, is)| (name.into(), is.into()))),
                ("resultTest", "TestStatus" | "TestErrFatal") => test.expected = Expected::Failure,
                ("timeLimit", _) => test.time_limit = Some(Duration::from_secs(value.parse().expect("seconds"))),
                ("mem", _) => test.gibibytes = value.parse().expect("gibibytes"),
                // What MPICH itself fails, or the standard does not ask, runs too unless our own list leaves it out.
                ("xfail" | "strict" | "mpiversion", _) => {}
                _ => panic!("{}: unknown option {key}={value}", test.name),
            }
        }
        test
    }
}

/// The tests in `folder` and below. A list that `configure` made lies in `build`, and any other in `source`.
pub(super) fn read(source: &Path, build: &Path, folder: &Path) -> Vec<Test> {
    let text_of =
        |list| [build, source].iter().find_map(|top| std::fs::read_to_string(top.join(folder).join(list)).ok());
    let mut tests = Vec::new();
    for line in LISTS.into_iter().filter_map(text_of).collect::<Vec<_>>().iter().flat_map(|text| text.lines()) {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(path): Option<PathBuf> = words.next().map(|name| folder.join(name)) else { continue };
        if source.join(&path).is_dir() {
            tests.extend(read(source, build, &path));
        } else {
            tests.push(Test::parse(path.display().to_string(), words));
        }
    }
    tests
}
