//! The page's timelines: each measure for both runs, with the incident's events marked.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::chart::{Chart, Plot, Spacing, peak, share};
use super::measures::{COARSE_BINS, FINE_BINS, Grid, Measures, NORMAL};
use super::scale::{Scale, Tick, time_axis};
use super::series::Legend;
use crate::evaluation::{Evaluation, Run};
use crate::humanize::time;
use crate::traffic::Attempt;

const MOST_POOLS: usize = 4;
const MOST_MARKS: usize = 8;
const MOST_LABELS: usize = 4;
/// The least share of useful answers for each, and its name here and in style.css.
const GRADES: [(f64, &str); 4] = [(0.95, "95% or more"), (0.75, "75 to 95%"), (0.25, "25 to 75%"), (0.0, "under 25%")];
/// In per cent of the run: the room that a mark's number needs.
const MARK_GAP: f64 = 7.0;

#[derive(Serialize)]
pub struct Timelines<'a> {
    ticks: Vec<Tick>,
    unit: &'static str,
    marks: Vec<Mark<'a>>,
    unmarked_events: usize,
    hidden_pools: usize,
    grades: [&'static str; 4],
    graded_span: String,
    /// For each side, a strip for each series.
    useful: [Vec<Vec<Stretch<'a>>>; 2],
    before_stages: Vec<Chart>,
    /// One for each pool.
    stages: Vec<Strip<'a>>,
    after_stages: Vec<Chart>,
}

/// The events that share a span of time.
#[derive(Serialize)]
struct Mark<'a> {
    #[serde(skip)]
    during: Range<Duration>,
    /// In per cent of the run.
    left: f64,
    width: f64,
    /// Marks that overlap are drawn above one another.
    lane: usize,
    when: String,
    labels: Vec<&'a str>,
}

#[derive(Serialize)]
struct Strip<'a> {
    pool: &'a str,
    /// Empty if the pool was normal throughout.
    sides: [Vec<Stretch<'a>>; 2],
}

#[derive(Serialize)]
struct Stretch<'a> {
    state: &'a str,
    width: f64,
}

impl<'a> Timelines<'a> {
    /// Each run comes with the names of its pools.
    pub fn new(result: &'a Evaluation, runs: [(&'a Run, &'a [String]); 2], legend: &'a Legend) -> Self {
        let sides = runs.map(|(run, _)| Measures::new(&run.record, legend, result.length));
        let places = |pool: &str| runs.map(|(_, pools)| pools.iter().position(|own| own == pool));
        let mut pools = busiest_pools(runs);
        let hidden_pools = pools.split_off(pools.len().min(MOST_POOLS)).len();
        let [fine, coarse] = [FINE_BINS, COARSE_BINS].map(|count| time(result.length / count as u32));

        let mut before_stages = Vec::new();
        for pool in &pools {
            let (places, title) = (places(pool), format!("Slots in use at `{pool}`"));
            let sizes = [0, 1].map(|side| places[side].map(|place| runs[side].0.record.slots[place] as f64));
            let grids = [0, 1].map(|side| sides[side].slots(places[side].unwrap_or(usize::MAX)));
            before_stages.push(slots(
                title,
                format!("Requests at the provider: the mean of each {fine}."),
                grids,
                sizes,
            ));
        }
        let caption = format!("Requests in a queue, or between two attempts: the mean of each {fine}.");
        before_stages.push(stacked("Waiting", caption, "Requests", sides.each_ref().map(Measures::waiting), 1.0));
        before_stages.push(first_output(sides.each_ref().map(Measures::first_output)));

        let strip = |pool: &'a str| {
            let stages = |side: usize| places(pool)[side].map(|place| sides[side].stages(place)).unwrap_or_default();
            let unless_normal = |stages: Vec<&'a str>| match stages.iter().all(|stage| *stage == NORMAL) {
                true => Vec::new(),
                false => stretches(&stages),
            };
            Strip { pool, sides: [0, 1].map(stages).map(unless_normal) }
        };
        let ((ticks, unit), (marks, unmarked_events)) = (time_axis(result.length), marks(result));
        Self {
            ticks,
            unit,
            marks,
            unmarked_events,
            hidden_pools,
            grades: GRADES.map(|(_, name)| name),
            graded_span: coarse,
            useful: sides.each_ref().map(|side| side.useful().iter().map(|shares| grades(shares)).collect()),
            before_stages,
            stages: pools
                .iter()
                .copied()
                .map(strip)
                .filter(|strip| strip.sides.iter().any(|it| !it.is_empty()))
                .collect(),
            after_stages: vec![spend(
                &sides,
                runs.iter().any(|(run, _)| run.record.attempts.iter().any(|it| it.cost > 0.0)),
            )],
        }
    }
}

/// Those that either run used.
fn busiest_pools<'a>(runs: [(&'a Run, &'a [String]); 2]) -> Vec<&'a str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for (run, pools) in runs {
        run.record.attempts.iter().for_each(|attempt| *counts.entry(&pools[attempt.pool]).or_default() += 1);
    }
    let mut pools: Vec<_> = counts.keys().copied().collect();
    pools.sort_by_key(|pool| Reverse(counts[pool]));
    pools
}

fn first_output(grids: [Grid<Option<f64>>; 2]) -> Chart {
    let values = || grids.iter().flatten().flatten().flatten().copied();
    let scale = Scale::logarithmic(values().fold(1.0, f64::min), values().fold(1.0, f64::max));
    let caption =
        "The 90th percentile, from the first try. A caller that gave up counts until then; a refused one does not.";
    let (title, plots) = ("Time to first output".into(), grids.map(|grid| Plot::lines(&grid, scale)));
    Chart { title, caption: caption.into(), unit: "Time, log scale", ticks: scale.ticks(), plots }
}

fn stacked(title: &str, caption: String, unit: &'static str, grids: [Grid; 2], finest: f64) -> Chart {
    let scale = Scale::linear(peak(&grids), finest);
    let spacing = if grids[0][0].len() == FINE_BINS { Spacing::Bins } else { Spacing::Instants };
    let plots = grids.map(|grid| Plot::stacked(&grid, scale, spacing));
    Chart { title: title.into(), caption, unit, ticks: scale.ticks(), plots }
}

/// A pool's size is drawn unless it is so far off that the use would be flattened.
fn slots(title: String, caption: String, grids: [Grid; 2], sizes: [Option<f64>; 2]) -> Chart {
    let sizes = sizes.map(|size| size.filter(|size| *size <= 10.0 * peak(&grids).max(2.0)));
    // The room above the line is for its label.
    let scale = Scale::linear(sizes.into_iter().flatten().map(|size| size * 1.15).fold(peak(&grids), f64::max), 1.0);
    let plots = [0, 1].map(|side| {
        let mut plot = Plot::stacked(&grids[side], scale, Spacing::Bins);
        plot.limit = sizes[side].map(|size| Tick { place: scale.place(size), label: format!("max_active {size}") });
        plot
    });
    Chart { title, caption, unit: "Slots", ticks: scale.ticks(), plots }
}

fn spend(sides: &[Measures; 2], has_prices: bool) -> Chart {
    let totals = |amount| sides.each_ref().map(|side| side.spent(amount));
    if has_prices {
        let caption = "What providers billed so far, at the policy's prices, whether or not the answer was useful.";
        return stacked("Spend", caption.into(), "Cost", totals(|attempt| attempt.cost), 1e-6);
    }
    let tokens = |attempt: &Attempt| f64::from(attempt.input_tokens) + f64::from(attempt.output_tokens);
    let caption = "Input and output tokens that providers billed so far. The policy gives them no price.";
    stacked("Spend", caption.into(), "Tokens", totals(tokens), 1.0)
}

fn stretches<'a>(states: &[&'a str]) -> Vec<Stretch<'a>> {
    let stretch = |same: &[&'a str]| Stretch { state: same[0], width: share(same.len(), states.len()) };
    states.chunk_by(|one, next| one == next).map(stretch).collect()
}

fn grades(useful: &[Option<f64>]) -> Vec<Stretch<'static>> {
    let grade = |share: f64| GRADES.iter().find(|(least, _)| share >= *least).map_or("", |(_, name)| name);
    stretches(&useful.iter().map(|share| share.map_or("no calls", grade)).collect::<Vec<_>>())
}

/// Also returns how many events found no room.
fn marks(result: &Evaluation) -> (Vec<Mark<'_>>, usize) {
    let (mut marks, mut unmarked) = (Vec::<Mark>::new(), 0);
    let per_cent = |span: Duration| (span.div_duration_f64(result.length) * 1e4).round() / 100.0;
    for event in &result.events {
        let (during @ Range { start, end }, has_room) = (event.during.clone(), marks.len() < MOST_MARKS);
        let is_in_the_way = |mark: &Mark| mark.left + mark.width + MARK_GAP > per_cent(start);
        let lane = (0..).find(|lane| !marks.iter().any(|mark| mark.lane == *lane && is_in_the_way(mark))).unwrap_or(0);
        match marks.iter_mut().find(|mark| mark.during == during) {
            Some(mark) if mark.labels.len() < MOST_LABELS => mark.labels.push(&event.label),
            None if has_room => marks.push(Mark {
                during,
                left: per_cent(start),
                width: per_cent(end - start),
                lane,
                when: format!("{} to {}", time(start), time(end)),
                labels: vec![&event.label],
            }),
            _ => unmarked += 1,
        }
    }
    (marks, unmarked)
}
