//! Opens an input in the test's own process, and calls it as the engine does.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pipe_api::config::{Attribute, Block, Fields, Findings, Spanned, Text, Value};
use pipe_api::{Context, Error, Host, Input, Message, Monitor, Progress, Registry, Room, Settlement, Source, Verdict};

use crate::within;

const WINDOW: Room = Room { count: 1000, bytes: 64 << 20 };

struct DataDir(PathBuf);

impl Host for DataDir {
    fn data_dir(&self) -> Result<PathBuf, Error> {
        Ok(self.0.clone())
    }

    fn listen_address(&self) -> IpAddr {
        [127, 0, 0, 1].into()
    }
}

impl Monitor for DataDir {
    fn connected(&self) {}
    fn disconnected(&self, _: &str) {}
    fn lag(&self, _: u64) {}
    fn lag_time(&self, _: Duration) {}
    fn dropped(&self, _: u64) {}
    fn refused(&self, _: u16) {}
}

pub fn context(name: &str, data_dir: &Path) -> Context {
    let host = Arc::new(DataDir(data_dir.into()));
    Context { name: name.into(), window: WINDOW, ordered: false, timeout: Duration::ZERO, monitor: host.clone(), host }
}

/// Opens the input `kind` of a provider's `register`, with fields that are all text.
pub async fn open(register: fn(&mut Registry), kind: &str, fields: &[(&str, &str)], data_dir: &Path) -> Box<dyn Input> {
    fn spanned<T>(value: T) -> Spanned<T> {
        Spanned { value, span: Default::default() }
    }
    let attribute = |&(name, text): &(&str, &str)| Attribute {
        name: spanned(name.into()),
        node: spanned(Value::Text(Text::constant(text))),
    };
    let block = Block { attributes: fields.iter().map(attribute).collect(), ..Block::default() };
    let (mut registry, mut findings) = (Registry::default(), Findings::default());
    register(&mut registry);
    let spec = Fields::decode(&block, data_dir, &mut findings, |fields| registry.inputs[kind](fields));
    assert!(findings.diagnostics.is_empty(), "{:?}", findings.diagnostics);
    match spec.open(&context("source", data_dir)).await.expect("the input opens") {
        Source::Reader(input) => input,
        Source::Listener(_) => panic!("{kind} is not read"),
    }
}

/// Reads exactly `count` messages.
pub async fn read(input: &dyn Input, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let read = within("a message", input.read(Room { count: count - messages.len(), ..WINDOW })).await;
        messages.extend(read.expect("the input can be read").expect("the input has not ended"));
    }
    messages
}

pub async fn acknowledge<'a>(input: &dyn Input, messages: impl IntoIterator<Item = &'a Message>) {
    let settle = |message: &Message| Settlement { receipt: message.origin.clone(), verdict: Verdict::Ack(None) };
    input.settle(&Vec::from_iter(messages.into_iter().map(settle))).await.expect("the input settles");
}

/// Checks what a log remembers from one opening to the next. It holds the numbers 0 to 9, in order.
pub async fn assert_progress_is_kept(open: impl AsyncFn() -> Box<dyn Input>) {
    let progress = |pipes, unfinished: &[u32]| Progress { pipes, unfinished: unfinished.into() };
    let reopen = async |expected: &[(usize, Option<Progress>)]| {
        let input = open().await;
        let messages = read(&*input, expected.len()).await;
        let found = messages.iter().map(|message| (message.body.clone(), message.origin.progress()));
        let expected = expected.iter().map(|(number, progress)| (number.to_string().into(), progress.clone()));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        (input, messages)
    };
    let close = async |input: Box<dyn Input>| input.close().await.expect("the input closes");

    let (input, messages) = reopen(&Vec::from_iter((0..10).map(|number| (number, None)))).await;
    acknowledge(&*input, [0, 2, 3, 6, 8].map(|number| &messages[number])).await;
    input
        .record(&[(messages[4].origin.clone(), progress(1, &[0])), (messages[7].origin.clone(), progress(1, &[1, 2]))]);
    close(input).await;

    // One run reads nothing, and the next finishes all that it reads before it has caught up.
    close(open().await).await;
    let (input, messages) = reopen(&[(1, None)]).await;
    acknowledge(&*input, &messages).await;
    close(input).await;

    let (input, messages) =
        reopen(&[(4, Some(progress(1, &[0]))), (5, None), (7, Some(progress(1, &[1, 2]))), (9, None)]).await;
    input.record(&[(messages[1].origin.clone(), progress(2, &[3]))]);
    close(input).await;
    close(reopen(&[(4, None), (5, Some(progress(2, &[3]))), (7, None), (9, None)]).await.0).await;
}
