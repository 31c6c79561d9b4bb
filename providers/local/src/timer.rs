use std::time::Duration;

use pipe_api::config::Fields;
use pipe_api::{
    Bytes, Context, Error, Input, InputSpec, InputTraits, Message, Meta, Origin, Room, Settlement, Source, Unhandled,
    async_trait,
};
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior};

pub struct TimerSpec {
    every: Duration,
    body: Bytes,
}

impl TimerSpec {
    pub fn configure(fields: &mut Fields<'_>) -> Self {
        let every: Duration = fields.required("every", "The time between two messages; the first comes at the start.");
        if every.is_zero() {
            fields.invalid("every", "`every` must be more than zero");
        }
        let body: String = fields.defaulted("body", "{}", "The body of every message.");
        Self { every, body: body.into() }
    }
}

#[async_trait]
impl InputSpec for TimerSpec {
    fn traits(&self) -> InputTraits {
        InputTraits::new(Unhandled::Drop)
    }

    async fn open(&self, _: &Context) -> Result<Source, Error> {
        let mut interval = tokio::time::interval(self.every);
        interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let clock = Mutex::new((interval, Tick { run: fastrand::u64(..), number: 0 }));
        Ok(Source::Reader(Box::new(Timer { clock, body: self.body.clone() })))
    }
}

struct Timer {
    clock: Mutex<(Interval, Tick)>,
    body: Bytes,
}

#[async_trait]
impl Input for Timer {
    async fn read(&self, _: Room) -> Result<Option<Vec<Message>>, Error> {
        let (interval, tick) = &mut *self.clock.lock().await;
        interval.tick().await;
        tick.number += 1;
        Ok(Some(vec![Message::new(self.body.clone(), *tick)]))
    }

    async fn settle(&self, _: &[Settlement]) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Tick {
    run: u64,
    number: u64,
}

impl Origin for Tick {
    fn id(&self) -> String {
        format!("{:016x}-{}", self.run, self.number)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("tick".into(), self.number.into())])
    }

    fn position(&self) -> String {
        format!("tick {}", self.number)
    }
}
