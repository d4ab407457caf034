//! `bench p2p`: every ordered pair of GPUs, checked and timed. A GPU paired with itself gives the local figures.

use std::sync::Arc;

use rankwire_gpu::{Driver, Refusal, verify_peer};
use rankwire_shared_array::device::{Device, Memory};
use serde::Serialize;

use super::workload::{Measured, Pattern, Worker};
use crate::console::Outcome;
use crate::tools::html::{Chart, Page, Series};
use crate::tools::output::{Cell, Progress, Table, Tone, units};

#[derive(Serialize)]
pub struct PeerReport {
    bytes: u64,
    gpus: Vec<NamedGpu>,
    /// Sorted by `gpu` and then `peer`.
    pairs: Vec<Pair>,
}

/// In the driver's order, which may differ from that of `topo`.
#[derive(Serialize)]
struct NamedGpu {
    index: u32,
    name: String,
    bus_id: String,
}

/// `gpu` does the work, on data that lies in `peer`'s memory.
#[derive(Default, Serialize)]
struct Pair {
    gpu: u32,
    peer: u32,
    access: Access,
    reason: Option<String>,
    copy_without_peer_access: Option<Measured>,
    copy_by_engine: Option<Measured>,
    copy_by_kernel: Option<Measured>,
    read_by_kernel: Option<Measured>,
    /// Copies by the engine, with peer access if that works.
    copies_by_size: Vec<Measured>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Access {
    #[default]
    Local,
    Works,
    Denied,
    Corrupts,
    Hangs,
    Fails,
}

pub fn measure(driver: &'static dyn Driver, bytes: usize, progress: &Progress) -> Outcome<PeerReport> {
    let ordinals = 0..driver.device_count();
    let devices = ordinals.clone().map(|ordinal| Device::open(driver, ordinal)).collect::<Result<Vec<_>, _>>()?;
    let pattern = Pattern::new(super::workload::fitted(bytes, &devices)?);
    let mut pairs = Vec::new();
    for device in &devices {
        let mut worker = Worker::new(device.clone())?;
        let mut target = device.allocate(pattern.bytes().len())?;
        for peer in &devices {
            progress.show(format_args!("p2p: GPU{} reading GPU{}", device.ordinal(), peer.ordinal()));
            let pair = Pair { gpu: device.ordinal(), peer: peer.ordinal(), ..Pair::default() };
            let source = pattern.upload(peer)?;
            pairs.push(Trial { worker: &mut worker, target: &mut target, source, pattern: &pattern, pair }.run(peer)?);
        }
    }
    let gpu = |index| Ok(NamedGpu { index, name: driver.name(index)?, bus_id: driver.pci_bus_id(index)? });
    Ok(PeerReport { bytes: pattern.bytes().len() as u64, gpus: ordinals.map(gpu).collect::<Outcome<_>>()?, pairs })
}

struct Trial<'a> {
    worker: &'a mut Worker,
    target: &'a mut Memory,
    source: Memory,
    pattern: &'a Pattern,
    pair: Pair,
}

impl Trial<'_> {
    fn run(mut self, peer: &Arc<Device>) -> Outcome<Pair> {
        let (driver, context) = (peer.driver(), self.worker.device.context());
        if self.pair.gpu == self.pair.peer {
            return self.directly().map(|()| self.pair);
        }
        let proof = verify_peer(driver, self.pair.gpu, self.pair.peer);
        self.pair.reason = proof.as_ref().err().map(ToString::to_string);
        self.pair.access = match proof {
            Ok(()) => Access::Works,
            Err(Refusal::Denied) => Access::Denied,
            Err(Refusal::Zeros | Refusal::Corrupts) => Access::Corrupts,
            Err(Refusal::Hangs) => Access::Hangs,
            Err(_) => Access::Fails,
        };
        // A driver may take the direct path unasked, and a copy cannot be cancelled.
        if self.pair.access != Access::Hangs {
            self.pair.copy_without_peer_access = self.checked("a copy without peer access", Self::copy_by_engine)?;
        }
        if self.pair.access == Access::Works {
            driver.enable_peer(context, peer.context())?;
            self.directly()?;
            // SAFETY: all work on both GPUs has been waited for.
            unsafe { driver.disable_peer(context, peer.context()) }?;
        }
        Ok(self.pair)
    }

    /// The measurements that need the worker's GPU to reach the source.
    fn directly(&mut self) -> Outcome {
        self.pair.copy_by_engine = self.checked("a copy by the engine", Self::copy_by_engine)?;
        self.pair.copy_by_kernel = self.checked("a copy by a kernel", |trial, bytes| {
            // SAFETY: both buffers have that size, and the GPU reaches both.
            Ok(Measured::new(bytes, unsafe {
                trial.worker.copy(trial.target.address(), trial.source.address(), bytes)
            }?))
        })?;
        let bytes = self.source.size();
        // SAFETY: the source has that size, and the GPU reaches it.
        let (sum, timing) = unsafe { self.worker.sum(self.source.address(), bytes) }?;
        self.pair.read_by_kernel = self.judge("a kernel's read", sum == self.pattern.sum, Measured::new(bytes, timing));
        let sizes = std::iter::successors(Some(4096), |size| Some(size * 4)).take_while(|&size| size < bytes);
        self.pair.copies_by_size = sizes.map(|size| self.copy_by_engine(size)).collect::<Outcome<_>>()?;
        self.pair.copies_by_size.extend(self.pair.copy_by_engine);
        Ok(())
    }

    fn copy_by_engine(&self, bytes: usize) -> Outcome<Measured> {
        let (device, to, from) = (&self.worker.device, self.target.address(), self.source.address());
        // SAFETY: neither buffer is shorter than any size asked for.
        Ok(Measured::new(bytes, device.best_time(|stream| unsafe { device.driver().copy(stream, to, from, bytes) })?))
    }

    /// Times a copy into a cleared target. Wrong data gets no time.
    fn checked(&mut self, what: &str, copy: impl Fn(&Self, usize) -> Outcome<Measured>) -> Outcome<Option<Measured>> {
        let mut landed = vec![0; self.source.size()];
        self.target.write(0, &landed)?;
        let measured = copy(self, landed.len())?;
        self.target.read(0, &mut landed)?;
        Ok(self.judge(what, landed == self.pattern.bytes(), measured))
    }

    fn judge(&mut self, what: &str, right: bool, measured: Measured) -> Option<Measured> {
        if !right {
            (self.pair.access, self.pair.reason) = (Access::Corrupts, Some(format!("{what} gave wrong data")));
        }
        right.then_some(measured)
    }
}

impl PeerReport {
    fn pair(&self, gpu: usize, peer: usize) -> &Pair {
        &self.pairs[gpu * self.gpus.len() + peer]
    }

    fn matrix(&self, title: &str, figure: fn(&Pair) -> Option<Measured>) -> Table {
        let title = format!("{title}: GB/s for {}, with the row's GPU reading the column's", units::bytes(self.bytes));
        Table::matrix(title, self.gpus.len(), |gpu, peer| {
            let pair = self.pair(gpu, peer);
            figure(pair).map_or_else(|| pair.access.cell(), |measured| Cell::new(units::three_digits(measured.rate())))
        })
    }

    fn details(&self) -> [Table; 2] {
        let gpu = |gpu: &NamedGpu| vec![Cell::new(gpu.index), Cell::new(&gpu.name), Cell::new(&gpu.bus_id)];
        let times = |m: Measured| format!("{} / {}", units::seconds(m.wall_seconds), units::seconds(m.event_seconds));
        let row = |pair: &Pair| {
            let local = self.pair(pair.gpu as usize, pair.gpu as usize).read_by_kernel;
            let slower = pair.read_by_kernel.zip(local).map(|(far, near)| format!("{:.1}x", near.rate() / far.rate()));
            let figures =
                [pair.copy_without_peer_access, pair.copy_by_engine, pair.copy_by_kernel, pair.read_by_kernel];
            let names = [Cell::new(pair.gpu), Cell::new(pair.peer), pair.access.cell()];
            names
                .into_iter()
                .chain(figures.map(|figure| Cell::maybe(figure.map(times))))
                .chain([Cell::maybe(slower)])
                .collect()
        };
        let header = [
            "GPU",
            "Peer",
            "Access",
            "Copy, access off",
            "Copy by engine",
            "Copy by kernel",
            "Kernel read",
            "Against local",
        ];
        let title = format!("GPU pairs: wall time / event time for {}", units::bytes(self.bytes));
        let mut pairs = Table::new(title, &header, self.pairs.iter().map(row));
        let reason = |pair: &Pair| Some(format!("GPU{} reading GPU{}: {}", pair.gpu, pair.peer, pair.reason.as_ref()?));
        pairs.notes.extend(self.pairs.iter().filter_map(reason));
        [Table::new("GPUs, as the driver numbers them", &["GPU", "Name", "Bus id"], self.gpus.iter().map(gpu)), pairs]
    }

    pub fn tables(&self) -> Vec<Table> {
        self.details().into_iter().chain([self.matrix("Copy by engine", |pair| pair.copy_by_engine)]).collect()
    }

    pub fn draw(&self, page: &mut Page) {
        page.heading("GPU pairs");
        let mut heat_map = |title, figure: fn(&Pair) -> Option<Measured>| {
            page.heat_map(&self.matrix(title, figure), |gpu, peer| figure(self.pair(gpu, peer)).map(|m| m.rate()));
        };
        heat_map("Copy by engine", |pair| pair.copy_by_engine);
        heat_map("Kernel read", |pair| pair.read_by_kernel);
        let series = |pair: &Pair| Series {
            name: format!("from GPU{}", pair.peer),
            points: pair.copies_by_size.iter().map(|measured| (measured.bytes, measured.rate())).collect(),
        };
        let timed = self.pairs.iter().filter(|pair| pair.gpu == 0 && !pair.copies_by_size.is_empty());
        page.charts(&[Chart { title: "Copies to GPU0 by engine, GB/s".into(), series: timed.map(series).collect() }]);
        page.details("Every figure, and why a pair does not work", &self.details());
    }
}

impl Access {
    fn cell(self) -> Cell {
        let tone = match self {
            Self::Local => Tone::Faint,
            Self::Works => Tone::Good,
            Self::Denied => Tone::Warning,
            Self::Corrupts | Self::Hangs | Self::Fails => Tone::Bad,
        };
        Cell::toned(format!("{self:?}").to_lowercase(), tone)
    }
}
