//! The processes and servers on one side of a drill.

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::time::Instant;

use super::stock::{Lane, stock_envoy};
use super::store::Store;
use crate::envoy::{self, Envoy, Ports};
use crate::etcd::{self, Etcd};
use crate::module::Module;
use crate::plan::{DUMMY_KEY, Plan};
use crate::traffic::{Driver, POOL_HEADER, Provider, Record};

/// Each takes about 100 MB.
pub const MOST_ENVOYS: i64 = 16;

/// The Envoy that holds the filter.
#[derive(Args, Debug)]
pub struct Gateway {
    /// Envoy's worker threads
    #[arg(long, value_name = "N", default_value = "4")]
    pub workers: NonZeroU16,
    /// Spread the calls over a fleet of so many Envoys, with an etcd of its own ($ETCD, or from PATH)
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MOST_ENVOYS))]
    pub envoys: Option<u16>,
    /// The port of the first Envoy's admin pages and metrics, on loopback [default: any free one]
    #[arg(long, value_name = "N")]
    pub admin_port: Option<u16>,
    #[command(flatten)]
    pub module: Module,
}

/// Calls that are still open this long after the scenario's end count as unfinished.
const DRAIN: Duration = Duration::from_secs(6);

/// A gateway, with a provider of its own for each pool.
pub struct Side {
    envoys: Vec<Envoy>,
    providers: Vec<Provider>,
    _etcd: Option<Etcd>,
    _store: Option<Store>,
}

impl Side {
    pub async fn weirgate(plan: &Plan, gateway: &Gateway) -> Result<Self> {
        let providers = start_providers(plan)?;
        let store = if plan.file.document()["store"].is_null() { None } else { Some(Store::start().await?) };
        let policy = plan.file.edit(|document| {
            store.iter().for_each(|store| document["store"]["s3"]["url"] = store.url.as_str().into());
            for (pool, provider) in plan.policy().pools.iter().zip(&providers) {
                document["pools"][&pool.name]["url"] = provider.url().into();
            }
        })?;
        let etcd = OptionFuture::from(gateway.envoys.map(|_| Etcd::start())).await.transpose()?;
        let policy = match &etcd {
            Some(etcd) => etcd.adopt(&policy, plan.fleet.clone())?,
            None => policy,
        };
        let (module, mut envoys) = (gateway.module.on_disk()?, Vec::new());
        for at in 0..gateway.envoys.unwrap_or(1) {
            let admin_port = gateway.admin_port.filter(|_| at == 0).unwrap_or(0);
            let config = envoy::render(&policy, Ports { admin_port, ..Ports::ANY_ON_LOOPBACK }, &module)?;
            let variables = vec![(DUMMY_KEY.into(), "simulated".into())];
            let launch = envoy::Launch { level: Some("error"), variables, ..Default::default() };
            envoys.push(Envoy::start_with(&config, Some(gateway.workers), launch).await?);
        }
        if etcd.is_some() {
            etcd::until_joined(&envoys).await?;
        }
        Ok(Self { envoys, providers, _etcd: etcd, _store: store })
    }

    pub async fn twin(plan: &Plan) -> Result<Self> {
        let providers = start_providers(plan)?;
        let lanes = providers.iter().zip(&plan.providers).enumerate().map(|(pool, (provider, behaviour))| Lane {
            header: Some((POOL_HEADER, pool.to_string())),
            port: provider.address.port(),
            slots: behaviour.slots,
            queue: plan.twin_queue(),
        });
        Ok(Self { envoys: vec![stock_envoy(&lanes.collect::<Vec<_>>()).await?], providers, _etcd: None, _store: None })
    }

    pub async fn play(mut self, plan: &Plan, start: Instant) -> Result<Record> {
        self.providers.iter().for_each(|provider| provider.start_clock(start));
        let driver = Driver::across(self.envoys.iter().map(|envoy| envoy.address), start);
        let calls = driver.play(plan.calls.clone(), start + plan.length + DRAIN).await;
        for envoy in &mut self.envoys {
            let status = envoy.exited().now_or_never().transpose()?;
            ensure!(status.is_none(), "Envoy stopped during the drill; its own message is above");
        }
        let slots = plan.providers.iter().map(|behaviour| behaviour.slots);
        Ok(Record::new(calls, slots.zip(self.providers.iter().map(Provider::attempts))))
    }
}

fn start_providers(plan: &Plan) -> Result<Vec<Provider>> {
    let providers = plan.providers.iter().cloned().map(Provider::start);
    providers.collect::<Result<_, _>>().context("cannot start a simulated provider")
}
