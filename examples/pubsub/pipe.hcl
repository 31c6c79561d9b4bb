# Reads meter readings from a Pub/Sub subscription and publishes the high ones to a topic, with the
# meter as their ordering key. The subscription and the topic must exist.
#
#   pipe run examples/pubsub                                          # an emulator on port 8085
#   PUBSUB=https://pubsub.googleapis.com PROJECT=my-project pipe run examples/pubsub

locals {
  project  = env("PROJECT", "demo")
  endpoint = env("PUBSUB", "http://127.0.0.1:8085")
}

input "pubsub" "readings" {
  project      = local.project
  endpoint     = local.endpoint
  subscription = "readings"
}

output "pubsub" "peaks" {
  project  = local.project
  endpoint = local.endpoint
  topic    = "peaks"
  key      = "{{ JSON.meter }}"
}

pipe "find_peaks" {
  input = "readings"
  when  = "JSON.watts > 5000"

  action {
    output   = "peaks"
    template = "{\"meter\": \"{{ JSON.meter }}\", \"peak\": {{ JSON.watts }}}"
  }
}

test "publishes only the high reading" {
  send {
    input = "readings"
    json  = { meter = "m1", watts = 300 }
  }
  send {
    input = "readings"
    json  = { meter = "m1", watts = 7200 }
  }
  expect {
    output = "peaks"
    json   = { meter = "m1", peak = 7200 }
    count  = 1
  }
}
