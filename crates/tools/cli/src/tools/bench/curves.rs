//! The results of the benchmarks that need ranks: a time for each size.

use serde::{Deserialize, Serialize};

use super::kinds::{Benchmark, MemoryKind};
use crate::tools::html::{Chart, Page, Series};
use crate::tools::output::{Cell, Table, units};

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Point {
    pub benchmark: Benchmark,
    pub memory: MemoryKind,
    pub ranks: usize,
    /// Of one message, or of one rank's block.
    pub bytes: u64,
    /// For one message one way, or for one collective call.
    pub seconds: f64,
}

impl Point {
    fn rate(&self) -> f64 {
        units::rate(self.bytes, self.seconds)
    }
}

fn curves(points: &[Point]) -> impl Iterator<Item = &[Point]> {
    points.chunk_by(|a, b| (a.benchmark, a.memory) == (b.benchmark, b.memory))
}

pub fn tables(points: &[Point]) -> Vec<Table> {
    let row = |point: &Point| {
        let rate = (point.bytes > 0).then(|| units::three_digits(point.rate()));
        vec![Cell::new(units::bytes(point.bytes)), Cell::new(units::seconds(point.seconds)), Cell::maybe(rate)]
    };
    let table = |curve: &[Point]| {
        let Point { benchmark, memory, ranks, .. } = curve[0];
        Table::new(
            format!("{benchmark}: {memory} memory, {ranks} ranks"),
            &["Size", "Time", "GB/s"],
            curve.iter().map(row),
        )
    };
    curves(points).map(table).collect()
}

pub fn draw(points: &[Point], page: &mut Page) {
    let Some(first) = points.first() else { return };
    page.heading(&format!("Messages and collectives on {} ranks", first.ranks));
    let chart = |title: String, wanted: &dyn Fn(&Point) -> bool, value: fn(&Point) -> f64| {
        let series = |curve: &[Point]| Series {
            name: format!("{}, {}", curve[0].benchmark, curve[0].memory),
            points: curve.iter().map(|point| (point.bytes, value(point))).collect(),
        };
        Chart {
            title,
            series: curves(points).filter(|curve| curve[0].bytes > 0 && wanted(&curve[0])).map(series).collect(),
        }
    };
    let microseconds = |point: &Point| point.seconds * 1e6;
    let is_message = |point: &Point| !point.benchmark.is_collective();
    let collectives = |memory: MemoryKind| {
        let wanted = |point: &Point| point.benchmark.is_collective() && point.memory == memory;
        chart(format!("Collectives on {memory} memory, microseconds"), &wanted, microseconds)
    };
    page.charts(&[
        chart("Messages, microseconds each".into(), &is_message, microseconds),
        chart("Messages, GB/s".into(), &is_message, Point::rate),
        collectives(MemoryKind::Host),
        collectives(MemoryKind::Device),
    ]);
    page.details("Every figure", &tables(points));
}
