//! What objects of several kinds have alike: attributes and their keys, names, and freeing.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::environment::start::job_attribute;
use super::windows::window_attribute;
use crate::objects::{Attribute, Keyval, KeyvalRef};
use crate::prelude::*;

pub fn create_keyval(
    mpi: &mut Mpi,
    kind: Kind,
    copy: Option<Callback>,
    delete: Option<Callback>,
    key: Out<KeyvalRef>,
    extra_state: i64,
) -> Result<()> {
    let is_deprecated = mpi.name() == "MPI_Keyval_create";
    key.set(KeyvalRef::create(mpi, Keyval { kind, copy, delete, extra_state, is_deprecated }))
}

pub fn free_keyval(mpi: &mut Mpi, kind: Kind, key: InOut<i32>) -> Result<()> {
    mpi.free(&key_for(mpi, key.get(mpi)?, kind)?)?;
    key.set(mpi.abi.KEYVAL_INVALID)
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

fn is_gone(mpi: &Mpi, key: i32) -> bool {
    let handle = Handle(key as u32);
    handle.kind() == Some(Kind::Keyval) && KeyvalRef::find(mpi, handle).is_none()
}

pub fn set_attr(mpi: &mut Mpi, object: AnyRef, key: i32, value: i64) -> Result<()> {
    let key = key_for(mpi, key, object.kind)?;
    mpi.set_attribute(&object, &key, Attribute::set_by(mpi.abi, value))
}

/// The values of an object's predefined attributes, by key. They are boxed because the program keeps pointers to them.
#[derive(Default)]
struct Predefined(RefCell<BTreeMap<i32, Box<i64>>>);

/// A pointer to the value, which the program reads as an `int` or an `MPI_Aint`. Fortran gets the value itself, as C
/// does for a window's base.
fn predefined_attribute(mpi: &Mpi, object: &AnyRef, key: i32) -> Option<i64> {
    let (holder, value) = match object.kind {
        // The job's values must outlive the communicator that was asked, and this object is never freed.
        Kind::Comm => (mpi.find(Kind::Info, Handle::INFO_ENV)?, job_attribute(mpi.abi, key).into()),
        _ => (object.clone(), window_attribute(mpi.abi, &WinRef::find(mpi, object.handle.get())?, key)),
    };
    if mpi.abi.fortran || key == mpi.abi.WIN_BASE {
        return Some(value);
    }
    let stored = holder.extension::<Predefined>();
    let mut stored = stored.0.borrow_mut();
    let place = &mut **stored.entry(key).or_default();
    *place = value;
    Some(std::ptr::from_mut(place).expose_provenance() as i64)
}

pub fn get_attr(mpi: &mut Mpi, object: AnyRef, key: i32, value: Out<i64>, flag: Out<bool>) -> Result<()> {
    let found = match is_predefined(mpi.abi, key, object.kind) {
        true => predefined_attribute(mpi, &object, key),
        // No object has an attribute with a key that is gone.
        false if is_gone(mpi, key) => None,
        false => object.attribute(&key_for(mpi, key, object.kind)?).map(|found| found.read_by(mpi.abi)),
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

/// Serves the kinds whose freeing involves nothing more than their attributes.
pub fn free<K: Holds>(mpi: &mut Mpi, object: InOut<Ref<K>>) -> Result<()> {
    object.free(mpi).map(drop)
}
