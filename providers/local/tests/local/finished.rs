//! Lines that were delivered after an unfinished one do not come again, unless the file has changed.

use std::fs;

use pipe_api::{Input, Message};
use pipe_testharness::direct::{self, acknowledge, assert_progress_is_kept, read};
use pipe_testharness::{Gateway, eventually};
use tempfile::TempDir;

use crate::{append, copy, sorted};

async fn open(folder: &TempDir) -> Box<dyn Input> {
    direct::open(pipe_local::register, "file", &[("path", "a.log")], folder.path()).await
}

#[tokio::test]
async fn a_restart_repeats_nothing_behind_a_held_line() {
    let config = |template: &str| {
        copy(("file", r#"path = "a.log""#), ("stdout", ""), &format!("template = {template:?}"))
            .replace("action {", "order_by = \"{{ Meta.line }}\"\naction {")
    };
    let numbers: String = (0..2000).map(|number| format!("{number}\n")).collect();
    let mut gateway = Gateway::with(config("{{ JSON }}")).file("a.log", format!("stuck\n{numbers}")).start().await;
    gateway.wait_for_lines(2000).await;
    gateway.stop().await;
    gateway.restart().await;
    eventually("the held line to be named", async || gateway.admin("/ready").await.contains("a.log line 1")).await;
    gateway.stop().await;

    gateway.write("pipe.hcl", config("{{ Raw }}"));
    append(gateway.path("a.log"), "new\n");
    gateway.restart().await;
    gateway.wait_for_lines(2002).await;
    assert_eq!(gateway.stop().await, Some(0));
    assert_eq!(sorted(&gateway.stdout()), sorted(&format!("stuck\n{numbers}new\n")));
}

#[tokio::test]
async fn each_pipes_progress_is_kept() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.log"), "0\n\n1\r\n2\n \n3\n4\n5\n6\n\n\n7\n8\n9\n").unwrap();
    assert_progress_is_kept(async || open(&folder).await).await;
}

#[tokio::test]
async fn no_line_of_a_changed_file_is_passed_over() {
    let text: String = (0..1000).map(|number| format!("line {number:03}\n")).collect();
    let bodies = |messages: Vec<Message>| Vec::from_iter(messages.into_iter().map(|message| message.body));
    let changes = [
        text.replace("line 500", "LINE 500"),
        text.replace("line 500\nline 501", "line 501\nline 500"),
        text.replace("line 500\n", "\nline500\n"),
        text.replace("line 999\n", "line 999 and more\n"),
        text[..4500].into(),
    ];
    for changed in changes {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("a.log"), &text).unwrap();
        let input = open(&folder).await;
        let messages = read(&*input, 1000).await;
        acknowledge(&*input, messages[..1].iter().chain(&messages[2..])).await;
        input.close().await.unwrap();

        fs::write(folder.path().join("a.log"), &changed).unwrap();
        let expected = Vec::from_iter(changed.lines().skip(1).filter(|line| !line.is_empty()));
        assert_eq!(bodies(read(&*open(&folder).await, expected.len()).await), expected);
    }
}
