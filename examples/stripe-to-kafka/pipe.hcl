# Writes Stripe's signed events to a Kafka topic, keyed by the object that they are about.
#
# Stripe gets its 200 only once Kafka has the event, and sends it again otherwise. It may also
# repeat an event that did arrive, so event ids are remembered. They are kept in memory: give
# `dedupe` a Redis `store` to share them between replicas and across restarts.

input "http" "stripe" {
  port = env("PORT", "8080")
  path = "/stripe"

  verify "stripe" { secret = env("STRIPE_WEBHOOK_SECRET") }
}

output "kafka" "events" {
  brokers = env("KAFKA_BROKERS", "127.0.0.1:9092")
  topic   = env("KAFKA_TOPIC", "stripe-events")
}

pipe "record" {
  input = "stripe"

  dedupe {
    key    = "{{ JSON.id }}"
    window = "72h"
  }

  action {
    output  = "events"
    key     = "{{ JSON.data.object.id | default(JSON.id) }}"
    headers = { type = "{{ JSON.type }}" }
  }
}

locals {
  paid = { id = "evt_1", type = "invoice.paid", data = { object = { id = "in_1" } } }
}

test "writes a repeated event once" {
  send {
    input = "stripe"
    json  = local.paid
  }
  send {
    input = "stripe"
    json  = local.paid
  }
  expect {
    output = "events"
    json   = local.paid
    count  = 1
  }
}

test "takes an event whose object has no id" {
  send {
    input = "stripe"
    json  = { id = "evt_2", type = "balance.available", data = { object = {} } }
  }
  expect {
    output = "events"
    count  = 1
  }
}
