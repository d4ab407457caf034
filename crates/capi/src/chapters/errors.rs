//! Error handlers, classes and codes.

use crate::errors::{Errhandler, codes};
use crate::prelude::*;

pub fn comm_create_errhandler(mpi: &mut Mpi, function: Callback, handler: Out<ErrhandlerRef>) -> Result<()> {
    handler.set(ErrhandlerRef::create(mpi, Errhandler::User(Kind::Comm, function)))
}

pub fn file_create_errhandler(mpi: &mut Mpi, function: Callback, handler: Out<ErrhandlerRef>) -> Result<()> {
    handler.set(ErrhandlerRef::create(mpi, Errhandler::User(Kind::File, function)))
}

pub fn session_create_errhandler(mpi: &mut Mpi, function: Callback, handler: Out<ErrhandlerRef>) -> Result<()> {
    handler.set(ErrhandlerRef::create(mpi, Errhandler::User(Kind::Session, function)))
}

pub fn win_create_errhandler(mpi: &mut Mpi, function: Callback, handler: Out<ErrhandlerRef>) -> Result<()> {
    handler.set(ErrhandlerRef::create(mpi, Errhandler::User(Kind::Win, function)))
}

pub fn errhandler_free(mpi: &mut Mpi, handler: InOut<ErrhandlerRef>) -> Result<()> {
    handler.free(mpi).map(drop)
}

/// Here and below, no object means `MPI_FILE_NULL`.
pub fn set_errhandler(mpi: &mut Mpi, object: Option<AnyRef>, handler: ErrhandlerRef) -> Result<()> {
    handler.check_suits(object.as_ref().map_or(Kind::File, |object| object.kind))?;
    match object {
        Some(object) => drop(object.errhandler.replace(Some(handler))),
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
    mpi.call_errhandler(&handler, handle.unwrap_or(mpi.abi.FILE_NULL), code);
    Ok(())
}

pub fn error_class(abi: &Abi, code: i32, class: Out<i32>) -> Result<()> {
    class.set(codes().class(abi, code)?)
}

pub fn error_string(abi: &Abi, code: i32, text: TextOut, length: Out<usize>) -> Result<()> {
    length.set(text.set(&codes().text(abi, code)?, abi.MAX_ERROR_STRING)?)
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

/// Replaces the string of a code that the program added, and returns the old one.
fn replace_string(code: i32, text: Option<String>) -> Result<Option<String>> {
    let mut codes = codes();
    let added = codes.added.get_mut(&code).ok_or_else(|| refusal(code, "was not added by the program"))?;
    Ok(std::mem::replace(&mut added.text, text))
}

pub fn add_error_string(abi: &Abi, code: i32, text: String) -> Result<()> {
    if text.len() > abi.MAX_ERROR_STRING as usize {
        return Err(refusal(code, &format!("cannot have a string of {} bytes: see MPI_MAX_ERROR_STRING", text.len())));
    }
    replace_string(code, Some(text)).map(drop)
}

pub fn remove_error_string(_: &Abi, code: i32) -> Result<()> {
    replace_string(code, None)?.map(drop).ok_or_else(|| refusal(code, "has no string"))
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
        Some(entry) if as_class != (entry.class == code) => {
            if as_class {
                "is not a class"
            } else {
                "is a class"
            }
        }
        Some(entry) if entry.text.is_some() => "still has a string: remove that first",
        Some(_) if added.iter().any(|(other, entry)| entry.class == code && *other != code) => {
            "is the class of other codes: remove those first"
        }
        Some(_) => {
            added.remove(&code);
            return Ok(());
        }
    };
    Err(refusal(code, why))
}
