//! What other hosts are told of this one, and the command that reaches them.

use super::options::{Options, RemoteStart};
use super::slurm;
use crate::control::{HEARTBEAT, Remote};
use crate::topology::Topology;
use crate::{prefix, tree};
use rankwire_os::process::random;
use rankwire_settings::Settings;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// How many hosts one process starts, unless the user says. Three levels then reach 33,000.
const BRANCHES: u32 = 32;

/// Variables that start so describe this host or this login, and would be wrong on another.
const NOT_FORWARDED: [&str; 12] = [
    "HOSTNAME=",
    "HOST=",
    "DISPLAY=",
    "SSH_",
    "XDG_",
    "DBUS_",
    "KRB5CCNAME=",
    "TMPDIR=",
    "PMI_",
    "PMIX_",
    "SLURM_",
    "SLURMD_",
];

/// The `rankwire` program on other hosts.
pub fn program(options: &Options) -> String {
    let beside = || Some(prefix::program().with_file_name("rankwire")).filter(|file| file.exists());
    let program = options.prefix.as_ref().map(|prefix| prefix.join("bin/rankwire")).or_else(beside);
    program.unwrap_or_else(prefix::program).to_string_lossy().into_owned()
}

pub fn describe(options: &Options, settings: &Settings) -> Result<Remote, String> {
    let is_forwarded = |(name, _): &(OsString, OsString)| {
        let name = format!("{}=", name.display());
        let by_slurm = (options.remote_start == Some(RemoteStart::Slurm)).then(|| slurm::forwards(&name)).flatten();
        by_slurm.unwrap_or(!NOT_FORWARDED.iter().any(|start| name.starts_with(start)))
    };
    let (ssh, args) = (options.remote_shell.as_ref().unwrap_or(&settings.ssh), options.remote_shell_args.as_deref());
    let line = format!("{ssh} {}", args.unwrap_or(""));
    let mut shell =
        shlex::split(&line).filter(|words| !words.is_empty()).ok_or_else(|| format!("{line:?} is not a command"))?;
    if Path::new(&shell[0]).ends_with("ssh") {
        shell.extend(["-T", if options.forwards_x11 { "-X" } else { "-x" }, "--"].map(String::from));
    }
    Ok(Remote {
        variables: std::env::vars_os().filter(is_forwarded).collect(),
        // A folder that has been removed matters only if there is another host, which then says so.
        folder: std::env::current_dir().unwrap_or_default(),
        timeout: Duration::from_secs(settings.host_timeout.into()).max(4 * HEARTBEAT),
        shell,
        daemon_command: shlex::try_join([&*program(options), tree::SUBCOMMAND]).map_err(|error| error.to_string())?,
        branches: options.branches.unwrap_or(BRANCHES).max(2),
        token: format!("{:016x}{:016x}", random(), random()),
    })
}

/// Asks a host how its CPUs are arranged.
pub fn topology(host: &str, options: &Options, remote: &Remote) -> Result<Topology, String> {
    let mut command = Command::new(&remote.shell[0]);
    command.args(&remote.shell[1..]).args([host, &format!("{} {}", remote.daemon_command, tree::TOPOLOGY)]);
    if options.remote_start == Some(RemoteStart::Slurm) {
        command = slurm::steps(&[host]).remove(0);
        command.args([&program(options), tree::SUBCOMMAND, tree::TOPOLOGY]);
    }
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let found = text.lines().find_map(|line| serde_json::from_str(line.strip_prefix(tree::TOPOLOGY)?).ok());
    found.ok_or_else(|| format!("cannot ask host {host} for its cores: it must be reachable, and have this Rankwire"))
}

#[cfg(test)]
mod tests {
    use super::super::command_line::tests::options;
    use super::*;

    #[test]
    fn the_host_comes_after_the_end_of_the_options_and_the_path_is_quoted() {
        let mut options = options("--mca plm_rsh_args -p22 p").unwrap();
        options.prefix = Some("/my mpi".into());
        let remote = describe(&options, &Settings::default()).unwrap();
        assert_eq!(remote.shell, ["ssh", "-p22", "-T", "-x", "--"]);
        assert_eq!(remote.daemon_command, "'/my mpi/bin/rankwire' node");
    }
}
