//! Finding the `pipe` binary, and running a command to its end.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::{free_port, within};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the harness is a folder of the repository")
}

/// `PIPE_BIN`, or else the binary that was built with the running test.
pub fn pipe_binary() -> PathBuf {
    if let Some(path) = env::var_os("PIPE_BIN") {
        return std::path::absolute(path).expect("PIPE_BIN is a path");
    }
    let test = env::current_exe().expect("the test knows its path");
    let built = test.ancestors().skip(1).take(2).map(|folder| folder.join("pipe")).find(|path| path.is_file());
    built.expect("the pipe binary is missing: run `cargo build` first, or set PIPE_BIN")
}

/// An [`isolated`] command for the binary.
pub fn pipe_command() -> Command {
    isolated(pipe_binary())
}

/// A command that is cut off from the developer's proxies, cloud accounts, StatsD and admin port.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let is_setting = ["AWS_", "GOOGLE_", "PIPE_", "PUBSUB_EMULATOR_"].iter().any(|start| upper.starts_with(start));
        if is_setting || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.kill_on_drop(true).env("GCE_METADATA_HOST", format!("127.0.0.1:{}", free_port())).envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("HOME", "/nonexistent"),
        ("PIPE_ADMIN", "off"),
        ("PIPE_STATSD", "off"),
    ]);
    command
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that the exit status was 0, and gives the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs `pipe ARGS` to its end.
pub async fn pipe(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Finished {
    pipe_with_stdin(args, "").await
}

pub async fn pipe_with_stdin(args: impl IntoIterator<Item: AsRef<OsStr>>, stdin: impl AsRef<[u8]>) -> Finished {
    run(pipe_command().args(args), stdin).await
}

/// Runs any command to its end, with the given standard input.
pub async fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Finished {
    let program = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let mut writer = child.stdin.take().expect("stdin is piped");
    // A command may end without reading its input, so a failed write is no failure.
    let feed = async move { writer.write_all(stdin.as_ref()).await.ok() };
    let (_, output) = tokio::join!(feed, within(&program, child.wait_with_output()));
    let output = output.expect("the output is readable");
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
