//! Manual pages and shell completions, made from the same descriptions as `--help`.

use crate::compile::Wrapper;
use crate::run;
use clap::Command;
use clap_complete::Shell;
use std::io;
use std::path::Path;
use std::process::ExitCode;

pub fn completions(shell: Shell, mut command: Command) -> String {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

pub fn install(share: &Path, rankwire: Command) -> ExitCode {
    match write_all(share, rankwire) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => crate::fail("rankwire", &format!("cannot write under {}: {error}", share.display()), 1),
    }
}

fn write_all(share: &Path, rankwire: Command) -> io::Result<()> {
    let folder = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let launchers = [rankwire, run::describe("mpiexec"), run::describe("mpirun")];
    for command in &launchers {
        let name = command.get_name();
        for (shell, place, file) in [
            (Shell::Bash, "bash-completion/completions", name.to_owned()),
            (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ] {
            std::fs::write(folder(place)?.join(file), completions(shell, command.clone()))?;
        }
    }
    let wrappers =
        [Wrapper::C.describe("mpicc"), Wrapper::CXX.describe("mpicxx"), Wrapper::FORTRAN.describe("mpifort")];
    for command in launchers.into_iter().chain(wrappers) {
        clap_mangen::generate_to(command, folder("man/man1")?)?;
    }
    Ok(())
}
