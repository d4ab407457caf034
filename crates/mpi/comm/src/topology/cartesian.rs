//! Grids of processes, in row-major order.

use rankwire_engine::{Error, ErrorClass, Rank, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    pub(crate) dims: Vec<u32>,
    pub(crate) periods: Vec<bool>,
}

impl Cartesian {
    /// With no dimensions, a grid has one process.
    pub fn new(dims: &[u32], periods: &[bool]) -> Result<Self> {
        let refuse = |problem: String| Err(Error::new(ErrorClass::Dims, problem));
        if dims.len() != periods.len() {
            return refuse(format!("there are {} dimensions but {} periods", dims.len(), periods.len()));
        }
        if dims.iter().try_fold(1u32, |size, &dim| size.checked_mul(dim)).is_none() {
            return refuse(format!("a grid of {dims:?} has more processes than any communicator"));
        }
        Ok(Self { dims: dims.into(), periods: periods.into() })
    }

    pub fn dims(&self) -> &[u32] {
        &self.dims
    }

    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    pub fn size(&self) -> u32 {
        self.dims.iter().product()
    }

    /// `rank` must be below `size`.
    pub fn coords(&self, Rank(mut rank): Rank) -> Vec<u32> {
        let mut coords = self.dims.clone();
        for coord in coords.iter_mut().rev() {
            (*coord, rank) = (rank % *coord, rank / *coord);
        }
        coords
    }

    /// Where `coord` falls along a dimension, unless it is off the edge.
    fn wrap(&self, dimension: usize, coord: i64) -> Option<u32> {
        let wrapped = coord.rem_euclid(self.dims[dimension].into());
        (self.periods[dimension] || wrapped == coord).then_some(wrapped as u32)
    }

    pub fn rank_at(&self, coords: &[i32]) -> Result<Rank> {
        let outside = || {
            let problem = format!("{coords:?} is outside the grid of {:?} with periods {:?}", self.dims, self.periods);
            Error::new(ErrorClass::Arg, problem)
        };
        let along = |rank: u32, (dimension, &coord): (usize, &i32)| {
            Some(rank * self.dims[dimension] + self.wrap(dimension, coord.into())?)
        };
        let rank = (coords.len() == self.dims.len()).then(|| coords.iter().enumerate().try_fold(0, along));
        rank.flatten().map(Rank).ok_or_else(outside)
    }

    /// The ranks that are `steps` before and after `rank` along a dimension.
    pub fn shift(&self, rank: Rank, dimension: usize, steps: i32) -> Result<[Option<Rank>; 2]> {
        let Some(&dim) = self.dims.get(dimension) else {
            let problem = format!("the direction is {dimension}, but the grid has {} dimensions", self.dims.len());
            return Err(Error::new(ErrorClass::Dims, problem));
        };
        let stride: u32 = self.dims[dimension + 1..].iter().product();
        let (own, steps) = (rank.0 / stride % dim, i64::from(steps));
        let at = |steps| {
            self.wrap(dimension, i64::from(own) + steps).map(|coord| Rank(rank.0 - own * stride + coord * stride))
        };
        Ok([at(-steps), at(steps)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shifts_agree_with_coordinates() {
        let grid = Cartesian::new(&[3, 1, 4], &[true, true, false]).unwrap();
        for rank in (0..grid.size()).map(Rank) {
            for (dimension, steps) in [(0, 1), (0, -7), (1, 1), (2, 0), (2, 2), (2, -5)] {
                let moved = |steps| {
                    let mut coords: Vec<_> = grid.coords(rank).into_iter().map(|coord| coord as i32).collect();
                    coords[dimension] += steps;
                    grid.rank_at(&coords).ok()
                };
                assert_eq!(grid.shift(rank, dimension, steps).unwrap(), [moved(-steps), moved(steps)]);
            }
        }
        assert_eq!(grid.coords(Rank(6)), [1, 0, 2]);
    }
}
