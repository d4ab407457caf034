//! From a stack's addresses to the frames that a user wants to see.

use crate::image::Source;
use crate::process::Code;
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// A deeper stack keeps this many addresses from its inner end, and from its outer.
const INNER: usize = 48;
const OUTER: usize = 16;

/// The starts of the names of our own libraries, and of those that they wait in.
const OUR_FILES: [&str; 3] = ["librankwire", "libmpi.", "libmpi_abi."];
const C_LIBRARY: [&str; 5] = ["libc.so", "libc-", "libpthread", "ld-linux", "[vdso]"];
const DRIVERS: [&str; 5] = ["libucp", "libuct", "libucs", "libcuda.", "libamdhip"];
/// What runs a program's `main`, or a thread's first function.
const STARTERS: [&str; 3] = ["__libc_start", "start_thread", "std::sys::backtrace::__rust_begin_short_backtrace"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The name of the program or library, and the address in that file. An MPI call has neither.
    pub object: Option<String>,
    pub offset: Option<u64>,
    /// More than 1 in a recursion.
    pub repeats: u32,
    /// How many frames have been left out after this one.
    pub omitted: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The innermost frames are the point, whoever's they are.
    Crash,
    /// A thread in an MPI call is shown as just that, so that ranks in the same call have equal stacks.
    Place,
}

struct Address {
    value: u64,
    code: Option<Rc<Code>>,
    repeats: u32,
}

/// A stack as addresses, the innermost first.
#[derive(Default)]
pub struct Trace(Vec<Address>);

fn starts_with_any(name: Option<&str>, starts: &[&str]) -> bool {
    name.is_some_and(|name| starts.iter().any(|start| name.trim_start_matches('<').starts_with(start)))
}

impl Address {
    fn frames(&self) -> impl Iterator<Item = Frame> {
        let object = self.code.as_ref().map(|code| code.name.clone()).filter(|name| !name.is_empty());
        let offset =
            self.value.wrapping_sub(self.code.as_ref().filter(|_| object.is_some()).map_or(0, |code| code.bias));
        // The C library's lines take long to unpack, and nobody's fault is there.
        let wants_lines = !starts_with_any(object.as_deref(), &C_LIBRARY);
        let image = self.code.as_ref().and_then(|code| code.image.as_ref());
        let sources = image.map_or_else(|| vec![Source::default()], |image| image.sources(offset, wants_lines));
        sources.into_iter().map(move |Source { function, file, line }| {
            let (object, offset) = (object.clone(), Some(offset));
            Frame { function, file, line, object, offset, repeats: self.repeats, omitted: 0 }
        })
    }
}

impl Trace {
    pub(crate) fn push(&mut self, value: u64, code: Option<Rc<Code>>) {
        match self.0.last_mut().filter(|last| last.value == value) {
            Some(last) => last.repeats += 1,
            None => self.0.push(Address { value, code, repeats: 1 }),
        }
    }

    pub fn frames(&self, purpose: Purpose) -> Vec<Frame> {
        let (inner, rest) = self.0.split_at(self.0.len().min(INNER));
        let (middle, outer) = rest.split_at(rest.len().saturating_sub(OUTER));
        let mut frames: Vec<_> = inner.iter().flat_map(Address::frames).collect();
        if let Some(last) = frames.last_mut() {
            last.omitted = middle.iter().map(|address| address.repeats).sum();
        }
        frames.extend(outer.iter().flat_map(Address::frames));
        tidy(frames, purpose)
    }
}

/// Leaves out what started the thread, and shows each stay in our library as its MPI call.
fn tidy(mut frames: Vec<Frame>, purpose: Purpose) -> Vec<Frame> {
    if let Some(start @ 1..) = frames.iter().position(|frame| starts_with_any(frame.function.as_deref(), &STARTERS)) {
        frames.truncate(start);
    }
    let innermost = frames.iter().take_while(|frame| frame.is_ours() || frame.may_serve_us()).count();
    let call = frames[..innermost].iter().rposition(Frame::is_ours);
    let mut tidied = Vec::new();
    let rest = &frames[call.filter(|_| purpose == Purpose::Place).unwrap_or(0)..];
    for run in rest.chunk_by(|inner, outer| inner.is_ours() && outer.is_ours()) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        if purpose == Purpose::Crash && tidied.is_empty() && run.len() > 1 {
            tidied.push(first.clone());
        }
        tidied.push(if last.is_ours() { last.as_call() } else { last.clone() });
    }
    tidied
}

impl Frame {
    fn is_ours(&self) -> bool {
        starts_with_any(self.object.as_deref(), &OUR_FILES)
            || starts_with_any(self.function.as_deref(), &["rankwire::", "rankwire_"])
    }

    fn may_serve_us(&self) -> bool {
        [C_LIBRARY, DRIVERS].iter().any(|files| starts_with_any(self.object.as_deref(), files))
            || starts_with_any(self.function.as_deref(), &["std::", "core::", "alloc::", "rustix::"])
    }

    /// The entries' names are made from those of their functions.
    fn as_call(&self) -> Self {
        let name = self.function.as_deref().map(|name| {
            let call = name.find("MPI_").or_else(|| name.find("MPIX_")).map_or(name, |start| &name[start..]);
            call.trim_end_matches("_watched").trim_end_matches("_checked").into()
        });
        if name.is_some() { Self { function: name, repeats: 1, ..Self::default() } } else { self.clone() }
    }
}

/// One line, with no control character that a file's names may have held.
impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = self.function.clone().unwrap_or("?".into());
        text += &match (&self.file, self.line, &self.object, self.offset) {
            (Some(file), Some(line), ..) => format!(" at {file}:{line}"),
            (.., Some(object), Some(offset)) => format!(" in {object}+{offset:#x}"),
            (.., Some(address)) => format!(" at address {address:#x}"),
            _ => String::new(),
        };
        if self.repeats > 1 {
            text += &format!(" ({} times)", self.repeats);
        }
        if self.omitted > 0 {
            text += &format!(" (and then {} frames that are left out)", self.omitted);
        }
        f.write_str(&text.replace(char::is_control, "?"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tidied(stack: &[(&str, &str)], purpose: Purpose) -> Vec<String> {
        let frame = |&(function, object): &(&str, &str)| Frame {
            function: Some(function.into()),
            object: Some(object.into()),
            ..Frame::default()
        };
        tidy(stack.iter().map(frame).collect(), purpose).iter().map(Frame::to_string).collect()
    }

    #[test]
    fn the_library_is_one_frame_and_a_callback_stays_in_sight() {
        let [core, libc] = ["librankwire-0.1.0.so", "libc.so.6"];
        let call = [("fold", core), ("rankwire_mpich_MPI_Reduce", core), ("main", "a"), ("__libc_start_main", libc)];
        let below = |top: &[_], purpose| tidied(&[top, &call].concat(), purpose);
        assert_eq!(below(&[("memcpy", libc)], Purpose::Place), ["MPI_Reduce", "main"]);
        assert_eq!(below(&[("memcpy", libc)], Purpose::Crash), ["memcpy", "MPI_Reduce", "main"]);
        assert_eq!(below(&[], Purpose::Crash), ["fold", "MPI_Reduce", "main"]);
        assert_eq!(
            below(&[("pause", libc), ("my\nop", "a")], Purpose::Place),
            ["pause", "my?op", "MPI_Reduce", "main"]
        );
    }
}
