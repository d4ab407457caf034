//! Turns a datatype into as few nodes as it can: runs that touch are joined, nested vectors that continue each other
//! become one, and a list with a regular pattern becomes a vector.
//!
//! A piece's displacement is that of its first packed byte, so every displacement in a node is a distance between two
//! bytes of the type, which fits in 64 bits. Sums on the way there may wrap.

use std::collections::HashMap;
use std::sync::Arc;

use super::nodes::{HEADER_WORDS, LIST, PLAIN, VECTOR, Vector};
use crate::typemap::{Derived, Repr};
use crate::{Datatype, Named};

/// A vector that is not written yet, because what surrounds it may still absorb it.
#[derive(Clone, Copy)]
struct Piece {
    first: i64,
    shape: Vector,
}

impl Piece {
    fn single(first: i64, size: u64, child: usize) -> Piece {
        Piece { first, shape: Vector { count: 1, stride: 0, item: size, child } }
    }

    fn size(&self) -> u64 {
        self.shape.count * self.shape.item
    }

    fn is_run(&self) -> bool {
        self.shape.count == 1 && self.shape.child == PLAIN
    }
}

#[derive(Default)]
struct Compiler {
    words: Vec<u64>,
    /// Shared datatypes are compiled once; otherwise nesting could take exponential time.
    compiled: HashMap<*const Derived, Piece>,
    written: HashMap<Vector, usize>,
    pairs: HashMap<Named, Piece>,
}

pub fn compile(datatype: &Datatype) -> Vec<u64> {
    let mut compiler = Compiler { words: vec![0; HEADER_WORDS], ..Compiler::default() };
    let piece = compiler.datatype(datatype);
    let header = [datatype.size(), datatype.extent() as u64, piece.first as u64, compiler.link(piece.shape) as u64];
    compiler.words[..HEADER_WORDS].copy_from_slice(&header);
    compiler.words
}

impl Compiler {
    fn datatype(&mut self, datatype: &Datatype) -> Piece {
        if let Some(first) = datatype.dense(1) {
            return Piece::single(first, datatype.size(), PLAIN);
        }
        let derived = match &datatype.0 {
            Repr::Named(named) => return self.padded_pair(*named),
            Repr::Derived(derived) => derived,
        };
        if let Some(&piece) = self.compiled.get(&Arc::as_ptr(derived)) {
            return piece;
        }
        let mut pieces: Vec<Piece> = Vec::new();
        for block in derived.blocks().filter(|block| block.elements() > 0 && block.of.size() > 0) {
            let element = self.datatype(block.of);
            let group = self.repeat(element, block.length, block.of.extent());
            let mut piece = self.repeat(group, block.repeats, block.stride as i64);
            piece.first = piece.first.wrapping_add(block.displacement as i64);
            match pieces.last_mut() {
                Some(last) if last.is_run() && piece.is_run() && last.first + last.size() as i64 == piece.first => {
                    last.shape.item += piece.size();
                }
                _ => pieces.push(piece),
            }
        }
        let piece = self.sequence(&pieces);
        self.compiled.insert(Arc::as_ptr(derived), piece);
        piece
    }

    fn padded_pair(&mut self, named: Named) -> Piece {
        if let Some(&piece) = self.pairs.get(&named) {
            return piece;
        }
        let (value, index) = named.pair().expect("only a pair has a gap");
        let index = Piece::single(named.alignment() as i64, index.size(), PLAIN);
        let piece = self.sequence(&[Piece::single(0, value.size(), PLAIN), index]);
        self.pairs.insert(named, piece);
        piece
    }

    fn repeat(&mut self, piece: Piece, count: u64, stride: i64) -> Piece {
        let shape = if count == 1 {
            piece.shape
        } else if piece.is_run() && stride == piece.size() as i64 {
            Vector { item: piece.size() * count, ..piece.shape }
        } else if piece.shape.count > 1 && piece.shape.reach() == Some(stride) {
            Vector { count: piece.shape.count * count, ..piece.shape }
        } else {
            Vector { count, stride, item: piece.size(), child: self.link(piece.shape) }
        };
        Piece { shape, ..piece }
    }

    /// `pieces` is not empty.
    fn sequence(&mut self, pieces: &[Piece]) -> Piece {
        let head = pieces[0];
        let stride = pieces.get(1).map_or(0, |second| second.first - head.first);
        if pieces.windows(2).all(|pair| pair[1].shape == head.shape && pair[1].first - pair[0].first == stride) {
            return self.repeat(head, pieces.len() as u64, stride);
        }
        let links: Vec<usize> = pieces.iter().map(|piece| self.link(piece.shape)).collect();
        let list = self.words.len();
        self.words.extend([LIST, pieces.len() as u64]);
        let mut size = 0;
        for (piece, link) in pieces.iter().zip(links) {
            self.words.extend([size, (piece.first - head.first) as u64, link as u64]);
            size += piece.size();
        }
        self.words.push(size);
        Piece::single(head.first, size, list)
    }

    fn link(&mut self, shape: Vector) -> usize {
        if shape.count == 1 {
            return shape.child;
        }
        *self.written.entry(shape).or_insert_with(|| {
            self.words.extend([VECTOR, shape.count, shape.stride as u64, shape.item, shape.child as u64]);
            self.words.len() - Vector::WORDS
        })
    }
}
