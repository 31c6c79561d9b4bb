use std::fs;

use pipe_testharness::{Gateway, Setup};

use crate::{append, copy, numbered, wait_for_text};

fn writing(fields: &str) -> Setup {
    Gateway::with(copy(("stdin", ""), ("file", fields), ""))
}

fn read(gateway: &Gateway, name: &str) -> String {
    fs::read_to_string(gateway.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

#[tokio::test]
async fn a_templated_path_spreads_lines_over_more_files_than_stay_open() {
    let mut gateway = writing(r#"path = "out/{{ JSON[0] }}/events.jsonl""#).spawn();
    let line = |tenant, round| format!("[{tenant},{round}]\n");
    let input: String = (0..600).map(|index| line(index % 300, index / 300)).collect();
    gateway.write_stdin(input).await;
    assert_eq!(gateway.wait().await, Some(0));
    for tenant in 0..300 {
        assert_eq!(read(&gateway, &format!("out/{tenant}/events.jsonl")), line(tenant, 0) + &line(tenant, 1));
    }
}

#[tokio::test]
async fn a_value_that_cannot_name_a_file_fails_alone() {
    let mut gateway = writing(r#"path = "out/{{ JSON }}""#).spawn();
    gateway.write_stdin(format!("\"a\"\n\"../up\"\n\"{}\"\n\"b\"\n\"a\"\n", "long".repeat(100))).await;
    assert_eq!(gateway.wait().await, Some(1));
    assert_eq!((read(&gateway, "out/a"), read(&gateway, "out/b")), ("\"a\"\n\"a\"\n".into(), "\"b\"\n".into()));
    assert!(!gateway.path("up").exists());
    assert!(gateway.logs().contains("line 2") && gateway.logs().contains("line 3"));
}

#[tokio::test]
async fn rotation_keeps_files_within_their_size_and_number() {
    let mut gateway = writing("path = \"out.log\"\nrotate {\nsize = 115\nkeep = 2\n}").spawn();
    gateway.write_stdin(numbered(0..45)).await;
    assert_eq!(gateway.wait().await, Some(0));
    let files = ["out.log.2", "out.log.1", "out.log"].map(|name| read(&gateway, name));
    assert_eq!(files, [20..30, 30..40, 40..45].map(numbered));
    assert!(!gateway.path("out.log.3").exists());
}

#[tokio::test]
async fn an_outside_rotation_is_followed() {
    let mut gateway = writing(r#"path = "out.log""#).start().await;
    let path = gateway.path("out.log");
    let rotations: [fn(&_) -> _; 3] = [
        |path: &std::path::PathBuf| fs::rename(path, path.with_extension("old")),
        |path| fs::write(path, ""),
        |path| fs::remove_file(path),
    ];
    for (round, rotate) in rotations.iter().cycle().take(4).enumerate() {
        gateway.write_stdin(numbered(round..round + 1)).await;
        wait_for_text(&path, &numbered(round..round + 1)).await;
        rotate(&path).unwrap();
    }
}

#[tokio::test]
async fn a_line_torn_by_a_crash_is_cut_off_and_anybody_elses_is_kept() {
    let mut gateway = writing(r#"path = "out.log""#).file("out.log", "theirs").start().await;
    gateway.write_stdin("one\n").await;
    wait_for_text(gateway.path("out.log"), "theirs\none\n").await;

    gateway.kill().await;
    append(gateway.path("out.log"), "tw");
    gateway.restart().await;
    gateway.write_stdin("two\n").await;
    assert_eq!(gateway.wait().await, Some(0));

    append(gateway.path("out.log"), "theirs");
    gateway.restart().await;
    gateway.write_stdin("three\n").await;
    wait_for_text(gateway.path("out.log"), "theirs\none\ntwo\ntheirs\nthree\n").await;
}

#[tokio::test]
async fn a_failed_write_leaves_whole_lines_and_is_taken_up_again() {
    let retry = "retry {\nattempts = \"forever\"\nmax_backoff = \"100ms\"\n}";
    let mut gateway = Gateway::start(copy(("stdin", ""), ("file", r#"path = "out.log""#), retry)).await;
    gateway.limit_file_size(Some(55_005)).await;
    gateway.write_stdin(numbered(0..6000)).await;
    gateway.wait_for_log("cannot write to").await;
    wait_for_text(gateway.path("out.log"), &numbered(0..5000)).await;
    gateway.limit_file_size(None).await;
    assert_eq!(gateway.wait().await, Some(0));
    assert_eq!(read(&gateway, "out.log"), numbered(0..6000));
}
