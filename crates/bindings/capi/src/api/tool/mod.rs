//! The tool information interface. The settings are its control variables and the traffic counters its performance
//! variables, each in a category of their own.

pub mod counters;
pub mod settings;

use crate::prelude::*;

/// An `MPI_T_ERR_` code, or `None` for a bad argument.
pub struct ToolError(Option<i32>);

type ToolResult<T = ()> = Result<T, ToolError>;

impl From<Error> for ToolError {
    fn from(_: Error) -> Self {
        Self(None)
    }
}

impl ToolError {
    pub(crate) fn code(self, abi: &Abi) -> i32 {
        self.0.unwrap_or(abi.T_ERR_INVALID)
    }
}

fn fail<T>(code: i32) -> ToolResult<T> {
    Err(ToolError(Some(code)))
}

fn found<T>(value: Option<T>, otherwise: i32) -> ToolResult<T> {
    value.ok_or(ToolError(Some(otherwise)))
}

/// How many more times `MPI_T_init_thread` has been called than `MPI_T_finalize`.
static DEPTH: Locked<usize> = Locked::new(0);

fn ready(mpi: &Mpi) -> ToolResult {
    if *DEPTH.borrow(mpi) == 0 { fail(mpi.abi.T_ERR_NOT_INITIALIZED) } else { Ok(()) }
}

pub(crate) fn refusal(mpi: &Mpi, code: i32) -> i32 {
    ready(mpi).map_or_else(|error| error.code(mpi.abi), |()| code)
}

/// A result that the program may leave out by passing null.
type Wanted<T> = Option<Out<T>>;

fn give<T: crate::args::IntoArg>(place: Wanted<T>, value: T) -> ToolResult {
    Ok(place.map_or(Ok(()), |place| place.set(value))?)
}

/// Stores what fits, and its length with the null; with no room, the length that it would need.
fn give_text(mpi: &Mpi, place: Option<TextOut>, length: Wanted<usize>, text: &str) -> ToolResult {
    let room = length.as_ref().map_or(Ok(0), |length| length.get(mpi))?;
    let stored = place.filter(|_| room > 0).map_or(Ok(text.len()), |place| place.set(text, room))?;
    give(length, stored + 1)
}

fn nth<T>(mpi: &Mpi, index: i32, mut all: impl Iterator<Item = T>) -> ToolResult<T> {
    ready(mpi)?;
    found(usize::try_from(index).ok().and_then(|index| all.nth(index)), mpi.abi.T_ERR_INVALID_INDEX)
}

fn give_index(
    mpi: &Mpi,
    name: &str,
    mut names: impl Iterator<Item = impl AsRef<str>>,
    index: Out<usize>,
) -> ToolResult {
    ready(mpi)?;
    give(Some(index), found(names.position(|own| own.as_ref() == name), mpi.abi.T_ERR_INVALID_NAME)?)
}

pub fn t_init_thread(mpi: &mut Mpi, required: i32, provided: Out<i32>) -> ToolResult {
    *DEPTH.borrow(mpi) += 1;
    give(Some(provided), required)
}

pub fn t_finalize(mpi: &mut Mpi) -> ToolResult {
    ready(mpi)?;
    *DEPTH.borrow(mpi) -= 1;
    Ok(())
}

pub fn t_event_get_num(mpi: &mut Mpi, count: Out<usize>) -> ToolResult {
    ready(mpi).and(give(Some(count), 0))
}

struct Category {
    name: &'static str,
    description: &'static str,
    settings: usize,
    counters: usize,
}

fn categories() -> impl ExactSizeIterator<Item = Category> {
    let (settings, counters) = (rankwire_settings::TABLE.len(), rankwire_engine::Path::ALL.len());
    [
        Category { name: "settings", description: "The RANKWIRE_ variables.", settings, counters: 0 },
        Category { name: "traffic", description: "The bytes sent on each path.", settings: 0, counters },
    ]
    .into_iter()
}

/// The categories never change.
pub fn t_category_changed(mpi: &mut Mpi, stamp: Out<i32>) -> ToolResult {
    ready(mpi).and(give(Some(stamp), 1))
}

pub fn t_category_get_num(mpi: &mut Mpi, count: Out<usize>) -> ToolResult {
    ready(mpi).and(give(Some(count), categories().len()))
}

pub fn t_category_get_index(mpi: &mut Mpi, name: String, index: Out<usize>) -> ToolResult {
    give_index(mpi, &name, categories().map(|category| category.name), index)
}

pub fn t_category_get_info(
    mpi: &mut Mpi,
    index: i32,
    name: Option<TextOut>,
    name_length: Wanted<usize>,
    description: Option<TextOut>,
    description_length: Wanted<usize>,
    settings: Wanted<usize>,
    counters: Wanted<usize>,
    subcategories: Wanted<usize>,
) -> ToolResult {
    let category = nth(mpi, index, categories())?;
    give_text(mpi, name, name_length, category.name)?;
    give_text(mpi, description, description_length, category.description)?;
    give(settings, category.settings).and(give(counters, category.counters)).and(give(subcategories, 0))
}

pub fn t_category_get_cvars(mpi: &mut Mpi, index: i32, room: usize, indices: Array<usize>) -> ToolResult {
    Ok(indices.write(0..nth(mpi, index, categories())?.settings.min(room))?)
}

pub fn t_category_get_pvars(mpi: &mut Mpi, index: i32, room: usize, indices: Array<usize>) -> ToolResult {
    Ok(indices.write(0..nth(mpi, index, categories())?.counters.min(room))?)
}

pub fn t_category_get_num_events(mpi: &mut Mpi, index: i32, count: Out<usize>) -> ToolResult {
    nth(mpi, index, categories()).and(give(Some(count), 0))
}

/// A category has no events and no subcategories to list.
pub fn t_category_get_events(mpi: &mut Mpi, index: i32, _: usize, _: Array<usize>) -> ToolResult {
    nth(mpi, index, categories()).map(drop)
}
