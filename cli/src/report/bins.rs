//! Cuts a run into a fixed number of spans, which bounds the size of the page.

use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Bins {
    pub length: Duration,
    pub count: usize,
}

impl Bins {
    /// In bins from the start.
    fn position(self, at: Duration) -> f64 {
        at.min(self.length).div_duration_f64(self.length) * self.count as f64
    }

    pub fn index(self, at: Duration) -> usize {
        (self.position(at) as usize).min(self.count - 1)
    }

    /// Adds to each bin the share of it that `span` covers. Their sum is then a mean number of things at once.
    pub fn cover(self, values: &mut [f64], span: Range<Duration>) {
        let (from, until) = (self.position(span.start), self.position(span.end));
        for (bin, value) in values.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize) {
            *value += (until.min(bin as f64 + 1.0) - from.max(bin as f64)).max(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_counts_in_each_bin_by_its_share_of_it() {
        let (seconds, mut values) = (Duration::from_secs, [0.0; 4]);
        let bins = Bins { length: seconds(16), count: 4 };
        for (from, until) in [(1, 10), (5, 6), (15, 99), (20, 30)] {
            bins.cover(&mut values, seconds(from)..seconds(until));
        }
        assert_eq!(values, [0.75, 1.25, 0.5, 0.25]);
        assert_eq!([0, 4, 16, 99].map(|at| bins.index(seconds(at))), [0, 1, 3, 3]);
    }
}
