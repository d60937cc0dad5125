//! `weirgate check`: validates a policy, or an envoy.yaml with the policies inside it.

mod connections;
mod findings;
mod front;
mod layout;
mod limits;
mod node;
mod plugin;
mod routing;
mod signing;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::findings::Findings;
use self::layout::Manager;
use self::node::Node;
use crate::policy_file::PolicyFile;
use crate::yaml;

/// Whether it is valid. Findings go to stderr.
pub fn check(path: &Path) -> Result<bool> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let findings = match yaml::parse_as_envoy_does(&text).ok().filter(is_envoy_config) {
        Some(config) => inspect(&Node::root(&config, "")).with_context(|| path.display().to_string())?,
        None => Findings {
            warnings: weirgate_config::warnings(PolicyFile::parse_named(&text, path)?.policy()),
            errors: Vec::new(),
        },
    };
    findings.errors.iter().for_each(|error| eprintln!("error: {error}"));
    findings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if findings.errors.is_empty() {
        writeln!(io::stdout(), "{} is valid", path.display())?;
    }
    Ok(findings.errors.is_empty())
}

fn is_envoy_config(document: &Value) -> bool {
    ["static_resources", "dynamic_resources"].iter().any(|key| Node::root(document, "").get(key).is_set())
}

fn inspect(config: &Node) -> Result<Findings> {
    let (mut findings, mut has_filter) = (Findings::default(), false);
    for manager in layout::managers(config) {
        for filter in manager.settings.list("http_filters") {
            let discovered = discover(&filter, &mut findings);
            let resources = discovered.iter().flat_map(|(name, file)| Node::root(file, name).list("resources"));
            let sources = resources.filter(|resource| resource.get("name").value == filter.get("name").value);
            for plugin in sources.chain([filter.clone()]).filter_map(|it| plugin::recognise(&it.get("typed_config"))) {
                has_filter = true;
                inspect_filter(config, &manager, &filter, &plugin, &mut findings);
            }
        }
    }
    ensure!(
        has_filter,
        "{}no listener in static_resources has the Weirgate filter; `weirgate envoy --for listener` prints it",
        findings.warnings.iter().map(|warning| format!("{warning}\n")).collect::<String>()
    );
    Ok(findings)
}

/// The file from which Envoy takes this Wasm filter, with its name as the start of a path.
fn discover(filter: &Node, findings: &mut Findings) -> Option<(String, Value)> {
    let discovery = filter.get("config_discovery");
    discovery.list("type_urls").iter().find(|url| url.text().ends_with(".Wasm"))?;
    let source = discovery.get("config_source");
    let Some(path) = source.get("path_config_source.path").set().or(source.get("path").set()) else {
        findings.warn(&source, "this filter comes from a server, so it is not checked");
        return None;
    };
    let file = fs::read(path.text()).map_err(Into::into).and_then(|text| yaml::parse_as_envoy_does(&text));
    let file = file.inspect_err(|error| findings.warn(&path, format!("this filter is not checked: {error}"))).ok()?;
    Some((format!("{}: ", path.text()), file))
}

fn inspect_filter(config: &Node, manager: &Manager, filter: &Node, plugin: &Node, findings: &mut Findings) {
    plugin::check_settings(plugin, findings);
    let Some(file) = plugin::policy(plugin, findings) else { return };
    plugin::check_credentials(plugin, &file, findings);
    plugin::check_services(config, plugin, &file, findings);
    plugin::check_signers(config, plugin, &file, findings);
    routing::check(config, manager, filter, &file, findings);
    front::check(config, manager, plugin, &file, findings);
    plugin::check_labels(config, &file, findings);
}
