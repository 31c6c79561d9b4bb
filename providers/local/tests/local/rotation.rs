use std::fs::{self, File};
use std::io::Write;

use pipe_testharness::{Gateway, Signal, program, run};
use tokio::process::Command;

use crate::{append, assert_prints_in_order, numbered, print_files, sorted};

async fn following(glob: &str) -> Gateway {
    Gateway::with(print_files(&format!("path = {glob:?}"))).file("logs/a.log", "").start().await
}

async fn logrotate(gateway: &Gateway, directives: &str) {
    let log = gateway.path("logs/a.log");
    gateway.write("logrotate.conf", format!("{log:?} {{\nrotate 30\n{}\n}}\n", directives.replace(' ', "\n")));
    let mut command = Command::new(program("logrotate"));
    command.arg("--force").arg("--state").arg(gateway.path("logrotate.state")).arg(gateway.path("logrotate.conf"));
    run(&mut command, "").await.success();
}

#[tokio::test]
async fn twenty_renames_give_every_line_once() {
    for (glob, waits) in [("logs/a.log", true), ("logs/a.log", false), ("logs/*", true), ("logs/*", false)] {
        let mut gateway = following(glob).await;
        for round in 0..20 {
            let (first, rotated) = (round * 105, gateway.path(&format!("logs/a.log.{round}")));
            append(gateway.path("logs/a.log"), numbered(first..first + 100));
            gateway.wait_for_lines(if waits { first + 100 } else { 0 }).await;
            fs::rename(gateway.path("logs/a.log"), &rotated).unwrap();
            append(rotated, numbered(first + 100..first + 105));
        }
        gateway.wait_for_lines(2100).await;
        gateway.stop().await;
        // Files that were written within one tick of the clock have no known order.
        let output = if waits { gateway.stdout() } else { sorted(&gateway.stdout()) };
        assert_eq!(output, numbered(0..2100), "{glob}");
    }
}

/// Rotates under a running gateway, then twice under a paused one, then twice under a stopped one.
async fn follows_logrotate(glob: &str, directives: &str) {
    let mut gateway = following(glob).await;
    let mut count = 0;
    let mut write = |gateway: &Gateway| {
        append(gateway.path("logs/a.log"), numbered(count..count + 150));
        count += 150;
        count
    };
    for _ in 0..3 {
        gateway.wait_for_lines(write(&gateway)).await;
        write(&gateway);
        logrotate(&gateway, directives).await;
    }
    for is_paused in [true, false] {
        gateway.wait_for_lines(write(&gateway)).await;
        if is_paused {
            gateway.signal(Signal::SIGSTOP);
        } else {
            assert_eq!(gateway.stop().await, Some(0));
        }
        for _ in 0..if directives.contains("compress") { 1 } else { 2 } {
            write(&gateway);
            logrotate(&gateway, directives).await;
            // Lets the clock that stamps files move on.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        write(&gateway);
        if is_paused { gateway.signal(Signal::SIGCONT) } else { gateway.restart().await }
    }
    let count = write(&gateway);
    assert_prints_in_order(&mut gateway, count).await;
}

#[tokio::test]
#[ignore = "needs logrotate"]
async fn logrotate_renames() {
    tokio::join!(follows_logrotate("logs/a.log", "create"), follows_logrotate("logs/a.log*", "nocreate"));
}

#[tokio::test]
#[ignore = "needs logrotate"]
async fn logrotate_copies_and_truncates() {
    tokio::join!(follows_logrotate("logs/a.log", "copytruncate"), follows_logrotate("logs/a.log*", "copytruncate"));
}

#[tokio::test]
#[ignore = "needs logrotate"]
async fn logrotate_compresses_older_files() {
    follows_logrotate("logs/*", "create compress delaycompress").await;
}

#[tokio::test]
async fn a_copy_is_not_read_again_however_late_the_truncation() {
    let mut gateway = following("logs/*").await;
    let log = gateway.path("logs/a.log");
    append(&log, numbered(0..200));
    gateway.wait_for_lines(200).await;
    fs::copy(&log, gateway.path("logs/a.log.1")).unwrap();
    append(&log, numbered(200..210));
    gateway.wait_for_lines(210).await;
    fs::write(&log, numbered(210..600)).unwrap();
    assert_prints_in_order(&mut gateway, 600).await;
}

#[tokio::test]
async fn the_hole_left_by_a_writer_that_does_not_append_is_passed_over() {
    let mut gateway = following("logs/a.log").await;
    let mut writer = File::create(gateway.path("logs/a.log")).unwrap();
    for round in 0..3 {
        writer.set_len(0).unwrap();
        writer.write_all(numbered(round * 200..(round + 1) * 200).as_bytes()).unwrap();
        gateway.wait_for_lines((round + 1) * 200).await;
    }
    assert_prints_in_order(&mut gateway, 600).await;
}

#[tokio::test]
async fn a_file_that_was_deleted_or_given_any_name_is_read_to_its_end() {
    let mut gateway = following("logs/*.log").await;
    let log = gateway.path("logs/a.log");
    let mut writer = File::create(&log).unwrap();
    fs::remove_file(&log).unwrap();
    writer.write_all(numbered(0..10).as_bytes()).unwrap();
    append(&log, numbered(10..20));
    assert_prints_in_order(&mut gateway, 20).await;

    append(&log, numbered(20..30));
    fs::rename(&log, gateway.path("logs/previous")).unwrap();
    append(&log, numbered(30..40));
    gateway.restart().await;
    assert_prints_in_order(&mut gateway, 40).await;
}
