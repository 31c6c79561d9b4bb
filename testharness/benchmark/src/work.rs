//! What a pipe does to each message: its HCL, and the result to expect.

use serde_json::{Value, json};

pub struct Work {
    pub name: &'static str,
    /// Fields and blocks of the pipe.
    pub stages: &'static str,
    /// Fields of its action.
    pub action: &'static str,
    /// What should arrive for a message; `None` when it should be skipped.
    pub expect: fn(Value) -> Option<Value>,
}

pub const PASS: Work = Work { name: "pass", stages: "", action: "", expect: Some };

pub const TEMPLATE: Work = Work {
    name: "template",
    stages: "",
    action: r#"template = <<-EOF
        {"text":"order {{ JSON.id }} for {{ JSON.customer.name }}","total":{{ JSON.total }},"items":{{ JSON.items }}}
    EOF"#,
    expect: summary,
};

pub const GO_TEMPLATE: Work = Work {
    name: "go-template",
    action: r#"template = <<-EOF
        {"text":"order {{ .JSON.id }} for {{ .JSON.customer.name }}","total":{{ .JSON.total }},"items":{{ tojson .JSON.items }}}
    EOF"#,
    ..TEMPLATE
};

pub const FILTER: Work = Work {
    name: "filter",
    stages: r#"when = "JSON.total > 10""#,
    expect: |order| summary(order).filter(|summary| summary["total"].as_f64() > Some(10.0)),
    ..TEMPLATE
};

pub const MATCH: Work = Work { name: "match", stages: r#"match = { "/type" = "^order[.]" }"#, ..TEMPLATE };

pub const DEDUPE: Work = Work { name: "dedupe", stages: r#"dedupe { key = "{{ JSON.id }}" }"#, ..TEMPLATE };

pub const REDIS_DEDUPE: Work = Work {
    name: "redis-dedupe",
    stages: r#"dedupe {
        key    = "{{ JSON.id }}"
        store  = "redis"
        prefix = local.run
    }"#,
    ..TEMPLATE
};

pub const SET: Work =
    Work { name: "set", action: r#"set = { "/label" = "order {{ JSON.id }}" }"#, expect: labelled, ..PASS };

pub const CASE: Work = Work {
    name: "case",
    action: r#"case {
        when = "JSON.type == 'order.cancelled'"
        set  = { "/label" = "cancelled" }
    }
    case {
        when = "JSON.type == 'order.created'"
        set  = { "/label" = "order {{ JSON.id }}" }
    }"#,
    ..SET
};

pub const TRANSFORM: Work = Work {
    name: "transform",
    stages: r#"transform { remove = ["/history"] }"#,
    expect: |mut order| {
        order.as_object_mut()?.remove("history");
        labelled(order)
    },
    ..SET
};

pub const ENRICH: Work = Work {
    name: "enrich",
    stages: r#"enrich "account" {
        output = "accounts"
        into   = "/account"
    }"#,
    expect: |mut order| {
        order["account"] = json!({ "path": format!("/accounts/{}", order["customer"]["id"]) });
        Some(order)
    },
    ..PASS
};

pub const CACHED_ENRICH: Work = Work {
    name: "cached-enrich",
    stages: r#"enrich "account" {
        output = "accounts"
        into   = "/account"
        cache  = "5m"
    }"#,
    ..ENRICH
};

pub const SPLIT: Work = Work { name: "split", stages: r#"split = "JSON.orders""#, ..PASS };

/// Much work and little output, to show what a second core adds.
pub const LOOP: Work = Work {
    name: "loop",
    action: r#"template = <<-EOF
        {"id":{{ JSON.id }},"lines":"{% for item in JSON.items %}{{ item.qty }} x {{ item.name | upper }};{% endfor %}"}
    EOF"#,
    expect: |order| {
        let line = |item: &Value| Some(format!("{} x {};", item["qty"], item["name"].as_str()?.to_uppercase()));
        let lines: String = order["items"].as_array()?.iter().filter_map(line).collect();
        Some(json!({ "id": order["id"], "lines": lines }))
    },
    ..PASS
};

impl Work {
    pub fn is(&self, other: &Work) -> bool {
        self.name == other.name
    }
}

fn summary(order: Value) -> Option<Value> {
    let text = format!("order {} for {}", order["id"], order["customer"]["name"].as_str()?);
    Some(json!({ "text": text, "total": order["total"], "items": order["items"] }))
}

fn labelled(mut order: Value) -> Option<Value> {
    order["label"] = format!("order {}", order["id"]).into();
    Some(order)
}
