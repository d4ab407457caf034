//! The hosts, and the way to reach them, that a scheduler or an operator has left in the environment.

use super::hostfile;
use super::options::{Options, Reach};
use rankwire_pmi::protocol::Ticket;

const HOSTFILES: [&str; 5] = [
    "HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
    "I_MPI_HYDRA_HOST_FILE",
    "PBS_NODEFILE",
];
const SSH_ARGUMENTS: [&str; 3] = ["HYDRA_LAUNCH_EXTRA_ARGS", "OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args"];

/// Whether a rank started this launcher. The allocation is then the outer job's.
pub fn is_nested() -> bool {
    [Ticket::VARIABLE, "PMI_RANK", "PMIX_RANK"].iter().any(|name| std::env::var_os(name).is_some())
}

/// Fills in what the command line left open.
pub fn apply(options: &mut Options) -> Result<(), String> {
    if is_nested() {
        return Ok(());
    }
    let variable =
        |name: &'static str| std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| (name, value));
    if options.remote_shell_args.is_none() {
        options.remote_shell_args = SSH_ARGUMENTS.into_iter().find_map(variable).map(|(_, value)| value);
    }
    let slurm = variable("SLURM_JOB_NODELIST").zip(variable("SLURM_TASKS_PER_NODE"));
    if slurm.is_some() && options.remote_shell.is_none() && variable("RANKWIRE_SSH").is_none() {
        options.reach.get_or_insert(Reach::Slurm);
    }
    if !options.hosts.is_empty() || !options.parts[0].hosts.is_empty() {
        return Ok(());
    }
    if let Some((name, file)) = HOSTFILES.into_iter().find_map(variable) {
        options.hosts = hostfile::read(file.as_ref()).map_err(|reason| format!("{name}: {reason}"))?;
    } else if let Some(((name, hosts), (_, counts))) = slurm {
        options.hosts = hostfile::parse_slurm(&hosts, &counts).map_err(|reason| format!("{name}: {reason}"))?;
    }
    Ok(())
}
