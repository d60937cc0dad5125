//! The totals as a table, CSV or JSON.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Map, Value, json};
use weirgate_core::printable::json_line;

use super::totals::{Field, Sums, Totals};
use crate::operator::printable;
use crate::table::table;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

/// A spreadsheet would run `=1+1`, and make a number, a date or a truth of `007`, `MAR1` or `true`.
fn as_text(name: &str) -> String {
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let lower = name.to_lowercase();
    let may_be_date =
        MONTHS.iter().any(|month| lower.starts_with(month)) && lower.ends_with(|it: char| it.is_ascii_digit());
    let is_word = name.starts_with(char::is_alphabetic) && !may_be_date && !["true", "false"].contains(&&*lower);
    let name = printable::line(name);
    // Where the separator is `;`, a cell would begin after one.
    let name = name.replace(';', ";'");
    if is_word { name } else { format!("'{name}") }
}

pub fn render(totals: &Totals, format: Format) -> Result<Vec<u8>> {
    let names: Vec<_> = totals.fields.iter().map(|field| field.name()).collect();
    let header: Vec<_> = names.iter().map(String::as_str).chain(Sums::NAMES).chain(["cost"]).collect();
    let figures = |sums: &Sums| {
        sums.counts.map(|count| count.to_string()).into_iter().chain([format!("{:.6}", sums.cost.units())])
    };
    match format {
        Format::Table => {
            let shown = |name: &Option<String>| name.as_deref().map_or("-".into(), printable::line);
            let rows = totals.rows.iter().map(|(key, sums)| key.iter().map(shown).chain(figures(sums)).collect());
            let title = (0..names.len()).map(|at| if at == 0 { "total".into() } else { String::new() });
            Ok((table(&header, rows.chain([title.chain(figures(&totals.all)).collect()])) + "\n").into())
        }
        Format::Csv => {
            let mut out = csv::Writer::from_writer(Vec::new());
            out.write_record(&header)?;
            for (key, sums) in &totals.rows {
                let cell = |(field, name): (&Field, &Option<String>)| match name {
                    Some(name) if *field != Field::Day => as_text(name),
                    other => other.clone().unwrap_or_default(),
                };
                out.write_record(totals.fields.iter().zip(key).map(cell).chain(figures(sums)))?;
            }
            Ok(out.into_inner()?)
        }
        Format::Json => {
            let object = |key: &[Option<String>], sums: &Sums| -> Map<String, Value> {
                let values = sums.counts.map(Value::from).into_iter().chain([sums.cost.units().into()]);
                let sums = header[names.len()..].iter().map(|name| name.to_string()).zip(values);
                names.iter().cloned().zip(key.iter().map(|name| json!(name))).chain(sums).collect()
            };
            let rows: Vec<_> = totals.rows.iter().map(|(key, sums)| object(key, sums)).collect();
            Ok((json_line(&json!({"rows": rows, "total": object(&[], &totals.all)})) + "\n").into())
        }
    }
}
