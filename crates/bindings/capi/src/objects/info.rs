//! Info objects: keys and values in the order of their first setting.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::kinds::{Holds, kind};
use super::store::Ref;
use crate::context::Mpi;

impl Holds for kind::Info {
    type Payload = RefCell<Info>;
}

/// As a parameter it is a copy of the program's object, and empty for `MPI_INFO_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Info {
    /// Each has a serial number, and those rise.
    entries: VecDeque<(u64, String, String)>,
    serials: BTreeMap<String, u64>,
}

impl Info {
    fn position(&self, key: &str) -> Option<usize> {
        self.entries.binary_search_by_key(self.serials.get(key)?, |entry| entry.0).ok()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.at(self.position(key)?).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let (key, value) = (key.into(), value.into());
        match self.position(&key) {
            Some(index) => self.entries[index].2 = value,
            None => {
                let serial = self.entries.back().map_or(0, |last| last.0 + 1);
                self.serials.insert(key.clone(), serial);
                self.entries.push_back((serial, key, value));
            }
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        let index = self.position(key)?;
        self.serials.remove(key);
        self.entries.remove(index).map(|(_, _, value)| value)
    }

    pub fn at(&self, index: usize) -> Option<(&str, &str)> {
        self.entries.get(index).map(|(_, key, value)| (key.as_str(), value.as_str()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.entries.iter().map(|(_, key, value)| (key.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut info = Self::default();
        pairs.into_iter().for_each(|(key, value)| info.set(key, value));
        info
    }
}

impl Ref<kind::Info> {
    pub fn from_info(mpi: &Mpi, info: Info) -> Self {
        Self::create(mpi, RefCell::new(info))
    }
}
