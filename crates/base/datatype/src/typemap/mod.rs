//! Datatypes: immutable type maps, kept as the constructor calls that made them.
//!
//! Nothing here is proportional to a count, only to the length of a constructor's arguments. Deep parts are flattened,
//! so nesting is limited, and every recursion over a datatype, `Drop` included, is too.

mod arrays;
mod constructors;
mod contents;
mod facts;
mod flatten;
mod recipe;
mod signature;

use std::sync::{Arc, OnceLock};

pub use arrays::{Dimension, Distribution, Order};
pub use contents::{Combiner, Contents, Integer};
use facts::{Facts, NAMED_FACTS};
pub(crate) use recipe::Derived;
use recipe::Recipe;

use crate::{Basic, Layout, Named};

/// The most constructors that stay nested. An array constructor counts as up to three for each dimension.
pub const MAX_NESTING: u32 = 512;

/// An MPI datatype. Cloning a predefined one touches no shared memory. `==` compares identity, as handles do.
#[derive(Clone)]
pub struct Datatype(pub(crate) Repr);

#[derive(Clone)]
pub(crate) enum Repr {
    Named(Named),
    Derived(Arc<Derived>),
}

impl Datatype {
    pub const BYTE: Datatype = Datatype::named(Named::Byte);

    #[inline]
    pub const fn named(named: Named) -> Datatype {
        Datatype(Repr::Named(named))
    }

    #[inline]
    pub fn as_named(&self) -> Option<Named> {
        match self.0 {
            Repr::Named(named) => Some(named),
            Repr::Derived(_) => None,
        }
    }

    /// Named, or made by an `f90` constructor: such a type needs no commit and cannot be freed.
    pub fn is_predefined(&self) -> bool {
        match &self.0 {
            Repr::Named(_) => true,
            Repr::Derived(derived) => matches!(derived.recipe, Recipe::F90 { .. }),
        }
    }

    #[inline]
    fn facts(&self) -> &Facts {
        match &self.0 {
            Repr::Named(named) => &NAMED_FACTS[*named as usize],
            Repr::Derived(derived) => &derived.facts,
        }
    }

    /// Packed bytes of one element; at most `i64::MAX`.
    #[inline]
    pub fn size(&self) -> u64 {
        self.facts().size
    }

    #[inline]
    pub fn lb(&self) -> i64 {
        self.facts().lb
    }

    #[inline]
    pub fn extent(&self) -> i64 {
        self.facts().extent
    }

    #[inline]
    pub fn true_lb(&self) -> i64 {
        self.facts().true_lb
    }

    #[inline]
    pub fn true_extent(&self) -> i64 {
        self.facts().true_extent
    }

    /// If `count` elements are one gapless run in type-map order, its offset from the buffer pointer.
    #[inline]
    pub fn dense(&self, count: u64) -> Option<i64> {
        let facts = self.facts();
        (count <= facts.dense_up_to).then_some(facts.true_lb)
    }

    /// The one predefined datatype that this is made of, if there is only one.
    #[inline]
    pub fn element(&self) -> Option<Named> {
        self.facts().element
    }

    /// The machine kind of [`element`](Self::element).
    #[inline]
    pub fn basic(&self) -> Option<Basic> {
        self.element().map(Named::basic)
    }

    /// Compiled on first use.
    #[inline]
    pub fn layout(&self) -> &Arc<Layout> {
        static NAMED_LAYOUTS: [OnceLock<Arc<Layout>>; Named::ALL.len()] = [const { OnceLock::new() }; _];
        let cell = match &self.0 {
            Repr::Named(named) => &NAMED_LAYOUTS[*named as usize],
            Repr::Derived(derived) => &derived.layout,
        };
        cell.get_or_init(|| Arc::new(Layout::compile(self)))
    }
}

impl From<Named> for Datatype {
    #[inline]
    fn from(named: Named) -> Datatype {
        Datatype::named(named)
    }
}

impl PartialEq for Datatype {
    fn eq(&self, other: &Datatype) -> bool {
        match (&self.0, &other.0) {
            (Repr::Named(a), Repr::Named(b)) => a == b,
            (Repr::Derived(a), Repr::Derived(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Datatype {}

impl std::fmt::Debug for Datatype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.as_named() {
            Some(named) => f.write_str(named.name()),
            None => write!(f, "{:?} datatype of size {} and extent {}", self.combiner(), self.size(), self.extent()),
        }
    }
}
