//! Finds the Rust function that serves each C function: a `pub fn` at the top level of a file under
//! `crates/capi/src/chapters`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Function, files_under, read, repository};

pub(crate) fn folder() -> PathBuf {
    repository().join("crates/capi/src/chapters")
}

/// The paths of the functions, by name.
pub struct Chapters(BTreeMap<String, Vec<String>>);

impl Chapters {
    pub fn scan() -> Self {
        let (root, mut paths) = (folder(), BTreeMap::<_, Vec<_>>::new());
        for file in files_under(&root, "rs") {
            let relative = file.strip_prefix(&root).unwrap_or(&file).with_extension("");
            let module: String =
                relative.iter().filter(|part| *part != "mod").map(|part| format!("::{}", part.display())).collect();
            for name in read(&file).lines().filter_map(|line| line.strip_prefix("pub fn ")?.split(['(', '<']).next()) {
                paths.entry(name.to_owned()).or_default().push(format!("crate::chapters{module}::{name}"));
            }
        }
        Self(paths)
    }

    pub fn server(&self, function: &Function) -> &str {
        let (name, server) = (&function.name, function.flag("by").unwrap_or_default());
        match self.0.get(server).map(Vec::as_slice) {
            Some([path]) => path,
            Some(paths) => panic!("{name} could be served by any of {paths:?}: rename all but one"),
            None => panic!("{name} is in spec/, but no chapter has a top-level `pub fn {server}`"),
        }
    }
}
