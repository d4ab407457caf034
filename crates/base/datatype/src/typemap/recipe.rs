//! A derived datatype: its constructor's arguments, and the one view of them that all other code reads, [`Block`]s.

use std::sync::{Arc, OnceLock};

use super::facts::Facts;
use super::flatten::Flattener;
use super::{Datatype, Dimension, MAX_NESTING, Order, Repr, arrays};
use crate::{ErrorKind, Layout, Result, TypeClass};

/// What a stride or displacement counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Extents,
    Bytes,
}

#[derive(Clone)]
pub(super) enum Recipe {
    Dup,
    Contiguous { count: i64 },
    Vector { count: i64, length: i64, stride: i64, unit: Unit },
    Indexed { lengths: Vec<i64>, displacements: Vec<i64>, unit: Unit },
    IndexedBlock { length: i64, displacements: Vec<i64>, unit: Unit },
    Struct { lengths: Vec<i64>, displacements: Vec<i64> },
    Subarray { sizes: Vec<i64>, subsizes: Vec<i64>, starts: Vec<i64>, order: Order },
    Darray { size: i64, rank: i64, dimensions: Vec<Dimension>, order: Order },
    Resized { lb: i64, extent: i64 },
    F90 { class: TypeClass, precision: Option<i64>, range: Option<i64> },
}

pub(crate) struct Derived {
    pub(super) recipe: Recipe,
    /// The constructor's datatype arguments.
    pub(super) types: Vec<Datatype>,
    /// An array constructor, spelt with the simpler ones.
    expansion: Option<Datatype>,
    pub(super) large_counts: bool,
    /// It stands for a deeper datatype, whose displacements it has all turned into bytes.
    pub(super) is_flattened: bool,
    nesting: u32,
    pub(super) facts: Facts,
    pub(super) layout: OnceLock<Arc<Layout>>,
}

/// `repeats` groups, `stride` bytes apart, each of `length` consecutive elements. Products of two arguments may pass
/// 64 bits until [`Facts::of`] has accepted them.
pub(crate) struct Block<'a> {
    pub displacement: i128,
    pub repeats: u64,
    pub stride: i128,
    pub length: u64,
    pub of: &'a Datatype,
}

impl Block<'_> {
    /// Exact whenever the element has data; elements without data can be any number.
    pub fn elements(&self) -> u64 {
        self.repeats.saturating_mul(self.length)
    }
}

impl Recipe {
    /// The arguments have been checked for sign and length.
    pub(super) fn build(self, mut types: Vec<Datatype>) -> Result<Datatype> {
        let mut expansion = match &self {
            Recipe::Subarray { sizes, subsizes, starts, order } => {
                Some(arrays::subarray(sizes, subsizes, starts, *order, &types[0])?)
            }
            Recipe::Darray { rank, dimensions, order, .. } => {
                Some(arrays::darray(*rank, dimensions, *order, &types[0])?)
            }
            _ => None,
        };
        let mut flattener = Flattener::default();
        for part in types.iter_mut().chain(&mut expansion).filter(|part| part.nesting() == MAX_NESTING) {
            *part = flattener.flatten(part)?;
        }
        let nesting = 1 + types.iter().chain(&expansion).map(Datatype::nesting).max().unwrap_or(0);
        let (facts, layout) = (Facts::EMPTY, OnceLock::new());
        let mut derived = Derived {
            recipe: self,
            types,
            expansion,
            large_counts: false,
            is_flattened: false,
            nesting,
            facts,
            layout,
        };
        derived.facts = Facts::of(&derived).ok_or_else(too_large)?;
        Ok(Datatype(Repr::Derived(Arc::new(derived))))
    }
}

pub(super) fn too_large() -> crate::Error {
    ErrorKind::Arg.because("the datatype's size or bounds do not fit in 63 bits: check its counts and displacements")
}

impl Datatype {
    pub(super) fn nesting(&self) -> u32 {
        match &self.0 {
            Repr::Named(_) => 0,
            Repr::Derived(derived) => derived.nesting,
        }
    }
}

impl Derived {
    /// The type map, in order.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let count = match &self.recipe {
            Recipe::Indexed { displacements, .. }
            | Recipe::IndexedBlock { displacements, .. }
            | Recipe::Struct { displacements, .. } => displacements.len(),
            _ => 1,
        };
        (0..count).map(|index| self.block(index))
    }

    fn block(&self, index: usize) -> Block<'_> {
        let of = match self.recipe {
            Recipe::Struct { .. } => &self.types[index],
            _ => self.expansion.as_ref().unwrap_or(&self.types[0]),
        };
        let bytes = |amount: i64, unit| amount as i128 * if unit == Unit::Bytes { 1 } else { of.extent() as i128 };
        let once = |displacement, length: i64| Block { displacement, repeats: 1, stride: 0, length: length as u64, of };
        match &self.recipe {
            Recipe::Contiguous { count } => once(0, *count),
            Recipe::Vector { count, length, stride, unit } => {
                Block { repeats: *count as u64, stride: bytes(*stride, *unit), ..once(0, *length) }
            }
            Recipe::Indexed { lengths, displacements, unit } => {
                once(bytes(displacements[index], *unit), lengths[index])
            }
            Recipe::IndexedBlock { length, displacements, unit } => once(bytes(displacements[index], *unit), *length),
            Recipe::Struct { lengths, displacements } => once(displacements[index].into(), lengths[index]),
            _ => once(0, 1),
        }
    }
}
