//! The kernels that have been loaded into one context.

use std::rc::Rc;

use crate::context::guard::ContextGuard;
use crate::context::pool::Scratch;
use crate::driver::{Function, Module};
use crate::kernels::Kernel;

pub struct Kernels {
    /// By kernel: whether it has been tried, and whether it loaded.
    pub loaded: Vec<Option<Option<(Module, Function)>>>,
    /// Layouts too large to travel with a launch: id, length and copy, the most recently used last.
    pub layouts: Vec<(u64, usize, Rc<Scratch>)>,
    guard: Rc<ContextGuard>,
}

impl Kernels {
    pub fn new(guard: Rc<ContextGuard>) -> Self {
        Self { loaded: vec![None; Kernel::ALL.len()], layouts: Vec::new(), guard }
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        for (module, _) in self.loaded.iter().flatten().flatten().filter(|_| self.guard.is_alive()) {
            // SAFETY: the streams have been drained, so no kernel is running.
            let _ = unsafe { self.guard.driver.unload(*module) };
        }
    }
}
