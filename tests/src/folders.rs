//! Where things lie, and how a thing is made once although many threads and processes want it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ lies in the repository")
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// An empty folder for one test. It stays afterwards, for a look at a failure.
pub fn scratch(name: &str) -> PathBuf {
    let path = folder("scratch").join(name);
    remove(&path);
    fs::create_dir_all(&path).expect("a scratch folder");
    path
}

pub(crate) fn folder(name: &str) -> PathBuf {
    let path = target().join("tests").join(name);
    fs::create_dir_all(&path).and_then(|()| path.canonicalize()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// Calls `make` under a file lock, unless `path` is there and was last made from the same `recipe`.
pub(crate) fn made_once(path: PathBuf, recipe: &str, make: impl FnOnce(&Path)) -> PathBuf {
    let lock = File::create(path.with_added_extension("lock")).expect("a lock file");
    lock.lock().expect("a file lock");
    let stamp = path.with_added_extension("made");
    if !path.exists() || fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
        remove(&stamp);
        remove(&path);
        make(&path);
        fs::write(stamp, recipe).expect("a stamp file");
    }
    path
}

pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut files: Vec<_> = entries.map(|entry| entry.expect("a folder entry").path()).collect();
    files.sort();
    files
}

fn remove(path: &Path) {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    assert!(removed.is_ok() || !path.exists(), "cannot remove {path:?}: {removed:?}");
}
