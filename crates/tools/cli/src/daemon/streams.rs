//! The ranks' standard streams, as they pass between their pipes and the launcher.

use crate::control::{CHUNK, ControlChannel, Stream, ToLauncher};
use crate::poll::Poll;
use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionbio};
use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};

/// How much output may be on its way before the launcher has written any. Past it, ranks wait as on a full pipe.
const WINDOW: isize = 4 * CHUNK as isize;
/// The most that a pipe can be made to hold without privilege.
const LARGEST_PIPE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Ready {
    Output(usize),
    Input,
}

struct Source {
    rank: u32,
    stream: Stream,
    pipe: Option<OwnedFd>,
}

pub struct Streams {
    sources: Vec<Source>,
    credit: isize,
    input: Option<OwnedFd>,
    /// Pieces of input that the rank has not yet taken. An empty one is the end.
    pending: VecDeque<Vec<u8>>,
}

impl Streams {
    pub fn new() -> Self {
        Self { sources: Vec::new(), credit: WINDOW, input: None, pending: VecDeque::new() }
    }

    pub fn add(&mut self, rank: u32, outputs: [OwnedFd; 2], input: Option<OwnedFd>) {
        for pipe in outputs.iter().chain(&input) {
            let _ = ioctl_fionbio(pipe, true);
        }
        let sources = [Stream::Out, Stream::Error].into_iter().zip(outputs);
        self.sources.extend(sources.map(|(stream, pipe)| Source { rank, stream, pipe: Some(pipe) }));
        self.input = self.input.take().or(input);
    }

    pub fn all_closed(&self) -> bool {
        self.sources.iter().all(|source| source.pipe.is_none())
    }

    pub fn grant(&mut self, bytes: usize) {
        self.credit += bytes as isize;
    }

    pub fn offer_input(&mut self, bytes: Vec<u8>) {
        self.pending.push_back(bytes);
    }

    pub fn watch<'a, T: Copy>(&'a self, poll: &mut Poll<'a, T>, token: fn(Ready) -> T) {
        for (index, source) in self.sources.iter().enumerate() {
            if let Some(pipe) = source.pipe.as_ref().filter(|_| self.credit > 0) {
                poll.add(pipe.as_fd(), PollFlags::IN, token(Ready::Output(index)));
            }
        }
        if let Some(pipe) = self.input.as_ref().filter(|_| !self.pending.is_empty()) {
            poll.add(pipe.as_fd(), PollFlags::OUT, token(Ready::Input));
        }
    }

    /// Every ready pipe gets its turn even if credit runs out meanwhile, so that no rank's flood silences another.
    pub fn handle(&mut self, ready: Ready, control: &mut ControlChannel) {
        match ready {
            Ready::Output(index) => drop(self.forward(index, control)),
            Ready::Input => self.feed(control),
        }
    }

    /// Sends all that the chosen ranks have written so far, with or without credit.
    pub fn drain(&mut self, chosen: impl Fn(u32) -> bool, control: &mut ControlChannel) {
        for index in 0..self.sources.len() {
            let mut left = if chosen(self.sources[index].rank) { LARGEST_PIPE } else { 0 };
            while left > 0 {
                left = match self.forward(index, control) {
                    0 => 0,
                    len => left.saturating_sub(len),
                };
            }
        }
    }

    fn forward(&mut self, index: usize, control: &mut ControlChannel) -> usize {
        let Source { rank, stream, pipe } = &mut self.sources[index];
        let mut bytes = Vec::with_capacity(CHUNK);
        let len = match pipe.as_ref().map(|pipe| rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut bytes))) {
            None | Some(Err(Errno::AGAIN)) => return 0,
            // A terminal reports its end as an error.
            Some(read) => read.unwrap_or(0),
        };
        pipe.take_if(|_| len == 0);
        self.credit -= len as isize;
        control.send(&ToLauncher::Output { rank: *rank, stream: *stream, bytes });
        len
    }

    fn feed(&mut self, control: &mut ControlChannel) {
        let (Some(pipe), Some(bytes)) = (&self.input, self.pending.front_mut()) else { return };
        match rustix::io::write(pipe, bytes) {
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => self.input = None,
            Ok(len) if len < bytes.len() => drop(bytes.drain(..len)),
            Ok(_) => {
                self.pending.pop_front();
                control.send(&ToLauncher::InputTaken);
            }
        }
    }
}
