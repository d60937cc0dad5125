//! Which callers are drawn together, and in which colour.

use std::collections::HashMap;

use serde::Serialize;

use crate::evaluation::{CallerFigures, Run};
use crate::traffic::Call;

/// As many as style.css has colours.
const MOST_SERIES: usize = 6;
const GREYS: usize = 2;

#[derive(Debug, Serialize)]
pub struct Series {
    pub label: String,
    /// A class in style.css.
    pub colour: String,
}

pub struct Legend<'a> {
    pub series: Vec<Series>,
    by_caller: HashMap<&'a str, usize>,
}

impl<'a> Legend<'a> {
    /// A series for each class, and a grey one for the callers that make the incident. A few callers each get their own.
    pub fn of(runs: [&'a Run; 2]) -> Self {
        let are_few = runs.iter().all(|run| run.figures.callers.len() <= MOST_SERIES);
        let label = |caller: &CallerFigures| match are_few || caller.is_culprit {
            true if caller.name.starts_with(&caller.class) => caller.name.clone(),
            true => format!("{} ({})", caller.name, caller.class),
            false => caller.class.clone(),
        };
        let (mut legend, mut colours, mut greys) = (Self { series: Vec::new(), by_caller: HashMap::new() }, 0, 0);
        for caller in runs.iter().flat_map(|run| &run.figures.callers) {
            let label =
                if legend.series.len() < MOST_SERIES { label(caller) } else { legend.known_or_other(label(caller)) };
            let place = legend.series.iter().position(|series| series.label == label).unwrap_or_else(|| {
                let colour = match (legend.series.len(), caller.is_culprit && greys < GREYS) {
                    (MOST_SERIES.., _) => "other".to_owned(),
                    (_, true) => format!("grey{}", take_next(&mut greys)),
                    (_, false) => format!("colour{}", take_next(&mut colours)),
                };
                legend.series.push(Series { label, colour });
                legend.series.len() - 1
            });
            legend.by_caller.insert(&caller.name, place);
        }
        legend
    }

    fn known_or_other(&self, label: String) -> String {
        if self.series.iter().any(|series| series.label == label) { label } else { "all others".into() }
    }

    pub fn place(&self, call: &Call) -> usize {
        self.by_caller[call.caller.name.as_str()]
    }

    pub fn colour(&self, caller: &str) -> &str {
        &self.series[self.by_caller[caller]].colour
    }
}

fn take_next(used: &mut usize) -> usize {
    *used += 1;
    *used
}
