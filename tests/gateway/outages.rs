//! Part of the world is down, and the rest keeps flowing.

use std::time::Duration;

use futures_util::future::join_all;
use pipe_testharness::{Answer, Gateway, Request, Sink, eventually, free_port};

use crate::support::{
    Caller, Patient, assert_contains, assert_in_key_order, file_input, filter, keyed_lines, output, output_with, pipe,
    ready,
};

const BY_KEY: &str = "order_by = \"{{ JSON.key }}\"\naction { output = \"api\" }";
const ISOLATE: &str = "isolate { by = \"{{ JSON.key }}\" }";
const SMALL_WINDOW: &str = "max_in_flight = 64";

fn key(request: &Request) -> u64 {
    request.json()["key"].as_u64().unwrap()
}

/// Key 0 gets 503.
async fn with_one_dead_key() -> Patient {
    Patient::new(|request| (key(request) == 0).then(|| Answer::status(503))).await
}

async fn assert_all_arrive_in_order(sink: &Sink, count: usize) {
    assert_in_key_order(sink.wait_for_accepted(count).await.iter().map(Request::json), count);
}

#[tokio::test]
async fn hosts_that_hang_refuse_or_fail_leave_the_others_flowing() {
    let (hanging, failing) =
        (Patient::new(|_| Some(Answer::hang())).await, Patient::new(|_| Some(Answer::status(503))).await);
    let (refusing, healthy) = (free_port(), Sink::start().await);
    let ports = [hanging.sink.port(), refusing, failing.sink.port(), healthy.port()];
    let url = format!("http://127.0.0.1:{{{{ {ports:?}[JSON.key] }}}}/");
    let api =
        format!("output \"http\" \"api\" {{\nurl = \"{url}\"\nallow_hosts = \"127.0.0.1\"\ntimeout = \"4s\"\n}}\n");
    let config = file_input(SMALL_WINDOW) + &api + &pipe(&format!("{BY_KEY}\non_fail {{ output = \"out\" }}"));
    let gateway = Gateway::with(config).file("in.log", keyed_lines(2000, 4)).start().await;
    assert_all_arrive_in_order(&healthy, 500).await;
    eventually("the trouble to show", async || {
        let ready = ready(&gateway).await;
        ready["waiting_count"] == 1500 && ready["down"].to_string().contains(&format!("127.0.0.1:{refusing}"))
    })
    .await;
    assert!(gateway.metric("pipe_input_in_flight", &[]).await <= 64.0);

    [&hanging, &failing].iter().for_each(|patient| patient.mend());
    let returned = Sink::on_port(refusing, |_| async { Answer::ok() }).await;
    join_all([&hanging.sink, &returned, &failing.sink].map(|sink| assert_all_arrive_in_order(sink, 500))).await;
    eventually("the disk to be freed", async || gateway.metric("pipe_input_waiting_bytes", &[]).await == 0.0).await;
    assert_eq!(gateway.stdout(), "");
}

#[tokio::test]
async fn a_spool_serves_other_tenants_while_one_waits_in_it() {
    let (api, caller) = (with_one_dead_key().await, Caller::new());
    let input = format!("input \"http\" \"in\" {{\nport = {}\n{SMALL_WINDOW}\nspool {{}}\n}}\n", caller.port);
    let mut gateway = Gateway::start(input + &output_with("api", &api.sink, ISOLATE) + &pipe(BY_KEY)).await;
    for line in keyed_lines(600, 2).lines() {
        assert_eq!(caller.post(line).await.0, 202);
    }
    assert_all_arrive_in_order(&api.sink, 300).await;
    assert_eq!(gateway.stop().await, Some(0));
    gateway.restart().await;
    api.mend();
    assert_all_arrive_in_order(&api.sink, 600).await;
}

#[tokio::test]
async fn an_archive_goes_on_beside_a_dead_pipe_and_no_reload_or_restart_repeats_it() {
    let (api, archive) = (Patient::new(|_| Some(Answer::status(503))).await, Sink::start().await);
    let config = file_input(SMALL_WINDOW)
        + &output("api", &api.sink)
        + &output("archive", &archive)
        + &pipe("action { output = \"api\" }")
        + "pipe \"keep\" {\ninput = \"in\"\naction { output = \"archive\" }\n}";
    let mut gateway = Gateway::with(&config).file("in.log", keyed_lines(1000, 1)).start().await;
    eventually("the archive", async || gateway.metric("pipe_handler_message_delivered_total", &[]).await == 1000.0)
        .await;
    gateway.reload(&config);
    gateway.wait_for_log("reloaded").await;
    assert_eq!(gateway.stop().await, Some(0));
    gateway.restart().await;
    eventually("all to wait again", async || ready(&gateway).await["waiting_count"] == 1000).await;
    gateway.reload(config.replace("pipe \"p\"", "pipe \"renamed\""));
    gateway.wait_for_log("renamed").await;
    api.mend();
    assert_all_arrive_in_order(&api.sink, 1000).await;
    assert_eq!((gateway.stop().await, archive.requests().len()), (Some(0), 1000));
}

#[tokio::test]
async fn files_that_each_begin_with_a_bad_line_leave_room_for_a_healthy_one() {
    let mut setup = Gateway::with(file_input("") + &pipe("when = \"JSON.n >= 0\"\naction { output = \"out\" }"));
    for file in 0..6 {
        setup = setup.file(&format!("{file}.log"), "oops\n".to_owned() + &keyed_lines(20_000, 1));
    }
    let gateway = setup.start().await;
    eventually("six held lines", async || ready(&gateway).await["held_count"] == 6).await;
    gateway.write("healthy.log", keyed_lines(1000, 1));
    assert_eq!(gateway.wait_for_lines(1000).await.len(), 1000);
    assert!(gateway.metric("pipe_input_received_total", &[]).await < 60_000.0, "the stuck files are paused");
}

#[tokio::test]
async fn a_held_element_of_a_split_stops_only_its_own_key_and_a_restart_repeats_no_other() {
    let api = Patient::new(|request| (request.json()["n"] == 0).then(|| Answer::status(400))).await;
    let stages = format!("split = \"JSON\"\nretry {{ max_backoff = \"100ms\" }}\n{BY_KEY}");
    let list = keyed_lines(2000, 2)
        .lines()
        .collect::<Vec<_>>()
        .chunks(40)
        .map(|list| format!("[{}]\n", list.join(",")))
        .collect::<String>();
    let mut gateway = Gateway::with(file_input(SMALL_WINDOW) + &output("api", &api.sink) + &pipe(&stages))
        .file("in.log", list)
        .start()
        .await;
    assert!(api.sink.wait_for_accepted(1000).await.iter().all(|request| key(request) == 1));
    eventually("the count", async || gateway.metric("pipe_handler_message_delivered_total", &[]).await == 1000.0).await;
    assert_eq!(gateway.stop().await, Some(0));
    api.mend();
    gateway.restart().await;
    assert_all_arrive_in_order(&api.sink, 2000).await;
}

#[tokio::test]
async fn without_room_on_disk_only_the_files_with_waiting_lines_pause() {
    for (bound, cause) in
        [("max_waiting_bytes = \"100KB\"", "max_waiting_bytes"), ("", "cannot write waiting messages")]
    {
        let api = with_one_dead_key().await;
        let config =
            file_input(&format!("{SMALL_WINDOW}\n{bound}")) + &output_with("api", &api.sink, ISOLATE) + &pipe(BY_KEY);
        let gateway = Gateway::with(config).file("a.log", "").start().await;
        gateway.limit_file_size(bound.is_empty().then_some(4096)).await;
        gateway.write("a.log", keyed_lines(2000, 1));
        eventually("the report", async || ready(&gateway).await["full"].to_string().contains(cause)).await;
        gateway.write("b.log", keyed_lines(500, 1).replace("\"key\":0", "\"key\":1"));
        api.sink.wait_for_accepted(500).await;
        assert!(gateway.metric("pipe_input_received_total", &[]).await < 1500.0);
        api.mend();
        assert_all_arrive_in_order(&api.sink, 2500).await;
        eventually("the report to end", async || gateway.metric("pipe_input_full", &[]).await == 0.0).await;
    }
}

#[tokio::test]
async fn large_lookup_replies_stay_within_the_window_during_an_outage() {
    let lookup = Sink::scripted(|_| async { Answer::ok().body("x".repeat(500_000)) }).await;
    let down = Sink::scripted(|_| async { Answer::status(503) }).await;
    let stages = "order_by = false\nenrich \"big\" { output = \"lookup\" }\naction { output = \"api\" }";
    let config = file_input("max_in_flight_bytes = \"8MB\"")
        + &output("lookup", &lookup)
        + &output("api", &down)
        + &pipe(stages);
    let _gateway = Gateway::with(config).file("in.log", keyed_lines(1000, 1)).start().await;
    down.wait_for(1).await;
    down.wait_for(down.requests().len() + 20).await;
    assert!(lookup.requests().len() <= 80, "{} replies are held", lookup.requests().len());
}

#[tokio::test]
async fn standard_input_waits_out_throttling() {
    let sink = Sink::scripted(|request| async move { Answer::status(if request.index < 4 { 429 } else { 200 }) }).await;
    filter(output("api", &sink) + &pipe("retry { backoff = \"1ms\" }\naction { output = \"api\" }"), "x")
        .await
        .success();
    assert_eq!(sink.requests().len(), 5);
}

#[tokio::test]
async fn retry_after_binds_its_url_and_no_other() {
    let sink = Sink::scripted(|request| async move {
        if key(&request) == 0 { Answer::status(429).header("retry-after", "600") } else { Answer::ok() }
    })
    .await;
    let api = format!("output \"http\" \"api\" {{ url = \"{}\" }}\n", sink.url("/{{ JSON.key }}"));
    let config = file_input("") + &api + &pipe("order_by = false\naction { output = \"api\" }");
    let gateway = Gateway::with(config).file("a.log", keyed_lines(1, 1)).start().await;
    gateway.wait_for_log("retrying").await;
    gateway.write("b.log", keyed_lines(40, 2));
    sink.wait_for_accepted(20).await;
    assert_eq!(sink.requests().len(), 21);
}

#[tokio::test]
async fn for_ends_the_wait_of_a_whole_backlog() {
    let down = Sink::scripted(|_| async { Answer::status(503) }).await;
    let stages = "retry { for = \"1s\" }\naction { output = \"api\" }\non_fail { output = \"out\" }";
    let lines = keyed_lines(300, 1);
    let gateway =
        Gateway::with(file_input("") + &output("api", &down) + &pipe(stages)).file("in.log", &lines).start().await;
    assert_eq!(gateway.wait_for_lines(300).await, Vec::from_iter(lines.lines()));
    assert_contains(&gateway.logs(), "503");
}

#[tokio::test]
async fn isolate_limits_each_destination() {
    let sink =
        Sink::scripted(|request| async move { if key(&request) == 0 { Answer::hang() } else { Answer::ok() } }).await;
    let isolate = "isolate {\nby = \"{{ JSON.key }}\"\nconcurrency = 2\nrate_limit = \"20/s\"\n}";
    let config =
        file_input("") + &output_with("api", &sink, isolate) + &pipe("order_by = false\naction { output = \"api\" }");
    let started = std::time::Instant::now();
    let _gateway = Gateway::with(config).file("in.log", keyed_lines(40, 2)).start().await;
    sink.wait_for_accepted(20).await;
    assert!(started.elapsed() >= Duration::from_millis(900));
    assert_eq!(sink.requests().iter().filter(|request| key(request) == 0).count(), 2);
}
