//! Attribute keys, attributes and names, for every kind of object that has them.

use crate::objects::{Keyval, KeyvalRef};
use crate::prelude::*;

type Function = Option<Callback>;

pub fn comm_create_keyval(
    mpi: &mut Mpi,
    copy: Function,
    delete: Function,
    key: Out<KeyvalRef>,
    extra_state: i64,
) -> Result<()> {
    key.set(KeyvalRef::create(mpi, Keyval { kind: Kind::Comm, copy, delete, extra_state }))
}

pub fn type_create_keyval(
    mpi: &mut Mpi,
    copy: Function,
    delete: Function,
    key: Out<KeyvalRef>,
    extra_state: i64,
) -> Result<()> {
    key.set(KeyvalRef::create(mpi, Keyval { kind: Kind::Datatype, copy, delete, extra_state }))
}

pub fn win_create_keyval(
    mpi: &mut Mpi,
    copy: Function,
    delete: Function,
    key: Out<KeyvalRef>,
    extra_state: i64,
) -> Result<()> {
    key.set(KeyvalRef::create(mpi, Keyval { kind: Kind::Win, copy, delete, extra_state }))
}

pub fn comm_free_keyval(mpi: &mut Mpi, key: InOut<KeyvalRef>) -> Result<()> {
    free_keyval(mpi, key, Kind::Comm)
}

pub fn type_free_keyval(mpi: &mut Mpi, key: InOut<KeyvalRef>) -> Result<()> {
    free_keyval(mpi, key, Kind::Datatype)
}

pub fn win_free_keyval(mpi: &mut Mpi, key: InOut<KeyvalRef>) -> Result<()> {
    free_keyval(mpi, key, Kind::Win)
}

fn free_keyval(mpi: &mut Mpi, key: InOut<KeyvalRef>, kind: Kind) -> Result<()> {
    key_for(mpi, key.cast().get(mpi)?, kind)?;
    key.free(mpi).map(drop)
}

fn is_predefined(abi: &Abi, key: i32, kind: Kind) -> bool {
    let of_world = [abi.TAG_UB, abi.HOST, abi.IO, abi.WTIME_IS_GLOBAL, abi.UNIVERSE_SIZE, abi.LASTUSEDCODE, abi.APPNUM];
    let of_window = [abi.WIN_BASE, abi.WIN_SIZE, abi.WIN_DISP_UNIT, abi.WIN_CREATE_FLAVOR, abi.WIN_MODEL];
    kind == Kind::Comm && of_world.contains(&key) || kind == Kind::Win && of_window.contains(&key)
}

/// A key that the program made for objects of `kind`.
fn key_for(mpi: &Mpi, key: i32, kind: Kind) -> Result<KeyvalRef> {
    let why = match KeyvalRef::find(mpi, Handle(key as u32)) {
        Some(found) if found.kind == kind => return Ok(found),
        Some(found) => format!("is for a {}, not a {}", found.kind.noun(), kind.noun()),
        None if is_predefined(mpi.abi, key, kind) => "is predefined, and can only be read".into(),
        None if key == mpi.abi.KEYVAL_INVALID => "is MPI_KEYVAL_INVALID".into(),
        None => "was freed already, or never made".into(),
    };
    Err(Error::new(ErrorClass::Keyval, format!("the attribute key {key:#x} {why}")))
}

pub fn set_attr(mpi: &mut Mpi, object: AnyRef, key: i32, value: i64) -> Result<()> {
    let key = key_for(mpi, key, object.kind)?;
    mpi.set_attribute(&object, &key, value)
}

pub fn get_attr(mpi: &mut Mpi, object: AnyRef, key: i32, value: Out<i64>, flag: Out<bool>) -> Result<()> {
    let found = match is_predefined(mpi.abi, key, object.kind) {
        true if object.kind == Kind::Comm => super::environment::start::job_attribute(mpi, key),
        true => object.preset_value(key),
        false => object.attribute(&key_for(mpi, key, object.kind)?),
    };
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.set(found))
}

pub fn delete_attr(mpi: &mut Mpi, object: AnyRef, key: i32) -> Result<()> {
    let key = key_for(mpi, key, object.kind)?;
    mpi.delete_attribute(&object, &key)
}

pub fn set_name(mpi: &mut Mpi, object: AnyRef, name: String) -> Result<()> {
    let kept = name.floor_char_boundary(mpi.abi.MAX_OBJECT_NAME as usize - 1);
    let name = name[..kept].trim_end_matches(' ');
    object.name.replace(name.into());
    // Stall reports use the name too.
    if let Some(comm) = CommRef::find(mpi, object.handle.get()).filter(|_| object.kind == Kind::Comm) {
        comm.set_name(name);
    }
    Ok(())
}

/// A null handle has the name of its constant.
pub fn get_name(mpi: &mut Mpi, object: Later<AnyRef>, name: TextOut, length: Out<usize>) -> Result<()> {
    let text = match object.null_name() {
        Some(constant) => constant.into(),
        None => object.get(mpi)?.name.borrow().clone(),
    };
    length.set(name.set(&text, mpi.abi.MAX_OBJECT_NAME)?)
}
