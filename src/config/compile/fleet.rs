//! The fleet, and the etcd in which it meets.

use weirgate_core::policy::spend::BUDGET_FLOAT;
use weirgate_core::policy::{Certificates, Fleet, FleetTerms, Secret, Service, Source};
use weirgate_core::{Duration, Id};

use super::common::{Result, fail};
use crate::document as written;

/// A lease must outlast a few slow calls, and an election in etcd.
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_mins(10);
const MAX_ENDPOINTS: usize = 9;

pub fn fleet(written: written::Fleet, policy_name: Option<&str>) -> Result<Fleet> {
    let name = written.name.map_or_else(|| policy_name.unwrap_or("default").to_owned(), |name| name.0);
    // It becomes one step of each key's path.
    if name.len() > 128 || name.contains('/') {
        return fail("fleet.name", "use at most 128 bytes, with no `/`");
    }
    let lease = written.lease.map_or(Duration::from_secs(5), |span| span.0);
    if !LEASES.contains(&lease) {
        return fail("fleet.lease", "use from 3s to 10m");
    }
    let user = written.etcd.user.as_ref().map(|user| user.0.clone());
    Ok(Fleet {
        terms: FleetTerms {
            id: Id::of(&name),
            lease,
            floor: written.floor.map_or(0.25, |share| share.0),
            is_alone: false,
        },
        budget_float: written.budget_float.map_or(BUDGET_FLOAT, |share| share.0),
        endpoints: endpoints(written.etcd)?,
        user,
        name,
    })
}

/// Each has a cluster of its own, so that the filter can stay with one that answers.
fn endpoints(written: written::Etcd) -> Result<Vec<Service>> {
    let places: Vec<_> = match (written.url, written.cluster) {
        (Some(urls), None) => {
            urls.0.into_iter().zip(1..).map(|(url, n)| (format!("weirgate-etcd-{n}"), Some(url.0))).collect()
        }
        (None, Some(clusters)) => clusters.0.into_iter().map(|cluster| (cluster.0, None)).collect(),
        _ => return fail("fleet.etcd", "give either `url`, such as http://127.0.0.1:2379, or `cluster`"),
    };
    if !(1..=MAX_ENDPOINTS).contains(&places.len()) {
        return fail("fleet.etcd", format!("give 1 to {MAX_ENDPOINTS} endpoints"));
    }
    let urls = || places.iter().filter_map(|(_, url)| url.as_ref());
    if urls().any(|url| url.path() != "/") {
        return fail("fleet.etcd.url", "etcd's URL has no path; end it after the port");
    }
    if urls().any(|url| url.host().is_some_and(|host| host.contains(','))) {
        return fail("fleet.etcd.url", "write several URLs as a list, as in [URL, URL]");
    }
    let secrets: Vec<_> = match (written.user, written.password) {
        (Some(_), Some(password)) => {
            vec![Secret { key: "fleet.etcd.password.env".into(), source: Source::Variable(password.env.0) }]
        }
        (None, None) => Vec::new(),
        _ => return fail("fleet.etcd", "give `user` and `password` together"),
    };
    let is_encrypted = urls().count() > 0 && urls().all(|url| url.scheme_str() == Some("https"));
    let certificates = match written.tls {
        None => Certificates::default(),
        Some(_) if !is_encrypted => {
            return fail("fleet.etcd.tls", "it needs every `url` to be https://; a `cluster` has its own TLS settings");
        }
        Some(tls) if tls.cert.is_some() != tls.key.is_some() => {
            return fail("fleet.etcd.tls", "give `cert` and `key` together");
        }
        Some(written::Tls { ca, cert, key }) => {
            let [ca, cert, key] = [ca, cert, key].map(|path| path.map(|path| path.0));
            Certificates { ca, cert, key }
        }
    };
    let service = |(cluster, url)| Service {
        key: "fleet.etcd",
        cluster,
        url,
        secrets: secrets.clone(),
        certificates: certificates.clone(),
    };
    Ok(places.into_iter().map(service).collect())
}
