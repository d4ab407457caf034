//! Finds the Rust function that serves each C function: a `pub fn` at the top level of a file under
//! `crates/capi/src/chapters`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Function, files_under, read, repository};

pub(crate) fn folder() -> PathBuf {
    repository().join("crates/capi/src/chapters")
}

/// The path of each function, by name.
pub struct Chapters(BTreeMap<String, String>, String);

impl Chapters {
    pub fn scan() -> Self {
        let (root, mut paths) = (folder(), BTreeMap::new());
        for file in files_under(&root, "rs") {
            let relative = file.strip_prefix(&root).unwrap_or(&file).with_extension("");
            let module: String =
                relative.iter().filter(|part| *part != "mod").map(|part| format!("::{}", part.display())).collect();
            for name in read(&file).lines().filter_map(|line| line.strip_prefix("pub fn ")?.split(['(', '<']).next()) {
                paths.insert(name.to_owned(), format!("crate::chapters{module}::{name}"));
            }
        }
        Self(paths, read(&crate::folder().join("required.list")))
    }

    pub fn server(&self, function: &Function) -> Option<&str> {
        self.0.get(function.flag("by")?).map(String::as_str)
    }

    /// A function with no server is left out, unless mpi4py cannot be imported without it.
    pub(crate) fn exports(&self, function: &Function) -> bool {
        function.has("refuses") || self.server(function).is_some() || self.1.lines().any(|name| name == function.name)
    }
}
