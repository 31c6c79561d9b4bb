# Takes orders over HTTP and stores them in JetStream, each under its country's subject.
# The caller gets 200 only once the stream has the order.
#
#   nats-server --jetstream &
#   pipe run examples/http-to-nats &
#   curl localhost:8080/orders -d '{"id": 7, "customer": {"name": "Ada", "country": "uk"}, "items": ["tea"]}'

input "http" "webhook" {
  port = env("PORT", "8080")
  path = "/orders"
}

# If no stream holds these subjects, one is made for "orders.*".
output "nats_queue" "orders" {
  server = env("NATS", "nats://127.0.0.1:4222")
  queue  = "orders.{{ JSON.customer.country }}"
}

pipe "store" {
  input = "webhook"

  action {
    output = "orders"
    # JetStream stores an order once, even if its sender repeats it.
    headers  = { "Nats-Msg-Id" = "order-{{ JSON.id }}" }
    template = <<-EOF
      {"order": {{ JSON.id }}, "customer": "{{ JSON.customer.name }}", "items": {{ JSON.items }}}
    EOF
  }
}

test "stores the reshaped order" {
  send {
    input = "webhook"
    json  = { id = 7, customer = { name = "Ada \"Countess\" L.", country = "uk" }, items = ["tea"] }
  }
  expect {
    output = "orders"
    json   = { order = 7, customer = "Ada \"Countess\" L.", items = ["tea"] }
  }
}
