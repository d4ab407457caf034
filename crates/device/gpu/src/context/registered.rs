//! A host mapping that stays pinned until this is dropped.

use std::ops::Range;
use std::rc::Rc;

use crate::context::guard::ContextGuard;
use crate::span::Device;

pub struct Registered {
    pub range: Range<usize>,
    pub device: Device,
    pub guard: Rc<ContextGuard>,
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.guard.is_alive() {
            // SAFETY: we registered it, and its owner has finished with it.
            let _ = unsafe { self.guard.driver.unregister(self.guard.context, self.range.start) };
        }
    }
}
