use pipe_testharness::{Statsd, pipe as run_pipe, pipe_command, pipe_with_stdin, repository, run};

use crate::support::{assert_contains, json_lines};

#[tokio::test]
async fn the_go_pipes_flags_work() {
    let (statsd, example) = (Statsd::start(), repository().join("examples/formatter"));
    let mut command = pipe_command();
    command.arg("-config").arg(example).args([
        &format!("-statsd={}", statsd.address()),
        "-log_level",
        "INFO",
        "-log_format=json",
    ]);
    let finished = run(&mut command, r#"{"name": "n", "email": "e"}"#).await;
    assert!(json_lines(&finished.stderr).iter().any(|line| line["level"] == "INFO"));
    assert_contains(&finished.success(), "n (e) submitted a request");
    assert_eq!(statsd.wait_for("pipe.handler.message.action.publish.success", &["pipe:format"], 1).await, 1);
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    for arguments in
        [&["run", "--log-level", "loud"][..], &["run", "/no/such/folder"], &["frobnicate"], &["render", "{{ x"]]
    {
        assert_eq!(run_pipe(arguments).await.code, Some(2), "{arguments:?}");
    }
}

#[tokio::test]
async fn render_writes_exactly_the_result() {
    let message = r#"{"Pets": [{"name": "a \"b\"\n"}]}"#;
    let rendered = pipe_with_stdin(["render", r#"{"name": "{{ .JSON.Pets[0].name }}"}"#], message).await;
    assert_eq!(rendered.success(), r#"{"name": "a \"b\"\n"}"#);
    let failed = pipe_with_stdin(["render", "{{ JSON.missing }}"], message).await;
    assert_eq!(failed.code, Some(1));
    assert_contains(&failed.stderr, "JSON.missing");
}

#[tokio::test]
async fn render_by_lines_reports_a_bad_line_and_goes_on() {
    let rendered =
        pipe_with_stdin(["render", "--lines", "{{ JSON.n }}"], "\u{feff}{\"n\":1}\r\n\r\nnope\r\n{\"n\":2}").await;
    assert_eq!((rendered.code, rendered.stdout.as_str()), (Some(1), "1\n2\n"));
    assert_contains(&rendered.stderr, "line 3");
}
