//! Data representations: the built-in ones, and those whose conversions are the program's functions.

use std::collections::HashMap;

use rankwire_datatype::{Datatype, Named};
use rankwire_file::{Access, Direction, Encoding, Prefix};

use crate::buffers::Allocation;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub(super) enum Representation {
    BuiltIn(Encoding),
    Registered(Registered),
}

#[derive(Clone, Copy)]
pub(super) struct Registered {
    /// With no function, that direction moves the native bytes.
    read: Option<Callback>,
    write: Option<Callback>,
    extent: Callback,
    state: Address,
    large_counts: bool,
}

/// The view as the program gave it.
#[derive(Clone)]
pub(super) struct GivenView {
    pub etype: Datatype,
    pub filetype: Datatype,
    pub name: String,
    pub representation: Representation,
}

impl Default for GivenView {
    fn default() -> Self {
        let representation = Representation::BuiltIn(Encoding::Native);
        Self { etype: Datatype::BYTE, filetype: Datatype::BYTE, name: "native".into(), representation }
    }
}

static REGISTERED: Locked<Vec<(String, Registered)>> = Locked::new(Vec::new());

impl Representation {
    pub fn named(mpi: &Mpi, name: &str) -> Result<Self> {
        let registered = REGISTERED.borrow(mpi).iter().find(|(own, _)| own == name).map(|(_, found)| *found);
        // MPICH takes the names in either case.
        match name.to_ascii_lowercase().as_str() {
            "native" | "internal" => Ok(Self::BuiltIn(Encoding::Native)),
            "external32" => Ok(Self::BuiltIn(Encoding::External32)),
            _ => registered.map(Self::Registered).ok_or_else(|| {
                let remedy = "use \"native\", \"internal\", \"external32\" or one from MPI_Register_datarep";
                Error::new(ErrorClass::UnsupportedDatarep, format!("the data representation is {name:?}: {remedy}"))
            }),
        }
    }

    pub fn stored(self, mpi: &mut Mpi, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Self::BuiltIn(encoding) => encoding.stored(datatype),
            Self::Registered(registered) => registered.measure(mpi, datatype).map(|(stored, _)| stored),
        }
    }
}

fn check_conversion(code: i32, which: &str) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    Err(Error::new(ErrorClass::Conversion, format!("the data representation's {which} function returned {code}")))
}

impl Registered {
    /// The datatype as it lies in the file, and the size there of each predefined datatype in it.
    fn measure(self, mpi: &mut Mpi, datatype: &Datatype) -> Result<(Datatype, HashMap<Named, u64>)> {
        let mut sizes = HashMap::new();
        let stored = datatype.in_representation(&mut |named| {
            let (handle, mut extent) = (TypeRef::from_core(mpi, named.into()).handle(), 0i64);
            let arguments = [
                Passed::Value(self.extent.abi.encode(Kind::Datatype, handle)),
                Passed::pointer_to(&mut extent),
                Passed::Value(self.state.0 as i64),
            ];
            check_conversion(self.extent.call(mpi, &arguments), "extent")?;
            if extent <= 0 {
                let message = format!("the data representation gives {} an extent of {extent}", named.name());
                return Err(Error::new(ErrorClass::Conversion, message));
            }
            sizes.insert(named, extent as u64);
            Ok(extent)
        })?;
        Ok((stored, sizes))
    }
}

/// One direction of a registered representation.
pub(super) struct Converter(Registered, Callback);

impl Converter {
    pub fn of(file: &FileRef, direction: Direction) -> Option<Self> {
        let Representation::Registered(registered) = file.view.borrow().representation else { return None };
        Some(Self(registered, if direction == Direction::Read { registered.read } else { registered.write }?))
    }

    /// Does `access`, whose buffer is at `address`, through a converted copy. Returns the packed bytes moved.
    pub fn access(
        &self,
        mpi: &mut Mpi,
        file: &FileRef,
        access: Access,
        address: Address,
        datatype: &TypeRef,
    ) -> Result<u64> {
        let Self(registered, function) = *self;
        let (core, direction) = (datatype.core(), access.direction);
        let measured = access.memory.clone().and_then(|(buffer, _)| {
            mpi.wait_for_default_stream([&buffer], file.core.communicator().comm_context().gpu_order.get())?;
            let count = buffer.len().checked_div(core.size()).unwrap_or(0);
            let (_, sizes) = registered.measure(mpi, core)?;
            let within = move |stored| Prefix::within(stored, core, count, |named| sizes[&named]);
            let all = within(i64::MAX as u64);
            if all.items > i32::MAX as u64 && !registered.large_counts {
                let message =
                    format!("{} items do not fit a conversion function's int: use MPI_Register_datarep_c", all.items);
                return Err(Error::new(ErrorClass::Conversion, message));
            }
            Ok((within, all, Allocation::new(all.stored as usize, align_of::<u128>())?))
        });
        let (within, all, stored) = match measured {
            Ok(measured) => measured,
            Err(error) => return file.core.access(mpi, Access { memory: Err(error), ..access }),
        };
        let convert = |mpi: &mut Mpi, items: u64| {
            let handle = function.abi.encode(Kind::Datatype, datatype.handle());
            let arguments = [
                Passed::Pointer(address.0 as i64),
                Passed::Value(handle),
                Passed::Value(items as i64),
                Passed::Pointer(stored.address.0 as i64),
                Passed::Value(0),
                Passed::Value(registered.state.0 as i64),
            ];
            check_conversion(if items == 0 { 0 } else { function.call(mpi, &arguments) }, "conversion")
        };
        let converted = if direction == Direction::Write { convert(mpi, all.items) } else { Ok(()) };
        let memory = converted.map(|()| (stored.buffer(all.stored), Datatype::BYTE));
        let moved = within(file.core.access(mpi, Access { memory, ..access })?);
        if direction == Direction::Read {
            convert(mpi, moved.items)?;
        }
        Ok(moved.packed)
    }
}

pub fn register_datarep(
    mpi: &mut Mpi,
    name: String,
    read: Option<Callback>,
    write: Option<Callback>,
    extent: Callback,
    state: Address,
) -> Result<()> {
    if !(1..mpi.abi.MAX_DATAREP_STRING as usize).contains(&name.len()) {
        let message = format!("the name {name:?} is empty, or not shorter than MPI_MAX_DATAREP_STRING");
        return Err(Error::new(ErrorClass::Arg, message));
    }
    if Representation::named(mpi, &name).is_ok() {
        return Err(Error::new(ErrorClass::DupDatarep, format!("the data representation {name:?} exists already")));
    }
    REGISTERED.borrow(mpi).push((name, Registered { read, write, extent, state, large_counts: mpi.large }));
    Ok(())
}
