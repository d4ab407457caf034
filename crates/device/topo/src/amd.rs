//! AMD GPUs, from KFD's topology tree and amdgpu's sysfs files. Links are figured as rocm-smi figures them.

use std::collections::{BTreeMap, HashMap};

use crate::{BusId, Error, Gpu, Link, LinkKind, Vendor, check_count, pci, sysfs::Folder};

const XGMI: u64 = 11;

/// A CPU, a GPU or a partition of a GPU.
struct Node {
    folder: Folder,
    properties: HashMap<String, u64>,
    /// By the node at the far end.
    direct: BTreeMap<u64, Edge>,
    indirect: BTreeMap<u64, Edge>,
}

struct Edge {
    kind: Option<u64>,
    weight: Option<u64>,
}

impl Node {
    fn read(folder: Folder) -> Self {
        let edge = |(_, link): (u64, Folder)| {
            let properties = link.properties();
            let get = |key| properties.get(key).copied();
            Some((get("node_to")?, Edge { kind: get("type"), weight: get("weight") }))
        };
        let edges = |name| folder.join(name).entries().into_iter().filter_map(edge).collect();
        Self { properties: folder.properties(), direct: edges("io_links"), indirect: edges("p2p_links"), folder }
    }

    /// KFD writes 0 for what a node lacks.
    fn get(&self, key: &str) -> Option<u64> {
        self.properties.get(key).copied().filter(|&value| value != 0)
    }

    fn is_gpu(&self) -> bool {
        self.get("simd_count").or(self.get("gfx_target_version")).is_some()
            || self.folder.number("gpu_id").is_some_and(|id| id != 0)
    }

    fn bus_id(&self) -> Option<BusId> {
        let [slot, bus, ..] = self.properties.get("location_id")?.to_le_bytes();
        let domain = self.get("domain").unwrap_or(0).try_into().ok()?;
        Some(BusId { domain, bus, device: slot >> 3, function: slot & 7 })
    }
}

pub struct Kfd {
    nodes: BTreeMap<u64, Node>,
    /// The node of each GPU, in the order in which HIP numbers them.
    gpu_nodes: Vec<u64>,
}

impl Kfd {
    pub fn read(root: &Folder) -> Result<Self, Error> {
        let folders = root.join("sys/class/kfd/kfd/topology/nodes").entries::<u64>();
        check_count(folders.len())?;
        let nodes: BTreeMap<_, _> = folders.into_iter().map(|(id, folder)| (id, Node::read(folder))).collect();
        let gpu_nodes = nodes.iter().filter(|(_, node)| node.is_gpu()).map(|(&id, _)| id).collect();
        Ok(Self { nodes, gpu_nodes })
    }

    pub fn is_empty(&self) -> bool {
        self.gpu_nodes.is_empty()
    }

    pub fn gpus(&self, root: &Folder) -> Vec<Gpu> {
        let cards: Vec<_> = self.gpu_nodes.iter().map(|id| self.nodes[id].bus_id().map(BusId::card)).collect();
        let partition = |index: usize| {
            let siblings = |cards_seen: &[_]| cards_seen.iter().filter(|&&card| card == cards[index]).count();
            (cards[index].is_some() && siblings(&cards) > 1).then(|| siblings(&cards[..index]))
        };
        let gpus = self.gpu_nodes.iter().enumerate();
        gpus.map(|(index, &id)| Gpu { partition: partition(index), ..self.gpu(root, id) }).collect()
    }

    fn gpu(&self, root: &Folder, id: u64) -> Gpu {
        let node = &self.nodes[&id];
        let banks = node.folder.join("mem_banks").entries::<u64>();
        let total = |read: fn(&Folder) -> Option<u64>| {
            banks.iter().filter_map(|(_, bank)| read(bank)).reduce(u64::saturating_add)
        };
        let mut gpu = Gpu {
            uuid: node.get("unique_id").map(|id| format!("GPU-{id:016x}")),
            bus_id: node.bus_id(),
            architecture: node
                .get("gfx_target_version")
                .map(|v| format!("gfx{}{:x}{:x}", v / 10000, v / 100 % 100, v % 100)),
            memory_bytes: total(|bank| bank.properties().get("size_in_bytes").copied()),
            memory_used_bytes: total(|bank| bank.number("used_memory")),
            ..Gpu::unknown(Vendor::Amd)
        };
        let by_address = gpu.bus_id.map(|bus_id| pci::card(root, bus_id.card()));
        let by_minor =
            node.get("drm_render_minor").map(|minor| root.join(format!("sys/class/drm/renderD{minor}/device")));
        if let Some(card) = by_address.into_iter().chain(by_minor).find(Folder::exists) {
            describe_card(&card, &mut gpu);
        }
        gpu.numa_node = gpu.numa_node.or(self.cpu_of(id).map(|(cpu, _)| cpu));
        gpu.name = gpu.name.or_else(|| Some(format!("AMD device {:04x}", node.get("device_id")?)));
        gpu
    }

    /// The CPU node that a GPU hangs from, and the weight of the link to it.
    fn cpu_of(&self, id: u64) -> Option<(u64, Option<u64>)> {
        let node = &self.nodes[&id];
        if node.get("cpu_cores_count").is_some() {
            return Some((id, Some(0)));
        }
        let is_cpu = |far: &u64, edge: &Edge| match self.nodes.get(far).filter(|far| !far.properties.is_empty()) {
            Some(far) => far.get("cpu_cores_count").is_some() || !far.is_gpu(),
            None => edge.kind != Some(XGMI),
        };
        node.direct.iter().find(|(far, edge)| is_cpu(far, edge)).map(|(&cpu, edge)| (cpu, edge.weight))
    }

    /// `from` and `to` count this vendor's GPUs.
    pub fn link(&self, from: usize, to: usize) -> Link {
        let (near_id, far_id) = (self.gpu_nodes[from], self.gpu_nodes[to]);
        let (near, far) = (&self.nodes[&near_id], &self.nodes[&far_id]);
        let (kind, hops, weight) = match near.direct.get(&far_id) {
            Some(edge) if edge.kind == Some(XGMI) => (LinkKind::Xgmi, Some(1), edge.weight),
            _ if near.get("hive_id").is_some_and(|hive| far.get("hive_id") == Some(hive)) => {
                (LinkKind::Xgmi, None, None)
            }
            _ => {
                let (hops, weight) = self.through_cpus(near_id, far_id).unzip();
                (LinkKind::Pcie, hops, weight.flatten())
            }
        };
        let listed = near.direct.contains_key(&far_id) || near.indirect.contains_key(&far_id);
        Link { from, to, kind, hops, weight, peer_access: (listed || !near.direct.is_empty()).then_some(listed) }
    }

    fn through_cpus(&self, from: u64, to: u64) -> Option<(u64, Option<u64>)> {
        let ((near_cpu, up), (far_cpu, down)) = (self.cpu_of(from)?, self.cpu_of(to)?);
        let (hops, across) = match self.nodes.get(&near_cpu).and_then(|cpu| cpu.direct.get(&far_cpu)) {
            _ if near_cpu == far_cpu => (2, Some(0)),
            Some(edge) => (3, edge.weight),
            None => (4, Some(pci::UNLINKED_CPUS_WEIGHT)),
        };
        Some((hops, [up, across, down].into_iter().try_fold(0_u64, |sum, part| sum.checked_add(part?))))
    }
}

fn describe_card(card: &Folder, gpu: &mut Gpu) {
    pci::describe(card, gpu);
    gpu.name = card.text("product_name");
    gpu.memory_bytes = gpu.memory_bytes.or_else(|| card.number("mem_info_vram_total"));
    gpu.memory_used_bytes = gpu.memory_used_bytes.or_else(|| card.number("mem_info_vram_used"));
    gpu.bar_bytes = gpu.bar_bytes.or_else(|| card.number("mem_info_vis_vram_total"));
    gpu.load_percent = card.number("gpu_busy_percent");

    let monitors = card.join("hwmon").entries::<String>();
    let sensor =
        |names: &[&str]| monitors.iter().find_map(|(_, monitor)| names.iter().find_map(|name| monitor.number(name)));
    // Cards since the MI300 have a junction sensor but no edge sensor, and report present power, not an average.
    gpu.temperature_celsius = sensor(&["temp1_input", "temp2_input"]).map(|milli| milli as f64 / 1e3);
    gpu.power_watts = sensor(&["power1_average", "power1_input"]).map(|micro| micro as f64 / 1e6);
    gpu.core_clock_mhz = sensor(&["freq1_input"]).map(|hertz| hertz / 1_000_000);
    gpu.memory_clock_mhz = sensor(&["freq2_input"]).map(|hertz| hertz / 1_000_000);
}
