//! Headless Chromium, driven over WebDriver.

use pipe_testharness::{Process, eventually, free_port, http_client, wait_for_port};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-component-update",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-dev-shm-usage",
    // The browser then ends with its driver.
    "--remote-debugging-pipe",
];

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str, width: u32) -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path());
        let driver = Process::spawn(command);
        wait_for_port(port).await;

        let is_root = std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0;
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")).collect();
        let screen = json!({ "deviceMetrics": { "width": width, "height": 900, "touch": false } });
        let wanted = json!({ "goog:chromeOptions": { "args": flags, "mobileEmulation": screen } });
        let mut browser =
            Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver, _profile: profile };
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.call("/url", json!({ "url": url })).await;
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let response =
            http_client().post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// The text of each element that the selector finds.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let expression =
            format!("[...document.querySelectorAll({})].map((found) => found.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&expression).await).unwrap()
    }

    pub async fn wait_for(&self, selector: &str, text: &str) {
        let is_shown = async || self.texts(selector).await.iter().any(|shown| shown.contains(text));
        eventually(&format!("{text:?} in {selector}"), is_shown).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text })).await;
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.call("/element", json!({ "using": "css selector", "value": selector })).await;
        let element = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
        self.call(&format!("/element/{element}/{action}"), body).await;
    }

    /// Script errors, failed requests and breaches of the content security policy all show there.
    pub async fn assert_quiet_console(&self) {
        assert_eq!(self.call("/se/log", json!({ "type": "browser" })).await, json!([]));
    }
}
