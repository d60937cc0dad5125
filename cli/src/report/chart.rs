//! A pair of plots on one scale. Shapes are SVG paths in a box of 100 by 100, which the page stretches.

use serde::Serialize;

use super::measures::Grid;
use super::scale::{Scale, Tick};

/// A line is not drawn across more empty bins than this.
const LONGEST_GAP: usize = 3;

#[derive(Serialize)]
pub struct Chart {
    pub title: String,
    pub caption: String,
    /// Of the vertical axis.
    pub unit: &'static str,
    pub ticks: Vec<Tick>,
    pub plots: [Plot; 2],
}

#[derive(Default, Serialize)]
pub struct Plot {
    /// Each is filled down to the axis, so the highest comes first.
    areas: Vec<Shape>,
    lines: Vec<Shape>,
    pub limit: Option<Tick>,
}

#[derive(Serialize)]
struct Shape {
    series: usize,
    path: String,
}

/// How the values of a series lie along the time axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Spacing {
    /// Each holds for one bin.
    Bins,
    /// The first is at the start, and the last at the end.
    Instants,
}

/// The highest point of the series when they are stacked.
pub fn peak(grids: &[Grid; 2]) -> f64 {
    let sums = grids.iter().flat_map(|grid| (0..grid[0].len()).map(|bin| grid.iter().map(|bins| bins[bin]).sum()));
    sums.fold(0.0, f64::max)
}

impl Plot {
    pub fn stacked(grid: &Grid, scale: Scale, spacing: Spacing) -> Self {
        let (count, mut areas) = (grid[0].len(), Vec::new());
        let mut tops = vec![0.0; count];
        for (series, bins) in grid.iter().enumerate().filter(|(_, bins)| bins.iter().any(|value| *value > 0.0)) {
            tops.iter_mut().zip(bins).for_each(|(top, value)| *top += value);
            let across = |bin| if spacing == Spacing::Bins { middle(bin, count) } else { share(bin, count - 1) };
            let edge: String = tops.iter().enumerate().map(|(bin, top)| point('L', across(bin), scale, *top)).collect();
            let (first, last) = (point('L', 0.0, scale, tops[0]), point('L', 100.0, scale, tops[count - 1]));
            areas.insert(0, Shape { series, path: format!("M0 100{first}{edge}{last}V100Z") });
        }
        Self { areas, ..Self::default() }
    }

    pub fn lines(grid: &Grid<Option<f64>>, scale: Scale) -> Self {
        let line = |(series, bins): (usize, &Vec<Option<f64>>)| {
            let (mut path, mut previous) = (String::new(), None);
            for (bin, value) in bins.iter().enumerate().filter_map(|(bin, value)| Some((bin, (*value)?))) {
                let across = middle(bin, bins.len());
                if previous.replace(bin).is_none_or(|previous| bin - previous > LONGEST_GAP + 1) {
                    path += &point('M', across, scale, value);
                }
                // With round ends, this also shows a point that stands alone.
                path += &point('L', across, scale, value);
            }
            Shape { series, path }
        };
        // The first series is the most urgent, so it is drawn last.
        let lines = grid.iter().enumerate().map(line).rev().filter(|shape| !shape.path.is_empty());
        Self { lines: lines.collect(), ..Self::default() }
    }
}

pub fn share(part: usize, whole: usize) -> f64 {
    (part as f64 / whole as f64 * 1e4).round() / 100.0
}

fn middle(bin: usize, count: usize) -> f64 {
    share(2 * bin + 1, 2 * count)
}

fn point(command: char, across: f64, scale: Scale, value: f64) -> String {
    format!("{command}{across} {:.1}", 100.0 - scale.place(value))
}
