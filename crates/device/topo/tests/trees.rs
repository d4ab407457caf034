//! Topologies read from small trees made here, and from two captured on real machines.

use std::{fs, path::Path, process::Command};

use rankwire_topo::{Error, LinkKind, MAX_NODES, Topology, Vendor};
use tempfile::TempDir;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, path: &str, text: &str) -> &Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn cpu(&self, node: u32) -> &Self {
        self.file(&format!("{NODES}/{node}/properties"), "cpu_cores_count 8\nsimd_count 0\n")
    }

    fn amd_gpu(&self, node: u32, bus: u32, cpu: u32) -> &Self {
        let properties = format!("simd_count 240\ngfx_target_version 90006\nlocation_id {}\ndomain 0\n", bus << 8);
        self.file(&format!("{NODES}/{node}/properties"), &properties).link(node, "io_links", cpu, 20)
    }

    fn link(&self, from: u32, folder: &str, to: u32, weight: u32) -> &Self {
        self.file(
            &format!("{NODES}/{from}/{folder}/{to}/properties"),
            &format!("type 2\nnode_to {to}\nweight {weight}\n"),
        )
    }

    fn read(&self) -> Topology {
        Topology::of_captured_tree(self.0.path()).unwrap()
    }
}

fn figures(topology: &Topology, from: usize, to: usize) -> (LinkKind, Option<u64>, Option<u64>) {
    let link = topology.link(from, to).unwrap();
    (link.kind, link.hops, link.weight)
}

/// An archive of a real machine's sysfs, in the folder that `TEST_TOPOLOGIES` names.
fn captured(name: &str) -> Topology {
    let archive = Path::new(&std::env::var_os("TEST_TOPOLOGIES").expect("TEST_TOPOLOGIES names a folder")).join(name);
    let tree = Tree::new();
    assert!(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(tree.0.path()).status().unwrap().success());
    tree.read()
}

#[test]
fn pcie_cards_are_weighed_as_rocm_smi_weighs_them() {
    let tree = Tree::new();
    tree.cpu(0).cpu(1).cpu(2).link(0, "io_links", 1, 32);
    tree.amd_gpu(3, 7, 0).amd_gpu(4, 10, 0).amd_gpu(9, 11, 1).amd_gpu(10, 12, 2).link(3, "p2p_links", 4, 40);
    let topology = tree.read();
    assert_eq!(topology.gpus[0].bus_id.unwrap().to_string(), "0000:07:00.0");
    assert_eq!(topology.gpus[0].architecture.as_deref(), Some("gfx906"));
    assert_eq!(topology.links.len(), 12);
    assert_eq!(figures(&topology, 0, 1), (LinkKind::Pcie, Some(2), Some(40)));
    assert_eq!(figures(&topology, 0, 2), (LinkKind::Pcie, Some(3), Some(72)));
    assert_eq!(figures(&topology, 0, 3), (LinkKind::Pcie, Some(4), Some(50)));
    assert_eq!(topology.link(0, 1).unwrap().peer_access, Some(true));
    assert_eq!(topology.link(1, 0).unwrap().peer_access, Some(false));
}

#[test]
fn a_hive_is_xgmi_and_each_partition_is_an_entry() {
    let tree = Tree::new();
    tree.cpu(0).amd_gpu(1, 7, 0).amd_gpu(2, 7, 0).amd_gpu(3, 10, 0);
    tree.file(&format!("{NODES}/1/io_links/3/properties"), "type 11\nnode_to 3\nweight 15\n");
    let topology = tree.read();
    assert_eq!(topology.gpus.iter().map(|gpu| gpu.partition).collect::<Vec<_>>(), [Some(0), Some(1), None]);
    assert_eq!(figures(&topology, 0, 2), (LinkKind::Xgmi, Some(1), Some(15)));
    assert_eq!(topology.link(0, 2).unwrap().peer_access, Some(true));
}

#[test]
fn sensors_and_the_bar_come_from_the_card() {
    let tree = Tree::new();
    tree.cpu(0).amd_gpu(1, 7, 0);
    for (name, text) in [
        ("product_name", "Radeon Instinct MI50\n"),
        ("numa_node", "-1\n"),
        ("resource", "0xe0000000 0xefffffff 0x14220c\n0x0 0x0 0x0\n0xf0000000 0xf01fffff 0x14220c\n"),
        ("mem_info_vram_total", "17163091968\n"),
        ("gpu_busy_percent", "12\n"),
        ("hwmon/hwmon3/temp1_input", "35500\n"),
        ("hwmon/hwmon3/power1_average", "19000000\n"),
        ("hwmon/hwmon3/freq1_input", "930000000\n"),
        ("hwmon/hwmon3/freq2_input", "350000000\n"),
    ] {
        tree.file(&format!("sys/bus/pci/devices/0000:07:00.0/{name}"), text);
    }
    let gpu = &tree.read().gpus[0];
    assert_eq!(gpu.name.as_deref(), Some("Radeon Instinct MI50"));
    assert_eq!((gpu.numa_node, gpu.bar_bytes, gpu.has_small_bar()), (Some(0), Some(256 << 20), Some(true)));
    assert_eq!((gpu.temperature_celsius, gpu.power_watts), (Some(35.5), Some(19.0)));
    assert_eq!((gpu.core_clock_mhz, gpu.memory_clock_mhz, gpu.load_percent), (Some(930), Some(350), Some(12)));
}

#[test]
fn nvidia_cards_are_found_without_a_driver() {
    let tree = Tree::new();
    for (bus, class, numa) in [("17:00.0", "0x030200", "0"), ("17:00.1", "0x040300", "0"), ("b1:00.0", "0x030000", "1")]
    {
        let card = format!("sys/bus/pci/devices/0000:{bus}");
        tree.file(&format!("{card}/vendor"), "0x10de").file(&format!("{card}/class"), class);
        tree.file(&format!("{card}/numa_node"), numa);
    }
    tree.file("proc/driver/nvidia/gpus/0000:17:00.0/information", "Model: \t\t Tesla T4\nGPU UUID: \t GPU-1234\n");
    tree.file("sys/devices/system/node/node0/distance", "10 21\n");
    let topology = tree.read();
    assert_eq!(topology.gpus.iter().map(|gpu| gpu.vendor).collect::<Vec<_>>(), [Vendor::Nvidia; 2]);
    assert_eq!(
        (topology.gpus[0].name.as_deref(), topology.gpus[0].uuid.as_deref()),
        (Some("Tesla T4"), Some("GPU-1234"))
    );
    assert_eq!(figures(&topology, 0, 1), (LinkKind::Pcie, Some(3), Some(61)));
    assert_eq!(figures(&topology, 1, 0), (LinkKind::Pcie, Some(3), None));
}

#[test]
fn missing_and_damaged_files_are_unknown_values() {
    let tree = Tree::new();
    tree.cpu(0).amd_gpu(1, 7, 0).file(&format!("{NODES}/2/gpu_id"), "4242");
    tree.file(
        &format!("{NODES}/3/properties"),
        "simd_count 4\r\nlocation_id many\r\nunique_id 99999999999999999999\r\n\0",
    );
    tree.file(&format!("{NODES}/3/io_links/0/properties"), &format!("node_to 0\nweight {}\n", u64::MAX));
    assert!(Command::new("mkfifo").arg(tree.0.path().join(NODES).join("2/properties")).status().unwrap().success());
    let topology = tree.read();
    assert_eq!(topology.gpus.iter().map(|gpu| gpu.bus_id.is_some()).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(figures(&topology, 0, 1), (LinkKind::Pcie, None, None));
    assert_eq!(figures(&topology, 0, 2), (LinkKind::Pcie, Some(2), None));
    assert_eq!(topology.link(1, 0).unwrap().peer_access, None);
}

#[test]
fn a_wrong_folder_and_a_huge_tree_are_refused() {
    let tree = Tree::new();
    assert!(matches!(Topology::of_captured_tree(tree.0.path()), Err(Error::NotATree(_))));
    (0..=MAX_NODES).for_each(|node| fs::create_dir_all(tree.0.path().join(format!("{NODES}/{node}"))).unwrap());
    assert!(matches!(Topology::of_captured_tree(tree.0.path()), Err(Error::TooManyNodes(_))));
}

#[test]
#[ignore = "needs an AMD machine's sysfs in TEST_TOPOLOGIES, which CI lacks"]
fn eight_mi210_form_two_hives() {
    let topology = captured("mi210-8gpu-sysroot.tar.xz");
    assert_eq!((topology.gpus.len(), topology.links.len()), (8, 56));
    assert_eq!(topology.gpus[0].bus_id.unwrap().to_string(), "0000:63:00.0");
    for link in &topology.links {
        let expected = if link.from / 4 == link.to / 4 { (LinkKind::Xgmi, 1, 15) } else { (LinkKind::Pcie, 3, 72) };
        assert_eq!((link.kind, link.hops.unwrap(), link.weight.unwrap()), expected, "{link:?}");
        assert_eq!(link.peer_access, Some(true));
    }
}

#[test]
#[ignore = "needs an AMD machine's sysfs in TEST_TOPOLOGIES, which CI lacks"]
fn each_mi308_partition_is_an_entry() {
    let topology = captured("mi308-32gpu-sysroot.tar.xz");
    assert_eq!((topology.gpus.len(), topology.links.len()), (32, 992));
    for gpu in &topology.gpus {
        assert_eq!((gpu.partition, gpu.numa_node), (Some(gpu.index % 4), Some(gpu.index as u64 / 16)));
        assert_eq!((gpu.architecture.as_deref(), gpu.memory_bytes.unwrap().div_ceil(1 << 30)), (Some("gfx942"), 48));
    }
    assert_eq!(figures(&topology, 0, 1), (LinkKind::Xgmi, Some(1), Some(13)));
    assert_eq!(figures(&topology, 0, 31), (LinkKind::Xgmi, Some(1), Some(41)));
}
