//! A configuration that Envoy reads from files, so that any policy can take the place of another while it runs.
//!
//! What a running request may still need is never taken away: limits only rise, a front hop stays, and a pool with
//! a new URL gets a new cluster beside its old one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weirgate_core::policy::Certificates;
use weirgate_core::policy::spend::STATE_CLUSTER;

use super::access_log::AccessLog;
use super::cluster::Cluster;
use super::config::{Ports, WHOLE, whole_values};
use super::discovery::{Discovery, Kind};
use super::requirements::Frame;
use super::template::fill;
use crate::module::Module;
use crate::policy_file::PolicyFile;
use crate::yaml;

const CLUSTERS: &str = "clusters.json";
const LISTENERS: &str = "listeners.json";
/// How long Envoy keeps a listener that has been replaced: longer than any deadline.
pub const OLD_LISTENERS_LAST: Duration = Duration::from_hours(25);

pub struct Reloadable {
    files: Discovery,
    ports: Ports,
    module: Module,
    log: AccessLog,
    frame: Frame,
    /// The pools' clusters that the policy no longer uses, and since when.
    retired: BTreeMap<String, Instant>,
    /// When a front hop was added. Connections from before then still reach the filter directly.
    fronted_at: Option<Instant>,
    bootstrap: Value,
    /// The one that callers connect to.
    listener: Value,
}

/// A whole configuration, taken apart.
struct Parts {
    bootstrap: Value,
    clusters: String,
    /// The first is the one that callers connect to.
    listeners: Vec<Value>,
    /// Each with the name of its file.
    routes: (String, String),
    filter: (String, String),
}

impl Reloadable {
    /// `state` is where the state folder is served. The filter may read our environment, and `variables`.
    pub fn new(
        file: &PolicyFile,
        ports: Ports,
        module: &Module,
        log: &AccessLog,
        state: SocketAddr,
        variables: &[(String, String)],
    ) -> Result<Self> {
        let files = Discovery::new()?;
        // Envoy reads the module again with each policy, and the original may have been rebuilt or removed by then.
        let (original, copy) = (module.path()?, files.path("weirgate.wasm"));
        fs::copy(&original, &copy).with_context(|| format!("cannot copy {}", original.display()))?;

        let mut frame = Frame::of(file)?;
        let state = Cluster::of_service(&format!("http://{state}").parse()?, Certificates::default());
        frame.clusters.insert(STATE_CLUSTER.into(), Some(state));
        // A VM keeps the variables that it starts with, and a later policy may name any.
        let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let ours = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_plain);
        frame.credentials = ours.chain(variables.iter().map(|(name, _)| name.clone())).collect();

        let (module, log, retired) = (Module::at(copy), log.clone(), BTreeMap::new());
        let (bootstrap, listener) = Default::default();
        let mut config = Self { files, ports, module, log, frame, retired, fronted_at: None, bootstrap, listener };
        let Parts { bootstrap, clusters, listeners, routes, filter } = config.parts(file, &config.frame)?;
        (config.bootstrap, config.listener) = (bootstrap, listeners[0].clone());
        let listeners = Kind::Listeners.file_of(listeners);
        for (name, text) in [(CLUSTERS.into(), clusters), (LISTENERS.into(), listeners), routes, filter] {
            config.files.write(&name, text)?;
        }
        Ok(config)
    }

    /// The envoy.yaml to start with.
    pub fn bootstrap(&self) -> String {
        self.bootstrap.to_string()
    }

    /// Envoy starts also without a filter or a listener that it has rejected.
    pub async fn require_first_policy(&self, admin: SocketAddr) -> Result<()> {
        ensure!(Kind::Filter.verdicts(admin).await?.0 > 0, "Envoy did not start the filter; its own message is above");
        Ok(())
    }

    /// Returns once the policy serves. Each part goes to Envoy before those that name it.
    pub async fn publish(&mut self, file: &PolicyFile, admin: SocketAddr) -> Result<()> {
        let file = &self.with_own_clusters(file)?;
        let frame = self.grown_for(file)?;
        let gains_front = frame.has_front && !self.frame.has_front;
        let has_direct = gains_front || self.fronted_at.is_some_and(|at| at.elapsed() < OLD_LISTENERS_LAST);
        let direct = has_direct.then(|| self.parts(file, &Frame { has_front: false, ..frame.clone() })).transpose()?;
        let Parts { clusters, mut listeners, routes, filter, .. } = self.parts(file, &frame)?;

        self.files.offer(Kind::Clusters, CLUSTERS, clusters, admin).await?;
        if gains_front {
            [&routes, &filter].into_iter().try_for_each(|(name, text)| self.files.write(name, text.clone()))?;
        }
        let (direct_routes, direct_filter) = direct.map(|parts| (parts.routes, parts.filter)).unzip();
        for (name, text) in [routes].into_iter().chain(direct_routes) {
            self.files.offer(Kind::Routes, &name, text, admin).await?;
        }
        for listener in [self.listener.clone(), listeners[0].clone()] {
            listeners[0] = listener;
            self.files.offer(Kind::Listeners, LISTENERS, Kind::Listeners.file_of(listeners.clone()), admin).await?;
        }
        (self.frame, self.listener) = (frame, listeners.swap_remove(0));
        self.fronted_at = self.fronted_at.or(gains_front.then(Instant::now));
        for (name, text) in [filter].into_iter().chain(direct_filter) {
            self.files.offer(Kind::Filter, &name, text, admin).await?;
        }
        Ok(())
    }

    /// A waiter of the old policy then goes to the old URL with the old key, and never takes a key to another host.
    fn with_own_clusters(&self, file: &PolicyFile) -> Result<PolicyFile> {
        let renamed = file.policy().pools.iter().filter_map(|pool| {
            let wanted = Cluster::of_pool(pool);
            let mut names = [pool.cluster.clone()].into_iter().chain((2..).map(|n| format!("{}-v{n}", pool.cluster)));
            let is_free =
                |name: &String| *name == pool.cluster || file.policy().pools.iter().all(|it| it.cluster != *name);
            let name =
                names.find(|name| self.frame.clusters.get(name).is_none_or(|it| *it == wanted) && is_free(name))?;
            (name != pool.cluster).then_some((&pool.name, name))
        });
        match renamed.collect::<Vec<_>>() {
            renamed if renamed.is_empty() => Ok(file.clone()),
            renamed => {
                file.edit(|it| renamed.into_iter().for_each(|(pool, name)| it["pools"][pool]["cluster"] = name.into()))
            }
        }
    }

    fn grown_for(&mut self, file: &PolicyFile) -> Result<Frame> {
        let (old, mut frame) = (&self.frame, Frame::of(file)?);
        self.retired.retain(|name, _| !frame.clusters.contains_key(name));
        for (name, cluster) in
            old.clusters.iter().filter(|(name, _)| !frame.clusters.contains_key(*name)).collect::<Vec<_>>()
        {
            let since = *self.retired.entry(name.clone()).or_insert_with(Instant::now);
            if name == STATE_CLUSTER || since.elapsed().as_secs() <= old.idle_seconds {
                frame.clusters.insert(name.clone(), cluster.clone());
            } else {
                self.retired.remove(name);
            }
        }
        Ok(Frame {
            credentials: old.credentials.clone(),
            key_files: old.key_files.clone().into_iter().chain(frame.key_files).collect(),
            buffer_bytes: old.buffer_bytes.max(frame.buffer_bytes),
            idle_seconds: old.idle_seconds.max(frame.idle_seconds),
            has_front: old.has_front || frame.has_front,
            ..frame
        })
    }

    fn parts(&self, file: &PolicyFile, frame: &Frame) -> Result<Parts> {
        let layout = if frame.has_front { "fronted" } else { "direct" };
        let (routes_file, filter_file) = (format!("routes-{layout}.json"), format!("filter-{layout}.yaml"));
        let mut values = whole_values(file, frame, self.ports, &self.module, &self.log)?;
        values["discovery"] = self.files.source(&filter_file);
        let mut bootstrap = yaml::parse(fill(WHOLE, &values)?.as_bytes())?;
        let mut list = |name: &str| serde_json::from_value::<Vec<Value>>(bootstrap["static_resources"][name].take());
        let (clusters, mut listeners) = (list("clusters")?, list("listeners")?);
        bootstrap["static_resources"] = json!({});
        bootstrap["dynamic_resources"] =
            json!({"cds_config": self.files.source(CLUSTERS), "lds_config": self.files.source(LISTENERS)});

        let manager = &mut listeners[usize::from(frame.has_front)]["filter_chains"][0]["filters"][0]["typed_config"];
        let mut routes =
            manager.as_object_mut().and_then(|it| it.remove("route_config")).context("it has no routes")?;
        routes["name"] = layout.into();
        manager["rds"] = json!({"route_config_name": layout, "config_source": self.files.source(&routes_file)});
        Ok(Parts {
            bootstrap,
            clusters: Kind::Clusters.file_of(clusters),
            listeners,
            routes: (routes_file, Kind::Routes.file_of([routes])),
            filter: (filter_file, fill(include_str!("templates/filter.yaml.j2"), &values)?),
        })
    }
}
