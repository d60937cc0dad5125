//! Finds the way through an Envoy configuration: its connection managers, routes and clusters.

use serde_json::Value;

use super::node::Node;

pub const CLUSTER_HEADER: &str = "x-weirgate-cluster";

/// An HTTP connection manager.
#[derive(Clone)]
pub struct Manager<'a> {
    pub listener: Node<'a>,
    pub settings: Node<'a>,
}

pub fn managers<'a>(config: &Node<'a>) -> Vec<Manager<'a>> {
    let mut found = Vec::new();
    for listener in config.list("static_resources.listeners") {
        for chain in [listener.list("filter_chains"), listener.list("default_filter_chain")].concat() {
            let filters = chain.list("filters").into_iter();
            let settings = filters.filter_map(|filter| filter.get("typed_config").unpack(".HttpConnectionManager"));
            found.extend(settings.map(|settings| Manager { listener: listener.clone(), settings }));
        }
    }
    found
}

pub fn cluster<'a>(config: &Node<'a>, name: &str) -> Option<Node<'a>> {
    config.list("static_resources.clusters").into_iter().find(|cluster| cluster.get("name").text() == name)
}

impl<'a> Manager<'a> {
    /// The routes of each virtual host.
    pub fn hosts(&self) -> Vec<Vec<Route<'a>>> {
        let routes = |host: Node<'a>| {
            let route = |entry| Route { manager: self.clone(), host: host.clone(), entry };
            host.list("routes").into_iter().map(route).collect()
        };
        self.settings.list("route_config.virtual_hosts").into_iter().map(routes).collect()
    }
}

#[derive(Clone)]
pub struct Route<'a> {
    pub manager: Manager<'a>,
    pub host: Node<'a>,
    pub entry: Node<'a>,
}

impl<'a> Route<'a> {
    /// Unset if the route answers or redirects by itself.
    pub fn action(&self) -> Node<'a> {
        self.entry.get("route")
    }

    /// The route, its virtual host and their route configuration, which share some fields.
    pub fn levels(&self) -> [Node<'a>; 3] {
        [self.entry.clone(), self.host.clone(), self.manager.settings.get("route_config")]
    }

    /// In the place of a route, for a request to the same host that matches none.
    pub fn unmatched(&self) -> Self {
        Self { entry: Node::root(&Value::Null, self.host.get("routes").path), ..self.clone() }
    }

    pub fn retry_policy(&self) -> Option<Node<'a>> {
        self.action().get("retry_policy").set().or(self.host.get("retry_policy").set())
    }

    pub fn runs(&self, filter: &Node) -> bool {
        let name = filter.get("name").text();
        let nearest = self.levels().iter().find_map(|level| level.get("typed_per_filter_config").entry(name).set());
        !nearest.map_or(filter.get("disabled").is_true(), |config| config.get("disabled").is_true())
    }

    /// The clusters that it names itself.
    pub fn clusters(&self) -> Vec<Node<'a>> {
        let weighted = self.action().list("weighted_clusters.clusters");
        weighted.iter().map(|cluster| cluster.get("name")).chain(self.action().get("cluster").set()).collect()
    }

    pub fn follows_header(&self) -> bool {
        self.action().get("cluster_header").text().eq_ignore_ascii_case(CLUSTER_HEADER)
    }

    pub fn matches_on_header(&self) -> bool {
        !self.header_tests().is_empty()
    }

    fn header_tests(&self) -> Vec<Node<'a>> {
        let tests = self.entry.list("match.headers").into_iter();
        tests.filter(|test| test.get("name").text().eq_ignore_ascii_case(CLUSTER_HEADER)).collect()
    }

    /// Whether every request that passes its tests of the header takes it.
    pub fn takes_all(&self) -> bool {
        let conditions = self.entry.get("match");
        let is_narrowed =
            ["query_parameters", "runtime_fraction", "grpc", "dynamic_metadata", "filter_state", "cookies"];
        matches!(conditions.get("prefix").value.as_str(), Some("" | "/"))
            && conditions.list("headers").len() == self.header_tests().len()
            && !is_narrowed.iter().any(|key| conditions.get(key).is_set())
    }
}

/// The routes that a request may take while the header has this value. The filter gives it one at dispatch.
pub fn candidates<'a>(host: &[Route<'a>], value: Option<&str>) -> Vec<Route<'a>> {
    let mut found = Vec::new();
    for route in host {
        let verdicts: Vec<_> = route.header_tests().iter().map(|test| passes(test, value)).collect();
        if !verdicts.contains(&Some(false)) {
            found.push(route.clone());
            if route.takes_all() && !verdicts.contains(&None) {
                break;
            }
        }
    }
    found
}

/// `None` for a test that only Envoy can judge, such as a regular expression.
fn passes(test: &Node, value: Option<&str>) -> Option<bool> {
    let is_inverted = test.get("invert_match").is_true();
    if let Some(wanted) = test.get("present_match").set() {
        return Some((value.is_some() == wanted.is_true()) != is_inverted);
    }
    let Some(value) = value else { return Some(false) };
    let exact = test.get("string_match.exact").set().or(test.get("exact_match").set())?;
    let ignores_case = test.get("string_match.ignore_case").is_true();
    Some((exact.text() == value || ignores_case && exact.text().eq_ignore_ascii_case(value)) != is_inverted)
}
