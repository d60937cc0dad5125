//! The rate limits that a provider reports in its replies. It keeps them for each key and model, and so does this.
//!
//! A report binds the tenant whose reply brought it. Other tenants are held back only as far as two tenants' latest
//! reports agree, so nothing that one tenant is told can stop the rest.

use serde::{Deserialize, Serialize};

use super::bucket::TokenBucket;
use super::demand::Demand;
use crate::health::Source;
use crate::protocol::reply::Allowance;
use crate::{Id, Instant, SortedMap};

const MAX_ACCOUNTS: usize = 1024;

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

    /// Takes the provider's word, given in reply to a request that started at `as_of` with the reading `mark`.
    /// Providers differ on refunds, so a bucket is corrected only in this way.
    pub fn advise(&mut self, source: Source, allowance: &Allowance, as_of: Instant, mark: Demand, now: Instant) {
        let Some(Account { reports, drawn }) = self.0.get_mut(&(source.key, source.model)) else { return };
        let known = reports.iter_mut().find(|it| it.latest.1.measure == allowance.measure);
        let known_end = known.as_ref().and_then(|it| it.latest.1.window_end());
        let mut bucket = TokenBucket::reported(allowance, known_end, as_of, now);
        bucket.take((*drawn - mark).amount(allowance.measure).max(0.0), as_of);
        let report = (source.tenant, bucket);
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
