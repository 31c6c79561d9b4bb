# Keeps a REST API in step with a Kafka topic of changes. A record is a product's new state and becomes a PUT;
# a tombstone becomes a DELETE. One product's changes apply in order, while different products run side by side.

input "kafka" "changes" {
  brokers = env("KAFKA", "127.0.0.1:9092")
  topic   = env("TOPIC", "products")
  group   = env("GROUP", "catalog-sync")
}

locals {
  product_url = "${env("CATALOG_URL", "http://127.0.0.1:9000")}/products/{{ Key }}"
}

output "http" "put" {
  url    = local.product_url
  method = "PUT"
}

output "http" "delete" {
  url    = local.product_url
  method = "DELETE"
  # After a crash a deletion may be repeated, and then finds nothing.
  ok_status = [200, 202, 204, 404]
}

pipe "sync" {
  input = "changes"
  action {
    output       = "put"
    content_type = "application/json"
    case {
      when   = "Meta.tombstone"
      output = "delete"
    }
  }
}

test "a record becomes a PUT" {
  send {
    input = "changes"
    key   = "lamp-12"
    json  = { name = "Desk lamp", price = 40 }
  }
  expect {
    output = "put"
    fields = { url = "${env("CATALOG_URL", "http://127.0.0.1:9000")}/products/lamp-12" }
    json   = { name = "Desk lamp", price = 40 }
  }
  expect {
    output = "delete"
    count  = 0
  }
}

test "a tombstone becomes a DELETE" {
  send {
    input     = "changes"
    key       = "lamp-12"
    tombstone = true
    meta      = { tombstone = true }
  }
  expect {
    output = "delete"
    body   = ""
  }
  expect {
    output = "put"
    count  = 0
  }
}
