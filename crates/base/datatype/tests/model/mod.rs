//! Random datatypes, each beside its type map written out entry by entry.

use fastrand::Rng;
use rankwire_datatype::{Datatype, Dimension, Distribution, Named, Order};

#[derive(Clone, Default)]
pub struct TypeMap {
    pub entries: Vec<(Named, i64)>,
    lower_markers: Vec<i64>,
    upper_markers: Vec<i64>,
    /// Where each entry, and each struct's padding, ends.
    ends: Vec<i64>,
}

impl TypeMap {
    fn named(named: Named) -> TypeMap {
        let entries = match named.pair() {
            Some((value, index)) => vec![(value, 0), (index, value.size().max(index.size()) as i64)],
            None => vec![(named, 0)],
        };
        let ends = entries.iter().map(|(named, at)| at + named.size() as i64).collect();
        TypeMap { entries, ends, ..TypeMap::default() }.padded()
    }

    fn padded(mut self) -> TypeMap {
        if let Some(alignment) = self.entries.iter().map(|entry| entry.0.basic().component().size()).max() {
            self.ends.push(self.lb() + (self.extent().max(0) as u64).next_multiple_of(alignment) as i64);
        }
        self
    }

    /// The displacement of each packed byte of `count` elements.
    pub fn bytes(&self, count: i64) -> Vec<i64> {
        let one: Vec<i64> = self.entries.iter().flat_map(|&(named, at)| at..at + named.size() as i64).collect();
        let extent = self.extent();
        (0..count).flat_map(|index| one.iter().map(move |at| at + index * extent)).collect()
    }

    pub fn true_bounds(&self) -> (i64, i64) {
        let low = self.entries.iter().map(|entry| entry.1).min();
        (low.unwrap_or(0), self.entries.iter().map(|(named, at)| at + named.size() as i64).max().unwrap_or(0))
    }

    pub fn lb(&self) -> i64 {
        self.lower_markers.iter().copied().min().unwrap_or(self.true_bounds().0)
    }

    pub fn extent(&self) -> i64 {
        self.upper_markers.iter().max().or(self.ends.iter().max()).map_or(0, |ub| ub - self.lb())
    }

    fn add(&mut self, part: &TypeMap, displacement: i64, length: i64) {
        let extent = part.extent();
        for by in (0..length).map(|index| displacement + index * extent) {
            self.entries.extend(part.entries.iter().map(|&(named, at)| (named, at + by)));
            self.ends.extend(part.ends.iter().map(|at| at + by));
            self.lower_markers.extend(part.lower_markers.iter().map(|at| at + by));
            self.upper_markers.extend(part.upper_markers.iter().map(|at| at + by));
        }
    }

    fn blocks(&self, blocks: impl Iterator<Item = (i64, i64)>) -> TypeMap {
        let mut all = TypeMap::default();
        blocks.for_each(|(displacement, length)| all.add(self, displacement, length));
        all
    }

    fn resized(self, lb: i64, extent: i64) -> TypeMap {
        TypeMap { lower_markers: vec![lb], upper_markers: vec![lb + extent], ..self }
    }

    /// The elements of an array whose index in every dimension is `chosen`.
    fn array(&self, sizes: &[i64], order: Order, chosen: impl Fn(usize, i64) -> bool) -> TypeMap {
        let (total, extent) = (sizes.iter().product::<i64>(), self.extent());
        let wanted = |place: &i64| {
            (0..sizes.len()).all(|dimension| {
                let faster = if order == Order::C { &sizes[dimension + 1..] } else { &sizes[..dimension] };
                chosen(dimension, place / faster.iter().product::<i64>() % sizes[dimension])
            })
        };
        self.blocks((0..total).filter(wanted).map(|place| (place * extent, 1))).resized(0, total * extent)
    }
}

fn some(rng: &mut Rng, count: usize, range: std::ops::Range<i64>) -> Vec<i64> {
    (0..count).map(|_| rng.i64(range.clone())).collect()
}

pub fn random(rng: &mut Rng, depth: u32) -> (Datatype, TypeMap) {
    if depth == 0 {
        use Named::*;
        let named = rng.choice([Byte, Byte, Short, Int, Long, Double, CFloatComplex, ShortInt, DoubleInt]).unwrap();
        return (named.into(), TypeMap::named(named));
    }
    let (old, map) = random(rng, depth - 1);
    let least = i64::from(rng.u8(..8) > 0);
    let (count, length) = (rng.i64(least..5), rng.i64(least..4));
    let in_bytes = rng.bool();
    let (unit, reach) = if in_bytes { (1, 40) } else { (map.extent(), 6) };
    let (lengths, places) = (some(rng, count as usize, least..3), some(rng, count as usize, -reach..reach));
    let order = if rng.bool() { Order::C } else { Order::Fortran };
    let dimensions = rng.usize(1..3);
    let sizes = some(rng, dimensions, 1..7);
    let (made, map) = match rng.u8(..10) {
        0 => (old.dup(), map),
        1 => (old.contiguous(count), map.blocks([(0, count)].into_iter())),
        2 | 3 => {
            let stride = rng.i64(-reach..reach);
            let made = if in_bytes { old.hvector(count, length, stride) } else { old.vector(count, length, stride) };
            (made, map.blocks((0..count).map(|index| (index * stride * unit, length))))
        }
        4 => {
            let made = if in_bytes { old.hindexed(&lengths, &places) } else { old.indexed(&lengths, &places) };
            (made, map.blocks(places.iter().map(|at| at * unit).zip(lengths)))
        }
        5 => {
            let made = if in_bytes { old.hindexed_block(length, &places) } else { old.indexed_block(length, &places) };
            (made, map.blocks(places.iter().map(|at| (at * unit, length))))
        }
        6 => {
            let (types, maps): (Vec<_>, Vec<_>) = (0..count as u32).map(|index| random(rng, index % depth)).unzip();
            let mut all = TypeMap::default();
            (0..maps.len()).for_each(|index| all.add(&maps[index], places[index], lengths[index]));
            (Datatype::structure(&lengths, &places, &types), all.padded())
        }
        7 => {
            let (lb, extent) = (rng.i64(-9..9), if rng.bool() { old.size() as i64 } else { rng.i64(-20..60) });
            (old.resized(lb, extent), map.resized(lb, extent))
        }
        8 => {
            let starts: Vec<i64> = sizes.iter().map(|&size| rng.i64(0..size)).collect();
            let subsizes: Vec<i64> = sizes.iter().zip(&starts).map(|(size, at)| rng.i64(least..=size - at)).collect();
            let inside = |dimension: usize, index| (0..subsizes[dimension]).contains(&(index - starts[dimension]));
            (old.subarray(&sizes, &subsizes, &starts, order), map.array(&sizes, order, inside))
        }
        _ => return distributed(rng, &old, &map, &sizes, order),
    };
    (made.unwrap(), map)
}

fn distributed(rng: &mut Rng, old: &Datatype, map: &TypeMap, sizes: &[i64], order: Order) -> (Datatype, TypeMap) {
    let (mut dimensions, mut blocks, mut coordinates) = (vec![], vec![], vec![]);
    let (mut ranks, mut rank) = (1, 0);
    for &size in sizes {
        let processes = rng.i64(1..4);
        let even = (size + processes - 1) / processes;
        let (distribution, block, length, processes) = match rng.u8(..5) {
            0 => (Distribution::None, None, size, 1),
            1 => (Distribution::Block, None, even, processes),
            2 => (Distribution::Block, Some(even + 1), even + 1, processes),
            3 => (Distribution::Cyclic, None, 1, processes),
            _ => (Distribution::Cyclic, Some(2), 2, processes),
        };
        let coordinate = rng.i64(0..processes);
        (ranks, rank) = (ranks * processes, rank * processes + coordinate);
        dimensions.push(Dimension { size, distribution, block, processes });
        blocks.push(length);
        coordinates.push(coordinate);
    }
    let mine = |at: usize, index: i64| index / blocks[at] % dimensions[at].processes == coordinates[at];
    (old.darray(ranks, rank, &dimensions, order).unwrap(), map.array(sizes, order, mine))
}
