//! A communicator's hints. Unknown ones are ignored, as the standard asks.

use crate::Communicator;
use rankwire_engine::{Error, ErrorClass, Result};
use rankwire_settings::{GpuOrder, Value};

const GPU_ORDER: &str = "rankwire_gpu_order";
/// Promises that the program may make. They are kept and shown, and nothing relies on them.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

impl Communicator {
    pub fn set_hints<'a>(&self, hints: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        for (key, value) in hints {
            if key == GPU_ORDER {
                let problem = || format!("{GPU_ORDER}={value:?} is not valid: use {}", GpuOrder::ACCEPTS);
                self.set_gpu_order(GpuOrder::parse(value).ok_or_else(|| Error::new(ErrorClass::InfoValue, problem()))?);
            } else if let Some(promised) = bool::parse(value).filter(|_| ASSERTIONS.contains(&key)) {
                let mut kept = self.hints.borrow_mut();
                kept.retain(|(old, _)| old != key);
                kept.push((key.into(), promised.to_string()));
            }
        }
        Ok(())
    }

    /// The hints in force.
    pub fn hints(&self) -> Vec<(String, String)> {
        let kept = self.hints.borrow();
        let promised = |key: &str| kept.iter().find(|(own, _)| own == key).map_or("false", |(_, value)| value);
        let assertions = ASSERTIONS.into_iter().map(|key| (key.into(), promised(key).into()));
        assertions.chain([(GPU_ORDER.into(), self.comm_context().gpu_order.get().show())]).collect()
    }

    /// The GPU order alone passes to a new communicator: a library that duplicates the program's communicator sends
    /// the program's buffers on it, and would otherwise send them too early.
    pub fn inheriting_from(self, parent: &Self) -> Self {
        self.set_gpu_order(parent.comm_context().gpu_order.get());
        self
    }
}
