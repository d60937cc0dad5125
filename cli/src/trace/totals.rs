//! Rows that stand for many requests, as in a provider's usage export.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::row::Row;

/// What a row of totals says beyond its tokens for each request, which are rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Total {
    pub requests: u32,
    /// From the row's time on, in which they came.
    pub period: Duration,
    /// What the rounding left of the input and of the output. So many requests get one token more.
    pub spare_input: u32,
    pub spare_output: u32,
}

/// One row for each request, in order of arrival.
///
/// They come at random times in their period, since even gaps would hide the queues that chance makes.
pub fn spread(rows: impl Iterator<Item = (Row, Option<Total>)>) -> Vec<Row> {
    let (mut random, mut all) = (StdRng::seed_from_u64(0), Vec::new());
    for (row, total) in rows {
        let Some(total) = total else {
            all.push(row);
            continue;
        };
        all.extend((0..total.requests).map(|number| Row {
            at: row.at + total.period.mul_f64(random.random()),
            input_tokens: row.input_tokens + u32::from(number < total.spare_input),
            output_tokens: row.output_tokens + u32::from(number < total.spare_output),
            ..row.clone()
        }));
    }
    all.sort_by_key(|row| row.at);
    all
}
