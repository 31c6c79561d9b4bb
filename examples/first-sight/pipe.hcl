# Passes each sensor alarm on the first time that any replica sees it. The replicas share their memory
# in Redis, where `alarms:ID` holds the alarm's sensor for an hour. An alarm that was raised longer ago
# than that is skipped, because its first copy would have been forgotten by now.
#
#   redis-server &
#   pipe run examples/first-sight &
#   curl localhost:8080/alarms -d "{\"id\": \"a1\", \"sensor\": \"boiler\", \"raised_at\": $(date +%s)}"

input "http" "alarms" {
  port = env("PORT", "8080")
  path = "/alarms"
}

store "redis" "seen" {
  url = env("REDIS", "redis://127.0.0.1:6379")
}

output "http" "pager" {
  url = env("PAGER_URL", "http://127.0.0.1:9000/pages")
}

pipe "page" {
  input      = "alarms"
  timestamp  = "{{ JSON.raised_at }}"
  expiration = "1h"

  dedupe {
    store  = "seen"
    prefix = "alarms"
    key    = "{{ JSON.id }}"
    value  = "{{ JSON.sensor }}"
  }

  action {
    output   = "pager"
    template = "{\"text\": \"alarm {{ JSON.id }} from {{ JSON.sensor }}\"}"
  }
}

test "a repeated alarm pages once" {
  send {
    input = "alarms"
    json  = { id = "a1", sensor = "boiler", raised_at = "2099-01-01T00:00:00Z" }
  }
  send {
    input = "alarms"
    json  = { id = "a1", sensor = "boiler", raised_at = "2099-01-01T00:00:00Z" }
  }
  expect {
    output = "pager"
    json   = { text = "alarm a1 from boiler" }
    count  = 1
  }
}

test "an old alarm pages nobody" {
  send {
    input = "alarms"
    json  = { id = "a2", sensor = "boiler", raised_at = "2020-01-01T00:00:00Z" }
  }
  expect {
    output = "pager"
    count  = 0
  }
}
