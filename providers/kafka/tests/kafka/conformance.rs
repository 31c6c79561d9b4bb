use pipe_testharness::conformance;
use pipe_testharness::conformance::{Provider, Record};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};

use crate::topic::Topic;

impl Provider for Topic {
    const TYPE: &str = "kafka";

    async fn create() -> Self {
        Self::new(3).await
    }

    fn input(&self) -> String {
        self.input()
    }

    fn output(&self) -> String {
        self.fields()
    }

    async fn publish(&self, records: &[Record]) {
        self.send(records.iter().map(|record| {
            let headers = record.headers.iter().map(|(key, value)| Header { key, value: Some(value) });
            let headers = headers.fold(OwnedHeaders::new(), OwnedHeaders::insert);
            self.record().key(record.key.as_ref().unwrap().as_bytes()).payload(&record.body[..]).headers(headers)
        }))
        .await;
    }

    async fn consume(&mut self) -> Vec<Record> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let convert = |record: &OwnedMessage| {
            let headers = record.headers().into_iter().flat_map(OwnedHeaders::iter);
            Record {
                body: record.payload().unwrap().to_vec().into(),
                key: record.key().map(text),
                headers: headers.map(|header| (header.key.into(), text(header.value.unwrap()))).collect(),
            }
        };
        self.poll().iter().map(convert).collect()
    }
}

conformance!(Topic, #[ignore = "needs Kafka"], [binary, headers, keys, order, redelivery, crash_order, size_limit]);
