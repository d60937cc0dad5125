//! Whether the cluster of a pool with `credential: {aws: {}}` signs each request, and stops those that it cannot.

use weirgate_core::policy::{AwsScope, UNSIGNED};

use super::connections::HTTP_OPTIONS;
use super::findings::Findings;
use super::node::Node;

const FIX: &str = "copy this cluster's `http_filters` from `weirgate envoy --for listener`";

pub fn check(cluster: &Node, scope: &AwsScope, findings: &mut Findings) {
    let chain = cluster.get("typed_extension_protocol_options").entry(HTTP_OPTIONS).get("http_filters");
    let mut filters =
        chain.items().into_iter().filter(|it| !it.get("disabled").is_true()).map(|it| it.get("typed_config"));
    let Some(signer) = filters.find_map(|filter| filter.unpack(".AwsRequestSigning")) else {
        return findings.error(&chain, format!("nothing signs the pool's requests, so they go unsigned; {FIX}"));
    };
    for (key, wanted) in [("service_name", scope.service), ("region", &scope.region)] {
        if signer.get(key).text() != wanted {
            findings.error(&signer.get(key), format!("AWS would reject the pool's signatures; set it to {wanted}"));
        }
    }
    if !filters.filter_map(|filter| filter.unpack(".Lua")).any(|lua| lua.value.to_string().contains(UNSIGNED)) {
        findings.error(&chain, format!("while Envoy has no AWS keys, requests go unsigned; {FIX}"));
    }
}
