//! Names and ports that no other test has, in this process or another.

use std::fs::File;
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

/// Below the ports that the kernel hands out, so that an outgoing connection never takes one.
const PORTS: Range<u16> = 20_000..32_000;

/// The prefix, a hyphen and random lower-case letters: a name that every broker accepts.
pub fn unique(prefix: &str) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(10).collect();
    format!("{prefix}-{suffix}")
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    free_ports(1)
}

/// The first of `count` free ports in a row. Test processes take turns through one counter in a locked file.
pub(crate) fn free_ports(count: u16) -> u16 {
    let user = std::fs::metadata("/proc/self").expect("/proc is mounted").uid();
    let path = std::env::temp_dir().join(format!("pipe-test-ports-{user}"));
    let counter = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let counter = counter.expect("the port counter opens");
    counter.lock().expect("the port counter locks");

    let mut stored = [0; 2];
    counter.read_at(&mut stored, 0).expect("the port counter is readable");
    let next = u16::from_le_bytes(stored).clamp(PORTS.start, PORTS.end);
    let first = (next..PORTS.end)
        .chain(PORTS)
        .find(|&first| (first..first + count).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()))
        .expect("a port is free");
    counter.write_all_at(&(first + count).to_le_bytes(), 0).expect("the port counter is writable");
    first
}
