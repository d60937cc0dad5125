//! One run over time, from what its callers and providers saw.

use std::time::Duration;

use super::bins::Bins;
use super::series::Legend;
use crate::evaluation::Case;
use crate::traffic::{Attempt, Ending, Record};

/// For sums and means.
pub const FINE_BINS: usize = 120;
/// For shares and percentiles, which need several calls in each.
pub const COARSE_BINS: usize = 40;

pub const NORMAL: &str = "normal";

/// For each series, a value for each bin.
pub type Grid<T = f64> = Vec<Vec<T>>;

pub struct Measures<'a> {
    /// Each with its series.
    cases: Vec<(usize, Case<'a>)>,
    series: usize,
    fine: Bins,
    coarse: Bins,
}

impl<'a> Measures<'a> {
    pub fn new(record: &'a Record, legend: &Legend, length: Duration) -> Self {
        let mut attempts = record.attempts_by_call();
        let [fine, coarse] = [FINE_BINS, COARSE_BINS].map(|count| Bins { length, count });
        let cases = record.calls.iter().map(|(call, seen)| {
            (legend.place(call), Case { call, seen, attempts: attempts.remove(&call.id).unwrap_or_default() })
        });
        Self { cases: cases.collect(), series: legend.series.len(), fine, coarse }
    }

    fn grid<T: Clone + Default>(&self, bins: Bins) -> Grid<T> {
        vec![vec![T::default(); bins.count]; self.series]
    }

    /// The mean number of requests at one provider.
    pub fn slots(&self, pool: usize) -> Grid {
        let mut grid = self.grid(self.fine);
        for (series, Case { attempts, .. }) in &self.cases {
            for attempt in attempts.iter().filter(|attempt| attempt.pool == pool) {
                self.fine.cover(&mut grid[*series], attempt.from..attempt.until.unwrap_or(Duration::MAX));
            }
        }
        grid
    }

    /// The mean number of requests that the gateway has, and no provider does.
    pub fn waiting(&self) -> Grid {
        let mut grid = self.grid(self.fine);
        for (series, Case { seen, attempts, .. }) in &self.cases {
            for tried in &seen.tries {
                let mut since = tried.sent;
                for attempt in attempts.iter().filter(|attempt| (tried.sent..tried.ended).contains(&attempt.from)) {
                    self.fine.cover(&mut grid[*series], since..attempt.from);
                    since = attempt.until.unwrap_or(Duration::MAX);
                }
                self.fine.cover(&mut grid[*series], since..tried.ended);
            }
        }
        grid
    }

    /// The share of each bin's calls that got a useful answer.
    pub fn useful(&self) -> Grid<Option<f64>> {
        let mut counts: Grid<(f64, f64)> = self.grid(self.coarse);
        for (series, case) in &self.cases {
            let (useful, all) = &mut counts[*series][self.coarse.index(case.call.at)];
            *useful += f64::from(u8::from(case.is_useful()));
            *all += 1.0;
        }
        each_bin(counts, |(useful, all)| (all > 0.0).then(|| useful / all))
    }

    /// The 90th percentile of the seconds until a first output, or until the caller gave up on one.
    pub fn first_output(&self) -> Grid<Option<f64>> {
        let mut waits: Grid<Vec<Duration>> = self.grid(self.coarse);
        for (series, Case { call, seen, .. }) in &self.cases {
            let in_vain = matches!(seen.ending(), Ending::HungUp | Ending::Unfinished);
            let wait = seen.first_output().or(in_vain.then(|| seen.last().ended.saturating_sub(seen.started())));
            waits[*series][self.coarse.index(call.at)].extend(wait);
        }
        each_bin(waits, |mut waits| {
            let place = waits.len().checked_sub(1)? * 9 / 10;
            Some(waits.select_nth_unstable(place).1.as_secs_f64())
        })
    }

    /// The running total of `amount` over the attempts that have ended, from zero at the start.
    pub fn spent(&self, amount: fn(&Attempt) -> f64) -> Grid {
        let mut grid: Grid = self.grid(Bins { count: FINE_BINS + 1, ..self.fine });
        for (series, Case { attempts, .. }) in &self.cases {
            for attempt in attempts {
                let ended = attempt.until.filter(|until| *until <= self.fine.length);
                ended.into_iter().for_each(|at| grid[*series][self.fine.index(at) + 1] += amount(attempt));
            }
        }
        grid.iter_mut().for_each(|bins| (1..bins.len()).for_each(|bin| bins[bin] += bins[bin - 1]));
        grid
    }

    /// The stage that most replies about a pool named. A bin with no reply keeps the one before.
    pub fn stages(&self, pool: usize) -> Vec<&'a str> {
        let mut named = vec![Vec::new(); FINE_BINS];
        for (_, Case { call, seen, attempts }) in &self.cases {
            let last = attempts.last().map(|attempt| attempt.pool).filter(|_| call.caller.pools.len() > 1);
            if last.or(call.caller.pools.first().map(|(first, _)| *first)) == Some(pool) {
                for tried in seen.tries.iter().filter(|tried| tried.status.is_some()) {
                    let told_at = tried.first_output.unwrap_or(tried.ended);
                    if told_at <= self.fine.length {
                        named[self.fine.index(told_at)].push(tried.stage.as_deref().unwrap_or(NORMAL));
                    }
                }
            }
        }
        let commonest = |last: &mut &'a str, mut stages: Vec<&'a str>| {
            stages.sort_unstable();
            *last = stages.chunk_by(|one, next| one == next).max_by_key(|same| same.len()).map_or(*last, |it| it[0]);
            Some(*last)
        };
        named.into_iter().scan(NORMAL, commonest).collect()
    }
}

fn each_bin<T>(grid: Grid<T>, value: impl Fn(T) -> Option<f64>) -> Grid<Option<f64>> {
    grid.into_iter().map(|bins| bins.into_iter().map(&value).collect()).collect()
}
