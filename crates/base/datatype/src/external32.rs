//! `external32`: big-endian, IEEE, and the standard's size for each predefined datatype.
//!
//! Conversion is between the packed form and `external32`, so it is the same for host and device buffers.

use crate::wide_float::{LongDouble, Quad};
use crate::{Basic, Datatype, ErrorKind, Named, Result};

const _: () = assert!(cfg!(target_endian = "little"));

impl Named {
    pub const fn external32_size(self) -> u64 {
        match self {
            Named::Long | Named::UnsignedLong => 4,
            Named::Wchar => 2,
            Named::LongInt => 8,
            _ => self.size(),
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Encode,
    Decode,
}

impl Datatype {
    /// Converts `count` packed elements. A `long` or `wchar_t` too large for its narrower form is an error.
    ///
    /// # Panics
    /// If `packed` is shorter than `count * size()` or `external` than `count * external32_size()`.
    pub fn to_external32(&self, count: u64, packed: &[u8], external: &mut [u8]) -> Result<()> {
        self.convert(count, Direction::Encode, packed, external)
    }

    /// The inverse of [`to_external32`](Self::to_external32), with the same lengths.
    pub fn from_external32(&self, count: u64, external: &[u8], packed: &mut [u8]) -> Result<()> {
        self.convert(count, Direction::Decode, external, packed)
    }

    fn convert(&self, count: u64, direction: Direction, input: &[u8], output: &mut [u8]) -> Result<()> {
        let mut stream = Stream { direction, input, output };
        self.try_for_each_run(count, &mut |named, count| match named.pair() {
            Some((value, index)) => (0..count).try_for_each(|_| stream.run(value, 1).and(stream.run(index, 1))),
            None => stream.run(named, count as usize),
        })
    }
}

struct Stream<'a> {
    direction: Direction,
    input: &'a [u8],
    output: &'a mut [u8],
}

impl Stream<'_> {
    fn run(&mut self, named: Named, count: usize) -> Result<()> {
        let component = named.basic().component();
        let parts = (named.size() / component.size()) as usize;
        let (native, external) = (component.size() as usize, named.external32_size() as usize / parts);
        let (from, to) = match self.direction {
            Direction::Encode => (native, external),
            Direction::Decode => (external, native),
        };
        let input = self.input.split_off(..count * parts * from).expect("the input holds `count` elements");
        let output = self.output.split_off_mut(..count * parts * to).expect("the output holds `count` elements");
        if native != external {
            let mut numbers = input.chunks_exact(from).zip(output.chunks_exact_mut(to));
            return numbers.try_for_each(|(input, output)| resize(named, self.direction, input, output));
        }
        match (native, self.direction) {
            (_, Direction::Encode) if component == Basic::LongDouble => {
                map(input, output, |bytes| reversed(LongDouble(bytes).to_quad().0));
            }
            (_, Direction::Decode) if component == Basic::LongDouble => {
                map(input, output, |bytes| Quad(reversed(bytes)).to_long_double().0);
            }
            (2, _) => map(input, output, reversed::<2>),
            (4, _) => map(input, output, reversed::<4>),
            (8, _) => map(input, output, reversed::<8>),
            (16, _) => map(input, output, reversed::<16>),
            _ => output.copy_from_slice(input),
        }
        Ok(())
    }
}

fn reversed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    bytes.reverse();
    bytes
}

fn map<const N: usize>(input: &[u8], output: &mut [u8], convert: impl Fn([u8; N]) -> [u8; N]) {
    for (input, output) in input.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
        *output = convert(*input);
    }
}

/// Converts one integer that is narrower in `external32` than here.
fn resize(named: Named, direction: Direction, input: &[u8], output: &mut [u8]) -> Result<()> {
    let value_of = |big_endian: &mut dyn Iterator<Item = &u8>| {
        let top = *big_endian.next().expect("an integer has bytes");
        let top = if named == Named::Long { top as i8 as i128 } else { top as i128 };
        big_endian.fold(top, |value, &byte| value << 8 | byte as i128)
    };
    match direction {
        Direction::Decode => output.copy_from_slice(&value_of(&mut input.iter()).to_le_bytes()[..output.len()]),
        Direction::Encode => {
            let value = value_of(&mut input.iter().rev());
            output.copy_from_slice(&value.to_be_bytes()[16 - output.len()..]);
            if value_of(&mut output.iter()) != value {
                return Err(ErrorKind::Conversion.because(format!(
                    "{value} does not fit the {} bytes of {} in external32: use a fixed-size type such as MPI_INT64_T",
                    output.len(),
                    named.name()
                )));
            }
        }
    }
    Ok(())
}
