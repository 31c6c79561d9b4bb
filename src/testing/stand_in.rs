//! Providers that keep the traits of the real ones, answer as the test scripts, and open no socket.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pipe_api::{
    Context, DeliveryId, Error, Inbox, InputSpec, InputTraits, Listener, Output, OutputSpec, OutputTraits, Reply,
    Request, Source, Unhandled, Written, async_trait,
};

use super::expect::Observed;
use crate::plan::{Body, InputPlan, OutputPlan, Plan, ScriptedReply, Subject, TestPlan};

/// What the stand-ins of one test share.
pub struct Stage {
    inboxes: Mutex<HashMap<String, Arc<dyn Inbox>>>,
    replies: Mutex<HashMap<String, VecDeque<ScriptedReply>>>,
    observed: Mutex<Vec<Observed>>,
    /// So that a retry does not count as another message.
    attempted: Mutex<HashSet<DeliveryId>>,
}

impl Stage {
    pub fn new(test: &TestPlan) -> Self {
        let mut replies = HashMap::<_, VecDeque<_>>::new();
        for reply in &test.replies {
            replies.entry(reply.output.clone()).or_default().push_back(reply.clone());
        }
        Self {
            inboxes: Mutex::default(),
            replies: Mutex::new(replies),
            observed: Mutex::default(),
            attempted: Mutex::default(),
        }
    }

    /// The plan with a stand-in for every provider, and without its shared stores.
    pub fn cast(self: &Arc<Self>, plan: &Plan) -> Plan {
        let input = |input: &InputPlan| {
            let traits = InputTraits { unhandled: Unhandled::Answer, ..input.traits };
            let spec = Arc::new(StandInInput { stage: self.clone(), name: input.name.clone(), traits });
            InputPlan { spec, traits, unhandled: Unhandled::Answer, spool: None, ..input.clone() }
        };
        let output = |output: &Arc<OutputPlan>| {
            let traits = OutputTraits {
                max_count: 1,
                linger: Duration::ZERO,
                keeps_order: false,
                uses_id: true,
                ..output.traits
            };
            let spec = Arc::new(StandInOutput { stage: self.clone(), real: output.clone() });
            Arc::new(OutputPlan { spec, traits, ..OutputPlan::clone(output) })
        };
        Plan {
            inputs: plan.inputs.iter().map(input).collect(),
            outputs: plan.outputs.iter().map(output).collect(),
            pipes: plan.pipes.clone(),
            ..Plan::default()
        }
    }

    /// `None` for an input that no pipe reads.
    pub fn inbox(&self, input: &str) -> Option<Arc<dyn Inbox>> {
        self.inboxes.lock().get(input).cloned()
    }

    pub fn observe(&self, observed: Observed) {
        self.observed.lock().push(observed);
    }

    pub fn observed(&self) -> Vec<Observed> {
        self.observed.lock().clone()
    }

    fn next_reply(&self, output: &str) -> Option<ScriptedReply> {
        let mut replies = self.replies.lock();
        let replies = replies.get_mut(output)?;
        if replies.len() > 1 { replies.pop_front() } else { replies.front().cloned() }
    }
}

#[derive(Clone)]
struct StandInInput {
    stage: Arc<Stage>,
    name: String,
    traits: InputTraits,
}

#[async_trait]
impl InputSpec for StandInInput {
    fn traits(&self) -> InputTraits {
        self.traits
    }

    async fn open(&self, _: &Context) -> Result<Source, Error> {
        Ok(Source::Listener(Box::new(self.clone())))
    }
}

#[async_trait]
impl Listener for StandInInput {
    async fn serve(&self, inbox: Arc<dyn Inbox>) -> Result<(), Error> {
        self.stage.inboxes.lock().insert(self.name.clone(), inbox);
        Ok(())
    }

    async fn close(&self) {
        self.stage.inboxes.lock().remove(&self.name);
    }
}

#[derive(Clone)]
struct StandInOutput {
    stage: Arc<Stage>,
    real: Arc<OutputPlan>,
}

#[async_trait]
impl OutputSpec for StandInOutput {
    fn traits(&self) -> OutputTraits {
        self.real.traits
    }

    async fn open(&self, _: &Context) -> Result<Box<dyn Output>, Error> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Output for StandInOutput {
    async fn write(&self, batch: &[Arc<Request>]) -> Vec<Written> {
        batch.iter().map(|request| self.answer(request)).collect()
    }
}

impl StandInOutput {
    fn answer(&self, request: &Request) -> Written {
        if self.stage.attempted.lock().insert(request.id) {
            self.stage.observe(Observed {
                subject: Subject::Output(self.real.name.clone()),
                body: request.body.clone(),
                key: request.key.clone(),
                headers: request.headers.clone(),
                fields: self.real.fields.iter().map(|(name, _)| *name).zip(request.fields.iter().cloned()).collect(),
            });
        }
        let Some(scripted) = self.stage.next_reply(&self.real.name) else {
            return Ok(self.real.traits.replies.then(Reply::default));
        };
        let body = scripted.body.as_ref().map(Body::to_bytes).unwrap_or_default();
        let Some(kind) = scripted.fail else {
            return Ok(self.real.traits.replies.then_some(Reply {
                status: scripted.status,
                headers: scripted.headers,
                body,
            }));
        };
        let error = Error::new(kind, "the test makes this output fail");
        Err(match scripted.status {
            Some(status) => error.with_reply(status, body),
            None => error,
        })
    }
}
