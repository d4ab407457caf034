//! Error codes. A code that a call returns is its class plus the number of its message, of which the last 119 are
//! kept. The program's own classes and codes lie above `MPI_ERR_LASTCODE`. In Open MPI's interface a code is its class
//! alone, as programs built for it expect, and stands for the newest message of that class.
//!
//! All of this has a lock of its own, so that it works at any time and from any thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwire_engine::{Error, ErrorClass, Result};

use super::classes;
use crate::abi::{Abi, Interface};

const CLASS_BITS: i32 = 7;
/// These keep a code above the standard ABI's tool errors and below its `MPI_ERR_LASTCODE`.
const MESSAGE_NUMBERS: Range<i32> = 8..127;

pub struct Added {
    /// Its own number, if it is a class.
    pub class: i32,
    pub text: Option<String>,
    /// How many other codes have it as their class.
    pub members: usize,
}

pub struct Codes {
    issued: usize,
    /// By message number, the class and the message.
    messages: BTreeMap<i32, (ErrorClass, String)>,
    pub added: BTreeMap<i32, Added>,
}

pub fn codes() -> MutexGuard<'static, Codes> {
    static CODES: Mutex<Codes> = Mutex::new(Codes { issued: 0, messages: BTreeMap::new(), added: BTreeMap::new() });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn message_number(serial: usize) -> i32 {
    MESSAGE_NUMBERS.start + (serial % MESSAGE_NUMBERS.len()) as i32
}

fn has_message_number(abi: &Abi, code: i32) -> bool {
    abi.interface != Interface::OpenMpi && MESSAGE_NUMBERS.contains(&(code >> CLASS_BITS))
}

fn compose(abi: &Abi, number: i32, class: i32) -> i32 {
    Some(number << CLASS_BITS | class).filter(|code| has_message_number(abi, *code)).unwrap_or(class)
}

impl Codes {
    pub fn issue(&mut self, abi: &Abi, class: ErrorClass, message: String) -> i32 {
        let number = message_number(self.issued);
        self.issued += 1;
        self.messages.insert(number, (class, message));
        compose(abi, number, classes::number(abi, class))
    }

    /// The same error as a code of another interface. The program's own codes are the same in all.
    pub fn translate(&self, code: i32, from: &Abi, to: &Abi) -> i32 {
        let class =
            self.class(from, code).ok().filter(|_| from.interface != to.interface && !self.added.contains_key(&code));
        let Some(class) = class.and_then(|class| classes::describe(from, class)) else { return code };
        classes::all(to)
            .find(|other| other.name == class.name)
            .map_or(code, |other| compose(to, code >> CLASS_BITS, other.number))
    }

    pub fn class(&self, abi: &Abi, code: i32) -> Result<i32> {
        let class = if has_message_number(abi, code) { code % (1 << CLASS_BITS) } else { code };
        let known = classes::describe(abi, class).map(|class| class.number);
        let class = known.or(self.added.get(&code).map(|added| added.class));
        class.ok_or_else(|| Error::new(ErrorClass::Arg, format!("{code} is not an error code")))
    }

    pub fn text(&self, abi: &Abi, code: i32) -> Result<String> {
        let class = classes::describe(abi, self.class(abi, code)?).filter(|_| !self.added.contains_key(&code));
        let message_at =
            |number| self.messages.get(&number).filter(|it| classes::number(abi, it.0) == code % (1 << CLASS_BITS));
        let message = match abi.interface {
            Interface::OpenMpi => {
                (0..self.issued).rev().take(MESSAGE_NUMBERS.len()).map(message_number).find_map(message_at)
            }
            _ => message_at(code >> CLASS_BITS),
        };
        Ok(match (class, message) {
            (Some(class), Some((_, message))) => format!("{message} ({})", class.name),
            (Some(class), None) => format!("{} ({})", class.text, class.name),
            (None, _) => self.added.get(&code).and_then(|added| added.text.clone()).unwrap_or_default(),
        })
    }

    /// A new code of `class`, or else a new class.
    pub fn add(&mut self, abi: &Abi, class: Option<i32>) -> i32 {
        let code = self.added.last_key_value().map_or(0, |(last, _)| *last).max(abi.ERR_LASTCODE) + 1;
        self.added.insert(code, Added { class: class.unwrap_or(code), text: None, members: 0 });
        class.and_then(|class| self.added.get_mut(&class)).into_iter().for_each(|class| class.members += 1);
        code
    }

    /// `MPI_LASTUSEDCODE`.
    pub fn last_class(&self, abi: &Abi) -> i32 {
        let last = self.added.iter().rfind(|(code, added)| **code == added.class);
        last.map_or(0, |(class, _)| *class).max(abi.ERR_LASTCODE)
    }
}
