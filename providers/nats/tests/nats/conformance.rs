use async_nats::HeaderMap;
use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{conformance, unique};

use crate::support::Nats;

fn headers_of(record: &Record) -> HeaderMap {
    let key = record.key.iter().map(|key| ("pipe-key", key));
    let pairs = record.headers.iter().map(|(name, value)| (name.as_str(), value)).chain(key);
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn record_of(body: bytes::Bytes, headers: &HeaderMap) -> Record {
    let pairs = headers.iter().map(|(name, values)| (name.to_string(), values[0].to_string()));
    Record { body, key: headers.get("pipe-key").map(ToString::to_string), headers: pairs.collect() }
}

mod jetstream {
    use super::*;

    struct Queue {
        nats: Nats,
        subject: String,
        consumed: u64,
    }

    impl Provider for Queue {
        const TYPE: &str = "nats_queue";

        async fn create() -> Self {
            let (nats, subject) = (Nats::shared().await, unique("conformance"));
            nats.make_stream(&subject).await;
            Self { nats, subject, consumed: 0 }
        }

        fn input(&self) -> String {
            self.output() + "\nack_wait = \"2s\""
        }

        fn output(&self) -> String {
            format!("server = \"{}\"\nqueue = \"{}\"", self.nats.url, self.subject)
        }

        async fn publish(&self, records: &[Record]) {
            for record in records {
                self.nats.store_with(&self.subject, headers_of(record), record.body.clone()).await;
            }
        }

        async fn consume(&mut self) -> Vec<Record> {
            let stream = self.nats.stream_of(&self.subject).await;
            let mut records = Vec::new();
            while let Ok(message) = stream.get_raw_message(self.consumed + 1).await {
                self.consumed += 1;
                records.push(record_of(message.payload, &message.headers));
            }
            records
        }
    }

    conformance!(Queue, #[ignore = "needs NATS"], [binary, headers, order, redelivery, crash_order, size_limit]);
}

mod core {
    use futures_util::{FutureExt, StreamExt};

    use super::*;

    struct Subject {
        nats: Nats,
        subject: String,
        subscriber: async_nats::Subscriber,
    }

    impl Provider for Subject {
        const TYPE: &str = "nats";

        async fn create() -> Self {
            let (nats, subject) = (Nats::shared().await, unique("conformance"));
            Self { subscriber: nats.subscribe(&subject).await, nats, subject }
        }

        fn input(&self) -> String {
            format!("server = \"{}\"\nsubject = \"{}\"", self.nats.url, self.subject)
        }

        fn output(&self) -> String {
            self.input()
        }

        async fn publish(&self, records: &[Record]) {
            for record in records {
                let (subject, body) = (self.subject.clone(), record.body.clone());
                self.nats.client.publish_with_headers(subject, headers_of(record), body).await.unwrap();
            }
        }

        async fn consume(&mut self) -> Vec<Record> {
            let arrived = std::iter::from_fn(|| self.subscriber.next().now_or_never().flatten());
            arrived.map(|message| record_of(message.payload, &message.headers.unwrap_or_default())).collect()
        }
    }

    conformance!(Subject, #[ignore = "needs NATS"], [binary, headers, order, size_limit]);
}
