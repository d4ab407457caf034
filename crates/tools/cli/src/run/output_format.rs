//! What starts each line of the ranks' output, and the files that it goes to.

use crate::control::Stream;
use crate::system;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Format {
    /// A pattern, as are the files.
    pub tag: Option<String>,
    pub has_timestamps: bool,
    pub merges_errors: bool,
    /// For standard output and standard error.
    pub files: [Option<String>; 2],
    /// Whether what goes to a file is shown as well.
    pub copies: Option<bool>,
}

/// Accepts a pattern in Hydra's notation.
pub fn check_pattern(pattern: &str) -> Result<String, String> {
    let mut rest = pattern.chars();
    while rest.any(|c| c == '%') {
        if let Some(code) = Some(rest.next().unwrap_or(' ')).filter(|code| !"rgpht%".contains(*code)) {
            return Err(format!("%{code} is not one of %r (rank), %h (host), %p (its index), %g, %t (time) and %%"));
        }
    }
    Ok(pattern.into())
}

/// A format, for one job.
pub struct Formatter {
    pub format: Format,
    hosts: Vec<String>,
    node_of_rank: Vec<u32>,
    start: Instant,
    /// Several ranks may have one file.
    files: Vec<(String, File)>,
    file_of: HashMap<(u32, Stream), usize>,
}

impl Formatter {
    /// Makes every rank's files, so that a bad name stops the job before it starts.
    pub fn new(format: Format, hosts: Vec<String>, node_of_rank: Vec<u32>) -> io::Result<Self> {
        let (files, file_of, mut indices) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut this = Self { format, hosts, node_of_rank, start: Instant::now(), files, file_of };
        for (stream, pattern) in [Stream::Out, Stream::Error].into_iter().zip(this.format.files.clone()) {
            let Some(pattern) = pattern else { continue };
            system::allow_many_files();
            for rank in 0..this.node_of_rank.len() as u32 {
                let name = this.expand(&pattern, rank, stream);
                let index = *indices.entry(name.clone()).or_insert(this.files.len());
                if index == this.files.len() {
                    let made = Path::new(&name).parent().map_or(Ok(()), std::fs::create_dir_all);
                    let file = made.and_then(|()| File::create(&name)).map_err(|error| cannot_write(&name, error))?;
                    this.files.push((name, file));
                }
                this.file_of.insert((rank, stream), index);
            }
        }
        Ok(this)
    }

    /// Besides Hydra's codes it takes `%R` for a padded rank, `%S` for the stream and `%D` for the date.
    fn expand(&self, pattern: &str, rank: u32, stream: Stream) -> String {
        let (node, mut text, mut rest) = (self.node_of_rank[rank as usize] as usize, String::new(), pattern.chars());
        while let Some(next) = rest.next() {
            text += &match (next == '%').then(|| rest.next()).flatten() {
                Some('r') => rank.to_string(),
                Some('R') => format!("{rank:00$}", self.node_of_rank.len().to_string().len()),
                Some('h') => self.hosts[node].clone(),
                Some('p') => node.to_string(),
                Some('g') => "0".into(),
                Some('t') => format!("{:.6}", self.start.elapsed().as_secs_f64()),
                Some('D') => system::local_time(),
                Some('S') => if stream == Stream::Out { "stdout" } else { "stderr" }.into(),
                _ => next.into(),
            };
        }
        text
    }

    /// What starts each of a rank's lines, if anything does.
    pub fn tag(&self, rank: u32, stream: Stream) -> Option<String> {
        let pattern = match (self.format.has_timestamps, self.format.tag.as_deref()) {
            (true, tag) => format!("[%D]{}", tag.unwrap_or("<%S>: ")),
            (false, tag) => tag?.into(),
        };
        Some(self.expand(&pattern, rank, stream))
    }

    /// Writes to the rank's file, if it has one. Returns whether the bytes are to be shown too.
    pub fn save(&mut self, rank: u32, stream: Stream, bytes: &[u8]) -> io::Result<bool> {
        let Some(&index) = self.file_of.get(&(rank, stream)) else { return Ok(true) };
        let (name, file) = &mut self.files[index];
        file.write_all(bytes).map_err(|error| cannot_write(name, error))?;
        Ok(self.format.copies == Some(true))
    }
}

fn cannot_write(name: &str, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write {name}: {}", rankwire_os::limits::named(error)))
}
