# Stores orders from a webhook in Kafka, keyed by customer, and reads them back onto the terminal.
#
#   curl localhost:8080/orders -d '{"customer": "c7", "total": 12.50}'

locals {
  brokers = env("KAFKA", "127.0.0.1:9092")
  topic   = env("TOPIC", "orders")
}

input "http" "webhook" {
  port = env("PORT", "8080")
  path = "/orders"
}

output "kafka" "orders" {
  brokers = local.brokers
  topic   = local.topic
  key     = "{{ JSON.customer }}"
}

pipe "store" {
  input = "webhook"
  action { output = "orders" }
}

input "kafka" "stored" {
  brokers = local.brokers
  topic   = local.topic
  group   = env("GROUP", "order-printer")
}

output "stdout" "terminal" {}

pipe "print" {
  input = "stored"
  action {
    output   = "terminal"
    template = "partition {{ Meta.partition }}, offset {{ Meta.offset }}: {{ Key }} spent {{ JSON.total }}"
  }
}

test "keys an order by its customer" {
  send {
    input = "webhook"
    json  = { customer = "c7", total = 12 }
  }
  expect {
    output = "orders"
    key    = "c7"
    json   = { customer = "c7", total = 12 }
  }
}

test "prints a stored order" {
  send {
    input = "stored"
    key   = "c7"
    json  = { customer = "c7", total = 12 }
    meta  = { partition = 2, offset = 41 }
  }
  expect {
    output = "terminal"
    body   = "partition 2, offset 41: c7 spent 12"
  }
}
