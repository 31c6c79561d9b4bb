use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};

use crate::{eventually, run, within};

const LOG_LINES_SHOWN: usize = 100;

/// A child process that can be killed and started again. It is killed on drop, and prints its logs if the test failed.
pub struct Process {
    command: Command,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Takes a `std` or a `tokio` command. Its output is kept across restarts.
    pub fn spawn(command: impl Into<Command>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let append = |file: &NamedTempFile| File::options().append(true).open(file).expect("the file opens");
        let mut command = command.into();
        command.stdin(Stdio::piped()).stdout(append(&stdout)).stderr(append(&stderr)).kill_on_drop(true);
        Self { child: launch(&mut command), command, stdout, stderr }
    }

    /// Runs the same command again, after a kill -9 if it is still running.
    pub async fn respawn(&mut self) {
        self.kill().await;
        self.child = launch(&mut self.command);
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("the process is running")
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("the signal is sent");
    }

    /// kill -9, and wait until it is gone.
    pub async fn kill(&mut self) {
        if self.is_running() {
            self.child.kill().await.expect("the process is killed");
        }
    }

    /// SIGTERM, and wait for the exit status.
    pub async fn stop(&mut self) -> Option<i32> {
        if self.is_running() {
            self.signal(Signal::SIGTERM);
        }
        let _open_until_exit = self.child.stdin.take();
        self.wait().await
    }

    /// Closes standard input and waits for the exit status, which is `None` when a signal ended the process.
    pub async fn wait(&mut self) -> Option<i32> {
        within("the process to exit", self.child.wait()).await.expect("the process is our child").code()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the process is our child").is_none()
    }

    pub async fn write_stdin(&mut self, bytes: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("standard input is open");
        within("standard input to be read", stdin.write_all(bytes.as_ref())).await.expect("standard input is read");
    }

    /// Standard input, for writing from another task. Dropping it closes it.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("standard input is open")
    }

    pub fn stdout_bytes(&self) -> Vec<u8> {
        fs::read(&self.stdout).expect("the output is readable")
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout_bytes()).into_owned()
    }

    /// Waits for at least `count` whole lines on standard output, and gives all that there are.
    pub async fn wait_for_lines(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines of output"), async || {
            let output = self.stdout();
            let whole = &output[..output.rfind('\n').map_or(0, |end| end + 1)];
            Some(whole.lines().map(String::from).collect::<Vec<_>>()).filter(|lines| lines.len() >= count)
        })
        .await
    }

    /// Standard error so far.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).expect("the log is readable")).into_owned()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || self.logs().contains(text)).await;
    }

    /// The most resident memory that the running process has had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the process is running");
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        field.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("the process is running") * 1024
    }

    /// Makes writes past this size of any file fail, as on a full disk; `None` lifts the limit.
    pub async fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = bytes.map_or("unlimited".into(), |bytes| bytes.to_string());
        run(Command::new("prlimit").args([format!("--pid={}", self.pid()), format!("--fsize={limit}:")]), "")
            .await
            .success();
    }

    /// User and system time of the running process, over all its threads.
    pub fn cpu_time(&self) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(self.pid().cast_signed()));
        clock.and_then(|clock| clock.now()).expect("the process is running").into()
    }
}

fn launch(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.as_std().get_program()))
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- log of {} ----\n{last}", self.command.as_std().get_program().display());
        }
    }
}
