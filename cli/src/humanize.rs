//! Figures as people read them.

use std::time::Duration;

const WIDTH: usize = 100;

/// It says 100% or 0% only of all or none.
pub fn per_cent(share: f64) -> String {
    let rounded = (share * 100.0).round();
    format!("{}%", if 0.0 < share && share < 1.0 { rounded.clamp(1.0, 99.0) } else { rounded })
}

pub fn time(span: Duration) -> String {
    match span.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..100_000 if millis % 1000 == 0 => format!("{}s", span.as_secs()),
        ..100_000 => format!("{:.1}s", span.as_secs_f64()),
        172_800_000.. => format!("{:.1} days", span.as_secs_f64() / 86_400.0),
        // Beyond an hour, seconds are noise.
        _ => {
            let seconds = span.as_secs() - if span.as_secs() < 3600 { 0 } else { span.as_secs() % 60 };
            humantime::format_duration(Duration::from_secs(seconds)).to_string().replace(' ', "")
        }
    }
}

pub fn money(amount: f64) -> String {
    if amount < 1.0 { format!("{amount:.4}") } else { format!("{amount:.2}") }
}

pub fn paragraph(text: &str, indent: &str) -> String {
    // A header's or a flag's name must stay whole, to be copied or searched for.
    let options = textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options.initial_indent(indent).subsequent_indent(indent))
}
