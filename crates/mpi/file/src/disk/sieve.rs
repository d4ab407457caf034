//! Moving many small pieces of a file in few system calls, by reading across the holes between them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A hole up to this size costs less to copy than a system call costs.
const MAX_HOLE: u64 = 16 << 10;
/// A batch stays in the processor's cache.
const MAX_SPAN: u64 = 1 << 20;
const MAX_PIECES: usize = 1 << 15;

/// `len` bytes at `offset` in the file and at `memory` in a slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub offset: u64,
    pub memory: usize,
    pub len: usize,
}

impl Piece {
    fn end(&self) -> u64 {
        self.offset + self.len as u64
    }
}

/// Calls `serve` on each run of close, ascending pieces, until it gives something.
fn batches<T>(
    pieces: impl Iterator<Item = Piece>,
    mut serve: impl FnMut(&[Piece]) -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let (mut pieces, mut batch) = (pieces.peekable(), Vec::new());
    while let Some(first) = pieces.next() {
        let mut end = first.end();
        batch.clear();
        batch.push(first);
        let is_close = |next: &Piece, end: u64| {
            (end..=end + MAX_HOLE).contains(&next.offset) && next.end() - first.offset <= MAX_SPAN
        };
        while let Some(next) = pieces.next_if(|next| batch.len() < MAX_PIECES && is_close(next, end)) {
            end = next.end();
            batch.push(next);
        }
        if let Some(result) = serve(&batch)? {
            return Ok(Some(result));
        }
    }
    Ok(None)
}

/// Fills as much of `out` as the file has.
fn read_up_to(file: &File, offset: u64, out: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    while done < out.len() {
        match file.read_at(&mut out[done..], offset + done as u64) {
            Ok(0) => break,
            Ok(more) => done += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}

/// Reads a batch and its holes into `span`, with zeros past the end of the file. Returns the bytes that the file had.
fn read_span(file: &File, batch: &[Piece], span: &mut Vec<u8>) -> io::Result<usize> {
    span.resize((batch[batch.len() - 1].end() - batch[0].offset) as usize, 0);
    let found = read_up_to(file, batch[0].offset, span)?;
    span[found..].fill(0);
    Ok(found)
}

/// Stops at the end of the file. Returns the place in `out` where it stopped, or else `out.len()`.
pub fn read(file: &File, pieces: impl Iterator<Item = Piece>, out: &mut [u8]) -> io::Result<usize> {
    let mut span = Vec::new();
    let stop = batches(pieces, |batch| {
        if let [only] = batch {
            let found = read_up_to(file, only.offset, &mut out[only.memory..][..only.len])?;
            return Ok((found < only.len).then_some(only.memory + found));
        }
        let in_file = read_span(file, batch, &mut span)?;
        Ok(batch.iter().find_map(|piece| {
            let at = (piece.offset - batch[0].offset) as usize;
            let found = piece.len.min(in_file.saturating_sub(at));
            out[piece.memory..][..found].copy_from_slice(&span[at..][..found]);
            (found < piece.len).then_some(piece.memory + found)
        }))
    })?;
    Ok(stop.unwrap_or(out.len()))
}

pub fn write_each(file: &File, mut pieces: impl Iterator<Item = Piece>, data: &[u8]) -> io::Result<()> {
    pieces.try_for_each(|piece| file.write_all_at(&data[piece.memory..][..piece.len], piece.offset))
}

/// Writes the holes back as it found them, so nobody else may write there meanwhile.
pub fn write_across_holes(file: &File, pieces: impl Iterator<Item = Piece>, data: &[u8]) -> io::Result<()> {
    let mut span = Vec::new();
    let outcome = batches::<()>(pieces, |batch| {
        if batch.len() <= 2 {
            return write_each(file, batch.iter().copied(), data).map(|()| None);
        }
        read_span(file, batch, &mut span)?;
        for piece in batch {
            let at = (piece.offset - batch[0].offset) as usize;
            span[at..][..piece.len].copy_from_slice(&data[piece.memory..][..piece.len]);
        }
        file.write_all_at(&span, batch[0].offset).map(|()| None)
    });
    outcome.map(drop)
}
