# Reads orders from JetStream and posts each to a shipping service, a customer's orders in order.
# An order is acknowledged only once the service has taken it.
#
#   nats-server --jetstream &
#   pipe run examples/nats-to-http &
#   nats pub orders.uk '{"order": 7, "customer": "Ada", "items": ["tea"]}'

input "nats_queue" "orders" {
  server  = env("NATS", "nats://127.0.0.1:4222")
  queue   = "orders.*"
  durable = "shipping"
}

output "http" "shipping" {
  url = env("SHIPPING_URL", "http://127.0.0.1:9000/parcels")
}

output "stdout" "log" {}

pipe "ship" {
  input    = "orders"
  order_by = "{{ JSON.customer }}"

  action {
    output   = "shipping"
    template = <<-EOF
      {"reference": "order-{{ JSON.order }}", "recipient": "{{ JSON.customer }}", "contents": {{ JSON.items }}}
    EOF
  }

  # Here the message is the service's reply.
  on_success {
    output   = "log"
    template = "order {{ Original.JSON.order }} is parcel {{ JSON.parcel }}"
  }
}

test "books a parcel and logs its number" {
  send {
    input = "orders"
    json  = { order = 7, customer = "Ada", items = ["tea"] }
  }
  reply {
    output = "shipping"
    json   = { parcel = "P-1" }
  }
  expect {
    output = "shipping"
    json   = { reference = "order-7", recipient = "Ada", contents = ["tea"] }
  }
  expect {
    output = "log"
    body   = "order 7 is parcel P-1"
  }
}
