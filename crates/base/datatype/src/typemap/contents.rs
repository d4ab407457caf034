//! Giving a constructor's arguments back: `MPI_Type_get_envelope` and `MPI_Type_get_contents`.

use super::recipe::{Recipe, Unit};
use super::{Datatype, Distribution, Order, Repr};
use crate::TypeClass;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// An entry of `array_of_integers`. The constants have other values in each binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Plain(i64),
    Order(Order),
    Distribution(Distribution),
    /// `MPI_DISTRIBUTE_DFLT_DARG`.
    DefaultBlock,
    /// `MPI_UNDEFINED`.
    Undefined,
}

/// The four arrays, in the standard's order; the envelope is their lengths.
#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub integers: Vec<Integer>,
    pub addresses: Vec<i64>,
    /// Empty unless a `_c` constructor made the datatype.
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Datatype>,
}

struct Writer {
    contents: Contents,
    large: bool,
}

impl Writer {
    fn integers(&mut self, values: impl IntoIterator<Item = Integer>) -> &mut Self {
        self.contents.integers.extend(values);
        self
    }

    fn plain(&mut self, values: &[i64]) -> &mut Self {
        self.integers(values.iter().copied().map(Integer::Plain))
    }

    fn counts(&mut self, values: &[i64]) -> &mut Self {
        self.amounts(values, Unit::Extents)
    }

    fn amounts(&mut self, values: &[i64], unit: Unit) -> &mut Self {
        match unit {
            _ if self.large => self.contents.large_counts.extend(values),
            Unit::Bytes => self.contents.addresses.extend(values),
            Unit::Extents => return self.plain(values),
        }
        self
    }
}

impl Datatype {
    pub fn combiner(&self) -> Combiner {
        let Repr::Derived(derived) = &self.0 else { return Combiner::Named };
        match derived.recipe {
            Recipe::Dup => Combiner::Dup,
            Recipe::Contiguous { .. } => Combiner::Contiguous,
            Recipe::Vector { unit: Unit::Extents, .. } => Combiner::Vector,
            Recipe::Vector { .. } => Combiner::Hvector,
            Recipe::Indexed { unit: Unit::Extents, .. } => Combiner::Indexed,
            Recipe::Indexed { .. } => Combiner::Hindexed,
            Recipe::IndexedBlock { unit: Unit::Extents, .. } => Combiner::IndexedBlock,
            Recipe::IndexedBlock { .. } => Combiner::HindexedBlock,
            Recipe::Struct { .. } => Combiner::Struct,
            Recipe::Subarray { .. } => Combiner::Subarray,
            Recipe::Darray { .. } => Combiner::Darray,
            Recipe::Resized { .. } => Combiner::Resized,
            Recipe::F90 { class: TypeClass::Integer, .. } => Combiner::F90Integer,
            Recipe::F90 { class: TypeClass::Real, .. } => Combiner::F90Real,
            Recipe::F90 { class: TypeClass::Complex, .. } => Combiner::F90Complex,
        }
    }

    /// All empty for a named datatype.
    pub fn contents(&self) -> Contents {
        let Repr::Derived(derived) = &self.0 else { return Contents::default() };
        let datatypes = if self.is_predefined() { Vec::new() } else { derived.types.clone() };
        let mut out = Writer { contents: Contents { datatypes, ..Contents::default() }, large: derived.large_counts };
        let length_of = |values: &[i64]| [values.len() as i64];
        match &derived.recipe {
            Recipe::Dup => &mut out,
            Recipe::Contiguous { count } => out.counts(&[*count]),
            Recipe::Vector { count, length, stride, unit } => out.counts(&[*count, *length]).amounts(&[*stride], *unit),
            Recipe::Indexed { lengths, displacements, unit } => {
                out.counts(&length_of(lengths)).counts(lengths).amounts(displacements, *unit)
            }
            Recipe::IndexedBlock { length, displacements, unit } => {
                out.counts(&length_of(displacements)).counts(&[*length]).amounts(displacements, *unit)
            }
            Recipe::Struct { lengths, displacements } => {
                out.counts(&length_of(lengths)).counts(lengths).amounts(displacements, Unit::Bytes)
            }
            Recipe::Subarray { sizes, subsizes, starts, order } => {
                out.plain(&length_of(sizes)).counts(sizes).counts(subsizes).counts(starts);
                out.integers([Integer::Order(*order)])
            }
            Recipe::Darray { size, rank, dimensions, order } => out
                .plain(&[*size, *rank, dimensions.len() as i64])
                .counts(&dimensions.iter().map(|each| each.size).collect::<Vec<_>>())
                .integers(dimensions.iter().map(|each| Integer::Distribution(each.distribution)))
                .integers(dimensions.iter().map(|each| each.block.map_or(Integer::DefaultBlock, Integer::Plain)))
                .integers(dimensions.iter().map(|each| Integer::Plain(each.processes)))
                .integers([Integer::Order(*order)]),
            Recipe::Resized { lb, extent } => out.amounts(&[*lb, *extent], Unit::Bytes),
            Recipe::F90 { class, precision, range } => {
                let both = [precision, range].map(|value| value.map_or(Integer::Undefined, Integer::Plain));
                out.integers(both.into_iter().skip(usize::from(*class == TypeClass::Integer)))
            }
        };
        out.contents
    }
}
