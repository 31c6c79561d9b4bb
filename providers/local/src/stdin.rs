use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::sync::LazyLock;
use std::time::SystemTime;

use pipe_api::{
    Context, Error, Input, InputSpec, InputTraits, Message, Meta, OrderKey, Origin, Room, Settlement, Source,
    Unhandled, async_trait,
};
use tokio::sync::{Mutex, mpsc};

use crate::line_reader::{Line, LineBuffer};

/// A process has one standard input, so what was read ahead outlives an input that a reload replaces.
static STREAM: LazyLock<Mutex<Stream>> = LazyLock::new(|| Mutex::new(Stream::start()));
/// Tells this run's line 1 from another's.
static RUN: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

pub struct StdinSpec;

#[async_trait]
impl InputSpec for StdinSpec {
    fn traits(&self) -> InputTraits {
        InputTraits::new(Unhandled::Report)
    }

    fn conflict(&self, other: &dyn InputSpec) -> Option<String> {
        let reason = "only one input can read standard input; let several pipes read that one";
        (other as &dyn Any).is::<Self>().then(|| reason.into())
    }

    async fn open(&self, _: &Context) -> Result<Source, Error> {
        Ok(Source::Reader(Box::new(Stdin)))
    }
}

struct Stdin;

#[async_trait]
impl Input for Stdin {
    async fn read(&self, mut room: Room) -> Result<Option<Vec<Message>>, Error> {
        let Stream { reads, ready } = &mut *STREAM.lock().await;
        while ready.is_empty() {
            let Some(lines) = reads.recv().await else {
                return Ok(None);
            };
            *ready = lines.map_err(|error| Error::permanent(format!("cannot read standard input: {error}")))?;
        }
        let now = SystemTime::now();
        let mut messages = Vec::with_capacity(ready.len().min(room.count));
        while !room.is_empty()
            && let Some(line) = ready.pop_front()
        {
            room = room.after(line.body.len());
            let origin = StdinLine { number: line.number, defect: line.defect() };
            messages.push(line.into_message(origin, OrderKey(0), now));
        }
        Ok(Some(messages))
    }

    async fn settle(&self, _: &[Settlement]) -> Result<(), Error> {
        Ok(())
    }
}

struct Stream {
    reads: mpsc::Receiver<io::Result<VecDeque<Line>>>,
    ready: VecDeque<Line>,
}

impl Stream {
    /// Reads on a thread of its own: the runtime would wait at exit for one of its threads to return.
    fn start() -> Self {
        let (sender, reads) = mpsc::channel(1);
        std::thread::spawn(move || {
            let (mut stdin, mut buffer) = (io::stdin().lock(), LineBuffer::default());
            loop {
                let filled = buffer.fill(&mut stdin);
                let has_ended = !matches!(filled, Ok(1..));
                let lines = filled.map(|count| match count {
                    0 => buffer.last_line().into_iter().collect(),
                    _ => std::iter::from_fn(|| buffer.next_line()).collect(),
                });
                if sender.blocking_send(lines).is_err() || has_ended {
                    break;
                }
            }
        });
        Self { reads, ready: VecDeque::new() }
    }
}

struct StdinLine {
    number: u64,
    defect: Option<&'static str>,
}

impl Origin for StdinLine {
    fn id(&self) -> String {
        format!("{:016x}-{}", *RUN, self.number)
    }

    fn meta(&self) -> Meta {
        Meta::from_iter([("line".into(), self.number.into())])
    }

    fn position(&self) -> String {
        format!("line {}", self.number)
    }

    fn defect(&self) -> Option<&str> {
        self.defect
    }
}
