//! Where the results of drills and simulations go: the terminal, JSON, and the page.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;

use crate::evaluation::{Comparison, Evaluation, Finding};
use crate::report;
use crate::scenario::Question;
use crate::table::table;

#[derive(Args, Debug)]
pub struct Output {
    /// Print everything as JSON, one line for each result
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained page. With several results, each one's name is added to the file's
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Decides the calls, and which of them a fault touches
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

/// Shows each result as it comes, and sums up several.
pub struct Publisher<'a> {
    output: &'a Output,
    is_one_of_many: bool,
    rows: Vec<Vec<String>>,
    failed: usize,
    /// Those in which no question passed or failed.
    untested: usize,
}

impl Output {
    /// Call it before the work, so that a report's bad path costs no run.
    pub fn publisher(&self, results: usize) -> Result<Publisher<'_>> {
        if let Some(file) = &self.report {
            let has_folder = path::absolute(file)?.parent().is_some_and(Path::is_dir);
            ensure!(has_folder && !file.is_dir(), "--report {}: name a file in a folder that exists", file.display());
        }
        Ok(Publisher { output: self, is_one_of_many: results > 1, rows: Vec::new(), failed: 0, untested: 0 })
    }
}

impl Publisher<'_> {
    pub fn add(&mut self, result: Evaluation) -> Result<()> {
        self.show(&result, &result, report::of_result)
    }

    /// The first policy's result is the one that counts.
    pub fn add_comparison(&mut self, comparison: Comparison) -> Result<()> {
        self.show(&comparison, &comparison.results[0], report::of_comparison)
    }

    fn show<T: Serialize + Display>(
        &mut self,
        all: &T,
        result: &Evaluation,
        page: fn(&T) -> Result<String>,
    ) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.output.json {
            serde_json::to_writer(&mut out, all)?;
            writeln!(out)?;
        } else {
            write!(out, "{all}")?;
        }
        out.flush()?;
        if let Some(file) = self.report_file(&result.scenario) {
            fs::write(&file, page(all)?).with_context(|| format!("cannot write {}", file.display()))?;
            let news = format!("\nThe report is in {}", file.display());
            if self.output.json { eprintln!("{news}") } else { writeln!(out, "{news}")? }
        }
        if let Some(headline) = result.headline.as_ref().filter(|_| !self.output.json) {
            write!(out, "\n{headline}")?;
        }

        let finding_on = |question| result.verdicts.iter().find(|it| it.question == question).map(|it| it.finding);
        let marks = Question::ALL.map(|question| match finding_on(question) {
            None | Some(Finding::NotExercised) => "-".to_owned(),
            Some(finding) => finding.word().to_owned(),
        });
        self.rows.push([result.scenario.clone()].into_iter().chain(marks).collect());
        self.failed += usize::from(!result.passed);
        self.untested += usize::from(result.verdicts.iter().all(|it| it.finding == Finding::NotExercised));
        Ok(out.flush()?)
    }

    fn report_file(&self, scenario: &str) -> Option<PathBuf> {
        let file = self.output.report.as_ref()?;
        let mut name = file.file_stem()?.to_owned();
        name.push(format!("-{scenario}.html"));
        Some(if self.is_one_of_many { file.with_file_name(name) } else { file.clone() })
    }

    /// Whether none has failed.
    pub fn finish(self) -> Result<bool> {
        if self.is_one_of_many && !self.output.json {
            let header = [
                "",
                "protection",
                "delay",
                "retries",
                "fallback",
                "recovery",
                "signals",
                "cost",
                "cache",
                "jobs",
                "agents",
            ];
            let (passed, all) = (self.rows.len() - self.failed - self.untested, self.rows.len());
            let untested =
                if self.untested > 0 { format!(", and {} tested nothing", self.untested) } else { String::new() };
            writeln!(
                io::stdout(),
                "\n{}\n\n{passed} of {all} passed{untested}. A dash was not exercised.",
                table(&header, self.rows)
            )?;
        }
        Ok(self.failed == 0)
    }
}
