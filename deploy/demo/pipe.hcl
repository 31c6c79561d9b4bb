# Made-up orders go through a webhook, JetStream and Kafka. One in fifty has no quantity and fails.
# Add your own with
#   curl localhost:8080/orders -d '{"id": "mine", "customer": "ada", "quantity": 40, "price": 30}'

locals {
  port  = env("PORT", "8080")
  nats  = env("NATS", "nats://127.0.0.1:4222")
  kafka = env("KAFKA", "127.0.0.1:9092")
  topic = env("TOPIC", "orders")
}

input "timer" "clock" { every = "50ms" }
output "http" "shop" { url = "http://127.0.0.1:${local.port}/orders" }

pipe "invent" {
  input = "clock"
  transform {
    template = <<-EOF
      {"id": "{{ ID }}", "customer": "c{{ Meta.tick % 7 }}", "quantity": {{ Meta.tick % 9 + 1 }}, "price": {{ Meta.tick % 101 }}}
    EOF
  }
  transform {
    when   = "Meta.tick % 50 == 0"
    remove = "/quantity"
  }
  action { output = "shop" }
}

input "http" "webhook" {
  port = local.port
  path = "/orders"
  spool {}
}

output "nats_queue" "queue" {
  server = local.nats
  queue  = local.topic
}

pipe "ingest" {
  input = "webhook"
  dedupe { key = "{{ JSON.id }}" }
  action { output = "queue" }
  on_fail { output = "rejects" }
}

input "nats_queue" "queued" {
  server = local.nats
  queue  = local.topic
}

output "kafka" "ledger" {
  brokers = local.kafka
  topic   = local.topic
  key     = "{{ JSON.customer }}"
}

output "stdout" "rejects" {}

pipe "price" {
  input = "queued"
  transform {
    set = { "/total" = "{{ JSON.quantity * JSON.price }}" }
  }
  action { output = "ledger" }
  on_fail {
    output   = "rejects"
    template = "{\"rejected\": {{ Raw }}, \"why\": {{ Error.message }}}"
  }
}

input "kafka" "priced" {
  brokers = local.kafka
  topic   = local.topic
  group   = local.topic
}

output "stdout" "terminal" {}

pipe "announce" {
  input = "priced"
  when  = "JSON.total >= 800"
  action {
    output   = "terminal"
    template = "large order: {{ JSON.customer }} spent {{ JSON.total }}"
  }
}
