//! How the tools speak: tables for people, JSON for programs, and progress while they work.

mod progress;
mod table;
pub mod units;

use std::io::{self, IsTerminal, Write};

pub use progress::Progress;
use serde::Serialize;
pub use table::{Cell, Table, Tone};

/// Raised only when a field changes its name or meaning; new fields leave it alone.
const FORMAT_VERSION: u32 = 1;

/// The result of one tool. Its serialised field names are public: users keep the JSON.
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

#[derive(Serialize)]
struct Document<'a, R> {
    format_version: u32,
    report: &'static str,
    rankwire_version: &'static str,
    #[serde(flatten)]
    body: &'a R,
}

impl Format {
    pub fn print<R: Report>(&self, report: &R) -> io::Result<()> {
        let text = if self.json {
            let rankwire_version = env!("CARGO_PKG_VERSION");
            let document = Document { format_version: FORMAT_VERSION, report: R::NAME, rankwire_version, body: report };
            serde_json::to_string_pretty(&document)? + "\n"
        } else {
            let colour =
                io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            report.tables().iter().map(|table| table.to_text(colour)).collect::<Vec<_>>().join("\n")
        };
        match io::stdout().write_all(text.as_bytes()) {
            // The reader, `head` for one, has all it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}
