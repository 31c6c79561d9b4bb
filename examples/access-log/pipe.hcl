# Parses a web server's access log (the "combined" format of nginx and Apache) into JSON lines.
# Lines in another format go to unparsed.log. A second run prints only the lines added since.
#
#   pipe run examples/access-log
#   ACCESS_LOG=/var/log/nginx/access.log FOLLOW=true pipe run examples/access-log

input "file" "access" {
  path   = env("ACCESS_LOG", "access.log")
  follow = env("FOLLOW", "false")
}

output "stdout" "requests" {}

output "file" "unparsed" {
  path = "unparsed.log"
}

pipe "parse" {
  input = "access"

  transform {
    template = <<-EOF
      {{ Raw | regex_captures('(?x)
        ^(?<client>\\S+) \\s \\S+ \\s (?<user>\\S+) \\s \\[(?<time>[^\\]]+)\\]
        \\s "(?<method>[A-Z]+) \\s (?<path>\\S+) \\s [^"]+"
        \\s (?<status>\\d{3}) \\s (?<bytes>\\d+|-)
        \\s "(?:[^"\\\\]|\\\\.)*" \\s "(?<agent>(?:[^"\\\\]|\\\\.)*)" [^\\r]* $') }}
    EOF
  }

  action {
    output   = "requests"
    template = <<-EOF
      {
        "time":   {{ JSON.time }},
        "client": {{ JSON.client }},
        "user":   {{ none if JSON.user == '-' else JSON.user }},
        "method": {{ JSON.method }},
        "path":   {{ JSON.path }},
        "status": {{ JSON.status | int }},
        "bytes":  {{ 0 if JSON.bytes == '-' else JSON.bytes | int }},
        "agent":  {{ JSON.agent }}
      }
    EOF
  }

  on_fail { output = "unparsed" }
}

test "parses a request" {
  send {
    input = "access"
    body  = "192.0.2.10 - ops [02/Jan/2027:09:15:04 +0000] \"GET /reports?year=2026 HTTP/1.1\" 200 5120 \"-\" \"curl/8.5.0\""
  }
  expect {
    output = "requests"
    json = {
      time   = "02/Jan/2027:09:15:04 +0000"
      client = "192.0.2.10"
      user   = "ops"
      method = "GET"
      path   = "/reports?year=2026"
      status = 200
      bytes  = 5120
      agent  = "curl/8.5.0"
    }
  }
}

test "sets aside a line in another format" {
  send {
    input = "access"
    body  = "worker process 12 exited"
  }
  expect {
    output = "unparsed"
    body   = "worker process 12 exited"
  }
  expect {
    output = "requests"
    count  = 0
  }
}
