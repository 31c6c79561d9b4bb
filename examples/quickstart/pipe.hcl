# A webhook, reshaped by a template and printed on the terminal. Try it with
#   curl localhost:8080/orders -d '{"id": 7, "customer": {"name": "Ada"}, "total": 14.5}'

input "http" "orders" {
  port = env("PORT", 8080)
  path = "/orders"
}

output "stdout" "terminal" {}

pipe "announce" {
  input = "orders"

  action {
    output   = "terminal"
    template = <<-EOF
      {"text": "order {{ JSON.id }} for {{ JSON.customer.name }}", "total": {{ JSON.total }}}
    EOF
  }
}

test "announces an order" {
  send {
    input = "orders"
    json  = { id = 7, customer = { name = "Ada" }, total = 14.5 }
  }
  expect {
    output = "terminal"
    json   = { text = "order 7 for Ada", total = 14.5 }
  }
}

test "tells the caller what is missing" {
  send {
    input = "orders"
    json  = { id = 7 }
  }
  expect {
    input  = "orders"
    status = 422
  }
}
