//! How elements are stored in a file.

use rankwire_datatype::{Datatype, Named};
use rankwire_engine::Result;

/// A representation of the program's own is `Native` here: the bindings convert its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Native,
    External32,
}

impl Encoding {
    /// The datatype as it lies in the file.
    pub fn stored(self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Encoding::Native => Ok(datatype.clone()),
            Encoding::External32 => datatype.in_representation(&mut |named| Ok(named.external32_size() as i64)),
        }
    }

    /// The bytes in the file of `packed` bytes of whole elements.
    pub(crate) fn stored_len(self, datatype: &Datatype, packed: u64) -> u64 {
        match self {
            Encoding::External32 if packed > 0 => packed / datatype.size() * datatype.external32_size(),
            _ => packed,
        }
    }
}

/// The start of a buffer, in whole predefined items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefix {
    pub items: u64,
    pub packed: u64,
    pub stored: u64,
}

impl Prefix {
    /// The most of `count` elements that `limit` bytes of a file hold, where an item takes `size_of` bytes (not 0).
    pub fn within(limit: u64, datatype: &Datatype, count: u64, size_of: impl Fn(Named) -> u64) -> Prefix {
        let mut prefix = Prefix::default();
        // The error only ends the walk.
        let _ = datatype.try_for_each_run(count, &mut |named, run| {
            let items = run.min((limit - prefix.stored) / size_of(named));
            prefix.items += items;
            prefix.packed += items * named.size();
            prefix.stored += items * size_of(named);
            if items == run { Ok(()) } else { Err(()) }
        });
        prefix
    }
}
