//! How the tools speak: tables for people, JSON for programs, and progress while they work.

mod progress;
mod table;
pub mod units;

use std::io::{self, IsTerminal};

pub use progress::Progress;
use serde::Serialize;
pub use table::{Cell, Table, Tone};

/// The result of one tool.
pub trait Report: Serialize {
    const NAME: &'static str;
    fn tables(&self) -> Vec<Table>;
}

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print<R: Report>(&self, report: &R) -> io::Result<()> {
        let text = if self.json {
            crate::json::document(R::NAME, report)
        } else {
            let colour =
                io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            report.tables().iter().map(|table| table.to_text(colour)).collect::<Vec<_>>().join("\n")
        };
        crate::write_out(&text)
    }
}
