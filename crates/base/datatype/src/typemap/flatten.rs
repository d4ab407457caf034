//! Shallow equivalents of deeply nested datatypes, such as a program makes by adding one field at a time.
//!
//! A part that holds most of its parent's data is spliced into the parent. Any other has at most half of it, so few of
//! those can be nested.

use std::collections::HashMap;
use std::sync::Arc;

use super::recipe::{Derived, too_large};
use super::{Datatype, Repr};
use crate::Result;

/// A datatype that nests no deeper is left as it is. Above one, each of 63 halvings adds at most three levels.
const SHALLOW: u32 = 64;

/// The arguments of a struct.
#[derive(Default)]
struct Fields {
    lengths: Vec<i64>,
    displacements: Vec<i64>,
    types: Vec<Datatype>,
}

/// Remembers its results, since a part may be shared many times. It holds each original, so that its address stays its own.
#[derive(Default)]
pub(super) struct Flattener(HashMap<*const Derived, [Datatype; 2]>);

fn if_deep(datatype: &Datatype) -> Option<&Arc<Derived>> {
    match &datatype.0 {
        Repr::Derived(derived) if datatype.nesting() > SHALLOW => Some(derived),
        _ => None,
    }
}

impl Flattener {
    /// A datatype with the same type map and bounds.
    pub fn flatten(&mut self, datatype: &Datatype) -> Result<Datatype> {
        let Some(derived) = if_deep(datatype) else { return Ok(datatype.clone()) };
        if let Some([_, known]) = self.0.get(&Arc::as_ptr(derived)) {
            return Ok(known.clone());
        }
        let mut fields = Fields::default();
        self.splice(derived, 0, &mut fields)?;
        let whole = Datatype::structure(&fields.lengths, &fields.displacements, &fields.types)?;
        let mut flat = whole.resized(datatype.lb(), datatype.extent())?;
        if let Repr::Derived(made) = &mut flat.0 {
            let made = Arc::get_mut(made).expect("it was just made");
            // These also say which bounds stick in a type that is built on it.
            (made.facts, made.is_flattened) = (derived.facts, true);
        }
        self.0.insert(Arc::as_ptr(derived), [datatype.clone(), flat.clone()]);
        Ok(flat)
    }

    fn splice(&mut self, derived: &Derived, origin: i128, fields: &mut Fields) -> Result<()> {
        for block in derived.blocks().filter(|block| block.elements() > 0 && block.of.size() > 0) {
            let displacement = origin + block.displacement;
            if let Some(most) = if_deep(block.of).filter(|part| part.facts.size > derived.facts.size / 2) {
                self.splice(most, displacement, fields)?;
                continue;
            }
            let (part, length) = (self.flatten(block.of)?, block.length as i64);
            let (part, length) = match block.repeats {
                1 => (part, length),
                repeats => (part.hvector(repeats as i64, length, block.stride as i64)?, 1),
            };
            fields.lengths.push(length);
            fields.displacements.push(displacement.try_into().map_err(|_| too_large())?);
            fields.types.push(part);
        }
        Ok(())
    }
}
