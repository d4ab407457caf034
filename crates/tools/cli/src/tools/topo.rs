//! `rankwire topo`: the GPUs and the links between them.

use std::path::PathBuf;

use rankwire_topo::{Gpu, Link, LinkKind, Topology};

use super::output::{Cell, Format, Report, Table, Tone, units};
use crate::console::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// Read a captured copy of another machine's /sys and /proc
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(options: &Options) -> Outcome {
    let topology = match &options.sysroot {
        Some(tree) => Topology::of_captured_tree(tree)?,
        None => Topology::of_this_machine()?,
    };
    Ok(options.format.print(&topology)?)
}

impl Report for Topology {
    const NAME: &'static str = "topo";

    fn tables(&self) -> Vec<Table> {
        if self.gpus.is_empty() {
            return vec![Table::empty(
                "GPUs",
                "None found in KFD's tree, the GPU drivers or PCI sysfs. Host jobs need none.",
            )];
        }
        let identity = ["GPU", "Name", "Architecture", "Bus id", "Partition", "NUMA", "UUID"];
        let state = ["GPU", "Memory", "Used", "BAR", "Temperature", "Power", "Core clock", "Memory clock", "Load"];
        let mut tables = vec![
            Table::new("GPUs", &identity, self.gpus.iter().map(identity_row)),
            Table::new("State", &state, self.gpus.iter().map(state_row)),
        ];
        let matrix = |title, cell: fn(&Link) -> Cell| {
            Table::matrix(title, self.gpus.len(), |from, to| {
                self.link(from, to).map_or(Cell::toned(".", Tone::Faint), cell)
            })
        };
        if self.gpus.len() > 1 {
            tables.extend([
                matrix("Link type", |link| {
                    Cell::toned(link.kind, if link.kind == LinkKind::Pcie { Tone::Plain } else { Tone::Good })
                }),
                matrix("Hops", |link| Cell::maybe(link.hops)),
                matrix("Weight (lower is nearer)", |link| Cell::maybe(link.weight)),
                matrix("Peer access, from row to column", |link| Cell::yes_or_no(link.peer_access))
                    .note("These are the driver's claims; `rankwire bench p2p` checks and times them."),
            ]);
        }
        tables
    }
}

fn identity_row(gpu: &Gpu) -> Vec<Cell> {
    vec![
        Cell::new(gpu.index),
        Cell::maybe(gpu.name.as_ref()),
        Cell::maybe(gpu.architecture.as_ref()),
        Cell::maybe(gpu.bus_id),
        Cell::maybe(gpu.partition),
        Cell::maybe(gpu.numa_node),
        Cell::maybe(gpu.uuid.as_ref()),
    ]
}

fn state_row(gpu: &Gpu) -> Vec<Cell> {
    let size = |bytes: Option<u64>| Cell::maybe(bytes.map(units::bytes));
    let clock = |mhz: Option<u64>| Cell::maybe(mhz.map(|mhz| format!("{mhz} MHz")));
    let bar = size(gpu.bar_bytes);
    vec![
        Cell::new(gpu.index),
        size(gpu.memory_bytes),
        size(gpu.memory_used_bytes),
        if gpu.has_small_bar() == Some(true) { Cell::toned(bar.text + " (small)", Tone::Warning) } else { bar },
        Cell::maybe(gpu.temperature_celsius.map(|degrees| format!("{degrees:.0} C"))),
        Cell::maybe(gpu.power_watts.map(|watts| format!("{watts:.0} W"))),
        clock(gpu.core_clock_mhz),
        clock(gpu.memory_clock_mhz),
        Cell::maybe(gpu.load_percent.map(|load| format!("{load}%"))),
    ]
}
