//! The standard's constructors. Each takes its C arguments as they come, signed, and checks them.

use std::collections::HashMap;
use std::sync::Arc;

use super::recipe::{Derived, Recipe, Unit};
use super::{Datatype, Dimension, MAX_NESTING, Order, Repr, arrays};
use crate::{Error, ErrorKind, Named, Result, TypeClass};

fn check_count(count: i64) -> Result<()> {
    if count < 0 { Err(ErrorKind::Count.because(format!("the count {count} is negative"))) } else { Ok(()) }
}

fn check_lengths(lengths: &[i64]) -> Result<()> {
    match lengths.iter().find(|&&length| length < 0) {
        Some(length) => Err(ErrorKind::Arg.because(format!("the block length {length} is negative"))),
        None => Ok(()),
    }
}

pub(super) fn check_same_length(first: usize, second: usize) -> Result<()> {
    if first == second {
        return Ok(());
    }
    Err(ErrorKind::Arg.because(format!("one array has {first} entries and another {second}: they must match")))
}

impl Datatype {
    fn derive(&self, recipe: Recipe) -> Result<Datatype> {
        recipe.build(vec![self.clone()])
    }

    pub fn dup(&self) -> Result<Datatype> {
        self.derive(Recipe::Dup)
    }

    pub fn contiguous(&self, count: i64) -> Result<Datatype> {
        check_count(count)?;
        self.derive(Recipe::Contiguous { count })
    }

    pub fn vector(&self, count: i64, length: i64, stride: i64) -> Result<Datatype> {
        self.strided(count, length, stride, Unit::Extents)
    }

    pub fn hvector(&self, count: i64, length: i64, stride: i64) -> Result<Datatype> {
        self.strided(count, length, stride, Unit::Bytes)
    }

    fn strided(&self, count: i64, length: i64, stride: i64, unit: Unit) -> Result<Datatype> {
        check_count(count)?;
        check_lengths(&[length])?;
        self.derive(Recipe::Vector { count, length, stride, unit })
    }

    pub fn indexed(&self, lengths: &[i64], displacements: &[i64]) -> Result<Datatype> {
        self.listed(lengths, displacements, Unit::Extents)
    }

    pub fn hindexed(&self, lengths: &[i64], displacements: &[i64]) -> Result<Datatype> {
        self.listed(lengths, displacements, Unit::Bytes)
    }

    fn listed(&self, lengths: &[i64], displacements: &[i64], unit: Unit) -> Result<Datatype> {
        check_same_length(lengths.len(), displacements.len())?;
        check_lengths(lengths)?;
        self.derive(Recipe::Indexed { lengths: lengths.into(), displacements: displacements.into(), unit })
    }

    pub fn indexed_block(&self, length: i64, displacements: &[i64]) -> Result<Datatype> {
        check_lengths(&[length])?;
        self.derive(Recipe::IndexedBlock { length, displacements: displacements.into(), unit: Unit::Extents })
    }

    pub fn hindexed_block(&self, length: i64, displacements: &[i64]) -> Result<Datatype> {
        check_lengths(&[length])?;
        self.derive(Recipe::IndexedBlock { length, displacements: displacements.into(), unit: Unit::Bytes })
    }

    /// `MPI_Type_create_struct`.
    pub fn structure(lengths: &[i64], displacements: &[i64], types: &[Datatype]) -> Result<Datatype> {
        check_same_length(lengths.len(), displacements.len())?;
        check_same_length(lengths.len(), types.len())?;
        check_lengths(lengths)?;
        Recipe::Struct { lengths: lengths.into(), displacements: displacements.into() }.build(types.into())
    }

    pub fn subarray(&self, sizes: &[i64], subsizes: &[i64], starts: &[i64], order: Order) -> Result<Datatype> {
        arrays::check_subarray(sizes, subsizes, starts)?;
        self.derive(Recipe::Subarray { sizes: sizes.into(), subsizes: subsizes.into(), starts: starts.into(), order })
    }

    /// The part of a distributed array that belongs to `rank` of `size` processes.
    pub fn darray(&self, size: i64, rank: i64, dimensions: &[Dimension], order: Order) -> Result<Datatype> {
        arrays::check_darray(size, rank, dimensions)?;
        self.derive(Recipe::Darray { size, rank, dimensions: dimensions.into(), order })
    }

    pub fn resized(&self, lb: i64, extent: i64) -> Result<Datatype> {
        self.derive(Recipe::Resized { lb, extent })
    }

    /// `MPI_Type_create_f90_*`; `None` is `MPI_UNDEFINED`, and an integer has no precision. The kinds are those that
    /// the standard gives these types in `external32`.
    pub fn f90(class: TypeClass, precision: Option<i64>, range: Option<i64>) -> Result<Datatype> {
        // Bytes, decimal digits and decimal exponent range.
        let kinds: &[(i64, i64, i64)] = match class {
            TypeClass::Integer => &[(1, 0, 2), (2, 0, 4), (4, 0, 9), (8, 0, 18), (16, 0, 38)],
            TypeClass::Real => &[(4, 6, 37), (8, 15, 307), (16, 33, 4931)],
            TypeClass::Complex => &[(8, 6, 37), (16, 15, 307), (32, 33, 4931)],
        };
        if precision.is_none() && range.is_none() {
            return Err(ErrorKind::Arg.because("a Fortran kind needs a precision or a range, not only MPI_UNDEFINED"));
        }
        let (digits, exponent) = (precision.unwrap_or(0), range.unwrap_or(0));
        let kind = kinds.iter().find(|kind| digits <= kind.1 && exponent <= kind.2).ok_or_else(|| {
            ErrorKind::Arg.because(format!("no {class:?} kind has precision {digits} and range {exponent}"))
        })?;
        Datatype::named(Named::match_size(class, kind.0)?).derive(Recipe::F90 { class, precision, range })
    }

    /// Marks a datatype, straight from its constructor, as made by a `_c` call, which changes its
    /// [`contents`](Self::contents). A datatype that is already shared is left as it is.
    pub fn with_large_counts(mut self) -> Datatype {
        if let Repr::Derived(derived) = &mut self.0
            && let Some(derived) = Arc::get_mut(derived)
        {
            derived.large_counts = true;
        }
        self
    }

    /// This datatype as it lies in a file whose representation gives each predefined datatype `size_of` bytes and no
    /// alignment. Displacements in elements scale with those sizes; displacements in bytes stay.
    pub fn in_representation<E: From<Error>>(
        &self,
        size_of: &mut dyn FnMut(Named) -> std::result::Result<i64, E>,
    ) -> std::result::Result<Datatype, E> {
        self.rebuild(size_of, &mut HashMap::new())
    }

    fn rebuild<E: From<Error>>(
        &self,
        size_of: &mut dyn FnMut(Named) -> std::result::Result<i64, E>,
        done: &mut HashMap<*const Derived, Datatype>,
    ) -> std::result::Result<Datatype, E> {
        let derived = match &self.0 {
            Repr::Named(Named::Lb | Named::Ub) => return Ok(self.clone()),
            Repr::Named(named) => return Ok(Datatype::BYTE.contiguous(size_of(*named)?)?),
            Repr::Derived(derived) => derived,
        };
        if derived.is_flattened {
            let problem = format!("only the native representation takes more than {MAX_NESTING} nested constructors");
            return Err(ErrorKind::Type.because(problem).into());
        }
        if let Some(known) = done.get(&Arc::as_ptr(derived)) {
            return Ok(known.clone());
        }
        let mut types = Vec::with_capacity(derived.types.len());
        for part in &derived.types {
            types.push(part.rebuild(size_of, done)?);
        }
        let rebuilt = derived.recipe.clone().build(types)?;
        done.insert(Arc::as_ptr(derived), rebuilt.clone());
        Ok(rebuilt)
    }
}
