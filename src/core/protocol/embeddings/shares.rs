//! Divides a merged call's tokens among its requests. Providers report only the total.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub count: u32,
    /// In tokens where the inputs are tokens, and else in bytes.
    pub weight: u32,
}

/// They add up to `total`. Each input gets one token if there are enough, and the rest goes by weight.
pub fn shares(total: u64, sizes: &[Size]) -> Vec<u64> {
    let inputs: u64 = sizes.iter().map(|size| u64::from(size.count)).sum();
    let each = u64::from(total >= inputs);
    let has_weight = sizes.iter().any(|size| size.weight > size.count);
    let weight = |size: &Size| u128::from(if has_weight { size.weight.saturating_sub(size.count) } else { size.count });
    let (rest, whole) = (u128::from(total - each * inputs), sizes.iter().map(weight).sum::<u128>().max(1));
    // Rounding the running sum loses nothing.
    let (mut weighed, mut given) = (0, 0);
    let share = |size: &Size| {
        weighed += weight(size);
        let due = (rest * weighed / whole) as u64;
        due - std::mem::replace(&mut given, due) + each * u64::from(size.count)
    };
    sizes.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_and_are_exact_for_tokens() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut size = |_| {
                let count = random.u32(1..5);
                Size { count, weight: count * random.u32(1..4).pow(6) }
            };
            let sizes: Vec<_> = (0..7).map(&mut size).collect();
            let weights: Vec<_> = sizes.iter().map(|size| u64::from(size.weight)).collect();
            assert_eq!(shares(weights.iter().sum(), &sizes), weights);
            for total in [0, 3, random.u64(..10_000), u64::MAX] {
                assert_eq!(shares(total, &sizes).iter().sum::<u64>(), total);
            }
        }
    }
}
