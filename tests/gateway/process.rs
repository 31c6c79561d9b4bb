//! The gateway under the limits of its process.

use std::fs;

use pipe_testharness::{Process, Signal, eventually, free_port, http_client, isolated, pipe_binary, run, within};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::OpenOptions;
use tokio::process::Command;

use crate::support::pipe;

fn config() -> String {
    format!("input \"stdin\" \"in\" {{}}\n{}", pipe("action { output = \"out\" }"))
}

/// Runs the gateway through a program that limits it, and waits until it delivers.
async fn start_under(limiter: &[&str], folder: &TempDir, admin: &str) -> Process {
    fs::write(folder.path().join("pipe.hcl"), config()).unwrap();
    let mut command = isolated(limiter[0]);
    command.args(&limiter[1..]).arg(pipe_binary()).args(["run", "pipe.hcl", "--admin", admin]).current_dir(folder);
    let mut gateway = Process::spawn(command);
    gateway.write_stdin("first\n").await;
    gateway.wait_for_lines(1).await;
    gateway
}

fn proc_field(path: &str, name: &str) -> String {
    fs::read_to_string(path).unwrap().lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

#[tokio::test]
async fn the_soft_limit_on_open_files_is_raised_to_the_hard_one() {
    let folder = TempDir::new().unwrap();
    let gateway = start_under(&["prlimit", "--nofile=100:900"], &folder, "off").await;
    let limits = proc_field(&format!("/proc/{}/limits", gateway.pid()), "Max open files");
    assert_eq!(Vec::from_iter(limits.split_whitespace()), ["900", "900", "files"]);
}

#[tokio::test]
async fn on_one_core_health_and_traffic_go_on_while_a_reload_loads() {
    let (folder, admin) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
    let cores = proc_field("/proc/self/status", "Cpus_allowed_list:");
    let mut gateway = start_under(&["taskset", "-c", cores.split([',', '-']).next().unwrap()], &folder, &admin).await;

    // The load lasts until the test closes the named pipe that it reads.
    let slow = folder.path().join("slow");
    run(Command::new("mkfifo").arg(&slow), "").await.success();
    fs::write(folder.path().join("pipe.hcl"), config() + "locals { text = file(\"slow\") }").unwrap();
    gateway.signal(Signal::SIGHUP);
    let mut slow = eventually("the load to start", async || OpenOptions::new().open_sender(&slow).ok()).await;

    let health = within("/health", http_client().get(format!("http://{admin}/health")).send()).await;
    assert_eq!(health.unwrap().status(), 200);
    gateway.write_stdin("second\n").await;
    assert_eq!(gateway.wait_for_lines(2).await, ["first", "second"]);

    slow.write_all(b"text").await.unwrap();
    drop(slow);
    gateway.wait_for_log("reloaded the configuration").await;
}
