//! Error codes. A code that a call returns is its class plus the number of its message, of which the last 119 are
//! kept. The program's own classes and codes lie above `MPI_ERR_LASTCODE`.
//!
//! All of this has a lock of its own, so that it works at any time and from any thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwire_engine::{Error, ErrorClass, Result};

use super::classes;
use crate::abi::Abi;

const CLASS_BITS: i32 = 7;
/// These keep a code above the standard ABI's tool errors and below its `MPI_ERR_LASTCODE`.
const MESSAGE_NUMBERS: Range<i32> = 8..127;

pub struct Added {
    /// Its own number, if it is a class.
    pub class: i32,
    pub text: Option<String>,
}

pub struct Codes {
    issued: usize,
    /// By message number, the code and its message.
    messages: BTreeMap<i32, (i32, String)>,
    pub added: BTreeMap<i32, Added>,
}

pub fn codes() -> MutexGuard<'static, Codes> {
    static CODES: Mutex<Codes> = Mutex::new(Codes { issued: 0, messages: BTreeMap::new(), added: BTreeMap::new() });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Codes {
    pub fn issue(&mut self, abi: &Abi, class: ErrorClass, message: String) -> i32 {
        let number = MESSAGE_NUMBERS.start + (self.issued % MESSAGE_NUMBERS.len()) as i32;
        let code = number << CLASS_BITS | classes::number(abi, class);
        self.issued += 1;
        self.messages.insert(number, (code, message));
        code
    }

    pub fn class(&self, abi: &Abi, code: i32) -> Result<i32> {
        let class = if MESSAGE_NUMBERS.contains(&(code >> CLASS_BITS)) { code % (1 << CLASS_BITS) } else { code };
        let known = classes::describe(abi, class).map(|class| class.number);
        let class = known.or(self.added.get(&code).map(|added| added.class));
        class.ok_or_else(|| Error::new(ErrorClass::Arg, format!("{code} is not an error code")))
    }

    pub fn text(&self, abi: &Abi, code: i32) -> Result<String> {
        let class = classes::describe(abi, self.class(abi, code)?).filter(|_| !self.added.contains_key(&code));
        let message = self.messages.get(&(code >> CLASS_BITS)).filter(|(own, _)| *own == code);
        Ok(match (class, message) {
            (Some(class), Some((_, message))) => format!("{message} ({})", class.name),
            (Some(class), None) => format!("{} ({})", class.text, class.name),
            (None, _) => self.added.get(&code).and_then(|added| added.text.clone()).unwrap_or_default(),
        })
    }

    /// A new code of `class`, or else a new class.
    pub fn add(&mut self, abi: &Abi, class: Option<i32>) -> i32 {
        let code = self.added.last_key_value().map_or(abi.ERR_LASTCODE, |(last, _)| *last) + 1;
        self.added.insert(code, Added { class: class.unwrap_or(code), text: None });
        code
    }

    /// `MPI_LASTUSEDCODE`.
    pub fn last_class(&self, abi: &Abi) -> i32 {
        self.added.values().map(|added| added.class).fold(abi.ERR_LASTCODE, i32::max)
    }
}
