# Takes orders from an SQS queue to a warehouse's API. Each shipment goes on to a FIFO queue, grouped
# by customer, and an order that the warehouse refuses goes to a queue of failures with the reason.
#
# On AWS, set SQS_ENDPOINT to "".

locals {
  endpoint = env("SQS_ENDPOINT", "http://127.0.0.1:4566")
}

input "sqs" "orders" {
  queue      = env("ORDERS_QUEUE", "orders")
  endpoint   = local.endpoint
  unwrap_sns = true
}

output "http" "warehouse" {
  url = "${env("WAREHOUSE_URL", "http://127.0.0.1:9000")}/shipments"
}

output "sqs" "shipments" {
  queue    = env("SHIPMENTS_QUEUE", "shipments.fifo")
  endpoint = local.endpoint
}

output "sqs" "failed" {
  queue    = env("FAILED_QUEUE", "failed-orders")
  endpoint = local.endpoint
}

pipe "ship" {
  input = "orders"

  action { output = "warehouse" }

  on_success {
    output   = "shipments"
    key      = "{{ Original.JSON.customer }}"
    template = <<-EOF
      {"order": {{ Original.JSON.id }}, "parcel": {{ JSON.parcel }}}
    EOF
  }

  on_fail { output = "failed" }
}

test "a shipped order is announced" {
  send {
    input = "orders"
    json  = { id = 1, customer = "c-7" }
  }
  reply {
    output = "warehouse"
    json   = { parcel = "P-1" }
  }
  expect {
    output = "shipments"
    json   = { order = 1, parcel = "P-1" }
  }
}

test "a refused order is kept" {
  send {
    input = "orders"
    json  = { id = 2, customer = "c-7" }
  }
  reply {
    output = "warehouse"
    fail   = "permanent"
  }
  expect {
    output = "failed"
    json   = { id = 2, customer = "c-7" }
  }
  expect {
    output = "shipments"
    count  = 0
  }
}
