//! Standard error with a reader that is slow, or has stalled.

use std::process::Stdio;
use std::time::Duration;

use pipe_testharness::{eventually, free_port, http_client, pipe_command, run, within};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::pipe;

/// Their reports take several times the room of the queue and of a pipe's buffer.
const BAD_LINES: usize = 20_000;
const FAILED_LINE: &str = "not JSON";

/// A gateway whose standard error only the test reads.
struct Unread {
    child: Child,
    folder: TempDir,
    admin: String,
}

impl Unread {
    fn start() -> Self {
        let (folder, admin) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let action = "action {\noutput = \"out\"\ntemplate = \"{{ JSON.n }}\"\n}";
        std::fs::write(folder.path().join("pipe.hcl"), format!("input \"stdin\" \"in\" {{}}\n{}", pipe(action)))
            .unwrap();
        let mut command = pipe_command();
        command.current_dir(&folder).args(["run", "pipe.hcl", "--admin", &admin]);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { child, folder, admin }
    }

    /// Returns once a good line has come through behind the bad ones.
    async fn flood(&mut self) {
        let lines = "bad\n".repeat(BAD_LINES) + "{\"n\":7}\n";
        within("the lines to be read", self.child.stdin.as_mut().unwrap().write_all(lines.as_bytes())).await.unwrap();
        let delivered = within("the good line", self.child.stdout.as_mut().unwrap().read_u8()).await;
        assert_eq!(delivered.unwrap(), b'7');
    }

    async fn page(&self, path: &str) -> String {
        let reply = within(path, http_client().get(format!("http://{}{path}", self.admin)).send()).await;
        reply.unwrap().error_for_status().unwrap().text().await.unwrap()
    }

    async fn metric(&self, series: &str) -> usize {
        let page = self.page("/metrics").await;
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap()
    }

    async fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().unwrap());
        run(Command::new("sh").args(["-c", &script]), "").await.success();
    }
}

#[tokio::test]
async fn a_stalled_reader_freezes_neither_traffic_nor_health_nor_a_reload_nor_a_stop() {
    let mut gateway = Unread::start();
    gateway.flood().await;
    gateway.page("/health").await;
    assert!(gateway.metric("pipe_logs_dropped_total{}").await > 0);

    std::fs::write(gateway.folder.path().join("pipe.hcl"), "pipe {").unwrap();
    gateway.signal("HUP").await;
    eventually("the refusal", async || gateway.metric("pipe_reloads_total{result=\"refused\"}").await == 1).await;

    let _open_until_exit = gateway.child.stdin.take();
    gateway.signal("TERM").await;
    assert_eq!(within("the exit", gateway.child.wait()).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn a_reader_that_comes_back_is_told_how_many_lines_it_missed() {
    let mut gateway = Unread::start();
    gateway.flood().await;
    let mut log = BufReader::new(gateway.child.stderr.take().unwrap()).lines();
    let (mut reported, mut dropped) = (0, 0);
    while reported + dropped < BAD_LINES {
        let line = within("the log to account for every line", log.next_line()).await.unwrap().unwrap();
        reported += usize::from(line.contains(FAILED_LINE));
        dropped += line.split_once("dropped=").map_or(0, |(_, count)| count.parse().unwrap());
    }
    assert!(dropped > 0);
    assert_eq!(reported + dropped, BAD_LINES);
    assert_eq!(gateway.metric("pipe_logs_dropped_total{}").await, dropped);
}

#[tokio::test]
async fn a_slow_reader_gets_every_failed_line() {
    let mut gateway = Unread::start();
    let (mut stdin, mut stderr) = (gateway.child.stdin.take().unwrap(), gateway.child.stderr.take().unwrap());
    tokio::spawn(async move { stdin.write_all("bad\n".repeat(BAD_LINES).as_bytes()).await });
    let mut log = Vec::new();
    while within("the log", (&mut stderr).take(8192).read_to_end(&mut log)).await.unwrap() > 0 {
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    assert_eq!(String::from_utf8(log).unwrap().matches(FAILED_LINE).count(), BAD_LINES);
}
