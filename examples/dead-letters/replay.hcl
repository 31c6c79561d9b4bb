# Sends the dead letters of `pipe.hcl` to the ledger again. Run it once the cause is mended:
#
#   pipe run examples/dead-letters/replay.hcl
#
# It has no `on_fail`, so a letter that fails again stays in its stream and is tried after a growing
# delay. Its consumer remembers which letters are done, so a second replay does not repeat them.

input "nats_queue" "replay" {
  server = env("NATS", "nats://127.0.0.1:4222")
  queue  = "dead.invoices"
}

output "http" "mended_ledger" {
  url        = env("LEDGER_URL", "http://127.0.0.1:9000/entries")
  headers    = { "Idempotency-Key" = "invoice-{{ JSON.number }}" }
  rate_limit = "50/s"
}

output "stdout" "report" {}

pipe "replay" {
  input = "replay"

  action { output = "mended_ledger" }
  on_success {
    output   = "report"
    template = "replayed invoice {{ Original.JSON.number }}, which had failed with: {{ Original.Headers['pipe-error'] }}"
  }
}

test "a dead letter reaches the ledger" {
  send {
    input   = "replay"
    json    = { number = 2, cents = -5 }
    headers = { "pipe-error" = "no such account" }
  }
  expect {
    output = "mended_ledger"
    json   = { number = 2, cents = -5 }
  }
  expect {
    output = "report"
    body   = "replayed invoice 2, which had failed with: no such account"
  }
}
