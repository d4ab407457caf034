//! The arithmetic of two-phase I/O, with no communication or system call in it.
//!
//! The file is taken in rounds. In each, consecutive *windows* go to the aggregating ranks, and every rank tells each
//! aggregator which *runs* of that window it wants. A rank's region is ascending, so its data for a round is one
//! stretch of its stream, already in the aggregators' order.

use std::ops::Range;

use crate::Hints;
use crate::disk::Piece;
use crate::view::ViewRange;

/// Runs this long are written as fast alone.
const LONG_RUN: u64 = 256 << 10;

/// What every rank learns about every other's part of a collective call.
pub type Summary = [u64; 5];

/// An offset in a window, and a length.
pub type Run = [u32; 2];

pub fn summary(region: &ViewRange) -> Summary {
    let bounds = region.bounds();
    [bounds.start, bounds.end, region.len, region.runs(), region.is_ascending().into()]
}

/// How a collective call is cut up. It is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounds {
    ranks: usize,
    aggregators: usize,
    width: u64,
    unit: u64,
    /// The lowest offset that any rank wants.
    pub first: u64,
}

impl Rounds {
    /// `None` if the ranks do as well on their own: their parts do not interleave, are long, or mostly coincide.
    pub fn choose(summaries: &[Summary], hints: &Hints) -> Option<Rounds> {
        let aggregators = hints.aggregators as usize;
        let mut active: Vec<&Summary> = summaries.iter().filter(|&&[_, _, len, ..]| len > 0).collect();
        active.sort_unstable();
        let total = |field: usize| active.iter().fold(0, |sum, summary| summary[field].saturating_add(sum));
        let (first, end) = (active.first()?[0], active.iter().map(|summary| summary[1]).max()?);
        let (bytes, runs) = (total(2), total(3));
        let worthwhile = active.iter().all(|&&[.., ascending]| ascending == 1)
            && active.windows(2).any(|pair| pair[1][0] < pair[0][1])
            && runs > active.len() as u64
            && bytes / runs < LONG_RUN
            && bytes / 2 < end - first;
        let unit = hints.window_unit();
        let even_share = (end - first + first % unit).div_ceil(aggregators as u64);
        let width = even_share.next_multiple_of(unit).min(hints.widest_window());
        worthwhile.then_some(Rounds { ranks: summaries.len(), aggregators, width, unit, first })
    }

    /// Where a round starts, given the lowest offset that is still wanted.
    pub fn round_from(&self, lowest: u64) -> u64 {
        lowest - lowest % self.unit.min(self.width)
    }

    fn windows(&self, round: u64) -> impl Iterator<Item = (usize, Range<u64>)> {
        (0..self.aggregators).map(move |index| {
            let start = round + index as u64 * self.width;
            (index * self.ranks / self.aggregators, start..start + self.width)
        })
    }

    /// Where `rank`'s window starts, if it aggregates.
    pub fn window_of(&self, rank: usize, round: u64) -> Option<u64> {
        self.windows(round).find(|(owner, _)| *owner == rank).map(|(_, window)| window.start)
    }

    /// Splits what `region`, which has nothing before the round, has in it.
    pub fn part(&self, region: &ViewRange, round: u64) -> RoundPart {
        let mut mine =
            RoundPart { runs: Vec::new(), run_bytes: vec![0; self.ranks], bytes: vec![0; self.ranks], len: 0 };
        for (rank, window) in self.windows(round) {
            let (part, before) = (region.part(mine.len..region.bytes_before(window.end)), mine.runs.len());
            mine.runs.extend(part.pieces().map(|piece| [(piece.offset - window.start) as u32, piece.len as u32]));
            mine.run_bytes[rank] = size_of_val(&mine.runs[before..]) as u64;
            mine.bytes[rank] = part.len;
            mine.len += part.len;
        }
        mine
    }
}

/// One rank's part in one round.
pub struct RoundPart {
    pub runs: Vec<Run>,
    /// For each rank, the bytes of `runs` that go to it, and the bytes of data that those describe.
    pub run_bytes: Vec<u64>,
    pub bytes: Vec<u64>,
    pub len: u64,
}

/// An aggregator's window in memory, and which of its bytes are wanted.
pub struct Image {
    start: u64,
    pub bytes: Vec<u8>,
    wanted: Vec<u64>,
}

fn range_of(&[offset, len]: &Run) -> Range<usize> {
    offset as usize..(offset + len) as usize
}

impl Image {
    pub fn new(start: u64, runs: &[Run]) -> Image {
        let end = runs.iter().map(|run| range_of(run).end).max().unwrap_or(0);
        // A spare word, so that the last wanted byte is always followed by one that is not.
        let mut wanted = vec![0; end / 64 + 1];
        for Range { mut start, end } in runs.iter().map(range_of) {
            while start < end {
                let bits = (64 - start % 64).min(end - start);
                wanted[start / 64] |= u64::MAX >> (64 - bits) << (start % 64);
                start += bits;
            }
        }
        Image { start, bytes: vec![0; end], wanted }
    }

    pub fn bounds(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    /// Lays `data`, which is the runs' bytes one after another, over the image.
    pub fn scatter(&mut self, runs: &[Run], mut data: &[u8]) {
        for range in runs.iter().map(range_of) {
            let next;
            (next, data) = data.split_at(range.len());
            self.bytes[range].copy_from_slice(next);
        }
    }

    pub fn gather(&self, runs: &[Run]) -> Vec<u8> {
        let mut data = Vec::with_capacity(runs.iter().map(|run| range_of(run).len()).sum());
        runs.iter().for_each(|run| data.extend_from_slice(&self.bytes[range_of(run)]));
        data
    }

    /// The wanted bytes as maximal pieces, and the memory that those refer to.
    pub fn pieces(&mut self) -> (impl Iterator<Item = Piece>, &mut [u8]) {
        let (start, wanted, mut at) = (self.start, &self.wanted, 0);
        // The first bit from `from` on that differs from those of `skipped`.
        let next = move |from: usize, skipped: u64| {
            let words = wanted.iter().enumerate().skip(from / 64);
            let mut differences = words.map(|(index, word)| {
                (index, (word ^ skipped) & if index == from / 64 { u64::MAX << (from % 64) } else { u64::MAX })
            });
            differences.find(|(_, bits)| *bits != 0).map(|(index, bits)| index * 64 + bits.trailing_zeros() as usize)
        };
        let pieces = std::iter::from_fn(move || {
            let memory = next(at, 0)?;
            at = next(memory, u64::MAX)?;
            Some(Piece { offset: start + memory as u64, memory, len: at - memory })
        });
        (pieces, &mut self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use rankwire_datatype::Datatype;

    use super::*;
    use crate::view::View;

    fn strided(first: i64, block: i64, period: i64, len: u64) -> ViewRange {
        let filetype = Datatype::BYTE.contiguous(block).unwrap().resized(0, period).unwrap();
        View::new(first, &Datatype::BYTE, &filetype, crate::Encoding::Native).unwrap().region(0, len).unwrap()
    }

    fn choose(regions: &[ViewRange], hints: &Hints, aggregators: u32) -> Option<Rounds> {
        Rounds::choose(&regions.iter().map(summary).collect::<Vec<_>>(), &Hints { aggregators, ..*hints })
    }

    #[test]
    fn only_short_interleaved_runs_are_aggregated() {
        let pair =
            |second, block, period| [strided(0, block, period, 1 << 22), strided(second, block, period, 1 << 22)];
        assert!(choose(&pair(8, 8, 16), &Hints::default(), 2).is_some());
        for apart_long_or_same in [pair(1 << 30, 8, 16), pair(1 << 20, 1 << 20, 1 << 21), pair(0, 8, 8)] {
            assert_eq!(choose(&apart_long_or_same, &Hints::default(), 2), None);
        }
    }

    #[test]
    fn no_two_aggregators_share_a_stripe() {
        let regions = [strided(70_000, 8, 16, 1 << 26), strided(70_008, 8, 16, 1 << 26)];
        for stripe in [1 << 20, 3 << 20, 16 << 20] {
            let mut hints = Hints::default();
            hints.set("striping_unit", &stripe.to_string());
            let rounds = choose(&regions, &hints, 2).unwrap();
            let mut windows = rounds.windows(rounds.round_from(5 * stripe + 70_000));
            assert!(windows.all(|(_, window)| window.start % stripe == 0 && window.end % stripe == 0));
        }
    }

    #[test]
    fn rounds_deliver_every_byte_to_its_place_and_no_other() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut random = || strided(rng.i64(0..100), rng.i64(1..150), rng.i64(150..400), rng.u64(0..2000));
            let mut regions: Vec<ViewRange> = (0..5).map(|_| random()).collect();
            let hints = Hints { window: rng.u64(50..3000), ..Hints::default() };
            let Some(rounds) = choose(&regions, &hints, rng.u32(1..=5)) else { continue };
            let offsets = |region: &ViewRange| (0..region.len).map(|index| region.offset_of(index)).collect::<Vec<_>>();
            let mut expected: Vec<u64> = regions.iter().flat_map(offsets).collect();
            expected.sort_unstable();
            expected.dedup();

            let mut written = Vec::new();
            while let Some(lowest) = regions.iter().filter(|left| left.len > 0).map(|left| left.offset_of(0)).min() {
                let round = rounds.round_from(lowest);
                let mut inboxes = vec![(Vec::new(), Vec::new()); 5];
                for region in &mut regions {
                    let part = rounds.part(region, round);
                    let (mut runs, mut data) = (part.runs.iter(), (0..).map(|index| region.offset_of(index) as u8));
                    for (rank, inbox) in inboxes.iter_mut().enumerate() {
                        inbox.0.extend(runs.by_ref().take(part.run_bytes[rank] as usize / size_of::<Run>()));
                        inbox.1.extend(data.by_ref().take(part.bytes[rank] as usize));
                    }
                    *region = region.part(part.len..region.len);
                }
                for (rank, (runs, data)) in inboxes.iter().enumerate().filter(|(_, inbox)| !inbox.0.is_empty()) {
                    let mut image = Image::new(rounds.window_of(rank, round).unwrap(), runs);
                    image.scatter(runs, data);
                    assert_eq!(&image.gather(runs), data);
                    let (pieces, bytes) = image.pieces();
                    for piece in pieces {
                        assert!(
                            bytes[piece.memory..][..piece.len].iter().zip(piece.offset..).all(|(&b, at)| b == at as u8)
                        );
                        written.extend(piece.offset..piece.offset + piece.len as u64);
                    }
                }
            }
            assert!(written == expected, "seed {seed}");
        }
    }
}
