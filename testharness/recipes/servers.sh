# shellcheck shell=bash disable=SC2154
# How each server runs. `start_NAME PROGRAM` is called in the server's data folder and ends in `serve`;
# `describe_NAME` prints its addresses. A server is ready once $port is open, unless it has a `ready_NAME`.

serve() { exec setsid "$@"; }

start_nats() { serve "$1" --addr 127.0.0.1 --port "$port" --http_port $((port + 1)) --jetstream --store_dir .; }
describe_nats() {
  echo "NATS=nats://127.0.0.1:$port"
  echo "NATS_MONITOR=http://127.0.0.1:$((port + 1))"
}

start_sqs() { AWS_EC2_METADATA_DISABLED=true serve "$1" --host 127.0.0.1 --port "$port"; }
describe_sqs() { echo "SQS=http://127.0.0.1:$port"; }

start_kinesis() {
  local operation
  for operation in CREATE_STREAM DELETE_STREAM MERGE_SHARDS SPLIT_SHARD UPDATE_SHARD_COUNT; do
    export "${operation}_DURATION=20ms"
  done
  export KINESIS_MOCK_PLAIN_PORT=$port KINESIS_MOCK_TLS_PORT=$((port + 1)) KINESIS_MOCK_CERT_PATH=${1%/*}/server.json
  export SHARD_LIMIT=100000 ON_DEMAND_STREAM_COUNT_LIMIT=10000 LOG_LEVEL=WARN
  serve node --require "$here/recipes/loopback.cjs" "$1"
}
describe_kinesis() { echo "KINESIS=http://127.0.0.1:$port"; }

start_dynamodb() {
  serve "$1" --host 127.0.0.1 --port "$port" --path tables --createTableMs 20 --deleteTableMs 20 --updateTableMs 20
}
describe_dynamodb() { echo "DYNAMODB=http://127.0.0.1:$port"; }

start_pubsub() { serve "$1" -grpc "127.0.0.1:$port" -rest "127.0.0.1:$((port + 1))"; }
ready_pubsub() { is_listening $((port + 1)); }
describe_pubsub() {
  echo "PUBSUB=http://127.0.0.1:$port"
  echo "PUBSUB_ADMIN=http://127.0.0.1:$((port + 1))"
}

start_redis() { serve "$1" --bind 127.0.0.1 --port "$port" --save '' --appendonly yes --appendfsync no; }
describe_redis() { echo "REDIS=redis://127.0.0.1:$port"; }

start_toxiproxy() { serve "$1" -host 127.0.0.1 -port "$port"; }
describe_toxiproxy() { echo "TOXIPROXY=http://127.0.0.1:$port"; }
