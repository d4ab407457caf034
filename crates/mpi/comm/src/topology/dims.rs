//! Choosing the dimensions of a grid.

use rankwire_engine::{Error, ErrorClass, Result};
use std::cmp::Reverse;

/// Fills the zeros in `dims`, largest first and as near each other as can be, so that the product is `size`. With no
/// zeros, it need only divide `size`.
pub fn balanced_dims(size: u32, dims: &mut [u32]) -> Result<()> {
    let fixed = dims.iter().filter(|&&dim| dim != 0).fold(1u32, |product, &dim| product.saturating_mul(dim));
    let free = dims.iter().filter(|&&dim| dim == 0).count();
    if size == 0 || !size.is_multiple_of(fixed) {
        let problem = format!("{size} processes do not fill a grid of {dims:?}, in which 0 stands for any length");
        return Err(Error::new(ErrorClass::Dims, problem));
    }
    let rest = size / fixed;
    let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    // No `u32` has more than 32 factors above 1.
    let mut search = Search { divisors, slots: free.min(32), chosen: Vec::new(), best: Vec::new() };
    search.extend(rest);
    let mut lengths = search.best.into_iter();
    dims.iter_mut().filter(|dim| **dim == 0).for_each(|dim| *dim = lengths.next().unwrap_or(1));
    Ok(())
}

/// Tries factors that never rise, and keeps the set with the least spread. Of several, it keeps the one whose
/// smallest factors are largest, as MPICH does.
struct Search {
    divisors: Vec<u32>,
    slots: usize,
    chosen: Vec<u32>,
    best: Vec<u32>,
}

impl Search {
    fn extend(&mut self, rest: u32) {
        let left = (self.slots - self.chosen.len()) as u32;
        if left == 0 {
            let spread = |set: &[u32]| set.first().zip(set.last()).map(|(most, least)| most - least);
            let is_tied = spread(&self.chosen) == spread(&self.best);
            if !is_tied || self.chosen.iter().rev().gt(self.best.iter().rev()) {
                self.best.clone_from(&self.chosen);
            }
            return;
        }
        let ceiling = self.chosen.last().copied().unwrap_or(rest);
        for index in 0..self.divisors.partition_point(|&divisor| divisor <= ceiling) {
            let factor = self.divisors[index];
            // No way on from here ends in a larger factor than this.
            let smallest = if left == 1 { factor } else { factor.min(rest / factor) };
            let spread = self.chosen.first().unwrap_or(&factor) - smallest;
            let may_win = self
                .best
                .first()
                .zip(self.best.last())
                .is_none_or(|(most, &least)| (spread, Reverse(smallest)) <= (most - least, Reverse(least)));
            if may_win && rest.is_multiple_of(factor) && factor.saturating_pow(left) >= rest {
                self.chosen.push(factor);
                self.extend(rest / factor);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled<const N: usize>(size: u32, mut dims: [u32; N]) -> Option<[u32; N]> {
        balanced_dims(size, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn fixed_dimensions_stay_and_impossible_ones_are_refused() {
        assert_eq!(filled(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(filled(8, [2, 2]), Some([2, 2]));
        assert_eq!(filled(1, []), Some([]));
        assert_eq!([filled(7, [0, 3]), filled(6, [2, 2]), filled(0, [0, 0])], [None; 3]);
    }

    #[test]
    fn three_dimensions_have_the_least_spread() {
        assert_eq!(filled(5040, [0; 3]), Some([21, 16, 15]));
        for size in 1..400u32 {
            let triples = (1..=size).flat_map(|a| (1..=a.min(size / a)).map(move |b| [a, b, size / a / b]));
            let best =
                triples.filter(|&[a, b, c]| a * b * c == size && c <= b).min_by_key(|&[a, _, c]| (a - c, Reverse(c)));
            assert_eq!(filled(size, [0; 3]), best);
        }
    }

    #[test]
    fn of_equal_spreads_the_one_with_larger_small_factors_wins() {
        // Not 14, 12, 12, 7, 7, and not 17, 4, 1, 1.
        assert_eq!(filled(98784, [0; 5]), Some([14, 14, 9, 8, 7]));
        assert_eq!(filled(68, [0; 4]), Some([17, 2, 2, 1]));
    }

    #[test]
    fn the_most_divisible_size_is_filled_in_any_number_of_dimensions() {
        for count in [2, 5, 9, 16, 100] {
            let mut dims = vec![0; count];
            balanced_dims(2_095_133_040, &mut dims).unwrap();
            assert!(dims.iter().product::<u32>() == 2_095_133_040 && dims.is_sorted_by(|a, b| a >= b));
        }
    }
}
