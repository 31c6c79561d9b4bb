# Tells a Slack channel about GitHub releases and merged pull requests.
#
# GitHub waits ten seconds and does not retry, so each signed event is synced to the spool and
# answered with 202. It reaches Slack later if Slack is down or the gateway restarts.
# In GitHub, give the webhook the content type application/json.

locals {
  # Slack reads < and > as links and mentions.
  as_slack_text = "replace('&', '&amp;') | replace('<', '&lt;') | replace('>', '&gt;')"
}

input "http" "github" {
  port = env("PORT", "8080")
  path = "/github"

  verify "github" { secret = env("GITHUB_WEBHOOK_SECRET") }
  spool {}
}

output "http" "slack" {
  url        = env("SLACK_WEBHOOK_URL", "http://127.0.0.1:9000/slack")
  rate_limit = "1/s"
}

output "file" "failed" { path = "failed.jsonl" }

pipe "announce" {
  input = "github"

  action {
    output   = "slack"
    when     = "Headers['X-GitHub-Event'] == 'release' and JSON.action == 'published'"
    template = <<-EOF
      {"text": "{{ JSON.repository.full_name }} released {{ JSON.release.tag_name | ${local.as_slack_text} }}: {{ JSON.release.html_url }}"}
    EOF
  }

  action {
    output   = "slack"
    when     = "Headers['X-GitHub-Event'] == 'pull_request' and JSON.action == 'closed' and JSON.pull_request.merged"
    template = <<-EOF
      {"text": "Merged {{ JSON.pull_request.title | ${local.as_slack_text} }}: {{ JSON.pull_request.html_url }}"}
    EOF
  }

  on_fail {
    output   = "failed"
    template = "{\"why\": {{ Error.message }}, \"event\": {{ Raw }}}"
  }
}

test "announces a release" {
  send {
    input   = "github"
    headers = { "X-GitHub-Event" = "release" }
    json = {
      action     = "published"
      repository = { full_name = "acme/rockets" }
      release    = { tag_name = "v2", html_url = "https://github.example/v2" }
    }
  }
  expect {
    output = "slack"
    json   = { text = "acme/rockets released v2: https://github.example/v2" }
  }
}

test "a title cannot call the whole channel" {
  send {
    input   = "github"
    headers = { "X-GitHub-Event" = "pull_request" }
    json = {
      action       = "closed"
      pull_request = { merged = true, title = "Fix \"R&D\" <!channel>", html_url = "https://github.example/7" }
    }
  }
  expect {
    output = "slack"
    json   = { text = "Merged Fix \"R&amp;D\" &lt;!channel&gt;: https://github.example/7" }
  }
}

test "keeps quiet about other events" {
  send {
    input   = "github"
    headers = { "X-GitHub-Event" = "ping" }
    json    = { zen = "Keep it small." }
  }
  expect {
    output = "slack"
    count  = 0
  }
}
