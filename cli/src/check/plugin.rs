//! Finds the filter in a configuration, reads its policy, and checks its own settings.

use serde_json::Value;
use weirgate_core::policy::{CLUSTER_PREFIX, FILES_CLUSTER, token_cluster};
use weirgate_core::telemetry::METRIC_LABELS;

use super::findings::Findings;
use super::node::Node;
use super::{layout, signing};
use crate::envoy::token_servers;
use crate::policy_file::PolicyFile;

/// The plugin's settings, if this `typed_config` is Weirgate's.
pub fn recognise<'a>(typed_config: &Node<'a>) -> Option<Node<'a>> {
    let plugin = typed_config.unpack(".filters.http.wasm.v3.Wasm")?.get("config");
    let names = ["name", "vm_config.vm_id", "vm_config.code.local.filename", "vm_config.code.remote.http_uri.uri"];
    let is_named = names.iter().any(|key| plugin.get(key).text().to_lowercase().contains("weirgate"));
    (is_named || document(&plugin).is_ok_and(|policy| policy.get("pools").is_some())).then_some(plugin)
}

fn document(plugin: &Node) -> Result<Value, String> {
    match plugin.get("configuration.value").value {
        Value::Null => {
            Err("there is no policy; give it as a google.protobuf.Struct, or as JSON in a StringValue".into())
        }
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| format!("the policy is not JSON ({error}); give YAML as a google.protobuf.Struct")),
        inline => Ok(inline.clone()),
    }
}

pub fn policy(plugin: &Node, findings: &mut Findings) -> Option<PolicyFile> {
    let at = plugin.get("configuration.value");
    let file = document(plugin).and_then(|document| PolicyFile::new(document).map_err(|error| error.to_string()));
    let file = file.inspect_err(|cause| findings.error(&at, cause)).ok()?;
    file.policy().check_spend_is_kept().unwrap_or_else(|cause| findings.error(&at, cause));
    weirgate_config::warnings(file.policy()).iter().for_each(|warning| findings.warn(&at, warning));
    Some(file)
}

pub fn check_settings(plugin: &Node, findings: &mut Findings) {
    let flag = plugin.get("allow_on_headers_stop_iteration");
    if !flag.is_true() {
        findings.error(&flag, "the filter never sees a body, so calls hang until their deadline; set it to true");
    }
    let on_crash = plugin.get("failure_policy");
    if on_crash.text() != "FAIL_RELOAD" {
        findings.warn(&on_crash, "a worker whose filter crashes never gets it back; set it to FAIL_RELOAD");
    }
}

pub fn check_credentials(plugin: &Node, file: &PolicyFile, findings: &mut Findings) {
    let variables = plugin.get("vm_config.environment_variables");
    let passed = variables.get("host_env_keys");
    for (key, name) in file.variables() {
        let owner = key.trim_end_matches(".env").trim_end_matches(".credential");
        if variables.get("key_values").entry(name).is_set() {
            let fix = "list its name under host_env_keys instead";
            findings.warn(&variables.get("key_values"), format!("/config_dump shows the key of {owner}; {fix}"));
        } else if !passed.items().iter().any(|item| item.text() == name) {
            let cause = format!("the filter cannot read the key of {owner}, so it rejects the policy");
            findings.error(&passed, format!("{cause}; list the variable that `{key}` names"));
        }
    }
}

/// The filter's own calls take no route, so a signing cluster is checked by its name too.
pub fn check_signers(config: &Node, plugin: &Node, file: &PolicyFile, findings: &mut Findings) {
    let prefix = plugin.get("vm_config.environment_variables.key_values").entry(CLUSTER_PREFIX);
    for (pool, scope) in file.policy().pools.iter().filter_map(|pool| Some((pool, pool.aws_scope()?))) {
        if let Some(cluster) = layout::cluster(config, &format!("{}{}", prefix.text(), pool.cluster)) {
            signing::check(&cluster, scope, findings);
        }
    }
}

/// The filter calls these clusters by name, with no route.
pub fn check_services(config: &Node, plugin: &Node, file: &PolicyFile, findings: &mut Findings) {
    let prefix = plugin.get("vm_config.environment_variables.key_values").entry(CLUSTER_PREFIX);
    let files = file.policy().secrets().find(|secret| secret.file().is_some());
    let files = files.map(|secret| (format!("{}{FILES_CLUSTER}", prefix.text()), secret.key.clone()));
    let tokens = token_servers(file.policy())
        .map(|(pool, url)| (format!("{}{}", prefix.text(), token_cluster(&url)), format!("{url} for pools.{pool}")));
    let services = file.policy().services().map(|it| (it.cluster_in_envoy(prefix.text()), it.key.to_owned()));
    for (name, key) in services.chain(files).chain(tokens) {
        if layout::cluster(config, &name).is_none() && !config.get("dynamic_resources.cds_config").is_set() {
            let cause = format!("there is no cluster `{name}`, so the filter cannot reach {key}");
            findings.error(&config.get("static_resources.clusters"), format!("{cause}; add it"));
        }
    }
}

pub fn check_labels(config: &Node, file: &PolicyFile, findings: &mut Findings) {
    let tags = config.get("stats_config.stats_tags");
    let is_lifted = |label: &str| tags.items().iter().any(|tag| tag.get("tag_name").text() == label);
    let is_used = |label: &str| label != "policy" || file.policy().name.as_deref().is_some();
    let missing: Vec<_> = METRIC_LABELS.iter().copied().filter(|label| is_used(label) && !is_lifted(label)).collect();
    if !missing.is_empty() {
        let cause = format!("the labels {} stay inside the metrics' names", missing.join(", "));
        findings.warn(&tags, format!("{cause}; copy the list that `weirgate envoy` prints"));
    }
}
