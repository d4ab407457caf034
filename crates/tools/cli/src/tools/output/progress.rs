//! One line on a terminal's standard error that says what is being measured. Silent in a pipe or a log.

use std::io::{self, IsTerminal};

pub struct Progress {
    visible: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { visible: io::stderr().is_terminal() }
    }

    pub fn show(&self, step: impl std::fmt::Display) {
        if self.visible {
            eprint!("\r\x1b[K{step}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
