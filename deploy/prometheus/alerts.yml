groups:
  - name: pipe
    rules:
      - alert: PipeUnreachable
        expr: up{job="pipe"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway at {{ $labels.instance }} cannot be scraped."

      - alert: PipeConnectionDown
        expr: pipe_provider_down > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.type }} {{ $labels.role }} {{ $labels.provider }} is down."

      - alert: PipeMessagesHeld
        expr: sum by (pipe) (pipe_handler_message_held) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Pipe {{ $labels.pipe }} holds {{ $value }} messages that it cannot deliver."
          description: "/ready names them. Mend the destination, or reload with a fix or an on_fail block."

      - alert: PipeInputFull
        expr: pipe_input_full > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Input {{ $labels.input }} has no room for more waiting messages, so healthy ones are held up too."
          description: "/ready says why. Mend the destination that is down, or raise max_waiting_bytes or max_in_flight."

      - alert: PipeMessagesFailing
        expr: sum by (pipe) (rate(pipe_handler_message_failed_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages keep failing in pipe {{ $labels.pipe }}, and no on_fail block takes them."

      - alert: PipeDeadLetters
        expr: sum by (pipe) (rate(pipe_handler_message_handled_total[5m])) / sum by (pipe) (rate(pipe_handler_message_called_seconds_count[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pipe {{ $labels.pipe }} sends {{ $value | humanizePercentage }} of its messages to on_fail."

      - alert: PipeInputLagging
        expr: max by (input) (pipe_input_lag) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} messages wait at the source of input {{ $labels.input }}."

      - alert: PipeSpoolBacklog
        expr: pipe_spool_messages > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The spool of input {{ $labels.input }} holds {{ $value | humanize }} messages."
          description: "Once it is full, callers get 503."

      - alert: PipeReloadRefused
        expr: increase(pipe_reloads_total{result="refused"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The gateway at {{ $labels.instance }} refused a new configuration."
          description: "The log and the dashboard say why. Until it is mended, a restart will fail."
