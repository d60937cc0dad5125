//! Fills in YAML templates. Every value is written as JSON, so no text can change a document's structure.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::Value;

pub fn fill(template: &str, values: &Value) -> Result<String> {
    let mut jinja = Environment::new();
    jinja.set_auto_escape_callback(|_| AutoEscape::Json);
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    jinja.add_filter("nest", nest);
    jinja.add_template("parts", include_str!("templates/parts.j2"))?;
    // As globals, so that the parts see them too.
    for (name, value) in values.as_object().into_iter().flatten() {
        jinja.add_global(name.as_str(), Serde(value));
    }
    Ok(jinja.render_str(template, ())?)
}

/// Places finished YAML: its first line goes where the template stands, and the others are indented to match.
fn nest(yaml: &str, columns: usize) -> minijinja::Value {
    minijinja::Value::from_safe_string(yaml.trim().replace('\n', &format!("\n{:columns$}", "")))
}
