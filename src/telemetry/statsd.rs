//! Sends the metrics to StatsD, with DogStatsD tags, each second and at exit.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use cadence::prelude::*;
use cadence::{BufferedUdpMetricSink, Metric, MetricBuilder, StatsdClient};

use super::metrics::{Metrics, SAMPLES, Series, SeriesName, Timings};
use super::table::Kind;

const INTERVAL: Duration = Duration::from_secs(1);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(30);
const DATAGRAM_BYTES: usize = 1432;
/// A gauge that has not changed is repeated this often, in intervals.
const GAUGE_REPEAT: u64 = 10;

/// A thread of its own, so that a slow name lookup delays no message. Dropping it sends the rest.
pub struct Reporter {
    stop: mpsc::Sender<()>,
    finished: mpsc::Receiver<()>,
}

impl Reporter {
    pub fn start(address: String, metrics: &Metrics) -> io::Result<Self> {
        let mut sender = Sender { address, client: None, made: metrics.subscribe(), followed: Vec::new(), round: 0 };
        let ((stop, stopped), (running, finished)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().name("statsd".into()).spawn(move || {
            let _running: mpsc::Sender<()> = running;
            while stopped.recv_timeout(INTERVAL).is_err() {
                sender.send();
            }
            sender.send();
        })?;
        Ok(Self { stop, finished })
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.finished.recv_timeout(2 * INTERVAL);
    }
}

struct Sender {
    address: String,
    /// With the time at which the address was looked up.
    client: Option<(StatsdClient, Instant)>,
    made: mpsc::Receiver<(SeriesName, Arc<Series>)>,
    /// Oldest first, so that a forgotten gauge's last level comes before that of a new one with its name.
    followed: Vec<Followed>,
    round: u64,
}

struct Followed {
    name: SeriesName,
    series: Arc<Series>,
    /// Its value when it was last sent.
    sent: u64,
}

impl Sender {
    fn send(&mut self) {
        if self.client.as_ref().is_none_or(|(_, since)| since.elapsed() > RESOLVE_INTERVAL) {
            match connect(&self.address) {
                Ok(client) => self.client = Some((client, Instant::now())),
                Err(error) => tracing::warn!("cannot send metrics to {}: {error}; check --statsd", self.address),
            }
        }
        self.followed.extend(self.made.try_iter().map(|(name, series)| Followed { name, series, sent: 0 }));
        let client = self.client.as_ref().map(|(client, _)| client);
        self.followed.retain_mut(|followed| {
            // Asked before the value is read, so that nothing can be counted after the last report.
            let is_shared = Arc::get_mut(&mut followed.series).is_none();
            if let Some(client) = client {
                followed.report(client, self.round.is_multiple_of(GAUGE_REPEAT));
            }
            is_shared
        });
        if let Some(client) = client {
            self.round += 1;
            let _ = client.flush();
        }
    }
}

impl Followed {
    fn report(&mut self, client: &StatsdClient, repeats_gauges: bool) {
        let Self { name, series, sent } = self;
        let (key, mut value) = (name.metric.name, series.value());
        match &series.timings {
            _ if name.metric.kind == Kind::Gauge => {
                // A server keeps a gauge's last level, so a forgotten one ends at zero.
                let is_current = series.is_current();
                value = if is_current { value } else { 0 };
                if value != *sent || (repeats_gauges && is_current) {
                    send_tagged(client.gauge_with_tags(key, value), &clean_tags(name));
                }
            }
            _ if value == *sent => {}
            Some(timings) => send_samples(client, name, timings, *sent..value),
            None => send_tagged(client.count_with_tags(key, value - *sent), &clean_tags(name)),
        }
        *sent = value;
    }
}

fn connect(address: &str) -> io::Result<StatsdClient> {
    // StatsD servers commonly listen on IPv4 alone, also where `localhost` is `::1` first.
    let server = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    };
    let sink = BufferedUdpMetricSink::with_capacity(server, socket?, DATAGRAM_BYTES).map_err(io::Error::other)?;
    Ok(StatsdClient::from_sink("pipe", sink))
}

/// Each sample stands for a whole number of observations, so that a server's count is exact.
fn send_samples(client: &StatsdClient, name: &SeriesName, timings: &Timings, observed: std::ops::Range<u64>) {
    let count = observed.end - observed.start;
    let samples = count.min(SAMPLES as u64);
    let tags = clean_tags(name);
    for sample in 0..samples {
        let weight = count / samples + u64::from(sample < count % samples);
        let milliseconds = Milliseconds(timings.sample(observed.start + sample).as_micros() as f64 / 1e3);
        let timer = client.time_with_tags(name.metric.name, milliseconds);
        send_tagged(if weight > 1 { timer.with_sampling_rate(1.0 / weight as f64) } else { timer }, &tags);
    }
}

/// A `Duration` would be cut to whole milliseconds.
struct Milliseconds(f64);

impl cadence::ext::ToTimerValue for Milliseconds {
    fn try_to_value(self) -> cadence::MetricResult<cadence::ext::MetricValue> {
        Ok(cadence::ext::MetricValue::Float(self.0))
    }
}

fn clean_tags(name: &SeriesName) -> Vec<(&'static str, String)> {
    name.tags().map(|(tag, value)| (tag, value.replace([':', '|', ',', '#', '@'], "_"))).collect()
}

fn send_tagged<'m, T: Metric + From<String>>(metric: MetricBuilder<'m, '_, T>, tags: &'m [(&'static str, String)]) {
    tags.iter().fold(metric, |metric, (tag, value)| metric.with_tag(tag, value)).send();
}
