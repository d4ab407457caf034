//! The checks that need no job: drivers, peer access, BARs, and what the search paths find.

use std::path::{Path, PathBuf};

use rankwire_gpu::{Capability, Driver, Refusal, Vendor, verify_peer};
use rankwire_settings::Settings;
use rankwire_topo::{Gpu, Topology};

use super::check::Check;
use crate::tools::output::{Progress, units};

/// A probe takes about a second, so beyond this many GPUs each is tried only against the next.
const ALL_PAIRS_UP_TO: u32 = 8;

pub fn driver(vendor: Vendor, settings: &Settings) -> Check {
    let describe = |driver: &dyn Driver| {
        let ((major, minor), missing) = (driver.version(), driver.missing_calls());
        let lacks = if missing.is_empty() { String::new() } else { format!("; it lacks {}", missing.join(", ")) };
        match driver.device_count() {
            0 => Err(format!("version {major}.{minor} finds no device")),
            count => Ok(format!("version {major}.{minor}, devices: {count}{lacks}")),
        }
    };
    let outcome = match settings.gpu {
        true => vendor.load().map_err(|error| error.to_string()).and_then(describe),
        false => Err("RANKWIRE_GPU is off".into()),
    };
    Check::new(&format!("{vendor} driver"), outcome).otherwise(None, None)
}

/// A check for each pair that fails, and one for all that work.
pub fn peer_access(driver: &dyn Driver, settings: &Settings, progress: &Progress) -> Vec<Check> {
    let count = driver.device_count();
    let wanted = |&(gpu, peer): &(u32, u32)| gpu != peer && (count <= ALL_PAIRS_UP_TO || peer == (gpu + 1) % count);
    let pairs: Vec<_> = (0..count).flat_map(|gpu| (0..count).map(move |peer| (gpu, peer))).filter(wanted).collect();
    let check = |subject, outcome| Check::of(&Capability::PeerAccess.finding(subject, outcome), String::clone);
    let name = |gpu| driver.pci_bus_id(gpu).map_or(format!("GPU {gpu}"), |bus_id| format!("GPU {bus_id}"));
    let failure = |&(gpu, peer): &(u32, u32)| {
        progress.show(format_args!("probing peer access from GPU{gpu} to GPU{peer}"));
        let proof =
            if settings.gpu_peer { verify_peer(driver, gpu, peer) } else { Err(Refusal::Off("RANKWIRE_GPU_PEER")) };
        Some(check(format!("{} to {}", name(gpu), name(peer)), Err(proof.err()?.to_string())))
    };
    let mut checks: Vec<_> = pairs.iter().filter_map(failure).collect();
    if checks.len() < pairs.len() {
        let subject = format!("{} of {} pairs", pairs.len() - checks.len(), pairs.len());
        checks.insert(0, check(subject, Ok("copies and kernels moved a pattern both ways")));
    }
    checks
}

pub fn large_bars(topology: &Topology) -> impl Iterator<Item = Check> {
    topology.gpus.iter().filter(|gpu| gpu.partition.unwrap_or(0) == 0).filter_map(large_bar)
}

fn large_bar(gpu: &Gpu) -> Option<Check> {
    let sizes = format!("a BAR of {} for {} of memory", units::bytes(gpu.bar_bytes?), units::bytes(gpu.memory_bytes?));
    let check = Check::new("large BAR", if gpu.has_small_bar()? { Err(sizes) } else { Ok(sizes) });
    let fallback = "peer access over PCIe and GPUDirect may be refused, and data is then staged through the host";
    let remedy = "turn on Above 4G Decoding and Resizable BAR in the firmware";
    Some(check.about(format!("GPU {}", gpu.bus_id?)).otherwise(Some(fallback), Some(remedy)))
}

/// Whether another MPI's programs or library would be found in place of ours.
pub fn search_paths() -> Check {
    let root = crate::prefix::root();
    let first = |variable: &str, name: &str| {
        std::env::split_paths(&std::env::var_os(variable)?).map(|folder| folder.join(name)).find(|file| file.is_file())
    };
    let programs = ["mpirun", "mpiexec", "mpicc", "mpicxx"].map(|name| ("PATH", "bin", name));
    let found: Vec<_> = programs.into_iter().chain([("LD_LIBRARY_PATH", "lib", "libmpi.so.12")]).collect();
    let foreign = found.into_iter().find_map(|(variable, folder, name)| {
        let file = first(variable, name).filter(|file| !is_ours(file, &root.join(folder).join(name)))?;
        Some((file, format!("put {} first on {variable}", root.join(folder).display())))
    });
    const NAME: &str = "first on the path";
    match foreign {
        None => Check::new(NAME, Ok("no other MPI is ahead on PATH or LD_LIBRARY_PATH".into())),
        Some((file, remedy)) => {
            let remedy = if crate::prefix::library_folder().is_some() { &remedy } else { "launch with `rankwire run`" };
            Check::new(NAME, Err(format!("{} belongs to another MPI", file.display()))).otherwise(None, Some(remedy))
        }
    }
}

fn is_ours(file: &Path, installed: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| PathBuf::from(path));
    [real(installed), crate::prefix::program()].contains(&real(file))
}
