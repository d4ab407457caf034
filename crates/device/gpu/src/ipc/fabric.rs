//! Asks the system what lies between two GPUs. It needs no context, and sees GPUs that are hidden from the process.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;

use libloading::os::unix::Library;

use crate::driver::Vendor;

const KFD_NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// Whether NVLink or xGMI joins the GPUs with these UUIDs. False if that is unknown.
pub fn are_linked_directly(vendor: Vendor, first: [u8; 16], second: [u8; 16]) -> bool {
    match vendor {
        Vendor::Cuda => has_nvlink([first, second]).unwrap_or(false),
        Vendor::Rocm => has_xgmi(Path::new(KFD_NODES), [first, second]).unwrap_or(false),
    }
}

/// Whether an IOMMU translates a card's addresses, which is the usual reason for a copy across PCIe never to finish.
pub fn is_behind_iommu(bus_id: &str) -> bool {
    let kind = std::fs::read_to_string(format!("/sys/bus/pci/devices/{bus_id}/iommu_group/type"));
    kind.is_ok_and(|kind| kind.starts_with("DMA"))
}

fn has_nvlink(uuids: [[u8; 16]; 2]) -> Option<bool> {
    const NVLINK: c_int = 2;
    type Plain = unsafe extern "C" fn() -> c_int;
    type Find = unsafe extern "C" fn(*const c_char, *mut usize) -> c_int;
    type Ask = unsafe extern "C" fn(usize, usize, c_int, *mut c_int) -> c_int;
    let [first, second] = uuids.map(|uuid| CString::new(Vendor::Cuda.spell_uuid(uuid)).unwrap_or_default());
    let (mut devices, mut status) = ([0; 2], -1);
    // SAFETY: those are NVML's prototypes, and the outputs are live locals. It counts its users, and is never unloaded.
    unsafe {
        let nvml = std::mem::ManuallyDrop::new(Library::new("libnvidia-ml.so.1").ok()?);
        let (start, end) = (nvml.get::<Plain>("nvmlInit_v2").ok()?, nvml.get::<Plain>("nvmlShutdown").ok()?);
        let find = nvml.get::<Find>("nvmlDeviceGetHandleByUUID").ok()?;
        let ask = nvml.get::<Ask>("nvmlDeviceGetP2PStatus").ok()?;
        (start() == 0).then_some(())?;
        let is_known = find(first.as_ptr(), &raw mut devices[0]) == 0
            && find(second.as_ptr(), &raw mut devices[1]) == 0
            && ask(devices[0], devices[1], NVLINK, &raw mut status) == 0;
        end();
        is_known.then_some(status == 0)
    }
}

/// GPUs that xGMI joins are in one hive.
fn has_xgmi(nodes: &Path, uuids: [[u8; 16]; 2]) -> Option<bool> {
    let texts =
        nodes.read_dir().ok()?.filter_map(|node| std::fs::read_to_string(node.ok()?.path().join("properties")).ok());
    let number = |text: &str, key| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok());
    let spell = |id| format!("GPU-{id:016x}");
    let hives: Vec<_> =
        texts.filter_map(|text| Some((spell(number(&text, "unique_id ")?), number(&text, "hive_id ")?))).collect();
    let hive = |uuid| Some(hives.iter().find(|(name, _)| *name == Vendor::Rocm.spell_uuid(uuid))?.1);
    Some(hive(uuids[0]).filter(|&hive| hive != 0)? == hive(uuids[1])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_of_one_hive_have_xgmi() {
        let nodes = rankwire_tests::scratch("kfd-hives");
        for (id, hive) in [(0xa1, 7), (0xa2, 7), (0xa3, 8), (0xa4, 0), (0xa5, 0)] {
            let node = nodes.join(id.to_string());
            std::fs::create_dir(&node).unwrap();
            std::fs::write(node.join("properties"), format!("simd_count 416\nhive_id {hive}\nunique_id {id}\n"))
                .unwrap();
        }
        let uuid = |id: u64| format!("{id:016x}").into_bytes().try_into().unwrap();
        let linked = |ids: [u64; 2]| has_xgmi(&nodes, ids.map(uuid)) == Some(true);
        assert_eq!([[0xa1, 0xa2], [0xa1, 0xa3], [0xa4, 0xa5], [0xa1, 0xff]].map(linked), [true, false, false, false]);
    }
}
