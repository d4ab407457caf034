//! `rankwire bench`: chooses the benchmarks, runs them, and joins their results in one report.

mod curves;
mod kinds;
#[allow(unsafe_code)]
mod messages;
#[allow(unsafe_code)]
mod p2p;
#[allow(unsafe_code)]
mod share;
#[allow(unsafe_code)]
mod workload;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use rankwire_settings::{Bytes, Settings, Value};
use rankwire_shared_array::device;
use rankwire_topo::Topology;
use serde::Serialize;

use self::kinds::{Benchmark, MemoryKind};
use super::html::Page;
use super::job;
use super::output::{Format, Progress, Report, Table, units};
use crate::console::Outcome;

const SIZES: std::ops::RangeInclusive<u64> = 8..=64 << 30;
const MESSAGE_BYTES: usize = 16 << 20;
const GPU_BYTES: usize = 512 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: pingpong, bandwidth and collectives; with a GPU, p2p and share too]
    #[arg(value_name = "BENCHMARK")]
    benchmarks: Vec<Benchmark>,
    /// How many ranks to start; under a launcher, its ranks are used instead
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    ranks: u32,
    /// Where the buffers of messages and collectives lie [default: host; with no BENCHMARK and a GPU, both]
    #[arg(long, value_delimiter = ',')]
    memory: Vec<MemoryKind>,
    /// The largest message [default: 16M], and the buffer of p2p and share [default: 512M]
    #[arg(long, value_parser = parse_size)]
    size: Option<usize>,
    /// Also write a self-contained report with pictures
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size = Bytes::parse(text).filter(|size| SIZES.contains(&size.0));
    size.map(|size| size.0 as usize).ok_or_else(|| format!("use {}, from 8 bytes to 64G", Bytes::ACCEPTS))
}

#[derive(Default, Serialize)]
struct Results {
    topology: Topology,
    messages: Vec<curves::Point>,
    p2p: Option<p2p::PeerReport>,
    share: Option<share::ShareReport>,
    /// What was asked for and could not run here.
    skipped: Vec<String>,
}

impl Options {
    fn wants(&self, benchmark: Benchmark) -> bool {
        let named = |benchmark| self.benchmarks.contains(&benchmark);
        self.benchmarks.is_empty() || named(benchmark) || (benchmark.is_collective() && named(Benchmark::Collectives))
    }

    fn memories(&self) -> impl Iterator<Item = MemoryKind> {
        let by_default = |kind| self.memory.is_empty() && (kind == MemoryKind::Host || self.benchmarks.is_empty());
        MemoryKind::value_variants()
            .iter()
            .copied()
            .filter(move |&kind| self.memory.contains(&kind) || by_default(kind))
    }
}

pub fn run(options: &Options) -> Outcome {
    let settings = Settings::from_env()?;
    let driver = || device::driver(&settings);
    if options.memory.contains(&MemoryKind::Device) {
        driver()?;
    }
    // A path that cannot be written fails before the long work.
    options.html.iter().try_for_each(|path| save(path, None))?;

    let (mut results, progress) = (Results::default(), Progress::new());
    let on_ranks: Vec<_> =
        Benchmark::value_variants().iter().filter(|b| b.needs_ranks() && options.wants(**b)).collect();
    let work = |member: &mut job::Member, report: &mut dyn FnMut(curves::Point)| {
        let largest = options.size.unwrap_or(MESSAGE_BYTES);
        for memory in options.memories().filter(|&memory| memory == MemoryKind::Host || driver().is_ok()) {
            on_ranks
                .iter()
                .try_for_each(|&&benchmark| messages::measure(member, benchmark, memory, largest, report))?;
        }
        Ok(())
    };
    if !on_ranks.is_empty() || job::is_rank() {
        job::on_ranks(&["-n", &options.ranks.to_string()], work, |point| {
            progress.show(format_args!(
                "{} on {} memory: {}",
                point.benchmark,
                point.memory,
                units::bytes(point.bytes)
            ));
            results.messages.push(point);
        })?;
    }
    for benchmark in [Benchmark::P2p, Benchmark::Share].into_iter().filter(|&benchmark| options.wants(benchmark)) {
        let bytes = options.size.unwrap_or(GPU_BYTES);
        match driver() {
            Ok(driver) if benchmark == Benchmark::P2p => results.p2p = Some(p2p::measure(driver, bytes, &progress)?),
            Ok(driver) => results.share = Some(share::measure(driver, bytes, &progress)?),
            Err(why) => results.skipped.push(format!("{benchmark}: {why}")),
        }
    }
    results.topology = Topology::of_this_machine()?;
    drop(progress);
    options.format.print(&results)?;
    options.html.iter().try_for_each(|path| save(path, Some(&results.to_html())))
}

/// With no text, only makes sure that the file can be written.
fn save(path: &Path, text: Option<&str>) -> Outcome {
    let done = match text {
        Some(text) => std::fs::write(path, text),
        None => std::fs::File::options().create(true).append(true).open(path).map(drop),
    };
    Ok(done.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

impl Results {
    fn skipped(&self) -> Option<Table> {
        (!self.skipped.is_empty()).then(|| self.skipped.iter().fold(Table::new("Skipped", &[], []), Table::note))
    }

    fn to_html(&self) -> String {
        let host = rankwire_os::process::host_name();
        let mut page = Page::new(&format!("Benchmarks on {host}"), &format!("Rankwire {}", crate::VERSION));
        page.heading("Topology");
        page.topology(&self.topology);
        let tables = self.topology.tables();
        page.table(&tables[0]);
        page.details("State and links", &tables[1..]);
        self.p2p.iter().for_each(|p2p| p2p.draw(&mut page));
        curves::draw(&self.messages, &mut page);
        if let Some(share) = &self.share {
            page.heading("Shared arrays");
            share.tables().iter().for_each(|table| page.table(table));
        }
        self.skipped().iter().for_each(|table| page.table(table));
        page.finish()
    }
}

impl Report for Results {
    const NAME: &'static str = "bench";

    fn tables(&self) -> Vec<Table> {
        let on_gpus =
            self.p2p.iter().flat_map(|p2p| p2p.tables()).chain(self.share.iter().flat_map(|share| share.tables()));
        curves::tables(&self.messages).into_iter().chain(on_gpus).chain(self.skipped()).collect()
    }
}
