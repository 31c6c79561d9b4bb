# Stores sensor readings in a Kinesis stream, keyed by sensor, and reads the stream back to print an
# alarm for each hot one. Run it on several machines and they share the shards through DynamoDB.
#
#   curl -d '{"sensor": "boiler", "celsius": 95}' http://127.0.0.1:8080/readings
#
# On AWS, set KINESIS_ENDPOINT and DYNAMODB_ENDPOINT to "".

locals {
  stream   = env("STREAM", "readings")
  endpoint = env("KINESIS_ENDPOINT", "http://127.0.0.1:4566")
}

input "http" "sensors" {
  port = env("PORT", "8080")
  path = "/readings"
}

output "kinesis" "store" {
  stream   = local.stream
  endpoint = local.endpoint
  key      = "{{ JSON.sensor }}"
}

pipe "collect" {
  input = "sensors"
  action { output = "store" }
}

input "kinesis" "readings" {
  stream         = local.stream
  endpoint       = local.endpoint
  lease_table    = env("LEASE_TABLE", "pipe-leases")
  lease_endpoint = env("DYNAMODB_ENDPOINT", "http://127.0.0.1:4566")
}

output "stdout" "alarms" {}

pipe "watch" {
  input = "readings"
  when  = "JSON.celsius > 90"
  action {
    output   = "alarms"
    template = "{{ Key }} is at {{ JSON.celsius }} degrees"
  }
}

test "a reading is stored as it came" {
  send {
    input = "sensors"
    json  = { sensor = "boiler", celsius = 21 }
  }
  expect {
    output = "store"
    json   = { sensor = "boiler", celsius = 21 }
  }
}

test "only a hot reading raises an alarm" {
  send {
    input = "readings"
    key   = "boiler"
    json  = { sensor = "boiler", celsius = 21 }
  }
  send {
    input = "readings"
    key   = "boiler"
    json  = { sensor = "boiler", celsius = 95 }
  }
  expect {
    output = "alarms"
    body   = "boiler is at 95 degrees"
  }
}
