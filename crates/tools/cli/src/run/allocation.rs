//! The hosts, and the way to reach them, that a scheduler or an operator has left in the environment.

use super::hostfile::{self, Host};
use super::options::{Options, RemoteStart};
use super::slurm;
use rankwire_pmi::protocol::LaunchInfo;

/// Each with whether a repeated host keeps its place.
const HOSTFILES: [(&str, bool); 4] =
    [("HYDRA_HOST_FILE", true), ("I_MPI_HYDRA_HOST_FILE", true), ("PBS_NODEFILE", false), ("COBALT_NODEFILE", false)];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a rank started this launcher. The allocation is then the outer job's.
pub fn is_nested() -> bool {
    let any_of = |names: &[&str]| names.iter().any(|name| std::env::var_os(name).is_some());
    any_of(&[LaunchInfo::VARIABLE, "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE"])
        || match slurm::step_tasks() {
            // A step of one task is a shell or a script, which may use the whole allocation.
            Some(tasks) => tasks > 1 || !slurm::has_srun(),
            None => any_of(&["PMI_RANK", "PMIX_RANK"]),
        }
}

/// Fills in what the command line left open.
pub fn apply(options: &mut Options) -> Result<(), String> {
    if is_nested() || options.ignores_allocation {
        return Ok(());
    }
    let in_slurm = slurm::allocation()?;
    if !in_slurm.is_empty() {
        options.own_name = options.own_name.take().or_else(slurm::node_name);
        if options.remote_shell.is_none() && variable("RANKWIRE_SSH").is_none() {
            options.remote_start.get_or_insert(RemoteStart::Slurm);
        }
    }
    if !options.hosts.is_empty() || !options.parts[0].hosts.is_empty() || !options.default_hosts.is_empty() {
        return Ok(());
    }
    if let Some((name, keeps_order, file)) =
        HOSTFILES.into_iter().find_map(|(name, order)| Some((name, order, variable(name)?)))
    {
        options.hosts.add(hostfile::read(file.as_ref()).map_err(|why| format!("{name}: {why}"))?, keeps_order);
    } else if let Some(list) = variable("LSB_MCPU_HOSTS") {
        let words: Vec<_> = list.split_whitespace().collect();
        options.hosts.add(with_counts("LSB_MCPU_HOSTS", words.chunks(2).map(|pair| pair.join(" ")))?, false);
    } else if let Some(file) = variable("PE_HOSTFILE") {
        let text = hostfile::read_text(file.as_ref()).map_err(|why| format!("PE_HOSTFILE: {why}"))?;
        options.hosts.add(with_counts("PE_HOSTFILE", text.lines().map(Into::into))?, false);
    } else {
        options.hosts.add(in_slurm, false);
    }
    Ok(())
}

/// LSF's and Grid Engine's entries, whose first two words are a host and its slots.
fn with_counts(source: &str, entries: impl Iterator<Item = String>) -> Result<Vec<Host>, String> {
    let lines: Vec<_> = entries.map(|entry| entry.split_whitespace().take(2).collect::<Vec<_>>().join(":")).collect();
    hostfile::parse(&lines.join("\n")).map_err(|why| format!("{source}, {why}"))
}
