apiVersion: 1
providers:
  - name: pipe
    type: file
    options:
      path: /etc/grafana/dashboards
