//! The words of a command line, and the files that add to it.

use crate::run::hostfile::{lines, read_text};
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;

#[derive(Clone)]
pub struct Word {
    /// `None` is the end of a file's line, which ends a program's arguments as a colon does.
    pub text: Option<OsString>,
    /// Where it came from, to put before a message about it. Empty for the command line itself.
    pub origin: Rc<str>,
}

impl Word {
    pub fn list(origin: &str, words: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<Self> {
        let origin = Rc::<str>::from(origin);
        words.into_iter().map(|word| Self { text: Some(word.into()), origin: origin.clone() }).collect()
    }

    pub fn ends_a_program(&self) -> bool {
        self.text.as_ref().is_none_or(|text| text == ":")
    }
}

/// A file's lines with their origins, each joined with those that a backslash continues it on.
fn joined_lines(file: &Path, text: &str) -> Vec<(String, String)> {
    let (mut joined, mut continues) = (Vec::<(String, String)>::new(), false);
    for (number, line) in lines(text).filter(|(_, line)| !line.starts_with('#') && !line.starts_with("// ")) {
        let start = line.strip_suffix('\\');
        match joined.last_mut().filter(|_| continues) {
            Some((_, earlier)) => *earlier += &format!(" {}", start.unwrap_or(&line)),
            None => joined.push((format!("{}, line {number}: ", file.display()), start.unwrap_or(&line).into())),
        }
        continues = start.is_some();
    }
    joined
}

fn split(origin: &str, line: &str) -> Result<Vec<Word>, String> {
    let words = shlex::split(line).ok_or_else(|| format!("{origin}a quote is not closed"))?;
    let mut words = Word::list(origin, words);
    words.push(Word { text: None, origin: origin.into() });
    Ok(words)
}

/// A file of programs with their flags.
pub fn program_file(file: &Path) -> Result<Vec<Word>, String> {
    let lines = joined_lines(file, &read_text(file)?);
    if lines.iter().all(|(_, line)| line.is_empty()) {
        return Err(format!(
            "{}, line 1: there is no program; write one a line, as in `-n 2 ./solver`",
            file.display()
        ));
    }
    Ok(lines.iter().map(|(origin, line)| split(origin, line)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// A file of Open MPI's parameters and variables. Intel MPI's tuning files, which are binary, hold no flag.
pub fn tune_file(file: &Path) -> Result<Vec<Word>, String> {
    let (text, mut words) = (read_text(file)?, Vec::new());
    for (origin, line) in joined_lines(file, if text.contains('\0') { "" } else { &text }) {
        words.extend(match line.split_once('=') {
            _ if line.is_empty() || line.starts_with('-') => split(&origin, &line)?,
            Some((key, value)) => Word::list(&origin, ["--mca", key.trim(), value.trim().trim_matches('"')]),
            None => return Err(format!("{origin}write `-x NAME=VALUE`, `--mca KEY VALUE` or `KEY = VALUE`")),
        });
    }
    Ok(words)
}
