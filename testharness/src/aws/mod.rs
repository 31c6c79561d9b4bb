//! The AWS emulators' JSON protocol, spoken without the SDK.

mod strict_sqs;

use serde_json::Value;
pub use strict_sqs::StrictSqs;

use crate::{http_client, server};

#[derive(Clone)]
pub struct Service {
    pub url: String,
    name: &'static str,
    target: &'static str,
    pub content_type: &'static str,
    client: reqwest::Client,
}

impl Service {
    pub fn sqs() -> Self {
        Self::sqs_at(&server("SQS"))
    }

    pub fn kinesis() -> Self {
        Self::kinesis_at(&server("KINESIS"))
    }

    pub fn dynamodb() -> Self {
        Self::new(&server("DYNAMODB"), "dynamodb", "DynamoDB_20120810", "application/x-amz-json-1.0")
    }

    pub fn sqs_at(url: &str) -> Self {
        Self::new(url, "sqs", "AmazonSQS", "application/x-amz-json-1.0")
    }

    pub fn kinesis_at(url: &str) -> Self {
        Self::new(url, "kinesis", "Kinesis_20131202", "application/x-amz-json-1.1")
    }

    fn new(url: &str, name: &'static str, target: &'static str, content_type: &'static str) -> Self {
        Self { url: url.into(), name, target, content_type, client: http_client() }
    }

    pub async fn call(&self, action: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(action, &body).await;
        assert_eq!(status, 200, "{action} failed: {reply}");
        reply
    }

    /// Gives the status and the reply. When none comes, that is a 503.
    pub async fn try_call(&self, action: &str, body: &Value) -> (u16, Value) {
        let scope = format!("test/20270101/us-east-1/{}/aws4_request", self.name);
        let request = (self.client.post(&self.url).body(body.to_string()))
            .header("authorization", format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"))
            .header("connection", "close")
            .header("content-type", self.content_type)
            .header("x-amz-date", "20270101T000000Z")
            .header("x-amz-target", format!("{}.{action}", self.target));
        let exchange = async {
            let reply = request.send().await?;
            Ok((reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await?).unwrap_or_default()))
        };
        exchange.await.unwrap_or_else(|error: reqwest::Error| (503, format!("{error:?}").into()))
    }
}

/// The elements of a list that may be absent.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
