//! Merging the ranks' output into whole lines, and writing it without ever blocking the launcher.
//!
//! A line's start is held back until its end comes. If that takes long, as with a prompt, it is shown, and other
//! ranks' output waits a while for the line to be finished. Without tags, no byte is ever added or dropped.

use super::output_format::Formatter;
use crate::control::{CHUNK, Stream};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// How long the start of a line is held back.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long, and with how many bytes, others wait for a line that has been shown in part.
const LINE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HELD: usize = 32 << 20;

type Source = (u32, Stream);

struct Held {
    bytes: Vec<u8>,
    since: Instant,
    ended: bool,
}

pub struct OutputMerger {
    formatter: Formatter,
    /// Why a file could not be written.
    pub failure: Option<std::io::Error>,
    held: BTreeMap<Source, Held>,
    /// The source whose unfinished line was written last, and whether others still wait for it.
    open: Option<(Source, bool)>,
    /// Since when others have been waiting for the open line.
    blocked: Option<Instant>,
    ready: VecDeque<(Stream, VecDeque<u8>)>,
}

impl OutputMerger {
    pub fn new(formatter: Formatter) -> Self {
        Self { formatter, failure: None, held: BTreeMap::new(), open: None, blocked: None, ready: VecDeque::new() }
    }

    /// Takes a rank's bytes; none marks the stream's end.
    pub fn push(&mut self, rank: u32, stream: Stream, bytes: &[u8], now: Instant) {
        let held = self.held.entry((rank, stream)).or_insert(Held { bytes: Vec::new(), since: now, ended: false });
        held.bytes.extend_from_slice(bytes);
        held.ended = bytes.is_empty();
        if bytes.contains(&b'\n') {
            held.since = now;
        }
        if bytes.is_empty() && self.open == Some(((rank, stream), true)) && held.bytes.is_empty() {
            self.open = Some(((rank, stream), false));
        }
    }

    /// Moves what may be written by `now` to the queue. Returns when to call again.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        if let Some((owner, true)) = self.open {
            let line = self.held.get(&owner).map(|held| held.bytes.iter().position(|&byte| byte == b'\n'));
            line.into_iter().for_each(|end| self.emit(owner, end.map_or(usize::MAX, |end| end + 1)));
        }
        if let Some((owner, true)) = self.open {
            let waiting: usize = self.held.values().map(|held| held.bytes.len()).sum();
            if waiting == 0 {
                return None;
            }
            let deadline = *self.blocked.get_or_insert(now) + LINE_TIMEOUT;
            if now < deadline && waiting < MAX_HELD {
                return Some(deadline);
            }
            self.open = Some((owner, false));
        }
        self.blocked = None;
        let sources: Vec<Source> = self.held.keys().copied().collect();
        for &source in &sources {
            let last_newline = self.held[&source].bytes.iter().rposition(|&byte| byte == b'\n');
            self.emit(source, last_newline.map_or(0, |end| end + 1));
        }
        for source in sources {
            let Some(held) = self.held.get(&source) else { continue };
            if held.ended || now >= held.since + PROMPT_DELAY || held.bytes.len() >= CHUNK {
                self.emit(source, usize::MAX);
                if matches!(self.open, Some((_, true))) {
                    return self.release(now);
                }
            }
        }
        self.held.values().map(|held| held.since + PROMPT_DELAY).min()
    }

    /// Queues all that is held, finished or not.
    pub fn release_all(&mut self) {
        let sources = self.open.iter().map(|(owner, _)| owner).chain(self.held.keys());
        for source in sources.copied().collect::<Vec<_>>() {
            self.emit(source, usize::MAX);
        }
    }

    /// Queues a line of the launcher's own, after all that came before it.
    pub fn say(&mut self, line: &str) {
        self.open = self.open.map(|(owner, _)| (owner, false));
        self.release(Instant::now());
        self.release_all();
        let fresh_line = if self.open.take().is_some() { "\n" } else { "" };
        self.queue(Stream::Error, format!("{fresh_line}{line}\n").as_bytes());
    }

    fn emit(&mut self, source @ (rank, stream): Source, most: usize) {
        let Some(held) = self.held.get_mut(&source) else { return };
        let (bytes, ended): (Vec<u8>, _) = (held.bytes.drain(..most.min(held.bytes.len())).collect(), held.ended);
        if held.bytes.is_empty() {
            self.held.remove(&source);
        }
        let Some(&last) = bytes.last() else { return };
        let before =
            std::mem::replace(&mut self.open, (last != b'\n').then_some((source, !ended))).map(|(owner, _)| owner);
        let target = |stream| if self.formatter.format.merges_errors { Stream::Out } else { stream };
        let (target, earlier) = (target(stream), before.map(|(rank, stream)| (rank, target(stream))));
        let Some(tag) = self.formatter.tag(rank, stream) else { return self.deliver((rank, target), &bytes) };
        earlier.filter(|_| before != Some(source)).into_iter().for_each(|earlier| self.deliver(earlier, b"\n"));
        let mut tagged = Vec::new();
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            tagged.extend(if index > 0 || before != Some(source) { tag.as_bytes() } else { &[] });
            tagged.extend(line);
        }
        self.deliver((rank, target), &tagged);
    }

    fn deliver(&mut self, (rank, target): Source, bytes: &[u8]) {
        if self.formatter.save(rank, target, bytes).map_err(|error| self.failure = Some(error)).unwrap_or(true) {
            self.queue(target, bytes);
        }
    }

    fn queue(&mut self, target: Stream, bytes: &[u8]) {
        match self.ready.back_mut() {
            Some((last, queued)) if *last == target => queued.extend(bytes),
            _ => self.ready.push_back((target, bytes.to_vec().into())),
        }
    }

    /// How many bytes wait only for our own output to take them.
    pub fn backlog(&self) -> usize {
        self.ready.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// The descriptor that must become writable for the backlog to shrink.
    pub fn blocked_on(&self) -> Option<BorrowedFd<'static>> {
        self.ready.front().map(|(target, _)| descriptor(*target))
    }

    /// Writes what can be written now. Standard output's failure is returned; bytes that cannot go are dropped.
    pub fn write(&mut self) -> Result<(), Errno> {
        while let Some((target, bytes)) = self.ready.front_mut() {
            match write_without_waiting(descriptor(*target), bytes) {
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) if *target == Stream::Out => {
                    return Err(error).inspect_err(|_| drop(self.ready.pop_front()));
                }
                _ => drop(self.ready.pop_front()),
            }
        }
        Ok(())
    }
}

fn descriptor(stream: Stream) -> BorrowedFd<'static> {
    if stream == Stream::Out { rustix::stdio::stdout() } else { rustix::stdio::stderr() }
}

/// The descriptor is shared with other programs, so it cannot be made nonblocking. A pipe that polls as writable
/// takes `PIPE_BUF` bytes at once, and in one piece; ending each piece at a newline keeps lines whole among writers.
fn write_without_waiting(descriptor: BorrowedFd, bytes: &mut VecDeque<u8>) -> Result<(), Errno> {
    let is_file = FileType::from_raw_mode(rustix::fs::fstat(descriptor)?.st_mode) == FileType::RegularFile;
    while !bytes.is_empty() {
        let mut piece = &*bytes.make_contiguous();
        if !is_file {
            if rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], Some(&Timespec::default()))? == 0 {
                return Err(Errno::AGAIN);
            }
            if let Some(most) = piece.get(..rustix::pipe::PIPE_BUF) {
                piece = most.iter().rposition(|&byte| byte == b'\n').map_or(most, |end| &most[..=end]);
            }
        }
        let written = rustix::io::write(descriptor, piece)?;
        bytes.drain(..written);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds (milliseconds, rank, text) and returns what has been released after each.
    fn merge(tag: Option<&str>, events: &[(u64, u32, &str)]) -> Vec<String> {
        let format = super::super::output_format::Format { tag: tag.map(Into::into), ..Default::default() };
        let mut merger = OutputMerger::new(Formatter::new(format, vec!["a".into()], vec![0; 3]).unwrap());
        let start = Instant::now();
        let step = |&(time, rank, text): &(u64, u32, &str)| {
            let now = start + Duration::from_millis(time);
            merger.push(rank, Stream::Out, text.as_bytes(), now);
            merger.release(now);
            String::from_utf8(merger.ready.drain(..).flat_map(|(_, bytes)| bytes).collect()).unwrap()
        };
        events.iter().map(step).collect()
    }

    #[test]
    fn pieces_of_lines_are_not_mixed() {
        assert_eq!(
            merge(Some("[%r] "), &[(0, 0, "a"), (1, 1, "x\ny"), (2, 0, "b\n"), (3, 1, "")]),
            ["", "[1] x\n", "[0] ab\n", "[1] y"]
        );
    }

    #[test]
    fn a_prompt_appears_and_keeps_its_line_for_a_while() {
        let events = [(0, 0, "name? "), (150, 2, ""), (200, 1, "x\n"), (300, 0, "ok\nnext")];
        assert_eq!(merge(None, &events), ["", "name? ", "", "ok\nx\n"]);
    }

    #[test]
    fn a_line_that_is_never_finished_does_not_silence_the_others() {
        let events = [(0, 0, "name? "), (150, 2, ""), (200, 1, "x\n"), (2300, 1, "y\n"), (2301, 0, "ok\n")];
        assert_eq!(merge(Some("[%r] "), &events), ["", "[0] name? ", "", "\n[1] x\n[1] y\n", "[0] ok\n"]);
    }

    #[test]
    fn last_words_without_a_newline_are_passed_on_unchanged() {
        assert_eq!(merge(None, &[(0, 0, "a"), (0, 1, "b"), (1, 0, ""), (1, 1, "")]).concat(), "ab");
    }
}
