use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pipe_testharness::{Answer, Gateway, Sink, eventually};

use crate::support::{
    Patient, Webhook, action, assert_contains, assert_in_key_order, json_lines, keyed_lines, output, output_with, pipe,
};

const FILE: &str = "input \"file\" \"in\" { path = \"in.log\" }\n";

async fn reloads(gateway: &Gateway) -> usize {
    gateway.metric("pipe_reloads_total", &[]).await as usize
}

fn texts(requests: &[pipe_testharness::Request]) -> Vec<&str> {
    requests.iter().map(pipe_testharness::Request::text).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_reloads_under_load_refuse_lose_and_repeat_nothing() {
    let sink = Sink::start().await;
    let config = |round: usize| {
        let api = output_with("api", &sink, &format!("headers = {{ round = {round} }}"));
        api + &pipe(if round % 5 == 4 { "action { output = \"typo\" }" } else { "action { output = \"api\" }" })
    };
    let webhook = Webhook::start(config(0)).await;
    let is_done = Arc::new(AtomicBool::new(false));
    let call = |id: usize| {
        let (caller, is_done) = (webhook.caller.clone(), is_done.clone());
        tokio::spawn(async move {
            let mut sent = 0;
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(caller.post(format!("{id}-{sent}")).await.0, 200);
                sent += 1;
            }
            sent
        })
    };
    let callers: Vec<_> = (0..8).map(call).collect();
    let mut early_memory = 0;
    for round in 1..=50 {
        // Every other pair of rounds changes the listener too.
        let listener = format!("{{\nmax_in_flight = {}\nport = {}\n}}", 1000 + round / 2, webhook.caller.port);
        webhook.gateway.reload(format!("input \"http\" \"in\" {listener}\n{}", config(round)));
        eventually("the reload", async || reloads(&webhook.gateway).await == round).await;
        if round == 10 {
            early_memory = webhook.gateway.peak_memory();
        }
    }
    assert_eq!(webhook.post("last").await.0, 200);
    is_done.store(true, Ordering::Relaxed);
    let sent = 1 + futures_util::future::try_join_all(callers).await.unwrap().iter().sum::<usize>();
    let requests = sink.requests();
    assert_eq!((requests.len(), texts(&requests).into_iter().collect::<HashSet<_>>().len()), (sent, sent));
    assert_eq!(requests.iter().find(|request| request.text() == "last").unwrap().header("round"), Some("50"));
    assert_eq!(webhook.gateway.metric("pipe_reloads_total", &[("result", "refused")]).await, 10.0);
    assert!(webhook.gateway.peak_memory() < early_memory + (16 << 20));
}

#[tokio::test]
async fn a_message_held_by_a_wrong_url_is_delivered_after_a_reload_and_other_steps_are_not_repeated() {
    for status in [404, 503] {
        let (wrong, right, other) = (
            Sink::scripted(move |_| async move { Answer::status(status) }).await,
            Sink::start().await,
            Sink::start().await,
        );
        let stages = "retry { backoff = \"1h\" }\naction { output = \"other\" }\naction { output = \"api\" }";
        let config = |api| FILE.to_owned() + &output("api", api) + &output("other", &other) + &pipe(stages);
        let gateway = Gateway::with(config(&wrong)).file("in.log", "one\ntwo\n").start().await;
        wrong.wait_for(1).await;
        gateway.reload(config(&right));
        assert_eq!(texts(&right.wait_for(2).await), ["one", "two"]);
        assert_eq!(texts(&other.wait_for(2).await), ["one", "two"]);
        eventually("nothing to be held", async || gateway.admin("/ready").await.contains("\"held_count\":0")).await;
    }
}

#[tokio::test]
async fn held_messages_follow_a_renamed_pipe_a_mended_split_and_a_new_on_fail() {
    let broken = "split = \"JSON.wrong\"\naction { output = \"out\" }";
    let fixes = [
        (pipe("split = \"JSON.all\"\naction { output = \"out\" }"), vec!["1", "2", "3"]),
        (
            pipe("split = \"JSON.all\"\naction { output = \"out\" }").replace("pipe \"p\"", "pipe \"q\""),
            vec!["1", "2", "3"],
        ),
        (pipe(&format!("{broken}\non_fail {{ output = \"out\" }}")), vec!["{\"all\":[1,2]}", "{\"all\":[3]}"]),
    ];
    for (fixed, lines) in fixes {
        let gateway = Gateway::with(FILE.to_owned() + &pipe(broken))
            .file("in.log", "{\"all\":[1,2]}\n{\"all\":[3]}\n")
            .start()
            .await;
        gateway.wait_for_log("is held").await;
        gateway.reload(FILE.to_owned() + &fixed);
        assert_eq!(gateway.wait_for_lines(lines.len()).await, lines);
    }
}

#[tokio::test]
async fn a_reload_loses_nothing_that_is_held_however_pipes_and_steps_are_rearranged() {
    let sink =
        Sink::scripted(
            |request| async move { Answer::ok().body(if request.path == "/new" { "{\"n\": 7}" } else { "{}" }) },
        )
        .await;
    let print = |template: &str| format!("action {{\noutput = \"out\"\ntemplate = \"{template}\"\n}}\n");
    let (stuck, fine) = (print("{{ JSON.missing }}"), print("{{ JSON }}"));
    let other = |inputs: &str| {
        format!(
            "input \"timer\" \"t\" {{ every = \"1h\" }}\npipe \"q\" {{\ninput = {inputs}\nwhen = \"Meta.line\"\n{fine}}}\n"
        )
    };
    let enriched = |path: &str| {
        let api = format!("output \"http\" \"api\" {{ url = \"{}\" }}\n", sink.url(path));
        api + &pipe(&format!("enrich \"e\" {{ output = \"api\" }}\n{}", print("{{ Enrich.e.n }}")))
    };
    let cases = [
        (
            pipe(&stuck) + &other("\"t\""),
            "output \"stdout\" \"out\" {}\n".to_owned() + &other("[\"t\", \"in\"]"),
            vec!["1", "2"],
        ),
        (pipe(&(print("first") + &stuck)), pipe(&fine), vec!["first", "1", "2"]),
        (enriched("/old"), enriched("/new"), vec!["7", "7"]),
    ];
    for (before, after, lines) in cases {
        let gateway = Gateway::with(FILE.to_owned() + &before).file("in.log", "1\n2\n").start().await;
        gateway.wait_for_log("is held").await;
        gateway.reload(FILE.to_owned() + &after);
        assert_eq!(gateway.wait_for_lines(lines.len()).await, lines);
    }
}

#[tokio::test]
async fn renaming_a_pipe_and_its_output_keeps_the_order_of_its_backlog() {
    let refusing = Sink::scripted(|_| async { Answer::status(400) }).await;
    let input = "input \"file\" \"in\" {\npath = \"in.log\"\nmax_in_flight = 200\n}\n".to_owned();
    let lines: Vec<String> = (0..600).map(|number| number.to_string()).collect();
    let before = input.clone() + &output("api", &refusing) + &pipe("action { output = \"api\" }");
    let gateway = Gateway::with(before).file("in.log", lines.join("\n") + "\n").start().await;
    gateway.wait_for_log("is held").await;
    gateway.reload(input + &pipe("action { output = \"out\" }").replace("pipe \"p\"", "pipe \"q\""));
    assert_eq!(gateway.wait_for_lines(600).await, lines);
}

#[tokio::test]
async fn a_bad_or_empty_configuration_is_reported_and_the_old_one_stays() {
    let webhook = Webhook::start(pipe("dedupe { key = \"{{ Raw }}\" }\naction { output = \"out\" }")).await;
    webhook.post("a").await;
    let fine = webhook.caller.with_input(pipe(
        "dedupe { key = \"{{ Raw }}\" }\naction {\noutput = \"out\"\ntemplate = \"new {{ Raw }}\"\n}",
    ));
    for (index, (config, body)) in [("pipe {", "b"), ("", "c"), (&fine, "d")].into_iter().enumerate() {
        webhook.gateway.reload(config);
        eventually("the reload", async || reloads(&webhook.gateway).await > index).await;
        assert_eq!((webhook.post("a").await.0, webhook.post(body).await.0), (200, 200));
    }
    assert_eq!(webhook.gateway.wait_for_lines(4).await, ["a", "b", "c", "new d"]);
    assert_contains(&webhook.gateway.logs(), "pipe.hcl:1:");
}

#[tokio::test]
async fn watch_follows_a_secret_through_a_symlink_swap() {
    let sink = Sink::start().await;
    let api = output_with("api", &sink, "auth_bearer { token = file(\"token\") }");
    let config =
        "input \"timer\" \"in\" { every = \"50ms\" }\n".to_owned() + &api + &pipe("action { output = \"api\" }");
    let gateway =
        Gateway::with(config).file("token", "first\n").file("second", "second\n").args(["--watch"]).start().await;
    assert_eq!(sink.wait_for(1).await[0].header("authorization"), Some("Bearer first"));
    std::os::unix::fs::symlink("second", gateway.path("link")).unwrap();
    std::fs::rename(gateway.path("link"), gateway.path("token")).unwrap();
    eventually("the new token", async || {
        sink.requests().last().unwrap().header("authorization") == Some("Bearer second")
    })
    .await;
    assert_eq!(reloads(&gateway).await, 1);
}

fn named(name: &str, stages: &str) -> String {
    format!("pipe \"{name}\" {{\ninput = \"in\"\n{stages}\n}}\n")
}

async fn reload(gateway: &Gateway, config: String) {
    let before = reloads(gateway).await;
    gateway.reload(config);
    eventually("the reload", async || reloads(gateway).await > before).await;
}

#[tokio::test]
async fn renaming_pipes_and_rolling_that_back_acknowledges_nothing_undelivered() {
    let api = Patient::new(|_| Some(Answer::status(503))).await;
    let config = |names: [&str; 2]| {
        let pipes = names.map(|name| named(name, &action("api", &format!("{name} {{{{ Raw }}}}"))));
        FILE.to_owned() + &output("api", &api.sink) + &pipes.concat()
    };
    let gateway = Gateway::with(config(["a", "b"])).file("in.log", "1\n2\n").start().await;
    api.sink.wait_for(2).await;
    reload(&gateway, config(["c", "d"])).await;
    reload(&gateway, config(["a", "b"])).await;
    api.mend();
    let has_all = async || ["a 1", "a 2", "b 1", "b 2"].iter().all(|text| texts(&api.sink.accepted()).contains(text));
    eventually("both pipes' messages", has_all).await;
}

#[tokio::test]
async fn a_backlog_goes_to_the_pipe_that_wants_it_now_and_what_none_wants_is_counted() {
    let down = Sink::scripted(|_| async { Answer::status(503) }).await;
    let outputs = FILE.to_owned() + "output \"stdout\" \"out\" {}\n" + &output("api", &down);
    let printing = |when: &str| named("us", &format!("when = \"{when}\"\naction {{ output = \"out\" }}"));
    let before = outputs.clone() + &named("eu", "action { output = \"api\" }") + &printing("JSON.n < 0");
    let gateway = Gateway::with(before).file("in.log", keyed_lines(30, 1)).start().await;
    down.wait_for(1).await;
    gateway.reload(outputs + &printing("JSON.n < 20"));
    assert_in_key_order(json_lines(&gateway.wait_for_lines(20).await.join("\n")), 20);
    gateway.wait_for_log("has ended 10 unfinished messages").await;
}

#[tokio::test]
async fn a_step_never_takes_over_the_id_of_its_sibling() {
    let sink = Sink::start().await;
    let config = |actions: String| FILE.to_owned() + &output("api", &sink) + &pipe(&actions);
    let before = config(action("api", "first") + &action("api", "{{ JSON.missing }}"));
    let gateway = Gateway::with(before).file("in.log", "{}\n").start().await;
    gateway.wait_for_log("give each a label").await;
    gateway.wait_for_log("is held").await;
    gateway.reload(config(action("api", "second")));
    let requests = sink.wait_for(2).await;
    assert_eq!(texts(&requests), ["first", "second"]);
    assert_ne!(requests[0].header("idempotency-key"), requests[1].header("idempotency-key"));
}

#[tokio::test]
async fn a_label_keeps_a_steps_id_through_edits() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.text() == "old" { 400 } else { 200 }) }).await;
    let labelled = |template| action("api", template).replace("action", "action \"audit\"");
    let config = |actions: String| FILE.to_owned() + &output("api", &sink) + &pipe(&actions);
    let gateway = Gateway::with(config(labelled("old"))).file("in.log", "{}\n").start().await;
    gateway.wait_for_log("is held").await;
    gateway.reload(config(action("api", "other") + &labelled("new")));
    let requests = sink.wait_for_accepted(2).await;
    let id = |text| {
        sink.requests().iter().find(|one| one.text() == text).unwrap().header("idempotency-key").unwrap().to_owned()
    };
    assert!(requests.len() == 2 && id("old") == id("new") && id("old") != id("other"));
}

#[tokio::test]
async fn mending_order_by_sends_a_backlog_on_disk_in_key_order() {
    let input = "input \"file\" \"in\" {\npath = \"in.log\"\nmax_in_flight = 64\n}\n";
    let sink = Sink::start().await;
    let config = |field| {
        let stages = format!("order_by = \"{{{{ JSON.{field} }}}}\"\naction {{ output = \"api\" }}");
        input.to_owned() + &output("api", &sink) + &pipe(&stages)
    };
    let gateway = Gateway::with(config("kye")).file("in.log", keyed_lines(1000, 7)).start().await;
    eventually("all to be read", async || gateway.metric("pipe_input_received_total", &[]).await == 1000.0).await;
    gateway.reload(config("key"));
    assert_in_key_order(sink.wait_for(1000).await.iter().map(|request| request.json()), 1000);
}

#[tokio::test]
async fn removing_a_rate_limit_frees_the_messages_that_waited_for_it() {
    let sink = Sink::start().await;
    let config = |limit| {
        FILE.to_owned() + &output_with("api", &sink, limit) + &pipe("order_by = false\naction { output = \"api\" }")
    };
    let gateway = Gateway::with(config("rate_limit = \"1/h\"")).file("in.log", keyed_lines(50, 1)).start().await;
    sink.wait_for(1).await;
    gateway.reload(config(""));
    assert_eq!(sink.wait_for(50).await.len(), 50);
}

#[tokio::test]
async fn an_upload_to_a_spool_that_a_reload_removes_is_refused() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let port = pipe_testharness::free_port();
    let config = |spool| {
        format!("input \"http\" \"in\" {{\nport = {port}\n{spool}\n}}\n") + &pipe("action { output = \"out\" }")
    };
    let gateway = Gateway::start(config("spool {}")).await;
    let mut upload = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    upload.write_all(b"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: 4\r\nexpect: 100-continue\r\n\r\n").await.unwrap();
    upload.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    reload(&gateway, config("")).await;
    upload.write_all(b"late").await.unwrap();
    let mut status = [0; 12];
    upload.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");
}
