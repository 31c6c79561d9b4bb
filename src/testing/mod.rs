//! `pipe test`: the real engine, with stand-in providers, an in-memory store and a paused clock.

mod expect;
mod stand_in;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pipe_api::{Answer, Error, Headers, Message, Meta, Origin, Refusal, Response};

use self::expect::Observed;
use self::stand_in::Stage;
use crate::engine::{Engine, Settings};
use crate::plan::{Body, Plan, Send, Subject, TestPlan};
use crate::telemetry::Telemetry;

/// On the paused clock: how long a message is waited for, past the longest `retry.for`. It is more than the default of that.
const PATIENCE: Duration = Duration::from_secs(7 * 3600);

pub struct Report {
    /// What did not go as the test expects; empty when it passes.
    pub mismatches: Vec<String>,
    pub notes: Vec<String>,
}

pub fn run(plan: &Plan, test: &TestPlan) -> Result<Report, Error> {
    let waits = plan.pipes.iter().flat_map(|pipe| pipe.steps()).filter_map(|step| step.retry.longest_wait);
    let (patience, mut notes) = (PATIENCE + waits.max().unwrap_or_default(), Vec::new());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .map_err(Error::permanent)?;
    let (stage, telemetry) = (Arc::new(Stage::new(test)), Arc::<Telemetry>::default());
    runtime.block_on(async {
        let settings =
            Settings { data_dir: None, listen_address: Ipv4Addr::LOCALHOST.into(), shutdown_timeout: Duration::ZERO };
        let mut engine = Engine::new(settings, telemetry.clone());
        engine.apply(stage.cast(plan)).await.map_err(Error::permanent)?;
        for (index, send) in test.sends.iter().enumerate() {
            tokio::time::sleep(send.after).await;
            let Some(inbox) = stage.inbox(&send.input) else { continue };
            let answer = tokio::time::timeout(patience, inbox.deliver(message(index, send), inbox.reserve())).await;
            if answer.is_err() {
                notes.push(format!(
                    "note: message {} would wait for ever, and counts as answered with 503; \
                     `on_fail`, or `for` or `attempts` in a `retry` block, would end the wait",
                    index + 1
                ));
            }
            stage.observe(observed(&send.input, answer.unwrap_or(Answer::Refused(Refusal::BUSY))));
        }
        engine.stop().await;
        Ok::<_, Error>(())
    })?;
    let mismatches = expect::mismatches(&test.expectations, &stage.observed());
    if !(mismatches.is_empty() && notes.is_empty()) {
        for (pipe, errors) in telemetry.status.errors.lock().iter() {
            notes.extend(
                errors.iter().map(|error| format!("note: in pipe `{pipe}`, {} failed: {}", error.stage, error.message)),
            );
        }
    }
    Ok(Report { mismatches, notes })
}

struct Sent {
    index: usize,
    meta: Meta,
}

impl Origin for Sent {
    fn id(&self) -> String {
        format!("test-{}", self.index + 1)
    }

    fn meta(&self) -> Meta {
        self.meta.clone()
    }
}

fn message(index: usize, send: &Send) -> Message {
    let body = send.body.as_ref().map(Body::to_bytes).unwrap_or_default();
    let mut meta = send.meta.clone();
    if send.tombstone {
        meta.insert("tombstone".to_owned(), true.into());
    }
    Message {
        tombstone: send.tombstone,
        key: send.key.clone().map(Into::into),
        headers: send.headers.clone(),
        timestamp: SystemTime::now().checked_sub(send.age).unwrap_or(SystemTime::UNIX_EPOCH),
        ..Message::new(body, Sent { index, meta })
    }
}

/// The answer as an HTTP caller would get it.
fn observed(input: &str, answer: Answer) -> Observed {
    let plain = |status, body: String| Response { status, headers: Headers::new(), body: body.into() };
    let Response { status, headers, body } = match answer {
        Answer::Done(Some(response)) => *response,
        Answer::Done(None) => plain(200, String::new()),
        Answer::Accepted => plain(202, String::new()),
        Answer::Refused(refusal) => {
            plain(refusal.status(), serde_json::json!({ "error": refusal.message() }).to_string())
        }
    };
    Observed {
        subject: Subject::Input(input.to_owned()),
        body,
        key: None,
        headers,
        fields: vec![("status", status.to_string())],
    }
}
