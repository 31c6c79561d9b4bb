# Follows JSON log files and sorts their lines into a file for each service.
# Debug lines are left out, and lines that cannot be sorted are set aside with the reason.
#
#   pipe run examples/files
#   echo '{"service": "search", "level": "info"}' >> examples/files/logs/app.jsonl

input "file" "logs" {
  path = "logs/*.jsonl"
}

output "file" "by_service" {
  path = "out/services/{{ JSON.service }}.jsonl"
  rotate {
    size = "64MiB"
    keep = 5
  }
}

output "file" "rejected" {
  path = "out/rejected.jsonl"
}

pipe "sort" {
  input = "logs"
  when  = "JSON.level != 'debug'"
  action { output = "by_service" }
  on_fail {
    output   = "rejected"
    template = <<-EOF
      {"text": "{{ Raw }}", "why": {{ Error.message }}}
    EOF
  }
}

test "passes a line on" {
  send {
    input = "logs"
    json  = { service = "billing", level = "error", text = "card declined" }
  }
  expect {
    output = "by_service"
    json   = { service = "billing", level = "error", text = "card declined" }
  }
}

test "leaves debug lines out" {
  send {
    input = "logs"
    json  = { service = "billing", level = "debug" }
  }
  expect {
    output = "by_service"
    count  = 0
  }
}

test "sets aside a service that is no file name" {
  send {
    input = "logs"
    json  = { service = "../billing", level = "info" }
  }
  expect {
    output = "rejected"
    count  = 1
  }
}
