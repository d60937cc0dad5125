//! Whether a share of calls is as large as expected, and whether there were enough of them to tell.

/// With fewer, one call more or less moves a share by over a tenth.
pub const FEWEST_CALLS: usize = 10;
/// Shares are printed in whole per cent.
const ROUNDING: f64 = 0.005;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Showing {
    Met,
    /// It is below the share, but by less than one call.
    Unclear,
    Missed,
}

impl Showing {
    pub fn of(good: usize, all: usize, share: f64) -> Self {
        if falls_short(good, all, share) {
            Self::Missed
        } else if good as f64 >= (share - ROUNDING) * all as f64 {
            Self::Met
        } else {
            Self::Unclear
        }
    }
}

/// Whether `good` of `all` is less than `share`. The misses allowed are rounded up, so that one is no failure in a
/// small sample.
pub fn falls_short(good: usize, all: usize, share: f64) -> bool {
    let allowed = ((1.0 - share) * all as f64 - 1e-9).ceil() as usize;
    all - good > allowed || (good == 0 && all > 1 && share > 0.0)
}

/// The good calls and all calls of several callers.
#[derive(Default)]
pub struct Callers(pub Vec<(usize, usize)>);

impl Callers {
    pub fn calls(&self) -> usize {
        self.0.iter().map(|(_, all)| all).sum()
    }

    /// Those with too few calls each, as one. Else a thousand callers could each lose their only call.
    pub fn small(&self) -> (usize, usize) {
        let small = self.0.iter().filter(|(_, all)| *all < FEWEST_CALLS);
        small.fold((0, 0), |sum, (good, all)| (sum.0 + good, sum.1 + all))
    }

    pub fn worst(&self, share: f64) -> Showing {
        let each = self.0.iter().map(|&(good, all)| match Showing::of(good, all, share) {
            Showing::Unclear if all < FEWEST_CALLS => Showing::Met,
            showing => showing,
        });
        let (good, all) = self.small();
        each.fold(Showing::of(good, all, share), Showing::max)
    }
}

#[cfg(test)]
mod tests {
    use super::Showing::*;
    use super::*;

    #[test]
    fn a_small_sample_may_have_one_miss_unless_all_are_expected() {
        assert!(!falls_short(4, 5, 0.9) && falls_short(3, 5, 0.9));
        assert!(!falls_short(90, 100, 0.9) && falls_short(89, 100, 0.9));
        assert!(!falls_short(5, 5, 1.0) && falls_short(99, 100, 1.0));
        assert!(falls_short(0, 2, 0.1));
    }

    #[test]
    fn a_share_that_prints_as_less_than_expected_is_never_met() {
        let samples = [(0, 1), (9, 11), (9, 10), (899, 999), (898, 999)];
        assert_eq!(samples.map(|(good, all)| Showing::of(good, all, 0.9)), [Unclear, Unclear, Met, Met, Missed]);
    }

    #[test]
    fn small_callers_are_judged_together() {
        let worst = |served, lost| Callers([vec![(1, 1); served], vec![(0, 1); lost]].concat()).worst(0.9);
        assert_eq!([worst(95, 5), worst(0, 1), worst(50, 50)], [Met, Unclear, Missed]);
    }
}
