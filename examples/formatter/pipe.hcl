# Adds a line for people to each record: the first rule that matches writes it, or else the default.
#   pipe run examples/formatter < examples/formatter/records.jsonl

input "stdin" "records" {}

output "stdout" "formatted" {}

locals {
  person = "{{ JSON.name }} ({{ JSON.email }})"
}

pipe "format" {
  input = "records"

  action {
    output = "formatted"
    set    = { "/formatted" = "${local.person} submitted a request" }

    case {
      match = { "/type" = "^subscribe$" }
      set   = { "/formatted" = ":loudspeaker: ${local.person} subscribed on {{ JSON.source }}" }
    }
    case {
      match = { "/type" = "^use-case$" }
      set = {
        "/formatted" = ":confetti_ball: ${local.person} wants to solve the following '{{ JSON.source }}' use-case:\n>{{ JSON.description }}"
      }
    }
  }
}

test "the first rule that matches writes the line" {
  send {
    input = "records"
    json  = { type = "use-case", name = "Tester", email = "t@example.com", source = "logs", description = "Find \"slow\" pages" }
  }
  expect {
    output = "formatted"
    json = {
      type        = "use-case"
      name        = "Tester"
      email       = "t@example.com"
      source      = "logs"
      description = "Find \"slow\" pages"
      formatted   = ":confetti_ball: Tester (t@example.com) wants to solve the following 'logs' use-case:\n>Find \"slow\" pages"
    }
  }
}

test "any other record gets the default" {
  send {
    input = "records"
    json  = { type = "question", name = "Tester", email = "t@example.com" }
  }
  expect {
    output = "formatted"
    json   = { type = "question", name = "Tester", email = "t@example.com", formatted = "Tester (t@example.com) submitted a request" }
  }
}
