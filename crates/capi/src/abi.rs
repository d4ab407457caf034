//! What differs between the two binary interfaces: the constants, and the width of a handle.

use crate::objects::{Handle, Kind};

#[allow(non_snake_case)]
mod generated {
    use super::{Handle, Kind};
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use generated::{Abi, MPICH, STANDARD};

/// Which of a function's exported forms was called.
#[derive(Clone, Copy)]
pub struct Form {
    pub abi: &'static Abi,
    /// The `_c` form.
    pub large: bool,
}

impl Abi {
    #[inline]
    pub fn null(&self, kind: Kind) -> Handle {
        match kind {
            Kind::Comm => self.COMM_NULL,
            Kind::Datatype => self.DATATYPE_NULL,
            Kind::Errhandler => self.ERRHANDLER_NULL,
            Kind::File => self.FILE_NULL,
            Kind::Group => self.GROUP_NULL,
            Kind::Info => self.INFO_NULL,
            Kind::Keyval => Handle(self.KEYVAL_INVALID as u32),
            Kind::Message => self.MESSAGE_NULL,
            Kind::Op => self.OP_NULL,
            Kind::Request => self.REQUEST_NULL,
            Kind::Session => self.SESSION_NULL,
            Kind::Stream => self.STREAM_NULL,
            Kind::Win => self.WIN_NULL,
        }
    }

    /// The predefined handles of one kind, with their C names.
    pub(crate) fn predefined(&self, kind: Kind) -> impl Iterator<Item = (&'static str, Handle)> + use<> {
        self.predefined.iter().filter(move |row| row.0 == kind).map(|row| (row.1, row.2))
    }
}
