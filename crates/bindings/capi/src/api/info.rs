//! Info objects.

use crate::prelude::*;

pub fn info_create(mpi: &mut Mpi, info: Out<InfoRef>) -> Result<()> {
    info.set(InfoRef::from_info(mpi, Info::default()))
}

pub fn info_create_env(mpi: &mut Mpi, argc: usize, argv: Array<String>, info: Out<InfoRef>) -> Result<()> {
    let words = if argv.address() == 0 { Vec::new() } else { argv.read(mpi, argc)? };
    info.set(InfoRef::from_info(mpi, super::environment::start::describe_job(mpi, words)))
}

pub fn info_dup(mpi: &mut Mpi, info: InfoRef, newinfo: Out<InfoRef>) -> Result<()> {
    newinfo.set(InfoRef::from_info(mpi, info.borrow().clone()))
}

fn check_key(abi: &Abi, key: &str) -> Result<()> {
    if (1..=abi.MAX_INFO_KEY as usize).contains(&key.len()) {
        return Ok(());
    }
    let message = format!("the key {:.40?} has {} bytes, not 1 to {}", key, key.len(), abi.MAX_INFO_KEY);
    Err(Error::new(ErrorClass::InfoKey, message))
}

pub fn info_set(mpi: &mut Mpi, info: InfoRef, key: String, value: String) -> Result<()> {
    check_key(mpi.abi, &key)?;
    let limit = mpi.abi.MAX_INFO_VAL;
    if value.len() > limit as usize {
        let message = format!("the value for {key:?} has {} bytes, and MPI_MAX_INFO_VAL is {limit}", value.len());
        return Err(Error::new(ErrorClass::InfoValue, message));
    }
    info.borrow_mut().set(key, value);
    Ok(())
}

/// Stores bytes, such as a stream's, as two hexadecimal digits each.
pub fn info_set_hex(mpi: &mut Mpi, info: InfoRef, key: String, value: Address, size: usize) -> Result<()> {
    let digits = mpi.read_bytes(value, size)?.iter().map(|byte| format!("{byte:02x}")).collect();
    info_set(mpi, info, key, digits)
}

pub fn info_delete(mpi: &mut Mpi, info: InfoRef, key: String) -> Result<()> {
    check_key(mpi.abi, &key)?;
    let removed = info.borrow_mut().remove(&key);
    removed.map(drop).ok_or_else(|| Error::new(ErrorClass::InfoNokey, format!("the info object has no key {key:?}")))
}

/// Sets `flag`, and passes on the value if there is one.
fn with_value(
    abi: &Abi,
    info: InfoRef,
    key: &str,
    flag: Out<bool>,
    then: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    check_key(abi, key)?;
    let info = info.borrow();
    flag.set(info.get(key).is_some())?;
    info.get(key).map_or(Ok(()), then)
}

pub fn info_get(mpi: &mut Mpi, info: InfoRef, key: String, room: usize, value: TextOut, flag: Out<bool>) -> Result<()> {
    with_value(mpi.abi, info, &key, flag, |text| value.set(text, room + 1).map(drop))
}

pub fn info_get_string(
    mpi: &mut Mpi,
    info: InfoRef,
    key: String,
    capacity: InOut<usize>,
    value: TextOut,
    flag: Out<bool>,
) -> Result<()> {
    let room = capacity.get(mpi)?;
    with_value(mpi.abi, info, &key, flag, |text| value.set(text, room).and(capacity.set(text.len() + 1)))
}

pub fn info_get_valuelen(mpi: &mut Mpi, info: InfoRef, key: String, length: Out<usize>, flag: Out<bool>) -> Result<()> {
    with_value(mpi.abi, info, &key, flag, |text| length.set(text.len()))
}

pub fn info_get_nkeys(_: &mut Mpi, info: InfoRef, nkeys: Out<usize>) -> Result<()> {
    nkeys.set(info.borrow().iter().len())
}

pub fn info_get_nthkey(mpi: &mut Mpi, info: InfoRef, n: usize, key: TextOut) -> Result<()> {
    let info = info.borrow();
    let absent =
        || Error::new(ErrorClass::Arg, format!("n is {n}, but the info object has {} keys", info.iter().len()));
    key.set(info.at(n).ok_or_else(absent)?.0, mpi.abi.MAX_INFO_KEY).map(drop)
}
