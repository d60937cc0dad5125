//! The page of `--report`: one file with no script, which fetches nothing, and whose size does not follow the run's.
//!
//! The template escapes every value, and is given no markup.

mod bins;
mod chart;
mod measures;
mod scale;
mod series;
mod timelines;

use anyhow::Result;
use minijinja::Environment;
use serde::Serialize;

use self::series::{Legend, Series};
use self::timelines::Timelines;
use crate::evaluation::{Comparison, Engine, Evaluation, Finding, Headline, Run, Tally, Verdict};
use crate::humanize::{per_cent, time};

const MOST_NOTES: usize = 20;
const LONGEST_TEXT: usize = 1500;

#[derive(Serialize)]
struct Page<'a> {
    scenario: &'a str,
    description: &'a str,
    is_drill: bool,
    facts: [(&'static str, String); 3],
    /// Of the left and the right run.
    names: [&'a str; 2],
    /// The left run's, and the right one's if it has a policy.
    judged: Vec<Judged<'a>>,
    questions: Vec<&'static str>,
    capacity: Option<String>,
    headline: Option<[(&'static str, [String; 2]); 2]>,
    incident: String,
    rows: Vec<Row<'a>>,
    hidden_callers: usize,
    cost_decimals: usize,
    series: &'a [Series],
    timelines: Timelines<'a>,
    notes: Vec<&'a str>,
}

#[derive(Serialize)]
struct Judged<'a> {
    verdicts: &'a [Verdict],
    passed: usize,
    failed: usize,
    not_exercised: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    /// `None` for the total.
    colour: Option<&'a str>,
    is_protected: bool,
    calls: usize,
    sides: [Option<Cells>; 2],
}

#[derive(Serialize)]
struct Cells {
    useful: String,
    /// The shares that were useful, answered to no use, and refused, in per cent.
    bar: [f64; 3],
    delay: Option<String>,
    cost: Option<f64>,
}

/// A result beside its first-come-first-served twin.
pub fn of_result(result: &Evaluation) -> Result<String> {
    let runs = [&result.weirgate, &result.twin].map(|run| (run, &result.pools[..]));
    let names = if result.headline.is_some() { Headline::SIDES } else { ["Weirgate", "First come, first served"] };
    render(&[result], names, runs)
}

pub fn of_comparison(Comparison { policies, results }: &Comparison) -> Result<String> {
    let runs = results.each_ref().map(|result| (&result.weirgate, &result.pools[..]));
    render(&results.each_ref(), policies.each_ref().map(String::as_str), runs)
}

fn render(results: &[&Evaluation], names: [&str; 2], runs: [(&Run, &[String]); 2]) -> Result<String> {
    let (result, figures) = (results[0], runs.map(|(run, _)| &run.figures));
    let legend = Legend::of(runs.map(|(run, _)| run));
    let callers = figures[0].beside(figures[1]);
    let row = |&(name, tallies): &(_, [Option<&Tally>; 2])| Row {
        name,
        colour: Some(legend.colour(name)),
        is_protected: figures[0].callers.iter().any(|caller| caller.name == name && caller.is_protected),
        ..Row::total(tallies)
    };
    let rows = callers.iter().take(Evaluation::MOST_ROWS).map(row);
    let page = Page {
        scenario: &result.scenario,
        description: &result.description,
        is_drill: result.engine == Engine::Envoy,
        facts: [
            ("Calls", result.weirgate.record.calls.len().to_string()),
            ("Length", time(result.length)),
            ("Seed", result.seed.to_string()),
        ],
        names,
        judged: results.iter().map(|result| Judged::of(&result.verdicts)).collect(),
        questions: result.verdicts.iter().map(|verdict| verdict.question.text()).collect(),
        capacity: result.least_capacity.as_ref().map(ToString::to_string),
        headline: result.headline.as_ref().map(Headline::rows),
        incident: format!("{} to {}", time(result.incident.start), time(result.incident.end)),
        rows: rows.chain([Row::total(figures.map(|it| Some(&it.total)))]).collect(),
        hidden_callers: callers.len().saturating_sub(Evaluation::MOST_ROWS),
        cost_decimals: if figures.iter().all(|it| it.total.cost < 1.0) { 4 } else { 2 },
        series: &legend.series,
        timelines: Timelines::new(result, runs, &legend),
        notes: result.notes.iter().take(MOST_NOTES).map(String::as_str).collect(),
    };

    let mut templates = Environment::new();
    templates.add_filter("clip", clip);
    templates.add_filter("fixed", |number: f64, decimals: usize| format!("{number:.decimals$}"));
    // The names' endings turn escaping on for the page, and leave it off for the style, which takes no values.
    templates.add_template("page.html", include_str!("page.html.j2"))?;
    templates.add_template("style.css", include_str!("style.css"))?;
    Ok(templates.get_template("page.html")?.render(minijinja::value::Serde(&page))?)
}

fn clip(text: &str, most: Option<usize>) -> String {
    let cut = text.char_indices().nth(most.unwrap_or(LONGEST_TEXT));
    cut.map_or_else(|| text.to_owned(), |(at, _)| format!("{}…", &text[..at]))
}

impl<'a> Judged<'a> {
    fn of(verdicts: &'a [Verdict]) -> Self {
        let count = |finding| verdicts.iter().filter(|verdict| verdict.finding == finding).count();
        let [passed, failed, not_exercised] = [Finding::Passed, Finding::Failed, Finding::NotExercised].map(count);
        Self { verdicts, passed, failed, not_exercised }
    }
}

impl Row<'_> {
    fn total(tallies: [Option<&Tally>; 2]) -> Self {
        let cells = |tally: &Tally| {
            Some(Cells {
                useful: per_cent(tally.useful_share()?),
                bar: [tally.useful, tally.late + tally.cut_short + tally.deferred, tally.refused]
                    .map(|it| chart::share(it, tally.calls)),
                delay: tally.p90_delay.map(time),
                cost: (tally.cost > 0.0).then_some(tally.cost),
            })
        };
        let calls = tallies.iter().flatten().next().map_or(0, |tally| tally.calls);
        Self { name: "All calls", colour: None, is_protected: false, calls, sides: tallies.map(|it| cells(it?)) }
    }
}
