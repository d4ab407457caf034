//! The installed tree, found from where this program is, so that the tree can move.

use std::path::PathBuf;

pub fn program() -> PathBuf {
    // Without /proc, the name that we were called by is all that there is.
    let called = || {
        let name = PathBuf::from(std::env::args_os().next()?);
        let path = std::env::var_os("PATH").filter(|_| name.components().count() == 1).unwrap_or_default();
        std::env::split_paths(&path).find_map(|folder| folder.join(&name).canonicalize().ok())
    };
    std::env::current_exe().ok().or_else(called).unwrap_or_default()
}

pub fn root() -> PathBuf {
    program().ancestors().nth(2).map(PathBuf::from).unwrap_or_default()
}

/// The folder with our library. A program that `cargo install` put in place has none.
pub fn library_folder() -> Option<PathBuf> {
    Some(root().join("lib")).filter(|folder| folder.join("libmpi.so.12").exists())
}
