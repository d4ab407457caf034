//! Views, and the file pointers' positions in them.

use rankwire_file::{Encoding, View, Whence};

use super::representations::{GivenView, Representation};
use super::{take_gpu_order, with_info};
use crate::prelude::*;

pub fn file_set_view(
    mpi: &mut Mpi,
    file: FileRef,
    mut displacement: i64,
    etype: Later<TypeRef>,
    filetype: Later<TypeRef>,
    name: Later<String>,
    info: Later<Info>,
) -> Result<()> {
    if file.core.mode().sequential {
        // It is collective, so a rank that gives another displacement must take part too.
        let current = file.core.current_displacement(mpi)?;
        displacement = if displacement == mpi.abi.DISPLACEMENT_CURRENT { current } else { displacement };
    }
    let arguments = (|| {
        let (etype, filetype) = (etype.get(mpi)?.committed()?.clone(), filetype.get(mpi)?.committed()?.clone());
        let name = name.get(mpi)?;
        Ok((GivenView { etype, filetype, representation: Representation::named(mpi, &name)?, name }, info.get(mpi)?))
    })();
    let view = arguments.clone().and_then(|(GivenView { etype, filetype, representation, .. }, info)| {
        let encoding = if let Representation::BuiltIn(encoding) = representation { encoding } else { Encoding::Native };
        let (etype, filetype) = (representation.stored(mpi, &etype)?, representation.stored(mpi, &filetype)?);
        Ok((View::new(displacement, &etype, &filetype, encoding)?, with_info(file.core.hints(), &info)))
    });
    file.core.set_view(mpi, view)?;
    let (given, info) = arguments?;
    file.view.replace(given);
    take_gpu_order(&file.core, &info);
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
    let whence = whence_of(mpi.abi, whence);
    file.core.seek_shared(mpi, offset, whence)
}
