# Sends invoices from JetStream to a ledger. One that the ledger will not take is parked, untouched,
# under a dead-letter subject, with the reason in its `pipe-error` header. `replay.hcl` sends those again.
#
#   pipe run examples/dead-letters/pipe.hcl
#   nats stream view dead_invoices

input "nats_queue" "invoices" {
  server = env("NATS", "nats://127.0.0.1:4222")
  queue  = "invoices"
}

output "http" "ledger" {
  url     = env("LEDGER_URL", "http://127.0.0.1:9000/entries")
  headers = { "Idempotency-Key" = "invoice-{{ JSON.number }}" }
}

output "nats_queue" "dead_letters" {
  server = env("NATS", "nats://127.0.0.1:4222")
  queue  = "dead.invoices"
}

pipe "book" {
  input = "invoices"

  retry { attempts = 3 }
  action { output = "ledger" }
  on_fail { output = "dead_letters" }
}

test "a booked invoice leaves no dead letter" {
  send {
    input = "invoices"
    json  = { number = 1, cents = 1200 }
  }
  expect {
    output = "ledger"
    json   = { number = 1, cents = 1200 }
  }
  expect {
    output = "dead_letters"
    count  = 0
  }
}

test "a refused invoice is parked as it came" {
  send {
    input = "invoices"
    json  = { number = 2, cents = -5 }
  }
  reply {
    output = "ledger"
    fail   = "permanent"
  }
  expect {
    output = "dead_letters"
    json   = { number = 2, cents = -5 }
  }
}
