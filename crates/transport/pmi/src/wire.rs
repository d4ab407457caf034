//! PMI-1's framing: lines of `name=value` words, of which one is `cmd=NAME`.

use crate::{PmiError, Result};
use std::str::FromStr;

/// The longest line, in bytes, that either end accepts.
pub const MAX_LINE: usize = 4 << 20;

/// One message, without its newline.
#[derive(Clone, Debug)]
pub struct Line(String);

impl Line {
    pub fn command(&self) -> &str {
        self.field("cmd").unwrap_or_default()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// A field that must be present and well formed.
    pub fn require<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.field(name).and_then(|text| text.parse().ok());
        value.ok_or_else(|| PmiError(format!("the PMI message {self} has no valid {name}")))
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.field("rc"), None | Some("0"))
    }
}

/// Quotes the line's start, for error messages.
impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0.chars().take(120).collect::<String>())
    }
}

/// Cuts a byte stream into lines.
#[derive(Default)]
pub struct Lines {
    bytes: Vec<u8>,
    /// This many leading bytes are known to hold no newline.
    searched: usize,
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// The next complete line, if one has arrived.
    pub fn pop(&mut self) -> Result<Option<Line>> {
        let end = self.bytes[self.searched..].iter().position(|&byte| byte == b'\n').map(|at| self.searched + at);
        if end.unwrap_or(self.bytes.len()) > MAX_LINE {
            return Err(PmiError(format!("a PMI message is longer than {MAX_LINE} bytes")));
        }
        let Some(end) = end else {
            self.searched = self.bytes.len();
            return Ok(None);
        };
        let line = Line(String::from_utf8_lossy(&self.bytes[..end]).into_owned());
        self.bytes.drain(..=end);
        self.searched = 0;
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_bytes_are_cut() {
        let text = b"cmd=put  keyring=no key=a value=b=c\ncmd=get_result rc=-1\r\n";
        for piece in 1..text.len() {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for bytes in text.chunks(piece) {
                lines.push(bytes);
                seen.extend(std::iter::from_fn(|| lines.pop().unwrap()));
            }
            let [put, result] = &seen[..] else { panic!("{seen:?}") };
            assert_eq!((put.command(), put.field("key"), put.field("value")), ("put", Some("a"), Some("b=c")));
            assert!(put.succeeded() && !result.succeeded());
            assert_eq!(result.require("rc"), Ok(-1));
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::default();
        lines.push(&vec![b'x'; MAX_LINE + 1]);
        assert!(lines.pop().unwrap_err().0.contains("longer than"));
    }
}
