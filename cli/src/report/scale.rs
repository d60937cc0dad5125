//! Axes with round ticks, and figures short enough to label them.

use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Tick {
    /// Along the axis, in per cent.
    pub place: f64,
    pub label: String,
}

/// The vertical axis, which the two sides of a chart share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear {
        step: f64,
        steps: u32,
    },
    /// Of seconds, between two powers of ten.
    Logarithmic {
        least: i32,
        most: i32,
    },
}

impl Scale {
    /// Reaches `most` in at most five steps, none of them below `finest`.
    pub fn linear(most: f64, finest: f64) -> Self {
        let least_step = (most / 5.0).max(finest);
        let power = 10f64.powf(least_step.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|step| *step >= least_step);
        let step = step.unwrap_or(10.0 * power);
        Self::Linear { step, steps: ((most / step - 1e-9).ceil() as u32).max(1) }
    }

    pub fn logarithmic(least: f64, most: f64) -> Self {
        let least = (least.log10().floor() as i32).clamp(-2, 0);
        Self::Logarithmic { least, most: (most.log10().ceil() as i32).max(least + 2) }
    }

    /// In per cent of the height.
    pub fn place(self, value: f64) -> f64 {
        let share = match self {
            Self::Linear { step, steps } => value / (step * f64::from(steps)),
            Self::Logarithmic { least, most } => (value.log10() - f64::from(least)) / f64::from(most - least),
        };
        (share.clamp(0.0, 1.0) * 1000.0).round() / 10.0
    }

    pub fn ticks(self) -> Vec<Tick> {
        let tick = |value, label| Tick { place: self.place(value), label };
        match self {
            Self::Linear { step, steps } => {
                (0..=steps).map(|at| f64::from(at) * step).map(|value| tick(value, short(value))).collect()
            }
            Self::Logarithmic { least, most } => {
                let label = |it: f64| if it < 1.0 { short(it * 1e3) + " ms" } else { format!("{it} s") };
                (least..=most).map(|power| 10f64.powi(power)).map(|value| tick(value, label(value))).collect()
            }
        }
    }
}

/// The ticks of the horizontal axis, and their unit.
pub fn time_axis(length: Duration) -> (Vec<Tick>, &'static str) {
    const UNITS: [(&str, f64, &[f64]); 4] = [
        ("seconds", 1.0, &[0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0]),
        ("minutes", 60.0, &[1.0, 2.0, 5.0, 10.0, 15.0, 30.0]),
        ("hours", 3600.0, &[1.0, 2.0, 4.0, 6.0, 12.0]),
        ("days", 86_400.0, &[1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0]),
    ];
    const MOST_STEPS: f64 = 7.0;
    let seconds = length.as_secs_f64();
    let mut choices = UNITS.iter().flat_map(|(name, unit, steps)| steps.iter().map(|step| (*name, *unit, *step)));
    let fitting = choices.find(|(_, unit, step)| seconds <= MOST_STEPS * unit * step);
    let (name, unit, step) = fitting.unwrap_or(("years", 365.0 * 86_400.0, 5.0));
    let values = (0..=MOST_STEPS as u32).map(|at| f64::from(at) * step).take_while(|it| it * unit <= seconds);
    let tick = |value: f64| Tick { place: (value * unit / seconds * 1000.0).round() / 10.0, label: short(value) };
    (values.map(tick).collect(), name)
}

/// Three significant digits at most, as in `0.25`, `40` and `1.5M`.
pub fn short(value: f64) -> String {
    let (unit, suffix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|it| value >= it.0).unwrap_or((1.0, ""));
    let rounded: f64 = format!("{:.2e}", value / unit).parse().unwrap_or(value);
    format!("{rounded}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(ticks: &[Tick]) -> String {
        ticks.iter().map(|tick| tick.label.as_str()).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn ticks_are_round_and_cover_the_data() {
        assert_eq!(labels(&Scale::linear(16.0, 1.0).ticks()), "0|5|10|15|20");
        assert_eq!(labels(&Scale::linear(0.0, 1.0).ticks()), "0|1");
        assert_eq!(labels(&Scale::linear(0.27, 1e-6).ticks()), "0|0.1|0.2|0.3");
        assert_eq!(labels(&Scale::linear(2.1e6, 1.0).ticks()), "0|500k|1M|1.5M|2M|2.5M");
        assert_eq!(labels(&Scale::logarithmic(0.05, 42.0).ticks()), "10 ms|100 ms|1 s|10 s|100 s");
        assert_eq!(Scale::logarithmic(0.05, 42.0).place(1.0), 50.0);

        let (ticks, unit) = time_axis(Duration::from_secs(3500));
        assert_eq!((labels(&ticks).as_str(), unit, ticks[5].place), ("0|10|20|30|40|50", "minutes", 85.7));
    }
}
