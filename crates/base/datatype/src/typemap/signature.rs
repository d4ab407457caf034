//! The type signature: the sequence of predefined datatypes in the packed form.

use super::facts::Facts;
use super::{Datatype, Repr};
use crate::Named;

type Measure = fn(&Facts) -> u64;
const BYTES: Measure = |facts| facts.size;
const ENTRIES: Measure = |facts| facts.entries;

impl Datatype {
    /// `MPI_Get_elements`: the basic elements in `bytes` packed bytes, or `None` if those end inside one.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.remeasure(bytes, BYTES, ENTRIES)
    }

    /// `MPI_Status_set_elements`: the packed bytes of the first `elements` basic elements, if they can be counted.
    pub fn bytes_of_elements(&self, elements: u64) -> Option<u64> {
        self.remeasure(elements, ENTRIES, BYTES)
    }

    /// Bytes of one element in `external32`.
    pub fn external32_size(&self) -> u64 {
        self.facts().external32_size
    }

    /// Takes the start of the repeated signature that is `amount` long by one measure, and gives the other measure.
    fn remeasure(&self, amount: u64, from: Measure, to: Measure) -> Option<u64> {
        let facts = self.facts();
        if facts.size == 0 {
            return (amount == 0).then_some(0);
        }
        let (mut total, mut rest) = ((amount / from(facts)).checked_mul(to(facts))?, amount % from(facts));
        if rest == 0 {
            return Some(total);
        }
        let derived = match &self.0 {
            Repr::Derived(derived) => derived,
            Repr::Named(named) => {
                let value = Datatype::named(named.pair()?.0);
                return total.checked_add(to(value.facts())).filter(|_| rest == from(value.facts()));
            }
        };
        for block in derived.blocks() {
            let whole = block.elements() * from(block.of.facts());
            if rest < whole {
                return total.checked_add(block.of.remeasure(rest, from, to)?);
            }
            rest -= whole;
            total = total.checked_add(block.elements() * to(block.of.facts()))?;
        }
        None
    }

    /// Visits the signature of `count` elements as runs of one predefined datatype, until `visit` fails. The packed
    /// size of `count` elements must fit in 64 bits.
    pub fn try_for_each_run<E>(&self, count: u64, visit: &mut dyn FnMut(Named, u64) -> Result<(), E>) -> Result<(), E> {
        if count == 0 || self.size() == 0 {
            return Ok(());
        }
        match (self.element(), &self.0) {
            (Some(element), _) => visit(element, count * (self.size() / element.size())),
            (None, Repr::Named(_)) => Ok(()),
            (None, Repr::Derived(derived)) => {
                for _ in 0..count {
                    for block in derived.blocks() {
                        block.of.try_for_each_run(block.elements(), visit)?;
                    }
                }
                Ok(())
            }
        }
    }
}
