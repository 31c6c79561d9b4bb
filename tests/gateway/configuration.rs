use std::fs;

use pipe_testharness::{pipe_command, run};

use crate::support::{assert_contains, command, filter, pipe};

#[tokio::test]
async fn validate_reports_every_error_with_its_place_and_remedy() {
    let config = r#"input "htp" "a" {}
input "http" "b" {
  prot     = 1
  port     = "x"
}
output "stdout" "log" {}
output "stdout" "log" {}
pipe "p" {
  input = "b"
  match = { "type" = "(" }
  action {
    output   = "lgo"
    template = <<-EOF
      {"a": 1,
       "b": {{ JSN.x }}}
    EOF
  }
  on_fial { output = "log" }
}
"#;
    let finished = command(&["validate"], config, "").await;
    assert_eq!(finished.code, Some(2));
    let expected = [
        ("pipe.hcl:1:7", "did you mean `http`?"),
        ("pipe.hcl:3:3", "did you mean `port`?"),
        ("pipe.hcl:4:14", "expected a whole number"),
        ("pipe.hcl:7:1", "the other is at pipe.hcl:6"),
        ("pipe.hcl:10:13", "a JSON Pointer starts with `/`"),
        ("pipe.hcl:10:22", "bad regex"),
        ("pipe.hcl:12:16", "did you mean `log`?"),
        ("pipe.hcl:15:16", "did you mean `JSON`?"),
        ("pipe.hcl:18:3", "did you mean `on_fail`?"),
    ];
    let reports: Vec<&str> = finished.stderr.split("\n\n").collect();
    for (report, (place, advice)) in reports.iter().zip(expected) {
        assert_contains(report, place);
        assert_contains(report, advice);
    }
    assert_contains(&finished.stderr, "9 errors");
}

#[tokio::test]
async fn template_text_that_collides_with_hcl_is_shown_the_spelling_that_works() {
    let cases = [
        (r#""${{ JSON.n }}""#, "$${{", r#""$${{ JSON.n }}""#, "$5"),
        (r#""1%{{ JSON.n }}""#, "%%{", r#""1%%{{ JSON.n }}""#, "1%5"),
        ("<<E\nn\n1%{{ JSON.n }}\nE", "%%{", "<<E\n1%%{{ JSON.n }}\nE", "1%5"),
        (r#""{{ 'a1' | regex_replace('\d', 'b') }}""#, r"\\d", r#""{{ 'a1' | regex_replace('\\d', 'b') }}""#, "ab"),
    ];
    let config = |template| pipe(&format!("action {{\noutput = \"out\"\ntemplate = {template}\n}}"));
    for (wrong, advice, right, result) in cases {
        let refused = filter(config(wrong), "").await;
        assert_eq!(refused.code, Some(2));
        assert_contains(refused.stderr.split_once("help:").unwrap().1, advice);
        assert_eq!(filter(config(right), r#"{"n": 5}"#).await.success().trim_end(), result);
    }
}

#[tokio::test]
async fn expressions_and_functions_are_evaluated_at_load() {
    let cases = [
        ("1 + 2 * 3 - 4 / 2", "5"),
        (r#"local.size > 1 && !false ? "many" : "one""#, "many"),
        (r#"join("-", [for name in local.names : upper(name) if name != "b"])"#, "A-C"),
        (r#"format("%s:%d", element(split(",", "x,y"), 1), length(local.names))"#, "y:3"),
        (r#"jsonencode(merge({ a = 1, b = "q\"" }, { a = [true, null] }))"#, r#"{"b":"q\"","a":[true,null]}"#),
        (r#"jsonencode({ n = "{{ JSON.n }}!", v = env("UNSET", "\"") })"#, r#"{"n":"5!","v":"\""}"#),
        (r#""%{ for name in local.names }${name}{{ JSON.n }}%{ endfor }""#, "a5b5c5"),
        (r#"replace(trimspace("  a.b "), ".", lookup({ k = "/" }, "k", "?"))"#, "a/b"),
        (r#"join(urlencode("/"), slice(reverse(sort(["b", max(1, 2), "c"])), 1, 3))"#, "b%2F2"),
        (r#"base64decode(base64encode(substr(coalesce("", "hello"), 1, 3)))"#, "ell"),
    ];
    for (expression, result) in cases {
        let locals = "locals {\nsize = length(local.names)\nnames = [\"a\", \"b\", \"c\"]\n}\n";
        let config = pipe(&format!("action {{\noutput = \"out\"\ntemplate = {expression}\n}}")) + locals;
        assert_eq!(filter(config, r#"{"n": 5}"#).await.success().trim_end(), result, "{expression}");
    }
}

#[tokio::test]
async fn text_from_the_environment_and_files_stays_literal_and_out_of_errors() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), "from {{ a file }}\r\n").unwrap();
    let action = r#"action {
      output   = "out"
      template = "${env("VALUE")} ${file("token")} {{ JSON.n }}"
    }"#;
    fs::write(folder.path().join("a.hcl"), format!("input \"stdin\" \"in\" {{}}\n{}", pipe(action))).unwrap();
    let mut gateway = pipe_command();
    gateway.arg("run").arg(folder.path()).env("VALUE", "{{ 1 + 1 }}");
    assert_eq!(run(&mut gateway, r#"{"n": 5}"#).await.success(), "{{ 1 + 1 }} from {{ a file }} 5\n");

    fs::write(
        folder.path().join("b.hcl"),
        "input \"timer\" \"t\" { every = env(\"VALUE\") }\npipe \"q\" { input = env(\"VALUE\") }",
    )
    .unwrap();
    let refused = run(gateway.env("VALUE", "classified"), "").await;
    assert_eq!(refused.code, Some(2));
    assert!(!refused.stderr.contains("classified"), "{}", refused.stderr);
}

#[tokio::test]
async fn allow_unset_stands_in_for_variables_and_secret_files() {
    let config = r#"
        input "http" "in" {
          port = env("NO_PORT")
          verify "github" { secret = file("missing") }
          tls_config {
            tls_client_cert = "missing.pem"
            tls_client_key  = "missing.key"
          }
        }
        output "http" "api" { url = "${env("NO_BASE")}/users/{{ JSON.id }}" }
        pipe "p" {
          input = "in"
          action { output = "api" }
        }"#;
    let strict = command(&["validate"], config, "").await;
    assert_eq!(strict.code, Some(2));
    assert_contains(&strict.stderr, "`NO_PORT` is not set");
    command(&["validate", "--allow-unset"], config, "").await.success();
}

#[tokio::test]
async fn a_folder_is_read_as_kubernetes_mounts_it_and_as_windows_saves_it() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("my config");
    fs::create_dir_all(folder.join("..2027/nested")).unwrap();
    let action = "action {\n\toutput = \"out\"\n\ttemplate_file = \"body.txt\"\n}";
    let files = [
        ("a.hcl", "input \"stdin\" \"in\" {}".to_owned()),
        ("nested/b.hcl", pipe(action)),
        ("nested/body.txt", "é\n{{ Raw }}\n".to_owned()),
    ];
    for (name, text) in files {
        fs::write(folder.join("..2027").join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    for (target, link) in
        [("..2027", "..data"), ("..data/a.hcl", "a.hcl"), ("..data/nested", "nested"), ("gone", ".#a.hcl")]
    {
        std::os::unix::fs::symlink(target, folder.join(link)).unwrap();
    }
    assert_eq!(run(pipe_command().arg("run").arg(&folder), "x").await.success(), "\"é\\nx\"\n");
}

#[tokio::test]
async fn combinations_that_cannot_work_are_errors_at_load() {
    let cases = [
        ("split = \"JSON.all\"\ndedupe { key = \"{{ ID }}\" }\naction { output = \"out\" }", "read `JSON` or `Raw`"),
        ("dedupe { key = \"JSON.id\" }\naction { output = \"out\" }", "every message is a copy"),
        ("enrich \"e\" { output = \"out\" }\naction { output = \"out\" }", "gives no reply"),
        ("respond {}", "nobody waits for an answer"),
        ("", "has no `action`"),
        ("action {}", "needs an `output`"),
        ("action {\noutput = \"out\"\ntemplate = \"{{ Error.message }}\"\n}", "Error"),
        ("retry { attempts = 0 }\naction { output = \"out\" }", "\"forever\""),
    ];
    for (stages, message) in cases {
        let refused = filter(pipe(stages), "").await;
        assert_eq!(refused.code, Some(2), "{stages}");
        assert_contains(&refused.stderr, message);
    }
}

#[tokio::test]
async fn an_input_that_no_pipe_reads_is_warned_about_and_not_opened() {
    let config = pipe("action { output = \"out\" }") + "input \"timer\" \"idle\" { every = \"1s\" }";
    let finished = filter(config, "x").await;
    assert_contains(&finished.stderr, "no pipe reads input `idle`");
    assert_eq!(finished.success(), "x\n");
}
