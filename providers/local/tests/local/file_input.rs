use std::fs;

use pipe_testharness::{Gateway, eventually};

use crate::{append, assert_prints_in_order, copy, numbered, print_files, sorted};

#[tokio::test]
async fn without_follow_each_run_reads_what_is_new_and_ends() {
    let input = ("file", "path = \"./logs/**/*.log\"\nfollow = false");
    let action = r#"template = "{{ Meta.file | split('/') | last }}:{{ Meta.line }} {{ Raw }}""#;
    let mut gateway = Gateway::with(copy(input, ("stdout", ""), action))
        .file("logs/a.log", "\u{feff}one\r\n\r\ntwo\r\n")
        .file("logs/deep er/b.log", "three")
        .file("logs/.hidden.log", "no\n")
        .file("logs/a.log.1", "no\n")
        .file("logs/other.txt", "no\n")
        .spawn();
    assert_eq!(gateway.wait().await, Some(0));
    append(gateway.path("logs/a.log"), "four\n");
    gateway.respawn().await;
    assert_eq!(gateway.wait().await, Some(0));
    assert_eq!(sorted(&gateway.stdout()), "a.log:1 one\na.log:3 two\na.log:4 four\nb.log:1 three\n");
}

#[tokio::test]
async fn without_follow_a_missing_or_unreadable_file_fails_the_run() {
    let config = print_files("path = \"*.log\"\nfollow = false");
    let mut gateway = Gateway::with(&config).spawn();
    assert_eq!(gateway.wait().await, Some(1));
    assert!(gateway.logs().contains("matches no file"));

    let mut gateway = Gateway::with(config).file("a.log", b"\xff\xfea\0\n\0").file("b.log", "fine\n").spawn();
    assert_eq!((gateway.wait().await, gateway.stdout().as_str()), (Some(1), "fine\n"));
    assert!(gateway.logs().contains("a.log: it is UTF-16"));
}

#[tokio::test]
async fn latest_skips_only_what_was_there_at_the_first_start() {
    let input = ("file", "path = \"*.log\"\nstart = \"latest\"");
    let config = copy(input, ("stdout", ""), r#"template = "{{ Meta.line }} {{ Raw }}""#);
    let mut gateway = Gateway::with(config).file("a.log", "old\nold\nhalf").start().await;
    gateway.kill().await;
    append(gateway.path("a.log"), " a line\n");
    append(gateway.path("b.log"), "new file\n");
    gateway.restart().await;
    assert_eq!(gateway.wait_for_lines(2).await, ["3 half a line", "1 new file"]);
}

#[tokio::test]
async fn an_unfinished_line_waits_for_its_end_or_a_rotation() {
    let gateway = Gateway::with(print_files(r#"path = "a.log""#)).file("a.log", "one\ntw").start().await;
    gateway.wait_for_lines(1).await;
    append(gateway.path("a.log"), "o\nthree");
    gateway.wait_for_lines(2).await;
    fs::rename(gateway.path("a.log"), gateway.path("a.old")).unwrap();
    assert_eq!(gateway.wait_for_lines(3).await, ["one", "two", "three"]);
}

#[tokio::test]
async fn a_held_line_stops_its_own_file_and_is_not_committed() {
    let config = |template| {
        copy(("file", "path = \"*.log\"\nmax_in_flight = 20"), ("stdout", ""), &format!("template = {template:?}"))
    };
    let backlog = "1\nnot JSON\n".to_owned() + &"2\n".repeat(500);
    let mut gateway = Gateway::with(config("{{ JSON }}")).file("a.log", backlog).start().await;
    eventually("the held line to be named", async || gateway.admin("/ready").await.contains("a.log line 2")).await;
    append(gateway.path("b.log"), "3\n");
    assert_eq!(gateway.wait_for_lines(2).await, ["1", "3"]);
    gateway.stop().await;

    gateway.write("pipe.hcl", config("{{ Raw }}"));
    gateway.restart().await;
    assert_eq!(gateway.wait_for_lines(503).await[..4], ["1", "3", "not JSON", "2"]);
}

#[tokio::test]
async fn more_files_than_are_held_open_are_all_read() {
    let mut setup = Gateway::with(print_files("path = \"logs/*\"\nfollow = false"));
    for number in 0..1200 {
        setup = setup.file(&format!("logs/{number:04}.log"), numbered(number..number + 1));
    }
    let mut gateway = setup.spawn();
    assert_eq!((gateway.wait().await, sorted(&gateway.stdout())), (Some(0), numbered(0..1200)));
}

/// The fixture is what version 1 stored after 200 lines. Only the file's place is filled in.
#[tokio::test]
async fn a_position_of_version_1_is_resumed() {
    let mut gateway = Gateway::with(print_files(r#"path = "a.log""#)).start().await;
    gateway.stop().await;
    gateway.write("a.log", numbered(0..203));
    let inode = std::os::unix::fs::MetadataExt::ino(&gateway.path("a.log").metadata().unwrap());
    let state = include_str!("fixtures/position-1.json")
        .replace("/var/log/a.log", gateway.path("a.log").to_str().unwrap())
        .replace("\"inode\":1,", &format!("\"inode\":{inode},"));
    gateway.write(".pipe/file/in.json", state);
    gateway.restart().await;
    assert_eq!(gateway.wait_for_lines(3).await.join("\n") + "\n", numbered(200..203));
}

#[tokio::test]
async fn a_file_replaced_while_the_gateway_is_down_is_read_from_its_start() {
    let mut gateway = Gateway::with(print_files(r#"path = "a.log""#)).file("a.log", numbered(0..10)).start().await;
    assert_prints_in_order(&mut gateway, 10).await;
    gateway.write("a.log", numbered(10..40));
    gateway.restart().await;
    assert_prints_in_order(&mut gateway, 40).await;
}
