//! Figures, as the benchmarks print them.

pub fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "MISSED" }.into()
}

pub fn per_cent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// NaN if there are no figures.
pub fn quartiles(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<_> = figures.collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| sorted.get(sorted.len() * quarter / 4).copied().unwrap_or(f64::NAN))
}
