//! The shared suite, less what HTTP does not promise: keys, redelivery and headers that travel unasked.

use pipe_testharness::conformance::{Provider, Record};
use pipe_testharness::{Sink, conformance, free_port, http_client};

use crate::support::status;

struct Endpoint {
    port: u16,
    sink: Sink,
    consumed: usize,
}

impl Provider for Endpoint {
    const TYPE: &str = "http";

    async fn create() -> Self {
        Self { port: free_port(), sink: Sink::start().await, consumed: 0 }
    }

    fn input(&self) -> String {
        format!("port = {}", self.port)
    }

    fn output(&self) -> String {
        format!("url = \"{}\"\nforward_headers = \"tenant\"", self.sink.url("/"))
    }

    async fn publish(&self, records: &[Record]) {
        let client = http_client();
        for record in records {
            let request = client.post(format!("http://127.0.0.1:{}/", self.port)).body(record.body.clone());
            let request = record.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            assert_eq!(status(request).await, 200);
        }
    }

    async fn consume(&mut self) -> Vec<Record> {
        let arrived = self.sink.accepted().split_off(self.consumed);
        self.consumed += arrived.len();
        let record = |request: pipe_testharness::Request| Record {
            headers: request
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
                .collect(),
            ..Record::new(request.body)
        };
        arrived.into_iter().map(record).collect()
    }
}

conformance!(Endpoint, [binary, headers]);
