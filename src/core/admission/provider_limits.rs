//! The rate limits that a provider reports in its replies. It keeps them for each key and model, and so does this.
//!
//! A report binds the tenant whose reply brought it. Other tenants are held back only as far as two tenants' latest
//! reports agree, so nothing that one tenant is told can stop the rest.

use serde::{Deserialize, Serialize};

use super::bucket::TokenBucket;
use super::demand::Demand;
use crate::health::Source;
use crate::protocol::reply::{Allowance, Measure};
use crate::{Id, Instant, SortedMap};

const MAX_ACCOUNTS: usize = 1024;
/// Fewer cached tokens than this would be lost among the errors of the estimates.
const TELLING_READS: f64 = 1024.0;
/// It takes at most this many reports to overturn what the earlier ones showed of cache reads.
const MAX_VOTES: i8 = 4;

#[derive(Debug, Serialize, Deserialize)]
struct Reports {
    /// Each with the tenant that brought it.
    latest: (Id, TokenBucket),
    earlier: Option<(Id, TokenBucket)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Account {
    /// One for each measure.
    reports: Vec<Reports>,
    /// Everything ever drawn. The difference between two readings is what a report cannot include.
    drawn: Demand,
    /// The latest report on tokens as it came, with the reading of its request.
    last_tokens: Option<(TokenBucket, Demand)>,
    /// Above zero if the reports show that cache reads do not count.
    free_reads: i8,
}

impl Account {
    /// Others who use the account only make more tokens go, so reads are never taken for free on their account.
    fn weigh_reads(&mut self, report: TokenBucket, own: Demand, mark: Demand) {
        let (as_of, limit) = (report.reported_as_of(), report.rate.burst);
        let earlier = self.last_tokens.filter(|(earlier, _)| earlier.reported_as_of() <= as_of);
        if self.last_tokens.is_none() || earlier.is_some() {
            self.last_tokens = Some((report, mark));
        }
        let since_earlier = || {
            let (earlier, drawn) = earlier.filter(|(it, _)| it.window_end().or(report.window_end()).is_none())?;
            let (drawn, before) = (mark - drawn, earlier.reported_as_of());
            let held = earlier.remaining(before) + report.refill(as_of - before);
            let beside_reads = drawn.amount(report.measure) - drawn.counted_reads;
            let is_telling = held < limit && drawn.cached > beside_reads.max(TELLING_READS);
            is_telling.then_some(held - report.remaining(as_of) < beside_reads + drawn.cached / 2.0)
        };
        let is_plainly_free = own.cached > TELLING_READS && limit - report.remaining(as_of) < own.cached / 2.0;
        if let Some(is_free) = is_plainly_free.then_some(true).or_else(since_earlier) {
            self.free_reads = (self.free_reads + if is_free { 1 } else { -1 }).clamp(-1, MAX_VOTES);
        }
    }
}

/// By key and model.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProviderLimits(SortedMap<(Id, Id), Account>);

impl ProviderLimits {
    /// The buckets that hold back a request from `source`.
    pub fn binding(&self, source: Source, demand: Demand, now: Instant) -> impl Iterator<Item = &TokenBucket> {
        let all = self.0.get(&(source.key, source.model)).into_iter().flat_map(|account| &account.reports);
        all.filter_map(move |Reports { latest: (tenant, latest), earlier }| {
            let buckets = [latest, if *tenant == source.tenant { latest } else { &earlier.as_ref()?.1 }];
            buckets.iter().all(|bucket| bucket.is_current(now)).then_some(())?;
            buckets.into_iter().min_by_key(|bucket| bucket.ready_at(demand.amount(bucket.measure), now))
        })
    }

    pub fn has_free_reads(&self, source: Source) -> bool {
        self.0.get(&(source.key, source.model)).is_some_and(|account| account.free_reads > 0)
    }

    /// Returns the reading that `advise` needs.
    pub fn draw(&mut self, source: Source, demand: Demand, now: Instant) -> Demand {
        if self.0.len() >= MAX_ACCOUNTS {
            self.0.retain(|_, account| account.reports.iter().any(|it| it.latest.1.is_current(now)));
            // The next reply brings a forgotten report again.
            while self.0.len() > MAX_ACCOUNTS / 2 {
                self.0.pop_last();
            }
        }
        let account = self.0.get_or_default((source.key, source.model));
        for (_, bucket) in account.reports.iter_mut().flat_map(|it| it.earlier.iter_mut().chain([&mut it.latest])) {
            bucket.take(demand.amount(bucket.measure), now);
        }
        account.drawn = account.drawn + demand;
        account.drawn
    }

    /// Takes the provider's word, given in reply to a request that drew `own` at `as_of`, with the reading `mark`.
    /// Providers differ on refunds, so a bucket is corrected only in this way.
    pub fn advise(
        &mut self,
        source: Source,
        allowance: &Allowance,
        as_of: Instant,
        [own, mark]: [Demand; 2],
        now: Instant,
    ) {
        let Some(account) = self.0.get_mut(&(source.key, source.model)) else { return };
        let at = account.reports.iter().position(|it| it.latest.1.measure == allowance.measure);
        let known_end = at.and_then(|at| account.reports[at].latest.1.window_end());
        let mut bucket = TokenBucket::reported(allowance, known_end, as_of, now);
        if allowance.measure == Measure::RequestedTokens && allowance.limit.is_some() {
            account.weigh_reads(bucket, own, mark);
        }
        bucket.take((account.drawn - mark).amount(allowance.measure).max(0.0), as_of);
        let (report, reports) = ((source.tenant, bucket), &mut account.reports);
        let known = at.and_then(|at| reports.get_mut(at));
        let Some(Reports { latest, earlier }) = known else {
            return reports.push(Reports { latest: report, earlier: None });
        };
        let is_newer_than = |(_, bucket): &(Id, TokenBucket)| bucket.reported_as_of() <= as_of;
        match (latest.0 == source.tenant, is_newer_than(latest)) {
            (true, true) => *latest = report,
            (false, true) => *earlier = Some(std::mem::replace(latest, report)),
            (false, false) if earlier.as_ref().is_none_or(is_newer_than) => *earlier = Some(report),
            (_, false) => {}
        }
    }
}
