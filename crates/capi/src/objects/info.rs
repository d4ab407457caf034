//! Info objects: keys and values in the order of their first setting.

use std::cell::RefCell;

use super::{Holds, InfoRef, kind};
use crate::context::Mpi;

impl Holds for kind::Info {
    type Payload = RefCell<Info>;
}

/// As a parameter it is a copy of the program's object, and empty for `MPI_INFO_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Info(Vec<(String, String)>);

impl Info {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let (key, value) = (key.into(), value.into());
        match self.0.iter_mut().find(|(own, _)| *own == key) {
            Some(entry) => entry.1 = value,
            None => self.0.push((key, value)),
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.iter().position(|(own, _)| own == key).map(|index| self.0.remove(index).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut info = Self::default();
        pairs.into_iter().for_each(|(key, value)| info.set(key, value));
        info
    }
}

impl InfoRef {
    pub fn from_info(mpi: &Mpi, info: Info) -> Self {
        Self::create(mpi, RefCell::new(info))
    }
}
