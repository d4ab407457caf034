//! Error handlers, classes and codes.

use crate::errors::{Added, Errhandler, codes};
use crate::prelude::*;

pub fn create_errhandler(mpi: &mut Mpi, kind: Kind, function: Callback, handler: Out<ErrhandlerRef>) -> Result<()> {
    handler.set(ErrhandlerRef::create(mpi, Errhandler::User(kind, function)))
}

/// Here and below, no object means `MPI_FILE_NULL`.
pub fn set_errhandler(mpi: &mut Mpi, object: Option<AnyRef>, handler: ErrhandlerRef) -> Result<()> {
    handler.check_suits(object.as_ref().map_or(Kind::File, |object| object.kind))?;
    match object {
        Some(object) => drop(object.errhandler.replace(Some(handler.pinned()))),
        None => mpi.set_default_file_errhandler(handler),
    }
    Ok(())
}

pub fn get_errhandler(mpi: &mut Mpi, object: Option<AnyRef>, handler: Out<ErrhandlerRef>) -> Result<()> {
    let current = mpi.errhandler_of(object.as_deref());
    handler.set(if current.object().is_predefined() { current } else { current.share(mpi) })
}

pub fn call_errhandler(mpi: &mut Mpi, object: Option<AnyRef>, code: i32) -> Result<()> {
    let (handler, handle) = (mpi.errhandler_of(object.as_deref()), object.map(|object| object.handle.get()));
    mpi.call_errhandler(&handler, handle.unwrap_or(Handle::FILE_NULL), code);
    Ok(())
}

/// Here and below, programs pass numbers that may not be MPI's, while they report a failure.
pub fn error_class(abi: &Abi, code: i32, class: Out<i32>) -> Result<()> {
    class.set(codes().class(abi, code).unwrap_or(abi.ERR_UNKNOWN))
}

pub fn error_string(abi: &Abi, code: i32, text: TextOut, length: Out<usize>) -> Result<()> {
    let known = codes().text(abi, code).unwrap_or_else(|error| error.to_string());
    length.set(text.set(&known, abi.MAX_ERROR_STRING)?)
}

fn refusal(code: i32, why: &str) -> Error {
    Error::new(ErrorClass::Arg, format!("the error code {code} {why}"))
}

pub fn add_error_class(abi: &Abi, class: Out<i32>) -> Result<()> {
    class.set(codes().add(abi, None))
}

pub fn add_error_code(abi: &Abi, class: i32, code: Out<i32>) -> Result<()> {
    let mut codes = codes();
    if codes.class(abi, class)? != class || class == abi.SUCCESS {
        return Err(refusal(class, "is not a class"));
    }
    code.set(codes.add(abi, Some(class)))
}

/// Replaces the string of a code that the program added.
fn replace_string(code: i32, text: Option<String>) -> Result<()> {
    let mut codes = codes();
    let added = codes.added.get_mut(&code).ok_or_else(|| refusal(code, "was not added by the program"))?;
    added.text = text;
    Ok(())
}

/// `MPI_Error_string` gives as much of a long string as fits.
pub fn add_error_string(_: &Abi, code: i32, text: String) -> Result<()> {
    replace_string(code, Some(text))
}

pub fn remove_error_string(_: &Abi, code: i32) -> Result<()> {
    replace_string(code, None)
}

pub fn remove_error_class(_: &Abi, class: i32) -> Result<()> {
    remove(class, true)
}

pub fn remove_error_code(_: &Abi, code: i32) -> Result<()> {
    remove(code, false)
}

fn remove(code: i32, as_class: bool) -> Result<()> {
    let added = &mut codes().added;
    let why = match added.get(&code) {
        None => "was not added by the program",
        Some(entry) if as_class && entry.class != code => "is not a class",
        Some(entry) if !as_class && entry.class == code => "is a class",
        Some(entry) if entry.text.is_some() => "still has a string: remove that first",
        Some(entry) if entry.members != 0 => "is the class of other codes: remove those first",
        Some(&Added { class, .. }) => {
            added.remove(&code);
            added.get_mut(&class).into_iter().for_each(|class| class.members -= 1);
            return Ok(());
        }
    };
    Err(refusal(code, why))
}
