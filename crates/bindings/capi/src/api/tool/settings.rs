//! Control variables: the settings, as text in the spelling of their environment variables. They can be written until
//! MPI starts. A handle is its variable's index plus one.

use rankwire_settings::{Setting, Settings, TABLE};

use super::{ToolResult, Wanted, fail, found, give, give_index, give_text, nth, ready};
use crate::prelude::*;

/// The characters in a value, with its null.
const CAPACITY: usize = 1024;

static WRITTEN: Locked<Option<Settings>> = Locked::new(None);

/// The environment's settings, with the program's changes.
pub(crate) fn at_start(mpi: &Mpi) -> Result<Settings> {
    WRITTEN.borrow(mpi).clone().map_or_else(|| Ok(Settings::from_env()?), Ok)
}

fn setting(mpi: &Mpi, handle: i64) -> ToolResult<&'static Setting> {
    ready(mpi)?;
    found(TABLE.get((handle as usize).wrapping_sub(1)), mpi.abi.T_ERR_INVALID_HANDLE)
}

pub fn t_cvar_get_num(mpi: &mut Mpi, count: Out<usize>) -> ToolResult {
    ready(mpi).and(give(Some(count), TABLE.len()))
}

pub fn t_cvar_get_index(mpi: &mut Mpi, name: String, index: Out<usize>) -> ToolResult {
    give_index(mpi, &name, TABLE.iter().map(|row| row.name), index)
}

pub fn t_cvar_get_info(
    mpi: &mut Mpi,
    index: i32,
    name: Option<TextOut>,
    name_length: Wanted<usize>,
    verbosity: Wanted<i32>,
    datatype: Wanted<Handle>,
    enumeration: Wanted<i64>,
    description: Option<TextOut>,
    description_length: Wanted<usize>,
    bind: Wanted<i32>,
    scope: Wanted<i32>,
) -> ToolResult {
    let (abi, row) = (mpi.abi, nth(mpi, index, TABLE.iter())?);
    give_text(mpi, name, name_length, row.name)?;
    give_text(mpi, description, description_length, row.help)?;
    give(verbosity, abi.T_VERBOSITY_USER_BASIC)
        .and(give(datatype, Handle::CHAR))
        .and(give(enumeration, abi.T_ENUM_NULL))?;
    give(bind, abi.T_BIND_NO_OBJECT).and(give(scope, abi.T_SCOPE_ALL_EQ))
}

pub fn t_cvar_handle_alloc(
    mpi: &mut Mpi,
    index: i32,
    _: Address,
    handle: Out<i64>,
    count: Wanted<usize>,
) -> ToolResult {
    nth(mpi, index, TABLE.iter())?;
    give(Some(handle), i64::from(index) + 1).and(give(count, CAPACITY))
}

pub fn t_cvar_handle_free(mpi: &mut Mpi, handle: InOut<i64>) -> ToolResult {
    setting(mpi, handle.get(mpi)?)?;
    give(Some(handle), mpi.abi.T_CVAR_HANDLE_NULL)
}

pub fn t_cvar_read(mpi: &mut Mpi, handle: i64, value: TextOut) -> ToolResult {
    let row = setting(mpi, handle)?;
    let settings = if mpi.has_engine() { mpi.settings().clone() } else { at_start(mpi)? };
    value.set(&row.current(&settings), CAPACITY)?;
    Ok(())
}

pub fn t_cvar_write(mpi: &mut Mpi, handle: i64, value: String) -> ToolResult {
    let row = setting(mpi, handle)?;
    if mpi.has_engine() {
        return fail(mpi.abi.T_ERR_CVAR_SET_NEVER);
    }
    let mut settings = at_start(mpi)?;
    settings.set(row.name, &value).map_err(Error::from)?;
    *WRITTEN.borrow(mpi) = Some(settings);
    Ok(())
}
