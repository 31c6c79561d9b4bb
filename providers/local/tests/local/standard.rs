use std::process::Stdio;

use pipe_testharness::{Gateway, eventually, pipe_command, within};
use tokio::io::AsyncWriteExt;

use crate::copy;

async fn through(action: &str, output_fields: &str, input: impl AsRef<[u8]>) -> (Option<i32>, String, String) {
    let mut gateway = Gateway::with(copy(("stdin", ""), ("stdout", output_fields), action)).spawn();
    gateway.write_stdin(input).await;
    (gateway.wait().await, gateway.stdout(), gateway.logs())
}

#[tokio::test]
async fn lines_are_read_as_people_save_them() {
    let (code, output, _) =
        through(r#"template = "{{ Meta.line }}={{ Raw }}""#, "", "\u{feff}one\r\n\r\n \ntwo\nthree").await;
    assert_eq!((code, output.as_str()), (Some(0), "1=one\n4=two\n5=three\n"));
}

#[tokio::test]
async fn utf16_is_refused_by_name() {
    let text: Vec<u8> = "\u{feff}one\r\ntwo\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (code, output, logs) = through("", "", text).await;
    assert_eq!((code, output.as_str()), (Some(1), ""));
    assert!(logs.contains("UTF-16"), "{logs}");
}

#[tokio::test]
async fn each_message_is_written_on_one_line_unless_raw() {
    let input = r#"{"text": "{\n  \"a b\": 1.10\n}\n"}
                   {"text": "one\ntwo\n"}"#;
    let action = r#"template = "{{ JSON.text }}""#;
    assert_eq!(through(action, "", input).await.1, "{\"a b\":1.10}\n\"one\\ntwo\"\n");
    assert_eq!(through(action, r#"format = "raw""#, input).await.1, "{\n  \"a b\": 1.10\n}\none\ntwo\n");
}

#[tokio::test]
async fn a_line_past_the_limit_fails_alone() {
    let (code, output, logs) = through("", "", format!("before\n{}\nafter\n", "x".repeat(33 << 20))).await;
    assert_eq!((code, output.as_str()), (Some(1), "before\nafter\n"));
    assert!(logs.contains("line 2") && logs.contains("32MiB"), "{logs}");
}

#[tokio::test]
async fn ids_differ_between_lines_and_runs() {
    let run = async || through(r#"template = "{{ ID }}""#, "", "same\nsame\n").await.1;
    let ids = run().await + &run().await;
    assert_eq!(ids.lines().collect::<std::collections::BTreeSet<_>>().len(), 4, "{ids}");
}

#[tokio::test]
async fn an_open_stdin_does_not_hold_up_a_stop() {
    let mut gateway = Gateway::start(copy(("stdin", ""), ("stdout", ""), "")).await;
    gateway.write_stdin("one\n").await;
    gateway.wait_for_lines(1).await;
    assert_eq!(gateway.stop().await, Some(0));
}

#[tokio::test]
async fn a_closed_stdout_fails_a_run_whose_input_never_ends() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pipe.hcl"), copy(("stdin", ""), ("stdout", ""), "")).unwrap();
    let mut command = pipe_command();
    command.arg("run").arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    child.stdout = None;
    stdin.write_all(b"one\ntwo\n").await.unwrap();

    let output = within("the run to end", child.wait_with_output()).await.unwrap();
    let logs = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{logs}");
    assert!(logs.contains("standard output was closed") && !logs.contains("panicked"), "{logs}");
}

#[tokio::test]
async fn a_timer_sends_its_body_again_and_again() {
    let timer = ("timer", "every = \"20ms\"\nbody = \"ping\"");
    let gateway = Gateway::start(copy(timer, ("stdout", ""), r#"template = "{{ Raw }} {{ Meta.tick }}""#)).await;
    assert_eq!(gateway.wait_for_lines(3).await[..3], ["ping 1", "ping 2", "ping 3"]);
}

#[tokio::test]
async fn discard_takes_everything() {
    let mut gateway = Gateway::start(copy(("stdin", ""), ("discard", ""), "")).await;
    gateway.write_stdin("one\ntwo\n").await;
    let delivered = async || gateway.statsd().count("pipe.handler.message.action.publish.success", &[]) == 2;
    eventually("two deliveries", delivered).await;
    assert_eq!((gateway.wait().await, gateway.stdout()), (Some(0), String::new()));
}
