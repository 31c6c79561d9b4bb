global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pipe
    static_configs:
      - targets: [pipe:9999]

  # The same numbers by way of StatsD, renamed so that no query counts them twice.
  - job_name: statsd
    static_configs:
      - targets: [statsd-exporter:9102]
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: (pipe_.*)
        target_label: __name__
        replacement: statsd_$1
