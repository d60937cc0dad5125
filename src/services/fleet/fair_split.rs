//! Divides one limit as a single gate would: by class, then by tenant weight, then in proportion to demand.

use weirgate_core::admission::lease::LeaseDemand;
use weirgate_core::{Id, SortedMap, sorted};

/// One of those among whom something is divided: the place of its share, how much it counts, and the most that it takes.
struct Part {
    at: usize,
    weight: f64,
    most: f64,
}

#[derive(Default)]
struct Class {
    min_share: f64,
    reserve: f64,
    wanted: f64,
    headroom: Vec<Part>,
    tenants: SortedMap<Id, (f64, Vec<Part>)>,
}

fn sum(parts: &[Part]) -> f64 {
    parts.iter().map(|part| part.most).sum()
}

/// Adds to each part's share by its weight. What one does not take goes to the others.
fn fill(mut left: f64, mut parts: Vec<Part>, shares: &mut [f64]) {
    parts.retain(|part| part.weight > 0.0);
    sorted::sort_by(&mut parts, |one, other| (one.most / one.weight).total_cmp(&(other.most / other.weight)));
    let mut weight: f64 = parts.iter().map(|part| part.weight).sum();
    for part in parts {
        let given = part.most.min(left * (part.weight / weight).min(1.0)).max(0.0);
        shares[part.at] += given;
        (left, weight) = (left - given, (weight - part.weight).max(f64::MIN_POSITIVE));
    }
}

fn classes(members: &[(&LeaseDemand, f64)]) -> Vec<Class> {
    let mut classes = SortedMap::<u32, Class>::default();
    for (at, (lease_demand, emphasis)) in members.iter().enumerate() {
        for tier in &lease_demand.tiers {
            let class = classes.get_or_default(tier.priority);
            (class.min_share, class.reserve) = (class.min_share.max(tier.min_share), class.reserve.max(tier.reserve));
            class.headroom.push(Part { at, weight: tier.headroom, most: tier.headroom });
            for (&tenant, &(weight, most)) in &tier.tenants {
                let (total, parts) = class.tenants.get_or_default(tenant);
                // Each member's overflow stands for tenants of its own.
                *total = if tenant == Id::OVERFLOW { *total + f64::from(weight) } else { total.max(weight.into()) };
                parts.push(Part { at, weight: most * emphasis, most });
                class.wanted += most;
            }
        }
    }
    classes.into_iter().map(|(_, class)| class).collect()
}

/// Each member's share of `total`. With its demand comes a factor on its claim against other members.
pub fn divide(total: f64, members: &[(&LeaseDemand, f64)]) -> Vec<f64> {
    let (classes, mut shares) = (classes(members), vec![0.0; members.len()]);
    let owed = |class: &Class| class.wanted.min(class.min_share.min(1.0) * total);
    let mut left = (total - classes.iter().map(owed).sum::<f64>()).max(0.0);
    let mut wanted_below: f64 = classes.iter().map(|class| class.wanted).sum();
    for class in classes {
        let beyond = (class.wanted - owed(&class)).min(left);
        let given = owed(&class) + beyond;
        (left, wanted_below) = (left - beyond, wanted_below - class.wanted);
        if wanted_below > 0.0 {
            // As in one gate, the last slot is never kept.
            let kept = sum(&class.headroom).min((class.reserve * total - 1e-9).ceil() - given);
            let kept = kept.min(left).min(total - 1.0).max(0.0);
            left -= kept;
            fill(kept, class.headroom, &mut shares);
        }
        let mut by_tenant = vec![0.0; class.tenants.len()];
        let tenants = class.tenants.values().enumerate();
        let tenants = tenants.map(|(at, (weight, parts))| Part { at, weight: *weight, most: sum(parts) });
        fill(given, tenants.collect(), &mut by_tenant);
        class.tenants.into_iter().zip(by_tenant).for_each(|((_, (_, parts)), given)| fill(given, parts, &mut shares));
    }
    shares
}
