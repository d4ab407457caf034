//! Sizes and bounds, worked out once when a datatype is made.
//!
//! A bound marker, once present, decides that bound in every type built on it. Otherwise the bounds enclose those of
//! the parts. Only a struct's extent is then padded to its strictest alignment: programs built for MPICH rely on that.

use super::recipe::{Block, Derived, Recipe};
use crate::Named;

#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub size: u64,
    pub lb: i64,
    pub extent: i64,
    pub true_lb: i64,
    pub true_extent: i64,
    /// The most consecutive elements that make one gapless run: 0, 1 or `u64::MAX`.
    pub dense_up_to: u64,
    /// Entries of the type signature; a pair is two.
    pub entries: u64,
    pub external32_size: u64,
    pub element: Option<Named>,
    alignment: u8,
    lb_marked: bool,
    ub_marked: bool,
}

pub(super) static NAMED_FACTS: [Facts; Named::ALL.len()] = {
    let mut all = [Facts::EMPTY; Named::ALL.len()];
    let mut index = 0;
    while index < all.len() {
        all[index] = Facts::named(Named::ALL[index]);
        index += 1;
    }
    all
};

const fn dense_up_to(one_run: bool, size: u64, extent: i64) -> u64 {
    if size == 0 || (one_run && size as i64 == extent) { u64::MAX } else { one_run as u64 }
}

impl Facts {
    pub const EMPTY: Facts = Facts {
        size: 0,
        lb: 0,
        extent: 0,
        true_lb: 0,
        true_extent: 0,
        dense_up_to: u64::MAX,
        entries: 0,
        external32_size: 0,
        element: None,
        alignment: 1,
        lb_marked: false,
        ub_marked: false,
    };

    const fn named(named: Named) -> Facts {
        let (size, alignment) = (named.size(), named.alignment());
        if size == 0 {
            return Facts {
                lb_marked: matches!(named, Named::Lb),
                ub_marked: matches!(named, Named::Ub),
                ..Facts::EMPTY
            };
        }
        let (entries, end) = match named.pair() {
            Some((_, index)) => (2, alignment + index.size()),
            None => (1, size),
        };
        let extent = end.next_multiple_of(alignment) as i64;
        Facts {
            size,
            extent,
            true_extent: end as i64,
            dense_up_to: dense_up_to(end == size, size, extent),
            entries,
            external32_size: named.external32_size(),
            element: Some(named),
            alignment: alignment as u8,
            ..Facts::EMPTY
        }
    }

    /// `None` if anything overflows.
    pub fn of(derived: &Derived) -> Option<Facts> {
        let mut tally = Tally { facts: Facts::EMPTY, data: None, parts: None, lb: None, ub: None, one_run: true };
        for block in derived.blocks() {
            tally.add(&block)?;
        }
        if let Recipe::Resized { lb, extent } = derived.recipe {
            (tally.lb, tally.ub) = (Some(lb), Some(lb.checked_add(extent)?));
        }
        tally.finish(matches!(derived.recipe, Recipe::Struct { .. }))
    }
}

struct Tally {
    facts: Facts,
    /// The true bounds.
    data: Option<(i64, i64)>,
    /// The bounds of the parts that hold data.
    parts: Option<(i64, i64)>,
    lb: Option<i64>,
    ub: Option<i64>,
    one_run: bool,
}

fn enclose(bounds: &mut Option<(i64, i64)>, start: i64, end: i64) {
    *bounds = Some(bounds.map_or((start, end), |(low, high)| (low.min(start), high.max(end))));
}

impl Tally {
    fn add(&mut self, block: &Block) -> Option<()> {
        let (part, count) = (block.of.facts(), block.elements());
        let has_data = count > 0 && part.size > 0;
        if self.facts.size == 0 {
            self.facts.element = part.element;
        } else if has_data && self.facts.element != part.element {
            self.facts.element = None;
        }
        if !(has_data || (count > 0 && (part.lb_marked || part.ub_marked))) {
            return Some(());
        }

        let across = block.stride.checked_mul(block.repeats as i128 - 1)?;
        let along = part.extent as i128 * (block.length as i128 - 1);
        let lowest = i64::try_from(block.displacement.checked_add(across.min(0))?.checked_add(along.min(0))?).ok()?;
        let highest = i64::try_from(block.displacement.checked_add(across.max(0))?.checked_add(along.max(0))?).ok()?;
        let (lb, ub) = (lowest.checked_add(part.lb)?, highest.checked_add(part.lb + part.extent)?);
        if part.lb_marked {
            self.lb = Some(self.lb.map_or(lb, |known| known.min(lb)));
        }
        if part.ub_marked {
            self.ub = Some(self.ub.map_or(ub, |known| known.max(ub)));
        }
        if !has_data {
            return Some(());
        }

        let (start, end) = (lowest.checked_add(part.true_lb)?, highest.checked_add(part.true_lb + part.true_extent)?);
        self.one_run &= block.length <= part.dense_up_to
            && (block.repeats == 1 || block.stride == block.length as i128 * part.size as i128)
            && self.data.is_none_or(|(_, previous_end)| previous_end == start);
        enclose(&mut self.data, start, end);
        enclose(&mut self.parts, lb, ub);
        let facts = &mut self.facts;
        facts.size = facts.size.checked_add(count.checked_mul(part.size)?).filter(|&size| size <= i64::MAX as u64)?;
        // Neither exceeds the size.
        facts.entries += count * part.entries;
        facts.external32_size += count * part.external32_size;
        facts.alignment = facts.alignment.max(part.alignment);
        Some(())
    }

    fn finish(self, padded: bool) -> Option<Facts> {
        let ((start, end), (low, high)) = (self.data.unzip(), self.parts.unzip());
        let lb = self.lb.or_else(|| low.into_iter().chain(self.ub).min()).unwrap_or(0);
        let extent = match self.ub {
            Some(ub) => ub.checked_sub(lb)?,
            None => {
                let unpadded = high.map_or(lb, |high| high.max(lb)).checked_sub(lb)? as u64;
                i64::try_from(unpadded.next_multiple_of(if padded { self.facts.alignment.into() } else { 1 })).ok()?
            }
        };
        lb.checked_add(extent)?;
        let true_lb = start.unwrap_or(0);
        Some(Facts {
            lb,
            extent,
            true_lb,
            true_extent: end.unwrap_or(0).checked_sub(true_lb)?,
            dense_up_to: dense_up_to(self.one_run, self.facts.size, extent),
            lb_marked: self.lb.is_some(),
            ub_marked: self.ub.is_some(),
            ..self.facts
        })
    }
}
