use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::eventually;

/// Collects StatsD lines such as `pipe.handler.message.expired:3|c|#pipe:orders`.
pub struct Statsd {
    address: SocketAddr,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Statsd {
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").expect("a UDP port is free");
        socket.set_read_timeout(Some(Duration::from_secs(1))).expect("the socket takes a timeout");
        let collector = Self { address: socket.local_addr().expect("the socket is bound"), lines: Arc::default() };
        let lines = Arc::downgrade(&collector.lines);
        // A thread of its own, so that a test that blocks loses no packet.
        std::thread::spawn(move || {
            let mut packet = vec![0; 65_536];
            loop {
                let length = socket.recv(&mut packet).unwrap_or(0);
                let Some(lines) = lines.upgrade() else { return };
                lines.lock().extend(String::from_utf8_lossy(&packet[..length]).lines().map(String::from));
            }
        });
        collector
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// The values sent under a name, oldest first, that have at least these tags (`"pipe:orders"`).
    pub fn values(&self, name: &str, tags: &[&str]) -> Vec<f64> {
        let value_of = |line: &String| {
            let (value, rest) = line.strip_prefix(name)?.strip_prefix(':')?.split_once('|')?;
            let found: Vec<_> = rest.split(['|', '#', ',']).collect();
            tags.iter().all(|tag| found.contains(tag)).then(|| value.parse().expect("a value is a number"))
        };
        self.lines.lock().iter().filter_map(value_of).collect()
    }

    /// A counter's total.
    pub fn count(&self, name: &str, tags: &[&str]) -> u64 {
        self.values(name, tags).iter().sum::<f64>() as u64
    }

    /// Waits until a counter's total is at least `count`, and gives the total.
    pub async fn wait_for(&self, name: &str, tags: &[&str], count: u64) -> u64 {
        let what = format!("{name} {tags:?} to reach {count}");
        eventually(&what, async || Some(self.count(name, tags)).filter(|&total| total >= count)).await
    }
}
