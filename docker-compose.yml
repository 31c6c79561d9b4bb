# The gateway with demo traffic through NATS and Kafka, and its metrics in Grafana. See docs/deploying.md.
name: pipe

services:
  pipe:
    build: .
    environment:
      NATS: nats://nats:4222
      KAFKA: kafka:19092
      PIPE_STATSD: statsd-exporter:9125
      PIPE_DATA_DIR: /data
      PIPE_WATCH: "true"
      # Unless this is set, the dashboard shows no message contents.
      PIPE_ADMIN_TOKEN: ${PIPE_ADMIN_TOKEN:-}
    volumes:
      - ./deploy/demo:/etc/config:ro
      - pipe:/data
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9999:9999
    read_only: true
    cap_drop: [ALL]
    # Longer than the gateway's --shutdown-timeout.
    stop_grace_period: 30s
    depends_on:
      nats: { condition: service_started }
      kafka: { condition: service_healthy }
      statsd-exporter: { condition: service_started }

  nats:
    image: nats:2.11.4-alpine
    command: [--jetstream, --store_dir, /data]
    volumes:
      - nats:/data
    ports:
      - 127.0.0.1:4222:4222

  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 3s
      retries: 40

  statsd-exporter:
    image: prom/statsd-exporter:v0.28.0
    ports:
      - 127.0.0.1:9102:9102

  prometheus:
    image: prom/prometheus:v3.4.1
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.0.2
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pipe.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/pipe.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/pipe.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/pipe.json:ro
    ports:
      - 127.0.0.1:3000:3000

volumes:
  kafka:
  nats:
  pipe:
