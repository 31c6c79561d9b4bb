use crate::support::{assert_contains, command};

const CONFIG: &str = r#"
input "file" "orders" { path = "never-read.log" }
output "http" "users" { url = "http://localhost:1/users/{{ JSON.user }}" }
output "http" "billing" { url = "http://localhost:1/charges" }
output "file" "failed" { path = "never-written.jsonl" }

pipe "charge" {
  input = "orders"
  dedupe { key = "{{ JSON.id }}" }
  enrich "user" { output = "users" }
  action {
    output   = "billing"
    template = "{\"email\": \"{{ Enrich.user.email }}\", \"total\": 1.0}"
  }
  on_fail {
    output   = "failed"
    template = "{\"attempts\": {{ Error.attempts }}}"
  }
}
"#;

fn test(blocks: &str) -> String {
    let send = "send {\ninput = \"orders\"\njson = { id = 1, user = 7 }\n}";
    let reply = "reply {\noutput = \"users\"\njson = { email = \"a@example.com\" }\n}";
    format!("{CONFIG}test \"it works\" {{\n{send}\n{reply}\n{blocks}\n}}")
}

#[tokio::test]
async fn tests_run_the_real_engine_on_a_paused_clock() {
    let cases = [
        "expect {\noutput = \"billing\"\njson = { total = 1, email = \"a@example.com\" }\n}\nexpect {\noutput = \"failed\"\ncount = 0\n}",
        "expect {\noutput = \"users\"\nfields = { url = \"http://localhost:1/users/7\" }\n}",
        "reply {\noutput = \"billing\"\nfail = \"transient\"\n}\nexpect {\noutput = \"failed\"\njson = { attempts = 8 }\n}",
        "reply {\noutput = \"billing\"\nfail = \"permanent\"\n}\nexpect {\noutput = \"failed\"\njson = { attempts = 1 }\n}",
        "send {\ninput = \"orders\"\njson = { id = 1, user = 7 }\n}\nexpect {\noutput = \"billing\"\ncount = 1\n}",
        "send {\ninput = \"orders\"\njson = { id = 1, user = 7 }\nafter = \"2h\"\n}\nexpect {\noutput = \"billing\"\ncount = 2\n}",
    ];
    for blocks in cases {
        assert_contains(&command(&["test"], &test(blocks), "").await.success(), "1 passed, 0 failed");
    }
}

#[tokio::test]
async fn a_mismatch_prints_a_diff_and_exits_with_1() {
    let finished = command(
        &["test"],
        &test("expect {\noutput = \"billing\"\njson = { email = \"b@example.com\", total = 1 }\n}"),
        "",
    )
    .await;
    assert_eq!(finished.code, Some(1));
    for part in ["FAIL it works", "pipe.hcl:29", "-   \"email\": \"b@example.com\"", "+   \"email\": \"a@example.com\""]
    {
        assert_contains(&finished.stdout, part);
    }
    for expect in ["output = \"billing\"\ncount = 0", "output = \"failed\""] {
        assert_eq!(command(&["test"], &test(&format!("expect {{\n{expect}\n}}")), "").await.code, Some(1), "{expect}");
    }
}

#[tokio::test]
async fn a_message_that_would_wait_for_ever_ends_the_test_with_a_note() {
    let blocks =
        "reply {\noutput = \"billing\"\nfail = \"transient\"\n}\nexpect {\ninput = \"orders\"\nstatus = 503\n}";
    let without_on_fail = test(blocks).replace("on_fail {", "on_success {").replace("{{ Error.attempts }}", "0");
    let printed = command(&["test"], &without_on_fail, "").await.success();
    ["message 1 would wait for ever", "1 passed"].iter().for_each(|part| assert_contains(&printed, part));
}
