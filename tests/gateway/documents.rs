//! The examples and the documentation work as they are written.

use std::fs;
use std::path::PathBuf;

use pipe_testharness::{Gateway, free_port, http_client, pipe_binary, pipe_command, repository, run};
use tokio::process::Command;

use crate::support::{assert_contains, command};

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    walkdir::WalkDir::new(repository().join(folder)).into_iter().map(|entry| entry.unwrap().into_path())
}

#[tokio::test]
async fn every_example_has_tests_and_passes_them() {
    let examples: Vec<_> = entries("examples").filter(|folder| folder.join("pipe.hcl").exists()).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let finished = run(pipe_command().args(["test", "--allow-unset"]).arg(&example), "").await;
        assert!(finished.code == Some(0) && finished.stdout.starts_with("ok"), "{}: {finished:#?}", example.display());
    }
}

#[tokio::test]
async fn every_hcl_block_in_the_documentation_is_valid() {
    let pages = entries("docs")
        .chain([repository().join("README.md")])
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    let mut checked = 0;
    for page in pages {
        for block in fs::read_to_string(&page).unwrap().split("```hcl\n").skip(1) {
            let block = block.split_once("```").unwrap().0;
            let check = if block.contains("\ntest \"") { "test" } else { "validate" };
            let finished = command(&[check, "--allow-unset"], block, "").await;
            assert_eq!(finished.code, Some(0), "{}:\n{}{}", page.display(), finished.stderr, finished.stdout);
            checked += 1;
        }
    }
    assert!(checked > 10);
}

#[tokio::test]
async fn the_quickstart_prints_the_order() {
    let port = free_port();
    let gateway = Gateway::example("quickstart").env("PORT", port.to_string()).start().await;
    let order = r#"{"id": 7, "customer": {"name": "A \"B\" \\ \n"}, "total": 14.50}"#;
    let response = http_client().post(format!("http://127.0.0.1:{port}/orders")).body(order).send().await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(gateway.wait_for_lines(1).await, [r#"{"text":"order 7 for A \"B\" \\ \n","total":14.50}"#]);
}

/// `cargo test` builds the examples beside the binary.
#[tokio::test]
async fn the_embedding_example_adds_an_output_and_a_function() {
    for (arguments, printed) in
        [(&["run", "--admin=off", "--statsd=off"][..], "** desserts **\n"), (&["test"], "1 passed")]
    {
        let mut embed = Command::new(pipe_binary().with_file_name("examples").join("embed"));
        embed.args(arguments).arg(repository().join("examples/embed/embed.conf"));
        assert_contains(&run(&mut embed, r#"{"name": "stressed"}"#).await.success(), printed);
    }
}
