//! The manual's pages of policy keys and of commands, which are made from their types.

use std::collections::{HashMap, HashSet};
use std::{env, fs};

use clap::{Arg, CommandFactory};
use serde_json::Value;
use weirgate_cli::command::Command;

use crate::support::ROOT;

/// What stands above this line of a page is written by hand.
const MARK: &str = "<!-- Generated below: WEIRGATE_REWRITE=1 cargo test -p weirgate-cli --test command reference -->\n";

#[test]
fn the_page_of_keys_is_current() {
    let schema = weirgate_config::schema();
    let mut keys = Keys { definitions: &schema["definitions"], paths: HashMap::new() };
    assert_current("policy.md", &keys.section("", &schema));
}

#[test]
fn the_page_of_commands_is_current() {
    let mut root = Command::command();
    root.build();
    assert_current("commands.md", &subcommands(&root, &mut HashSet::new()));
}

fn assert_current(page: &str, generated: &str) {
    let path = format!("{ROOT}/docs/{page}");
    let text = fs::read_to_string(&path).unwrap();
    let (head, present) = text.split_once(MARK).expect("the page has lost its mark");
    if env::var_os("WEIRGATE_REWRITE").is_some() {
        fs::write(path, format!("{head}{MARK}{generated}")).unwrap();
    } else {
        assert!(present == generated, "docs/{page} is stale; run this test with WEIRGATE_REWRITE=1");
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// What a key's value may be, with all its alternatives together.
#[derive(Default)]
struct Shape<'a> {
    is_list: bool,
    is_by_name: bool,
    unit: Option<&'static str>,
    choices: Vec<&'a str>,
    /// The name and the schema of a map that has keys of its own.
    map: Option<(&'a str, &'a Value)>,
}

struct Keys<'a> {
    definitions: &'a Value,
    /// Where each map is described. One that several keys take is described once.
    paths: HashMap<&'a str, String>,
}

impl<'a> Keys<'a> {
    /// Lists a map's keys, the required ones first, and then the maps below it.
    fn section(&mut self, path: &str, map: &'a Value) -> String {
        let is_required = |key: &str| items(&map["required"]).any(|it| it == key);
        let properties = [map].into_iter().chain(items(&map["oneOf"])).flat_map(|owner| {
            let own = owner["properties"].as_object().into_iter().flatten().filter(|(_, value)| value.is_object());
            // An escalation's actions are described on the alternative that holds them.
            own.map(move |(key, value)| (key, value, value.get("description").unwrap_or(&owner["description"])))
        });
        let mut properties: Vec<_> = properties.collect();
        properties.sort_by_key(|(key, ..)| (!is_required(key), *key));

        let mut text = match path {
            "" => "\n## Top level\n\n".to_owned(),
            _ if path.trim_end_matches(".NAME").contains('.') => format!("\n### {path}\n\n"),
            _ => format!("\n## {path}\n\n"),
        };
        let mut below = Vec::new();
        for (key, value, description) in properties {
            let mut shape = Shape::default();
            self.read(value, &mut shape);
            let mut label = format!("`{key}`");
            if let Some((name, map)) = shape.map {
                let described_at = self.paths.entry(name).or_insert_with(|| {
                    let own = format!("{path}.{key}{}", if shape.is_by_name { ".NAME" } else { "" });
                    let own = own.trim_start_matches('.').to_owned();
                    below.push((own.clone(), map));
                    own
                });
                label = format!("[{label}](#{})", described_at.replace('.', "").to_lowercase());
            }
            let choices = (!shape.choices.is_empty()).then(|| quoted(shape.choices));
            let is_list = shape.is_list && !shape.is_by_name;
            let notes = [is_required(key).then_some("required"), is_list.then_some("list"), shape.unit];
            let notes: Vec<_> = notes.into_iter().chain([choices.as_deref()]).flatten().collect();
            if !notes.is_empty() {
                label += &format!(" ({})", notes.join("; "));
            }
            let description = description.as_str().unwrap_or_else(|| panic!("`{key}` needs a doc comment"));
            text += &format!("- {label}: {}\n", description.replace('\n', " "));
        }
        for (path, map) in below {
            text += &self.section(&path, map);
        }
        text
    }

    fn read(&self, value: &'a Value, shape: &mut Shape<'a>) {
        if let Some(name) = value["$ref"].as_str().and_then(|it| it.strip_prefix("#/definitions/")) {
            match &self.definitions[name] {
                map if map["properties"].is_object() => shape.map = Some((name, map)),
                other => self.read(other, shape),
            }
        }
        if value["enum"].is_array() {
            shape.choices = items(&value["enum"]).filter_map(Value::as_str).collect();
        }
        match value["examples"][0].as_str() {
            Some(example) if example.ends_with('s') => shape.unit = Some("duration"),
            Some(example) if example.ends_with('%') => shape.unit = Some("percentage"),
            Some(example) if example.ends_with('B') => shape.unit = Some("size"),
            _ => {}
        }
        shape.is_list |= value["items"].is_object();
        shape.is_by_name |= value["additionalProperties"].is_object();
        let inner = [&value["items"], &value["additionalProperties"]].into_iter().filter(|it| it.is_object());
        for inner in inner.chain(items(&value["anyOf"])).chain(items(&value["allOf"])) {
            self.read(inner, shape);
        }
    }
}

/// A flag that several commands share is described at the first, which `described` remembers.
fn subcommands(parent: &clap::Command, described: &mut HashSet<String>) -> String {
    let mut text = String::new();
    for command in parent.get_subcommands().filter(|it| it.get_name() != "help") {
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "").replace(" [OPTIONS]", "");
        if parent.get_name() == "weirgate" {
            text += &format!("\n## {}\n", command.get_name());
        }
        text += &format!("\n`{usage}`: {}.\n", command.get_about().unwrap());

        let (mut lines, mut shared) = (String::new(), Vec::new());
        let is_inherited = |arg: &Arg| parent.get_arguments().any(|it| it.get_id() == arg.get_id());
        for arg in command.get_arguments().filter(|arg| !is_inherited(arg)) {
            let Some(line) = describe(arg) else { continue };
            if described.insert(line.clone()) {
                lines += &line;
            } else if !arg.is_required_set() {
                shared.extend(arg.get_long().map(|name| format!("--{name}")));
            }
        }
        if !lines.is_empty() {
            text += &format!("\n{lines}");
        }
        if !shared.is_empty() {
            text += &format!("\nIt also takes {}, as above.\n", quoted(shared.iter().map(String::as_str)));
        }
        text += &subcommands(command, described);
    }
    text
}

/// An argument with nothing to say is left to its command's usage line.
fn describe(arg: &Arg) -> Option<String> {
    let mut sentences: Vec<_> = arg.get_help().iter().map(ToString::to_string).collect();
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        if !choices.is_empty() {
            sentences.push(format!("Values: {}", quoted(choices.iter().map(|it| it.get_name()))));
        }
        sentences.extend(arg.get_default_values().iter().map(|it| format!("Default: `{}`", it.display())));
    }
    let text = sentences.join(". ");
    let text = match text.split_once(" [default: ") {
        Some((help, default)) => format!("{help}. Default: {}", default.replacen(']', "", 1)),
        None => text,
    };
    (!text.is_empty()).then(|| format!("- `{arg}`: {text}.\n"))
}
