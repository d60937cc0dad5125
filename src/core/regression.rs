//! A least-squares fit that forgets.

use serde::{Deserialize, Serialize};

pub const TERMS: usize = 4;
/// About how many samples it remembers.
const MEMORY: f64 = 256.0;
/// Keeps the equations solvable while a term has never varied.
const RIDGE: f64 = 1e-6;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Regression {
    products: [[f64; TERMS]; TERMS],
    with_results: [f64; TERMS],
    squares: f64,
    samples: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Coefficient {
    pub value: f64,
    /// Its standard error.
    pub error: f64,
}

impl Regression {
    pub fn add(&mut self, terms: [f64; TERMS], result: f64) {
        let update = |sum: &mut f64, added: f64| *sum += added - *sum / MEMORY;
        for ((row, with_result), term) in self.products.iter_mut().zip(&mut self.with_results).zip(terms) {
            row.iter_mut().zip(terms).for_each(|(sum, other)| update(sum, term * other));
            update(with_result, term * result);
        }
        update(&mut self.squares, result * result);
        update(&mut self.samples, 1.0);
    }

    /// `None` with fewer than twice as many samples as terms.
    pub fn solve(&self) -> Option<[Coefficient; TERMS]> {
        let spare = Some(self.samples - TERMS as f64).filter(|spare| *spare > TERMS as f64 - 0.5)?;
        let inverse = invert(self.products);
        let dot = |row: &[f64; TERMS]| row.iter().zip(self.with_results).map(|(one, other)| one * other).sum::<f64>();
        let values = inverse.each_ref().map(dot);
        let variance = (self.squares - dot(&values)).max(0.0) / spare;
        Some(std::array::from_fn(|at| Coefficient { value: values[at], error: (variance * inverse[at][at]).sqrt() }))
    }
}

/// By Gauss and Jordan, in place. The matrix is positive definite, so no rows need be swapped.
fn invert(mut matrix: [[f64; TERMS]; TERMS]) -> [[f64; TERMS]; TERMS] {
    (0..TERMS).for_each(|at| matrix[at][at] += RIDGE);
    for at in 0..TERMS {
        let pivot = std::mem::replace(&mut matrix[at][at], 1.0);
        let scaled = matrix[at].map(|value| value / pivot);
        for row in &mut matrix {
            let factor = std::mem::take(&mut row[at]);
            row.iter_mut().zip(scaled).for_each(|(value, own)| *value -= factor * own);
        }
        matrix[at] = scaled;
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_each_term_within_its_error() {
        let (mut fit, mut random) = (Regression::default(), fastrand::Rng::with_seed(1));
        for samples in 0..200 {
            assert_eq!(fit.solve().is_some(), samples >= 8);
            let (one, other) = (10.0 * random.f64(), 10.0 * random.f64());
            fit.add([1.0, one, other, 0.0], 2.0 + 0.5 * one + random.f64() - 0.5);
        }
        for (found, real) in fit.solve().unwrap().into_iter().zip([2.0, 0.5, 0.0]) {
            assert!((found.value - real).abs() < 3.0 * found.error && found.error < 0.1, "{found:?}");
        }
    }
}
