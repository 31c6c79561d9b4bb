# Picks the sign-ups out of a Kafka topic, trims them, and adds the account's details from an HTTP API.
# Analytics gets the result as it is; the mailer gets a message made from it.

input "kafka" "events" {
  brokers = env("KAFKA", "127.0.0.1:9092")
  topic   = env("TOPIC", "account-events")
  group   = env("GROUP", "welcome")
}

output "http" "accounts" {
  url = "${env("ACCOUNTS_URL", "http://127.0.0.1:9001")}/accounts/{{ JSON.id }}"
}

output "http" "analytics" {
  url = "${env("ANALYTICS_URL", "http://127.0.0.1:9002")}/signups"
}

output "http" "mailer" {
  url = "${env("MAILER_URL", "http://127.0.0.1:9003")}/messages"
}

pipe "welcome" {
  input = "events"
  when  = "JSON.kind == 'signup'"

  transform {
    template = <<-EOF
      {"id": {{ JSON.data.account_id }}, "plan": {{ JSON.data.plan | default("free") }}}
    EOF
  }

  enrich "account" {
    output = "accounts"
    into   = ""
    merge  = true
    cache  = "5m"
  }

  action { output = "analytics" }

  action {
    output   = "mailer"
    template = <<-EOF
      {"to": "{{ JSON.email }}", "subject": "Welcome to the {{ JSON.plan }} plan, {{ JSON.name }}"}
    EOF
  }
}

test "a sign-up reaches both destinations" {
  send {
    input = "events"
    json  = { kind = "signup", data = { account_id = 7, referrer = "newsletter" } }
  }
  reply {
    output = "accounts"
    json   = { email = "ada@example.com", name = "Ada" }
  }
  expect {
    output = "analytics"
    json   = { id = 7, plan = "free", email = "ada@example.com", name = "Ada" }
  }
  expect {
    output = "mailer"
    json   = { to = "ada@example.com", subject = "Welcome to the free plan, Ada" }
  }
}

test "other events cost no lookup" {
  send {
    input = "events"
    json  = { kind = "login", data = { account_id = 7 } }
  }
  expect {
    output = "accounts"
    count  = 0
  }
}
