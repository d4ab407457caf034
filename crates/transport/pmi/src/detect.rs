//! Working out from the environment which launcher, if any, started this process.
//!
//! Variables outlive their meaning: launchers nest, and a rank's children inherit them. The innermost launcher wins.

use crate::protocol::LaunchInfo;
use crate::{PmiError, Result, process, process_tree};
use rankwire_os::memory::SharedFile;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

/// The variables by which other launchers are found. Ours removes them from its ranks.
pub const LAUNCHER_VARIABLES: [&str; 5] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK"];

/// Variables in which launchers give the number of ranks that they started.
const SIZE_VARIABLES: [&str; 7] = [
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "PALS_LOCAL_SIZE",
];

/// Slurm numbers a batch script or an interactive shell as a step from here up.
const FIRST_SPECIAL_SLURM_STEP: u32 = 0xffff_fff0;

pub enum Launcher {
    None,
    Native { launch_info: LaunchInfo, inherited: Option<OwnedFd> },
    Foreign(Foreign),
}

pub enum Foreign {
    Socket { socket: OwnedFd, rank: u32, size: u32 },
    Port { address: String, id: u32 },
    Pmix,
}

pub fn launcher() -> Result<Launcher> {
    let inherited = number("PMI_FD").and_then(|descriptor| process::inherited_socket(descriptor as i32));
    if let Some(launch_info) = text(LaunchInfo::VARIABLE) {
        let launch_info = LaunchInfo::decode(&launch_info)?;
        let socket_is_ours = inherited.as_ref().is_none_or(|(_, inode)| *inode == launch_info.inode);
        if socket_is_ours && text("PMI_PORT").is_none() && text("PMIX_RANK").is_none() {
            return Ok(Launcher::Native { launch_info, inherited: inherited.map(|(socket, _)| socket) });
        }
    }
    let foreign = if let Some((socket, _)) = inherited {
        number("PMI_FD").into_iter().for_each(|descriptor| process::close_on_exec(descriptor as i32));
        Foreign::Socket { socket, rank: required("PMI_RANK")?, size: required("PMI_SIZE")? }
    } else if LAUNCHER_VARIABLES.iter().any(|name| text(name).is_some()) && started_by_a_rank() {
        return Ok(Launcher::None);
    } else if let Some(address) = text("PMI_PORT") {
        Foreign::Port { address, id: required("PMI_ID")? }
    } else if text("PMIX_RANK").is_some() {
        Foreign::Pmix
    } else {
        return unusable_launcher().map_or(Ok(Launcher::None), Err);
    };
    static MARK: OnceLock<Option<SharedFile>> = OnceLock::new();
    MARK.get_or_init(|| SharedFile::create(&rank_mark()).ok());
    Ok(Launcher::Foreign(foreign))
}

/// The name of an empty file that a rank keeps open, by which its descendants know that these variables are spent.
/// Changing the environment instead would race with the program's threads.
fn rank_mark() -> String {
    let mut hasher = DefaultHasher::new();
    LAUNCHER_VARIABLES.map(text).hash(&mut hasher);
    format!("rankwire-rank-{:016x}", hasher.finish())
}

fn started_by_a_rank() -> bool {
    let mark = rank_mark();
    let descriptors = process_tree::ancestors(std::process::id())
        .filter_map(|ancestor| std::fs::read_dir(format!("/proc/{ancestor}/fd")).ok())
        .flatten();
    descriptors
        .filter_map(|entry| entry.ok()?.path().read_link().ok())
        .any(|file| file.to_string_lossy().contains(&mark))
}

/// The number of ranks that the launcher's variables give, before the job has been joined.
pub fn announced_size() -> Option<u32> {
    SIZE_VARIABLES.into_iter().find_map(number)
}

/// Signs that this is one of several processes whose launcher offers no way to find the others.
fn unusable_launcher() -> Option<PmiError> {
    // A batch script has the allocation's task count too, but is itself one process.
    let in_slurm_step = number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_SLURM_STEP)
        || number("SLURM_PROCID").is_some_and(|rank| rank > 0);
    let mut names = SIZE_VARIABLES.into_iter().chain(in_slurm_step.then_some("SLURM_NTASKS"));
    let above = |least, name| Some((name, number(name).filter(|&value| value > least)?));
    // PALS may give no size but that of the node's share.
    let (name, value) = names.find_map(|name| above(1, name)).or_else(|| above(0, "PALS_RANKID"))?;
    let remedy = match text("PMI_FD") {
        Some(descriptor) => format!("PMI_FD={descriptor} is not an open socket. A wrapper must keep it open"),
        None if in_slurm_step || name.starts_with("SLURM") => {
            "there is no PMI. Use srun --mpi=pmi2 or srun --mpi=pmix".into()
        }
        None => "their launcher offers neither PMI-1 nor PMIx. Use Rankwire's mpirun".into(),
    };
    let ranks = if name == "PALS_RANKID" { "several".into() } else { value.to_string() };
    Some(PmiError(format!(
        "{name}={value} says that this is one of {ranks} ranks, but {remedy}; to run alone, unset {name}"
    )))
}

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

fn required(name: &str) -> Result<u32> {
    number(name).ok_or_else(|| {
        PmiError(format!(
            "the launcher offers PMI but set {name} to {:?}, not a number",
            text(name).unwrap_or_default()
        ))
    })
}
