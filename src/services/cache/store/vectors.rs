//! The meanings of stored questions, filed under their context: all of a request, with only the keywords of its
//! question.

use serde::{Deserialize, Serialize};
use weirgate_core::host::SharedCell;
use weirgate_core::sorted;

use super::cells::Store;
use super::entry::CachedReply;
use crate::key::CacheKey;
use crate::keywords::Capitals;

const PAGES: u64 = 256;
/// A look-up copies and compares one page. This is about 1,200 vectors of 384 numbers, or 330 of 1,536.
const PAGE_BYTES: usize = 512 * 1024;
const ROW_BYTES: usize = 67;
const MAX_DIMENSIONS: usize = 8192;
/// How many of the nearest are fetched, in case some have expired.
const CANDIDATES: usize = 4;

/// An embedding with a signed byte for each number, which moves a cosine by less than 0.002.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vector {
    #[serde(with = "serde_bytes")]
    steps: Vec<u8>,
    /// Its product with itself.
    square: u32,
}

impl Vector {
    /// `None` for one that has no direction, or is too long.
    pub fn of(numbers: &[f32]) -> Option<Vector> {
        let largest = numbers.iter().fold(0.0, |largest, number| number.abs().max(largest));
        let steps: Vec<_> = numbers.iter().map(|number| ((number / largest * 127.0).round() as i8) as u8).collect();
        let square = (steps.len() <= MAX_DIMENSIONS).then(|| product(&steps, &steps).unsigned_abs())?;
        (square > 0).then_some(Vector { steps, square })
    }

    pub(super) fn bytes(&self) -> usize {
        self.steps.len() + ROW_BYTES
    }

    fn cosine(&self, other: &Vector) -> Option<f64> {
        let lengths = (f64::from(self.square) * f64::from(other.square)).sqrt();
        (self.steps.len() == other.steps.len()).then(|| f64::from(product(&self.steps, &other.steps)) / lengths)
    }
}

fn product(left: &[u8], right: &[u8]) -> i32 {
    left.iter().zip(right).map(|(left, right)| i32::from(*left as i8) * i32::from(*right as i8)).sum()
}

/// What a question is filed and found by.
#[derive(Clone, Copy)]
pub struct Meaning<'a> {
    pub context: CacheKey,
    pub capitals: Capitals,
    pub vector: &'a Vector,
}

#[derive(Serialize, Deserialize)]
struct Row {
    context: CacheKey,
    capitals: Capitals,
    /// The start of its entry's key.
    key: u64,
    number: u64,
    vector: Vector,
}

impl Store<'_> {
    /// From the newest row to the oldest.
    fn vector_page(&self, context: CacheKey) -> SharedCell {
        self.cell(format_args!("vectors/{}", context.start() % PAGES))
    }

    /// The entries in this context that are at least so similar, from the nearest on. They may have expired.
    pub fn nearest(&self, meaning: Meaning, least: f64) -> impl Iterator<Item = (CachedReply, f64)> {
        let Meaning { context, capitals, vector } = meaning;
        let rows = self.vector_page(context).read::<Vec<Row>>().0.into_iter();
        let rows = rows.filter(|row| row.context == context && row.capitals.agree_with(capitals));
        let scored = rows.filter_map(|row| Some((row.vector.cosine(vector)?, row.key, row.number)));
        let mut near: Vec<_> = scored.filter(|(cosine, ..)| *cosine >= least).collect();
        sorted::sort_by(&mut near, |left, right| right.0.total_cmp(&left.0));
        near.into_iter().take(CANDIDATES).filter_map(|(cosine, key, number)| {
            Some((self.entry(number).filter(|entry| entry.key.start() == key)?, cosine))
        })
    }

    pub(super) fn file_vector(&self, Meaning { context, capitals, vector }: Meaning, key: CacheKey, number: u64) {
        let oldest = self.oldest();
        self.vector_page(context).edit(|rows: &mut Vec<Row>| {
            rows.retain(|row| row.key != key.start());
            rows.insert(0, Row { context, capitals, key: key.start(), number, vector: vector.clone() });
            let mut bytes = 0;
            rows.retain(|row| {
                bytes += row.vector.bytes();
                row.number >= oldest && bytes <= PAGE_BYTES
            });
            true
        });
    }

    /// Those of the entries up to `number`.
    pub(super) fn drop_vectors(&self, context: CacheKey, number: u64) {
        self.vector_page(context)
            .edit(|rows: &mut Vec<Row>| rows.extract_if(.., |row| row.number <= number).count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_a_cosine_to_within_two_thousandths() {
        let mut random = fastrand::Rng::with_seed(1);
        let dot = |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(a, b)| f64::from(a * b)).sum::<f64>();
        for dimensions in [384, 1536, MAX_DIMENSIONS].repeat(30) {
            let mut normal = || (0..6).map(|_| random.f32() - 0.5).sum::<f32>();
            let left: Vec<_> = (0..dimensions).map(|_| normal()).collect();
            let right: Vec<_> = left.iter().map(|number| 30.0 * number + 10.0 * normal()).collect();
            let exact = dot(&left, &right) / (dot(&left, &left) * dot(&right, &right)).sqrt();
            let (left, right) = (Vector::of(&left).unwrap(), Vector::of(&right).unwrap());
            assert!((left.cosine(&right).unwrap() - exact).abs() < 0.002);
            assert_eq!(left.cosine(&left), Some(1.0));
        }
    }

    #[test]
    fn a_vector_with_no_direction_or_too_many_numbers_is_none() {
        for numbers in [&[][..], &[0.0, 0.0], &[f32::NAN], &[f32::INFINITY, 1.0], &[1.0; MAX_DIMENSIONS + 1]] {
            assert!(Vector::of(numbers).is_none());
        }
    }
}
