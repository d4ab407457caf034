//! `bench share`: the placements of a shared array side by side, and plain loads against the read-only cache.

use std::sync::Barrier;
use std::time::Instant;

use rankwire_gpu::Driver;
use rankwire_shared_array::device::Device;
use rankwire_shared_array::{Placement, SharedArray};
use serde::Serialize;

use super::workload::{Measured, Pattern, WORD, Worker};
use crate::console::Outcome;
use crate::tools::output::{Cell, Progress, Table, Tone, units};

/// Small enough for every GPU's first-level cache.
const TABLE_BYTES: usize = 16 << 10;
/// Passes that differ by less than this are not told apart.
const NOISE: f64 = 1.1;

#[derive(Serialize)]
pub struct ShareReport {
    bytes: u64,
    gpus: usize,
    placements: Vec<Row>,
    small_table: SmallTable,
}

#[derive(Serialize)]
struct Row {
    placement: String,
    /// Why the array lies where it does, or why it could not be loaded.
    reason: String,
    setup_seconds: Option<f64>,
    /// With all GPUs reading at once, the time of the slowest.
    pass_seconds: Option<f64>,
    /// From this many passes on, a copy on each GPU takes less time in all.
    copying_wins_at_passes: Option<u64>,
}

#[derive(Serialize)]
struct SmallTable {
    table_bytes: usize,
    lookups: usize,
    plain_loads: Measured,
    read_only_cache: Measured,
}

pub fn measure(driver: &'static dyn Driver, bytes: usize, progress: &Progress) -> Outcome<ShareReport> {
    let devices =
        (0..driver.device_count()).map(|ordinal| Device::open(driver, ordinal)).collect::<Result<Vec<_>, _>>()?;
    let pattern = Pattern::new(super::workload::fitted(bytes, &devices)?);
    let mut workers = devices.into_iter().map(Worker::new).collect::<Result<Vec<_>, _>>()?;
    let mut placements = Vec::new();
    for placement in
        [Placement::Replicated, Placement::Sharded, Placement::Peer, Placement::HostMapped, Placement::Auto]
    {
        progress.show(format_args!("share: {placement}"));
        let mut row = time_placement(placement, &pattern, &mut workers)?;
        if matches!(placement, Placement::Peer | Placement::HostMapped) {
            row.copying_wins_at_passes = break_even(&placements[0], &row);
        }
        placements.push(row);
    }
    progress.show("share: a small table");
    // As many lookups as the array has bytes, so that they outweigh the launch and the final additions.
    let small_table = time_small_table(&mut workers[0], pattern.bytes().len())?;
    Ok(ShareReport { bytes: pattern.bytes().len() as u64, gpus: workers.len(), placements, small_table })
}

fn time_placement(placement: Placement, pattern: &Pattern, workers: &mut [Worker]) -> Outcome<Row> {
    let row = |reason: &str, setup_seconds, pass_seconds| Row {
        placement: placement.to_string(),
        reason: reason.into(),
        setup_seconds,
        pass_seconds,
        copying_wins_at_passes: None,
    };
    // The first load pays for the probes, which a program pays once however many arrays it loads.
    let load = |words| SharedArray::new(words, placement).map_err(|error| error.to_string());
    let loaded = load(&pattern.words[..1]).map(drop).map(|()| Instant::now());
    let (array, setup) = match loaded.and_then(|start| Ok((load(&pattern.words)?, start.elapsed()))) {
        Ok(loaded) => loaded,
        Err(why) => return Ok(row(&why, None, None)),
    };
    let together = &Barrier::new(workers.len());
    let passes = std::thread::scope(|threads| {
        let readers = workers.iter_mut().zip(array.views()).map(|(worker, view)| {
            threads.spawn(move || {
                together.wait();
                // SAFETY: the view is this worker's GPU's, and has that many words.
                unsafe { worker.sum(view.as_ptr() as usize, view.range().len() * WORD) }
            })
        });
        let readers: Vec<_> = readers.collect();
        readers.into_iter().map(|reader| reader.join().expect("a reader does not panic")).collect::<Result<Vec<_>, _>>()
    })?;
    let mut sums = passes.iter().map(|&(sum, _)| sum);
    let right = match placement {
        Placement::Sharded => sums.fold(0, u64::wrapping_add) == pattern.sum,
        _ => sums.all(|sum| sum == pattern.sum),
    };
    if !right {
        return Err(format!("a kernel read wrong data from a {placement} array; run `rankwire bench p2p`").into());
    }
    let slowest = passes.iter().map(|(_, timing)| timing.wall).max();
    Ok(row(array.reason(), Some(setup.as_secs_f64()), slowest.map(|time| time.as_secs_f64())))
}

fn break_even(copied: &Row, other: &Row) -> Option<u64> {
    let (near, far) = (copied.pass_seconds?, other.pass_seconds?);
    let extra_setup = copied.setup_seconds? - other.setup_seconds?;
    (far > NOISE * near).then(|| (extra_setup / (far - near)).max(0.0) as u64 + 1)
}

fn time_small_table(worker: &mut Worker, lookups: usize) -> Outcome<SmallTable> {
    const ENTRY: usize = size_of::<u32>();
    let table = Pattern::new(TABLE_BYTES).upload(&worker.device)?;
    // SAFETY: the table is on the worker's GPU, and has that many entries.
    let [plain, cached] =
        [false, true].map(|cached| unsafe { worker.look_up(table.address(), TABLE_BYTES / ENTRY, lookups, cached) });
    let (plain, cached) = (plain?, cached?);
    if plain.0 != cached.0 {
        return Err("plain loads and the read-only cache gave different sums".into());
    }
    let [plain_loads, read_only_cache] = [plain, cached].map(|(_, timing)| Measured::new(lookups * ENTRY, timing));
    Ok(SmallTable { table_bytes: TABLE_BYTES, lookups, plain_loads, read_only_cache })
}

impl ShareReport {
    pub fn tables(&self) -> Vec<Table> {
        let row = |row: &Row| {
            vec![
                Cell::new(&row.placement),
                Cell::maybe(row.setup_seconds.map(units::seconds)),
                Cell::maybe(row.pass_seconds.map(units::seconds)),
                Cell::maybe(row.copying_wins_at_passes.map(|passes| format!("pass {passes}"))),
                Cell::toned(&row.reason, if row.pass_seconds.is_some() { Tone::Faint } else { Tone::Warning }),
            ]
        };
        let title = format!("A shared array of {} (GPUs: {})", units::bytes(self.bytes), self.gpus);
        let header = ["Placement", "Set-up", "Each pass", "Copying wins at", "Reason"];
        let SmallTable { table_bytes, lookups, plain_loads, read_only_cache } = self.small_table;
        let loads = [("plain", plain_loads), ("read-only cache", read_only_cache)].map(|(name, measured)| {
            [name.into(), units::seconds(measured.wall_seconds), units::seconds(measured.event_seconds)]
                .map(Cell::new)
                .into()
        });
        vec![
            Table::new(title, &header, self.placements.iter().map(row))
                .note("In a pass every GPU reads the whole array, or its own part of a sharded one."),
            Table::new(
                format!("{lookups} lookups in a table of {} on GPU0", units::bytes(table_bytes as u64)),
                &["Loads", "Wall time", "Event time"],
                loads,
            ),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copying_wins_once_faster_passes_have_repaid_its_setup() {
        let row = |setup, pass| Row {
            placement: String::new(),
            reason: String::new(),
            setup_seconds: Some(setup),
            pass_seconds: Some(pass),
            copying_wins_at_passes: None,
        };
        assert_eq!(break_even(&row(10.0, 1.0), &row(3.0, 3.0)), Some(4));
        assert_eq!(break_even(&row(1.0, 1.0), &row(3.0, 3.0)), Some(1));
        assert_eq!(break_even(&row(10.0, 1.0), &row(3.0, 1.01)), None);
    }
}
