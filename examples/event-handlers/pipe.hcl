# Handles events of the form {"type": ..., "data": {...}} from a Kinesis stream. Each type has a pipe
# that lists its actions. An action's template holds its options, and its `match` is a regular
# expression that the data must satisfy. A timer adds an event of its own to the stream every hour.
#
# On AWS, set KINESIS_ENDPOINT to "". Add `lease_table` to the input to run several replicas.

locals {
  stream   = env("STREAM", "events")
  endpoint = env("KINESIS_ENDPOINT", "http://127.0.0.1:4566")
  services = env("SERVICES_URL", "http://127.0.0.1:9000")
}

input "kinesis" "events" {
  stream   = local.stream
  endpoint = local.endpoint
}

output "http" "mail" { url = "${local.services}/mail" }
output "http" "chat" { url = "${local.services}/chat" }
output "http" "trials" { url = "${local.services}/trials/expire" }

pipe "signed_up" {
  input = "events"
  when  = "JSON.type == 'signed_up'"

  action {
    output   = "mail"
    template = <<-EOF
      {"to": {{ JSON.data.email }}, "letter": "welcome"}
    EOF
  }

  action {
    output   = "chat"
    match    = { "/data/plan" = "^(team|enterprise)-" }
    template = <<-EOF
      {"channel": "sales", "text": "{{ JSON.data.email }} chose {{ JSON.data.plan }}"}
    EOF
  }
}

pipe "payment_failed" {
  input = "events"
  when  = "JSON.type == 'payment_failed'"

  action {
    output   = "mail"
    match    = { "/data/reason" = "^card_" }
    template = <<-EOF
      {"to": {{ JSON.data.email }}, "letter": "update-card"}
    EOF
  }

  action {
    output   = "chat"
    template = <<-EOF
      {"channel": "billing", "text": "{{ JSON.data.email }}: {{ JSON.data.reason }}"}
    EOF
  }
}

pipe "hour_passed" {
  input = "events"
  when  = "JSON.type == 'hour_passed'"

  action {
    output   = "trials"
    template = <<-EOF
      {"older_than_days": 14}
    EOF
  }
}

# Time is a source of events like any other: they go through the stream, to the handler above.

input "timer" "clock" {
  every = "1h"
  body  = jsonencode({ type = "hour_passed", data = {} })
}

output "kinesis" "new_events" {
  stream   = local.stream
  endpoint = local.endpoint
}

pipe "tick" {
  input = "clock"
  action { output = "new_events" }
}

test "a team's sign-up runs both actions" {
  send {
    input = "events"
    json  = { type = "signed_up", data = { email = "a@example.com", plan = "team-yearly" } }
  }
  expect {
    output = "mail"
    json   = { to = "a@example.com", letter = "welcome" }
  }
  expect {
    output = "chat"
    json   = { channel = "sales", text = "a@example.com chose team-yearly" }
  }
}

test "an action whose pattern does not match is left out" {
  send {
    input = "events"
    json  = { type = "payment_failed", data = { email = "a@example.com", reason = "bank_offline" } }
  }
  expect {
    output = "mail"
    count  = 0
  }
  expect {
    output = "chat"
    json   = { channel = "billing", text = "a@example.com: bank_offline" }
  }
}

test "an event without a handler is passed over" {
  send {
    input = "events"
    json  = { type = "page_viewed", data = {} }
  }
  expect {
    output = "mail"
    count  = 0
  }
  expect {
    output = "chat"
    count  = 0
  }
}

test "the hourly event expires old trials" {
  send {
    input = "events"
    json  = { type = "hour_passed", data = {} }
  }
  expect {
    output = "trials"
    json   = { older_than_days = 14 }
  }
}
