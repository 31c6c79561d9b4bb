//! The run's own servers, and the links that lead to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use pipe_testharness::{PrivateServer, free_port};

use crate::message::TENANTS;
use crate::network::{Link, NETWORKS};
use crate::routes::{Crew, Kind, Route};
use crate::schedule::{Fault, Schedule, Strike};

/// The servers that keep their data through a kill -9, and the seconds between kills.
const RESTARTED: [(&str, u64); 4] = [("nats", 90), ("kafka", 240), ("redis", 60), ("dynamodb", 150)];

pub struct Lab {
    pub folder: PathBuf,
    servers: BTreeMap<&'static str, PrivateServer>,
    /// For each name, a link on each network.
    links: BTreeMap<String, Vec<Link>>,
}

impl Lab {
    pub async fn start(routes: &[Route], folder: PathBuf) -> Result<Self> {
        let names: BTreeSet<_> = routes.iter().flat_map(servers_of).chain(["toxiproxy"]).collect();
        let servers = join_all(names.iter().map(async |&name| (name, PrivateServer::start(name).await))).await;
        let mut lab = Self { folder, servers: servers.into_iter().collect(), links: BTreeMap::new() };
        for name in names {
            match name {
                "toxiproxy" | "sqs" => {}
                // Clients go where the broker tells them, so it has listeners that advertise the proxies.
                "kafka" => {
                    let end = |side, network| lab.address(&format!("KAFKA_{side}_{network}")).to_owned();
                    let ends = std::array::from_fn(|network| (end("PROXY", network), end("UPSTREAM", network)));
                    lab.open_links(name, ends).await?;
                }
                _ => {
                    let url = lab.address(&name.to_uppercase());
                    let upstream = url.split_once("://").map_or(url, |(_, address)| address).to_owned();
                    lab.link(name, &upstream).await?;
                }
            }
        }
        Ok(lab)
    }

    /// A server's own address, for the run's clients: `address("PUBSUB_ADMIN")`.
    pub fn address(&self, variable: &str) -> &str {
        let name = variable.split('_').next().unwrap_or(variable).to_lowercase();
        self.servers[name.as_str()].address(variable)
    }

    /// The `host:port` at which gateways on a network find a server.
    pub fn reach(&self, name: &str, network: usize) -> &str {
        &self.links[name][network].listen
    }

    pub fn has_server(&self, name: &str) -> bool {
        self.servers.contains_key(name)
    }

    /// Puts a server on both networks.
    pub async fn link(&mut self, name: &str, upstream: &str) -> Result<()> {
        self.open_links(name, std::array::from_fn(|_| (format!("127.0.0.1:{}", free_port()), upstream.into()))).await
    }

    /// Puts a server on both networks under a host name for each tenant, with one port, and links called `tenantN`.
    pub async fn link_tenants(&mut self, upstream: &str) -> Result<()> {
        let ports: [_; NETWORKS] = std::array::from_fn(|_| free_port());
        for tenant in TENANTS {
            let ends = ports.map(|port| (format!("{}:{port}", tenant_host(tenant)), upstream.into()));
            self.open_links(&format!("tenant{tenant}"), ends).await?;
        }
        Ok(())
    }

    async fn open_links(&mut self, name: &str, ends: [(String, String); NETWORKS]) -> Result<()> {
        let toxiproxy = self.address("TOXIPROXY");
        let open = |(network, (listen, upstream))| Link::open(toxiproxy, format!("{name}-{network}"), listen, upstream);
        let links = try_join_all(ends.into_iter().enumerate().map(open)).await?;
        self.links.insert(name.into(), links);
        Ok(())
    }

    pub async fn torment(&self, schedule: &Schedule) -> Result<()> {
        let restart = async |(name, pause): (&str, u64)| {
            let Some(server) = self.servers.get(name) else { return Ok(()) };
            let outage = async |strike: Strike| {
                server.kill().await;
                strike.last().await;
                server.restart().await;
                Ok(())
            };
            schedule.torment(name, pause, &[Fault::ServerRestart], outage).await
        };
        let links = self.links.values().flatten().map(|link| link.torment(schedule));
        tokio::try_join!(try_join_all(RESTARTED.map(restart)), try_join_all(links)).map(drop)
    }
}

pub fn tenant_host(tenant: impl Display) -> String {
    format!("127.0.1.{tenant}")
}

fn servers_of(route: &Route) -> impl Iterator<Item = &'static str> {
    let server = |kind| match kind {
        Kind::JetStream | Kind::Request => Some("nats"),
        Kind::Kafka => Some("kafka"),
        Kind::Sqs | Kind::Fifo => Some("sqs"),
        Kind::Kinesis => Some("kinesis"),
        Kind::PubSub => Some("pubsub"),
        Kind::Http | Kind::Spool | Kind::File | Kind::Stdout | Kind::Services => None,
    };
    let leases = (route.from == Kind::Kinesis && route.crew == Crew::Pair).then_some("dynamodb");
    [server(route.from), server(route.to), leases, route.dedupe.map(|_| "redis")].into_iter().flatten()
}
