//! Which addresses are attached to a dynamic window. Regions may touch or overlap, and an access may cross them.

use crate::region::Region;
use rankwire_engine::Place;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

/// How many regions include an address, and where its memory is.
#[derive(Clone, Copy, PartialEq)]
struct Cover {
    regions: u64,
    place: Place,
}

const UNCOVERED: Cover = Cover { regions: 0, place: Place::Host };

#[derive(Default)]
pub(crate) struct Attached {
    /// By start address, the latest last.
    regions: BTreeMap<usize, Vec<Region>>,
    /// Each holds from its address up to the next one's, and differs from the one before.
    covers: BTreeMap<u64, Cover>,
    /// For each GPU that has any regions, one of them by start address.
    on_gpus: Vec<(Place, BTreeMap<usize, Region>)>,
}

impl Attached {
    pub fn insert(&mut self, region: Region) {
        self.regions.entry(region.start()).or_default().push(region);
        self.change(region.addresses(), |cover| Cover { regions: cover.regions + 1, place: region.place() });
        if !region.is_on_host() {
            match self.on_gpus.iter_mut().find(|(place, _)| *place == region.place()) {
                Some((_, regions)) => _ = regions.insert(region.start(), region),
                None => self.on_gpus.push((region.place(), [(region.start(), region)].into())),
            }
        }
    }

    /// Takes out the latest region that starts there, if there is one.
    pub fn remove(&mut self, start: usize) {
        let Some(region) = self.regions.get_mut(&start).and_then(Vec::pop) else { return };
        let less =
            |cover: Cover| if cover.regions > 1 { Cover { regions: cover.regions - 1, ..cover } } else { UNCOVERED };
        self.change(region.addresses(), less);
        if self.regions[&start].is_empty() {
            self.regions.remove(&start);
            self.on_gpus.retain_mut(|(_, regions)| {
                regions.remove(&start);
                !regions.is_empty()
            });
        }
    }

    /// Where these bytes are, if all are attached and in one place.
    pub fn place_of(&self, bytes: Range<u64>) -> Option<Place> {
        let first = self.cover_at(bytes.start);
        let later = self.covers.range((Excluded(bytes.start), Unbounded)).take_while(|&(&start, _)| start < bytes.end);
        let mut covers = std::iter::once(&first).chain(later.map(|(_, cover)| cover));
        covers.all(|cover| cover.regions > 0 && cover.place == first.place).then_some(first.place)
    }

    /// A region on each GPU that has any.
    pub fn one_for_each_gpu(&self) -> impl Iterator<Item = Region> {
        self.on_gpus.iter().filter_map(|(_, regions)| regions.values().next().copied())
    }

    fn cover_at(&self, address: u64) -> Cover {
        self.covers.range(..=address).next_back().map_or(UNCOVERED, |(_, &cover)| cover)
    }

    fn change(&mut self, bytes: Range<u64>, change: impl Fn(Cover) -> Cover) {
        let edges = [bytes.start, bytes.end];
        for edge in edges {
            self.covers.insert(edge, self.cover_at(edge));
        }
        self.covers.range_mut(bytes).for_each(|(_, cover)| *cover = change(*cover));
        for edge in edges {
            if self.cover_at(edge) == edge.checked_sub(1).map_or(UNCOVERED, |before| self.cover_at(before)) {
                self.covers.remove(&edge);
            }
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_attached_exactly_while_some_region_includes_each() {
        for seed in 0..100 {
            let (mut rng, mut attached) = (fastrand::Rng::with_seed(seed), Attached::default());
            let mut model: Vec<Range<u64>> = Vec::new();
            for _ in 0..100 {
                let (start, len) = (rng.u64(0..20), rng.u64(0..6));
                if rng.u8(..3) == 0 {
                    // SAFETY: nothing reads or writes the bytes.
                    attached.insert(unsafe { Region::new(start as usize, len, Place::Host) });
                    model.push(start..start + len);
                } else {
                    attached.remove(start as usize);
                    model.iter().rposition(|region| region.start == start).map(|latest| model.remove(latest));
                }
                let bytes = rng.u64(0..24);
                let bytes = bytes..bytes + rng.u64(1..8);
                let expected = bytes.clone().all(|byte| model.iter().any(|region| region.contains(&byte)));
                assert_eq!(attached.place_of(bytes).is_some(), expected, "seed {seed}");
            }
            model.iter().for_each(|region| attached.remove(region.start as usize));
            assert!(attached.covers.is_empty() && attached.regions.is_empty(), "seed {seed}");
        }
    }
}
