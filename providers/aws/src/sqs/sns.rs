//! The JSON envelope that SNS puts around a message unless raw delivery is on.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pipe_api::Headers;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Notification {
    r#type: String,
    pub message: String,
    pub message_id: String,
    pub topic_arn: String,
    pub subject: Option<String>,
    #[serde(default)]
    message_attributes: BTreeMap<String, Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    r#type: String,
    value: String,
}

impl Notification {
    /// `None` for any other body.
    pub fn parse(body: &str) -> Option<Self> {
        serde_json::from_str::<Self>(body).ok().filter(|envelope| envelope.r#type == "Notification")
    }

    pub fn move_attributes_to(&mut self, headers: &mut Headers) {
        for (name, Attribute { r#type, value }) in std::mem::take(&mut self.message_attributes) {
            let decoded = r#type.starts_with("Binary").then(|| BASE64_STANDARD.decode(&value).ok()).flatten();
            headers.push(&name, decoded.as_deref().unwrap_or(value.as_bytes()));
        }
    }
}
