//! Views, and the file pointers' positions in them.

use rankwire_datatype::Datatype;
use rankwire_file::{Encoding, View, Whence};

use super::representations::Representation;
use super::with_info;
use crate::prelude::*;

/// The view as the program gave it.
#[derive(Clone)]
pub(super) struct GivenView {
    etype: Datatype,
    filetype: Datatype,
    name: String,
    pub representation: Representation,
}

impl Default for GivenView {
    fn default() -> Self {
        let representation = Representation::BuiltIn(Encoding::Native);
        Self { etype: Datatype::BYTE, filetype: Datatype::BYTE, name: "native".into(), representation }
    }
}

pub fn file_set_view(
    mpi: &mut Mpi,
    file: FileRef,
    mut displacement: i64,
    etype: TypeRef,
    filetype: TypeRef,
    name: String,
    info: Info,
) -> Result<()> {
    file.check_no_split()?;
    if file.core.mode().sequential && displacement == mpi.abi.DISPLACEMENT_CURRENT {
        displacement = file.core.current_displacement(mpi)?;
    }
    let representation = Representation::named(mpi, &name);
    let view = representation.clone().and_then(|representation| {
        let encoding = if let Representation::BuiltIn(encoding) = representation { encoding } else { Encoding::Native };
        let etype = representation.stored(mpi, etype.committed()?)?;
        View::new(displacement, &etype, &representation.stored(mpi, filetype.committed()?)?, encoding)
    });
    file.core.set_view(mpi, view, with_info(file.core.hints(), &info))?;
    let (etype, filetype) = (etype.core().clone(), filetype.core().clone());
    file.view.replace(GivenView { etype, filetype, name, representation: representation? });
    Ok(())
}

pub fn file_get_view(
    mpi: &mut Mpi,
    file: FileRef,
    displacement: Out<u64>,
    etype: Out<TypeRef>,
    filetype: Out<TypeRef>,
    name: TextOut,
) -> Result<()> {
    let given = file.view.borrow().clone();
    name.set(&given.name, mpi.abi.MAX_DATAREP_STRING)?;
    displacement.set(file.core.view().displacement())?;
    etype.set(TypeRef::from_core(mpi, given.etype))?;
    filetype.set(TypeRef::from_core(mpi, given.filetype))
}

pub fn file_get_type_extent(mpi: &mut Mpi, file: FileRef, datatype: TypeRef, extent: Out<i64>) -> Result<()> {
    let representation = file.view.borrow().representation;
    extent.set(representation.stored(mpi, datatype.core())?.extent())
}

pub fn file_get_byte_offset(_: &mut Mpi, file: FileRef, position: i64, offset: Out<u64>) -> Result<()> {
    offset.set(file.core.view().byte_offset(position)?)
}

pub fn file_get_position(_: &mut Mpi, file: FileRef, position: Out<i64>) -> Result<()> {
    position.set(file.core.position()?)
}

pub fn file_get_position_shared(mpi: &mut Mpi, file: FileRef, position: Out<i64>) -> Result<()> {
    position.set(file.core.shared_position(mpi)?)
}

fn whence_of(abi: &Abi, whence: i32) -> Result<Whence> {
    let origins = [(abi.SEEK_SET, Whence::Set), (abi.SEEK_CUR, Whence::Current), (abi.SEEK_END, Whence::End)];
    one_of(&origins, whence, "whence", "MPI_SEEK_")
}

pub fn file_seek(mpi: &mut Mpi, file: FileRef, offset: i64, whence: i32) -> Result<()> {
    let whence = whence_of(mpi.abi, whence)?;
    file.core.seek(mpi, offset, whence)
}

pub fn file_seek_shared(mpi: &mut Mpi, file: FileRef, offset: i64, whence: i32) -> Result<()> {
    let whence = whence_of(mpi.abi, whence)?;
    file.core.seek_shared(mpi, offset, whence)
}
