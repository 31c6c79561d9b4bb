use std::time::Duration;

use pipe_testharness::{Answer, Gateway, Sink, eventually};

use crate::support::{
    Caller, Patient, assert_contains, assert_in_key_order, file_input, filter, json_lines, keyed_lines, output,
    output_with, pipe,
};

#[tokio::test]
async fn a_key_keeps_its_order_through_retries() {
    let sink = Sink::scripted(|request| async move {
        let mut random = fastrand::Rng::with_seed(request.index as u64);
        Answer::status(if random.u8(..5) == 0 { 503 } else { 200 }).after(Duration::from_millis(random.u64(..4)))
    })
    .await;
    let stages = "order_by = \"{{ JSON.key }}\"\nretry {\nattempts = \"forever\"\nbackoff = \"1ms\"\n}\naction { output = \"api\" }";
    filter(output("api", &sink) + &pipe(stages), keyed_lines(1000, 20)).await.success();
    assert_in_key_order(sink.accepted().iter().map(|request| request.json()), 1000);
}

#[tokio::test]
async fn standard_input_keeps_its_order_across_cores_with_failures_in_their_place() {
    let lines: String = (0..30_000)
        .map(|n| if n % 1000 == 999 { format!("{{\"n\":{n}}}\n") } else { format!("{{\"n\":{n},\"ok\":1}}\n") })
        .collect();
    let stages = "action {\noutput = \"out\"\nset = { \"/copy\" = \"{{ JSON.ok }}\" }\n}\non_fail { output = \"out\" }";
    assert_in_key_order(json_lines(&filter(pipe(stages), lines).await.success()), 30_000);
}

#[tokio::test]
async fn batches_of_one_key_keep_its_order_when_one_is_refused_for_a_while() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.index % 3 == 1 { 503 } else { 200 }) }).await;
    let batching = output_with("api", &sink, "batch {\nsize = 10\nwait = \"10ms\"\n}");
    filter(batching + &pipe("retry { backoff = \"1ms\" }\naction { output = \"api\" }"), keyed_lines(100, 1))
        .await
        .success();
    let batches: Vec<Vec<serde_json::Value>> =
        sink.accepted().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect();
    assert_eq!(batches.iter().map(Vec::len).max(), Some(10));
    assert_in_key_order(batches.concat(), 100);
}

#[tokio::test]
async fn a_held_message_stops_only_its_own_key() {
    let sink =
        Sink::scripted(|request| async move { Answer::status(if request.json()["n"] == 3 { 400 } else { 200 }) }).await;
    let stages = "order_by = \"{{ JSON.key }}\"\nretry { max_backoff = \"100ms\" }\naction { output = \"api\" }";
    let config = "input \"file\" \"in\" { path = \"in.log\" }\n".to_owned() + &output("api", &sink) + &pipe(stages);
    let mut gateway = Gateway::with(config).file("in.log", keyed_lines(30, 3)).start().await;
    eventually("retries of the held message", async || sink.requests().len() >= 25).await;
    assert_eq!(sink.wait_for_accepted(21).await.iter().filter(|request| request.json()["key"] == 0).count(), 1);
    for report in [gateway.admin("/ready").await, gateway.logs()] {
        ["line 4", "on_fail", "reload"].iter().for_each(|part| assert_contains(&report, part));
    }
    assert_eq!(gateway.metric("pipe_handler_message_held", &[("pipe", "p")]).await, 1.0);
    assert_eq!(gateway.stop().await, Some(0));
    assert_eq!(sink.accepted().len(), 21, "a stop lets nothing overtake the held message");
}

#[tokio::test]
async fn a_stuck_file_leaves_room_for_the_others() {
    for (split, poison, fine) in
        [("", "0\n".to_owned(), "1\n"), ("split = \"JSON\"", format!("{:?}\n", [0; 100]), "[1]\n")]
    {
        let sink =
            Sink::scripted(|request| async move { Answer::status(if request.text() == "0" { 400 } else { 200 }) })
                .await;
        let input = "input \"file\" \"in\" {\npath = \"*.log\"\nmax_in_flight = 64\n}\n".to_owned();
        let config = input + &output("api", &sink) + &pipe(&format!("{split}\naction {{ output = \"api\" }}"));
        let gateway = Gateway::with(config).file("a.log", poison.repeat(1000)).start().await;
        gateway.wait_for_log("is held").await;
        gateway.write("b.log", fine.repeat(200));
        sink.wait_for_accepted(200).await;
    }
}

#[tokio::test]
async fn a_batch_does_not_wait_for_a_key_that_cannot_add_to_it() {
    let sink = Sink::start().await;
    let api = output_with("api", &sink, "batch {\nsize = 3\nwait = \"1h\"\n}");
    filter(api + &pipe("action { output = \"api\" }\non_success { output = \"out\" }"), "1\n2\n3").await.success();
    assert_eq!(sink.requests().iter().map(|request| request.text()).collect::<Vec<_>>(), ["[1]", "[2]", "[3]"]);
}

#[tokio::test]
async fn nothing_passes_a_message_whose_time_or_key_cannot_be_read() {
    let stages = "order_by = \"{{ JSON.key }}\"\nexpiration = \"1h\"\ntimestamp = \"{{ JSON.at }}\"\naction { output = \"out\" }";
    let good = |key| format!("{{\"key\":{key},\"at\":\"2100-01-01T00:00:00Z\"}}");
    // An unknown key could be any, so the whole file waits.
    for (bad, passing) in [(r#"{"key":1,"at":"soon"}"#, vec![good(2)]), (r#"{"at":"2100-01-01T00:00:00Z"}"#, vec![])] {
        let lines = format!("{bad}\n{}\n{}\n", good(1), good(2));
        let gateway = Gateway::with(file_input("") + &pipe(stages)).file("a.log", lines).start().await;
        gateway.wait_for_log("is held").await;
        gateway.write("b.log", good(3) + "\n");
        assert_eq!(gateway.wait_for_lines(passing.len() + 1).await, [passing, vec![good(3)]].concat());
        gateway.reload(file_input("") + &pipe(&format!("{stages}\non_fail {{ output = \"out\" }}")));
        let lines = gateway.wait_for_lines(4).await;
        assert!(
            lines.iter().position(|line| line == bad) < lines.iter().position(|line| *line == good(1)),
            "{lines:?}"
        );
    }
}

#[tokio::test]
async fn a_key_keeps_its_order_across_the_inputs_of_a_pipe() {
    let api = Patient::new(|request| (request.json()["n"] == 0).then(|| Answer::status(503))).await;
    let caller = Caller::new();
    let file = "input \"file\" \"first\" { path = \"in.log\" }\n".to_owned();
    let stages = pipe("order_by = \"{{ JSON.key }}\"\nretry { attempts = \"forever\" }\naction { output = \"api\" }");
    let config =
        caller.with_input(file + &output("api", &api.sink) + &stages.replace("= \"in\"", "= [\"first\", \"in\"]"));
    let gateway = Gateway::with(config).file("in.log", keyed_lines(1, 1)).start().await;
    api.sink.wait_for(1).await;
    let mend = async {
        eventually("the caller's message", async || gateway.metric("pipe_input_received_total", &[]).await == 2.0)
            .await;
        api.sink.wait_for(api.sink.requests().len() + 2).await;
        api.mend();
    };
    assert_eq!(tokio::join!(caller.post(r#"{"key":0,"n":1}"#), mend).0.0, 200);
    assert_in_key_order(api.sink.accepted().iter().map(|request| request.json()), 2);
}
