//! Datatypes: their objects, life and questions about them.

pub mod constructors;
pub mod contents;
pub mod pack;

use std::cell::Cell;

use rankwire_datatype::{Datatype, Named, TypeClass};

use crate::objects::Pinned;
use crate::prelude::*;

impl Holds for kind::Datatype {
    type Payload = TypeObject;
}

/// Dropping a datatype recurses through the handles of its parts, so a long chain does not keep them all.
const DEEPEST_PARTS: u32 = 64;

pub struct TypeObject {
    core: Datatype,
    committed: Cell<bool>,
    /// Its size, if it is committed and any number of elements lie gapless from the buffer pointer on.
    plain_size: Cell<Option<u32>>,
    /// The datatypes that the program made it from.
    parts: Vec<Pinned<kind::Datatype>>,
    /// How deep those nest.
    depth: u32,
}

impl TypeObject {
    fn new(core: Datatype, committed: bool) -> Self {
        let made = Self { core, committed: Cell::new(false), plain_size: Cell::new(None), parts: Vec::new(), depth: 0 };
        if committed {
            made.commit();
        }
        made
    }

    fn commit(&self) {
        let is_plain = self.core.dense(2) == Some(0);
        self.plain_size.set(u32::try_from(self.core.size()).ok().filter(|_| is_plain));
        self.committed.set(true);
    }

    #[inline(always)]
    pub fn core(&self) -> &Datatype {
        &self.core
    }

    #[inline(always)]
    pub(crate) fn plain_size(&self) -> Option<u32> {
        self.plain_size.get()
    }

    /// The datatype, for a use that needs it committed.
    #[inline]
    pub fn committed(&self) -> Result<&Datatype> {
        if self.committed.get() { Ok(&self.core) } else { Err(self.uncommitted()) }
    }

    #[cold]
    fn uncommitted(&self) -> Error {
        Error::new(ErrorClass::Type, format!("the {:?} is not committed: call MPI_Type_commit first", self.core))
    }
}

/// The named datatypes, and those made so far by the `f90` constructors, which give equal arguments one handle.
static PREDEFINED: Locked<Vec<TypeRef>> = Locked::new(Vec::new());

impl TypeRef {
    fn derived(mpi: &Mpi, core: Datatype, parts: &[TypeRef]) -> Self {
        let is_kept = |part: &&Self| !part.core.is_predefined() && part.depth < DEEPEST_PARTS;
        let parts: Vec<_> = parts.iter().filter(is_kept).map(Self::pinned).collect();
        let depth = parts.iter().map(|part| part.depth + 1).max().unwrap_or(0);
        Self::create(mpi, TypeObject { parts, depth, ..TypeObject::new(core, false) })
    }

    /// Handles for the program to the datatypes in this one's contents: those that it passed, where they are known.
    fn share_parts(&self, mpi: &Mpi, cores: Vec<Datatype>) -> impl Iterator<Item = Self> {
        let mut parts = self.parts.iter().peekable();
        cores.into_iter().map(move |core| match parts.next_if(|part| part.core == core) {
            Some(part) => {
                part.commit();
                part.share(mpi)
            }
            None => Self::from_core(mpi, core),
        })
    }

    /// A committed datatype for the program, which frees it unless it is predefined.
    pub fn from_core(mpi: &Mpi, core: Datatype) -> Self {
        let known = PREDEFINED.borrow(mpi).iter().find(|known| known.core == core).cloned();
        known.unwrap_or_else(|| Self::create(mpi, TypeObject::new(core, true)))
    }
}

pub(crate) fn predefine(mpi: &Mpi) {
    for (name, handle) in Kind::Datatype.predefined() {
        match (TypeRef::find(mpi, handle), Named::from_name(name)) {
            // A synonym. The later name is the one that MPICH reports.
            (Some(known), _) => drop(known.object().name.replace(name.into())),
            (None, Some(named)) => {
                let made = TypeRef::predefine(mpi, name, handle, TypeObject::new(named.into(), true));
                PREDEFINED.borrow(mpi).push(made);
            }
            (None, None) => {}
        }
    }
    // Only Open MPI has these, and no operator applies to them there either.
    for (pair, element) in
        [(Handle::TWO_COMPLEX, Handle::COMPLEX), (Handle::TWO_DOUBLE_COMPLEX, Handle::DOUBLE_COMPLEX)]
    {
        if let Some(core) = TypeRef::find(mpi, element).and_then(|element| element.core.contiguous(2).ok()) {
            TypeRef::predefine(
                mpi,
                Kind::Datatype.name_of(pair).unwrap_or_default(),
                pair,
                TypeObject::new(core, true),
            );
        }
    }
}

pub fn type_commit(mpi: &mut Mpi, datatype: InOut<TypeRef>) -> Result<()> {
    datatype.get(mpi)?.commit();
    Ok(())
}

pub fn type_free(mpi: &mut Mpi, datatype: InOut<TypeRef>) -> Result<()> {
    let core = &datatype.get(mpi)?.core;
    if core.is_predefined() {
        return Err(Error::new(ErrorClass::Type, format!("{core:?} is predefined, and cannot be freed")));
    }
    datatype.free(mpi).map(drop)
}

pub fn type_dup(mpi: &mut Mpi, old: TypeRef, newtype: Out<TypeRef>) -> Result<()> {
    let new = TypeRef::derived(mpi, old.core.dup()?, std::slice::from_ref(&old));
    if old.committed.get() {
        new.commit();
    }
    match mpi.copy_attributes(&old, &new) {
        Ok(()) => newtype.set(new),
        Err(error) => newtype.set_null().and(mpi.free(&new)).and(Err(error)),
    }
}

pub fn type_size(_: &mut Mpi, datatype: TypeRef, size: Out<u64>) -> Result<()> {
    size.set_or_undefined(Some(datatype.core.size()))
}

pub fn type_get_extent(_: &mut Mpi, datatype: TypeRef, lb: Out<i64>, extent: Out<i64>) -> Result<()> {
    lb.set(datatype.core.lb()).and(extent.set(datatype.core.extent()))
}

pub fn type_get_true_extent(_: &mut Mpi, datatype: TypeRef, lb: Out<i64>, extent: Out<i64>) -> Result<()> {
    lb.set(datatype.core.true_lb()).and(extent.set(datatype.core.true_extent()))
}

pub fn type_extent(_: &mut Mpi, datatype: TypeRef, extent: Out<i64>) -> Result<()> {
    extent.set(datatype.core.extent())
}

pub fn type_lb(_: &mut Mpi, datatype: TypeRef, lb: Out<i64>) -> Result<()> {
    lb.set(datatype.core.lb())
}

pub fn type_ub(_: &mut Mpi, datatype: TypeRef, ub: Out<i64>) -> Result<()> {
    ub.set(datatype.core.lb().wrapping_add(datatype.core.extent()))
}

pub fn type_match_size(mpi: &mut Mpi, class: i32, size: i64, datatype: Out<TypeRef>) -> Result<()> {
    let abi = mpi.abi;
    let classes = [
        (abi.TYPECLASS_INTEGER, TypeClass::Integer),
        (abi.TYPECLASS_REAL, TypeClass::Real),
        (abi.TYPECLASS_COMPLEX, TypeClass::Complex),
    ];
    let named = Named::match_size(one_of(&classes, class, "typeclass", "MPI_TYPECLASS_")?, size)?;
    datatype.set(TypeRef::from_core(mpi, named.into()))
}

pub fn type_get_value_index(mpi: &mut Mpi, value: TypeRef, index: TypeRef, pair: Out<Option<TypeRef>>) -> Result<()> {
    let both = value.core.as_named().zip(index.core.as_named());
    let named = both.and_then(|(value, index)| Named::value_index(value, index));
    pair.set(named.map(|named| TypeRef::from_core(mpi, named.into())))
}

pub fn get_address(_: &Abi, location: Address, address: Out<Address>) -> Result<()> {
    address.set(location)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}
