//! Gateways reach every server through toxiproxy. There are two networks, so one replica can be cut off alone.

use anyhow::{Result, ensure};
use pipe_testharness::{eventually, http_client};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::schedule::{Fault, Schedule, Strike};

pub const NETWORKS: usize = 2;

/// One server on one network.
pub struct Link {
    pub name: String,
    pub listen: String,
    upstream: String,
    toxiproxy: String,
    client: reqwest::Client,
}

impl Link {
    pub async fn open(toxiproxy: &str, name: String, listen: String, upstream: String) -> Result<Self> {
        let link = Self { name, listen, upstream, toxiproxy: toxiproxy.into(), client: http_client() };
        link.connect().await?;
        Ok(link)
    }

    pub async fn torment(&self, schedule: &Schedule) -> Result<()> {
        let faults = [Fault::Cut, Fault::Slow, Fault::RequestsVanish, Fault::RepliesVanish];
        schedule.torment(&self.name, 50, &faults, async |strike| self.suffer(strike).await).await
    }

    /// Every fault ends with new connections: one that has lost bytes must not go on, as TCP would not.
    async fn suffer(&self, strike: Strike) -> Result<()> {
        let toxic = match strike.fault {
            Fault::Slow => Some(("latency", "downstream", json!({ "latency": 600, "jitter": 500 }))),
            Fault::RequestsVanish => Some(("timeout", "upstream", json!({ "timeout": 0 }))),
            Fault::RepliesVanish => Some(("timeout", "downstream", json!({ "timeout": 0 }))),
            _ => None,
        };
        if let Some((kind, stream, attributes)) = toxic {
            let toxic = json!({ "type": kind, "stream": stream, "attributes": attributes });
            self.call(Method::POST, &format!("proxies/{}/toxics", self.name), toxic).await?;
            strike.last().await;
            self.cut().await?;
        } else {
            self.cut().await?;
            strike.last().await;
        }
        self.connect().await
    }

    async fn connect(&self) -> Result<()> {
        let proxy = json!({ "name": self.name, "listen": self.listen, "upstream": self.upstream });
        self.call(Method::POST, "proxies", proxy).await
    }

    async fn cut(&self) -> Result<()> {
        self.call(Method::DELETE, &format!("proxies/{}", self.name), Value::Null).await
    }

    /// On a starved machine toxiproxy hangs up without an answer.
    /// The call is then made again, and may find its work done.
    async fn call(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let url = format!("{}/{path}", self.toxiproxy);
        let send = async || self.client.request(method.clone(), &url).body(body.to_string()).send().await.ok();
        let reply = eventually("toxiproxy to answer", send).await;
        let done_already = if method == Method::DELETE { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT };
        let status = reply.status();
        ensure!(status.is_success() || status == done_already, "toxiproxy refused: {}", reply.text().await?);
        Ok(())
    }
}
