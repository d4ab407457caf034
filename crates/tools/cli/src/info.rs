//! What this installation is: `rankwire info`, and the `ompi_info` that build scripts ask about GPU support.

use crate::{VERSION, prefix};
use rankwire_settings::{Settings, TABLE, misspelt_variables};
use serde_json::json;
use std::ffi::OsString;
use std::process::ExitCode;

pub fn settings(json: bool) -> ExitCode {
    misspelt_variables().iter().for_each(|warning| crate::warn("rankwire", warning));
    let settings = match Settings::from_env() {
        Ok(settings) => settings,
        Err(error) => return crate::fail("rankwire", &error.to_string(), 2),
    };
    let prefix = prefix::root().display().to_string();
    if json {
        let rows = TABLE.iter().map(|row| {
            let value = row.current(&settings);
            json!({"name": row.name, "value": value, "default": row.default, "accepts": row.accepts, "help": row.help})
        });
        let all = json!({"prefix": prefix, "settings": rows.collect::<Vec<_>>()});
        return crate::print(&crate::json::document("info", &all));
    }
    let mut text =
        format!("Rankwire {VERSION}, installed in {prefix}\n\nSettings (none is needed for a right or a fast run):\n");
    for row in TABLE {
        let value = row.current(&settings);
        let default = if value == row.default { String::new() } else { format!("  (default {})", row.default) };
        text += &format!("\n{}={value}{default}\n    {}\n    Takes {}.\n", row.name, row.help, row.accepts);
    }
    crate::print(&text)
}

/// Answers in Open MPI's format. Both drivers load at run time, so every build supports both.
pub fn open_mpi_style(args: &[OsString]) -> ExitCode {
    let given = |flags: &[&str]| args.iter().any(|arg| flags.contains(&arg.to_string_lossy().trim_start_matches('-')));
    if given(&["version", "V"]) {
        return crate::print(&format!("Rankwire {VERSION}\n"));
    }
    let prefix = prefix::root().display().to_string();
    let facts = [
        ("package", "Package", "Rankwire (not Open MPI; see `rankwire info`)"),
        ("rankwire:version:full", "Rankwire", VERSION),
        ("path:prefix", "Prefix", &prefix),
        ("bindings:c", "C bindings", "yes"),
        ("bindings:mpif.h", "Fort mpif.h", "no"),
        ("options:mpi_ext", "MPI extensions", "cuda, rocm"),
        ("mca:mpi:base:param:mpi_built_with_cuda_support:value", "mpi_built_with_cuda_support", "true"),
        ("mca:mpi:base:param:mpi_built_with_rocm_support:value", "mpi_built_with_rocm_support", "true"),
    ];
    let parsable = given(&["parsable", "parseable"]);
    let line =
        |(key, label, value)| if parsable { format!("{key}:{value}\n") } else { format!("{label:>28}: {value}\n") };
    crate::print(&facts.map(line).concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_settings_that_there_are() {
        let rows = include_str!("../../../../docs/settings.md").lines().filter(|line| line.starts_with("| `RANKWIRE_"));
        let row = |row: &rankwire_settings::Setting| {
            format!("| `{}` | `{}` | {} | {} |", row.name, row.default, row.accepts, row.help)
        };
        let expected: Vec<_> = TABLE.iter().map(row).collect();
        assert!(rows.eq(&expected), "the rows in docs/settings.md should be:\n{}", expected.join("\n"));
    }
}
