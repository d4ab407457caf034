//! The frame of every `--json` report. Field names are public: users keep the JSON.

use serde::Serialize;

/// Raised only when a field changes its name or meaning; new fields leave it alone.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a, Body> {
    format_version: u32,
    report: &'a str,
    rankwire_version: &'a str,
    #[serde(flatten)]
    body: &'a Body,
}

/// `body` is a struct or a map, whose fields follow the frame's.
pub fn document(report: &str, body: &impl Serialize) -> String {
    let document = Document { format_version: FORMAT_VERSION, report, rankwire_version: crate::VERSION, body };
    serde_json::to_string_pretty(&document).expect("reports are plain data") + "\n"
}
