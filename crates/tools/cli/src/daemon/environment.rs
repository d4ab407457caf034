//! The variables that a program's ranks start with.

use crate::control::{Inherit, Program, Remote};
use rankwire_pmi::LAUNCHER_VARIABLES;
use rankwire_pmi::spawn::{FLAGS_VARIABLE, PARENT_VARIABLE};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

pub type Variables = BTreeMap<OsString, OsString>;

/// What a login or a scheduler sets, which ranks get even when they inherit nothing.
const OF_THE_LOGIN: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR"];
const GPU_LISTS: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

pub fn of(program: &Program, remote: Option<&Remote>) -> Variables {
    let mut variables: Variables = std::env::vars_os().collect();
    match (program.inherit.unwrap_or(Inherit::All), remote) {
        (Inherit::All, Some(remote)) => variables.extend(remote.variables.iter().cloned()),
        (Inherit::Nothing, _) => variables.retain(|name, _| {
            let name = &*name.to_string_lossy();
            OF_THE_LOGIN.contains(&name) || GPU_LISTS.contains(&name) || name.starts_with("SLURM")
        }),
        _ => {}
    }
    // What an outer job said to its own rank, such as who spawned it, is not for this job's.
    variables.retain(|name, _| name != PARENT_VARIABLE && name != FLAGS_VARIABLE);
    for (name, value) in program.variables.iter().cloned() {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    variables.retain(|name, _| !LAUNCHER_VARIABLES.iter().any(|spent| name == spent));
    variables
}

/// Whether OpenMP will bind its threads from the first CPU that it may use, which is the same in all unbound ranks.
pub fn openmp_binds(variables: &Variables) -> bool {
    let [bind, places] = ["OMP_PROC_BIND", "OMP_PLACES"].map(|name| {
        variables.get(OsStr::new(name)).map_or(String::new(), |value| value.to_string_lossy().trim().to_lowercase())
    });
    // Places that name CPUs by number would not lie in a rank's share.
    bind != "false" && !(bind.is_empty() && places.is_empty()) && places.chars().next().is_none_or(char::is_alphabetic)
}

/// The variables that show the node's `index`th rank `count` GPUs of its own, of those that it would have seen.
pub fn own_gpus(variables: &Variables, index: usize, count: usize) -> Result<[(&'static str, String); 2], String> {
    let listed = GPU_LISTS.iter().find_map(|name| variables.get(OsStr::new(name))).map(|list| list.to_string_lossy());
    let gpus: Vec<String> = match &listed {
        Some(list) => list.split(',').filter(|gpu| !gpu.is_empty()).map(Into::into).collect(),
        None => (0..(index + 1) * count).map(|gpu| gpu.to_string()).collect(),
    };
    let too_few = || format!("{} GPUs are visible, too few to give each rank {count}", gpus.len());
    let own = gpus.get(index * count..(index + 1) * count).ok_or_else(too_few)?.join(",");
    Ok(GPU_LISTS.map(|name| (name, own.clone())))
}
