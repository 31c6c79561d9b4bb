//! Scenarios that end at the provider's output.

use serde_json::{Value, json};

use super::record::{Numbered, assert_key_order, numbered};
use super::rig::{consume_all, order_by_key, output_block, relay};
use super::{Capabilities, Provider, Record};
use crate::Gateway;

pub async fn round_trip<P: Provider>(_: Capabilities) {
    let bodies = [
        "plain text, with  two spaces".to_string(),
        r#"{"id":228930314431312346,"price":1.10,"note":"a \"quote\", a \\ and a\nbreak"}"#.to_string(),
        "żółć 日本語 🚀 <&> {{ Raw }}".to_string(),
        "long ".repeat(20_000) + "end",
    ];
    relay::<P>(&bodies.map(|body| Record::keyed("key", body)), "").await;
}

pub async fn binary_bodies<P: Provider>(_: Capabilities) {
    let bodies = [(0..=255).collect(), vec![0], b"\xff\xfe not UTF-8\r\n".to_vec()];
    relay::<P>(&bodies.map(|body| Record::keyed("key", body)), "").await;
}

pub async fn headers_travel<P: Provider>(_: Capabilities) {
    let headers =
        [("tenant", "Acme, Inc."), ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")];
    let headers = headers.map(|(name, value)| (name.to_string(), value.to_string()));
    let sent = Record { headers: headers.to_vec(), ..Record::keyed("key", "with headers") };
    let arrived = relay::<P>(&[sent], "").await.remove(0).headers;
    for header in headers {
        assert!(arrived.contains(&header), "{header:?} is not in {arrived:?}");
    }
}

pub async fn keys_travel<P: Provider>(_: Capabilities) {
    for record in relay::<P>(&numbered(0..20), "").await {
        assert_eq!(record.key, Some(Numbered::parse(&record.body).key));
    }
}

pub async fn output_keeps_order<P: Provider>(capabilities: Capabilities) {
    let arrived = relay::<P>(&numbered(0..150), order_by_key(capabilities)).await;
    assert_key_order(arrived.iter().map(|record| &record.body));
}

pub async fn oversize_fails_alone<P: Provider>(capabilities: Capabilities) {
    let mut destination = P::create().await;
    let key = if capabilities.has_keys() { r#"key = "{{ JSON.key }}""# } else { "" };
    let pipe = r#"
        input "stdin" "lines" {}
        output "stdout" "failures" {}
        pipe "copy" {
          input    = "lines"
          order_by = false
          action {
            output = "destination"
            KEY
          }
          on_fail {
            output   = "failures"
            template = "{\"n\": {{ JSON.n }}, \"error\": {{ Error }}}"
          }
        }
    "#;
    let mut gateway = Gateway::start(output_block(&destination) + &pipe.replace("KEY", key)).await;

    let mates = numbered(0..20);
    let oversize = json!({ "n": 99, "key": "key-0", "padding": padding(P::OVERSIZE) }).to_string();
    let mut lines: Vec<&[u8]> = mates.iter().map(|record| &record.body[..]).collect();
    lines.insert(10, oversize.as_bytes());
    gateway.write_stdin(lines.join(&b'\n')).await;

    assert_eq!(gateway.wait().await, Some(0), "on_fail should have handled the failure");
    consume_all(&mut destination, &mates).await;
    let failure: Value = serde_json::from_str(&gateway.stdout()).expect("exactly one message fails");
    assert_eq!(failure["n"], 99, "the wrong message failed: {failure}");
    assert!(failure["error"]["attempts"].as_u64() <= Some(1), "a message that cannot fit was retried: {failure}");
}

/// Random, so that compression does not bring it under the limit.
fn padding(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}
