//! Reads small text files below a root, which is `/` or a captured tree. Whatever cannot be read is unknown.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

/// A sysfs file holds one page at most; anything longer is not one.
const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let path = self.0.join(name);
        // Opening a named pipe in a captured tree would never return.
        path.is_file().then_some(())?;
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        (bytes.len() as u64 <= MAX_FILE_BYTES && !text.trim().is_empty()).then(|| text.trim().into())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        number(&self.text(name)?)
    }

    /// KFD's `properties` file: a key and a number on each line.
    pub fn properties(&self) -> HashMap<String, u64> {
        let pair = |line: &str| {
            let (key, value) = line.trim().split_once(char::is_whitespace)?;
            Some((key.into(), number(value.trim())?))
        };
        self.text("properties").unwrap_or_default().lines().filter_map(pair).collect()
    }

    /// The entries whose names parse as a `K`, in `K`'s order.
    pub fn entries<K: std::str::FromStr + Ord>(&self) -> Vec<(K, Self)> {
        let keyed = |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, Self(entry.path())));
        let mut entries: Vec<(K, Self)> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(keyed).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
