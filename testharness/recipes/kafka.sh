# shellcheck shell=bash disable=SC2154
# One Kafka node in KRaft mode, with a listener for each kind of security.
# Two more, KAFKA_UPSTREAM_N, send their clients to KAFKA_PROXY_N, where a test may put a proxy.

kafka_user=pipe
kafka_password=pipe-test-password

# The program is a launcher that takes a main class: `kafka org.apache.kafka.tools.TopicCommand --help`.
install_kafka() { once "kafka-$(digest "$here/recipes/kafka.pom.xml")" kafka fetch_kafka; }

fetch_kafka() {
  mvn --quiet --batch-mode --file "$here/recipes/kafka.pom.xml" -DoutputDirectory="$into/jars" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
  cat >"$into/kafka" <<'EOF'
#!/bin/sh
exec java -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true \
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info \
  -cp "$(dirname "$0")/jars/*" "$@"
EOF
  chmod +x "$into/kafka"
}

start_kafka() {
  if [[ ! -e topics/meta.properties ]]; then
    kafka_certificates
    kafka_properties >server.properties
    "$1" kafka.tools.StorageTool format --config server.properties --cluster-id cGlwZS10ZXN0aGFybmVzcw \
      --add-scram "SCRAM-SHA-256=[name=$kafka_user,password=$kafka_password]" \
      --add-scram "SCRAM-SHA-512=[name=$kafka_user,password=$kafka_password]"
  fi
  serve "$1" kafka.Kafka server.properties
}

ready_kafka() { is_listening "$port" && grep -q 'Kafka Server started' "$dir/log"; }

describe_kafka() {
  cat <<EOF
KAFKA=127.0.0.1:$port
KAFKA_TLS=127.0.0.1:$((port + 1))
KAFKA_MTLS=127.0.0.1:$((port + 2))
KAFKA_SASL=127.0.0.1:$((port + 3))
KAFKA_SASL_TLS=127.0.0.1:$((port + 4))
KAFKA_UPSTREAM_0=127.0.0.1:$((port + 6))
KAFKA_PROXY_0=127.0.0.1:$((port + 7))
KAFKA_UPSTREAM_1=127.0.0.1:$((port + 8))
KAFKA_PROXY_1=127.0.0.1:$((port + 9))
KAFKA_USER=$kafka_user
KAFKA_PASSWORD=$kafka_password
KAFKA_CA=$dir/data/ca.pem
KAFKA_CLIENT_CERT=$dir/data/client.pem
KAFKA_CLIENT_KEY=$dir/data/client.key
EOF
}

kafka_certificates() {
  local holder new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650)
  "${new[@]}" -subj /CN=test-ca -keyout ca.key -out ca.pem
  for holder in server client; do
    "${new[@]}" -subj "/CN=$holder" -keyout $holder.key -out $holder.pem -CA ca.pem -CAkey ca.key \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost
  done
  cat server.key server.pem >keystore.pem
}

kafka_properties() {
  local listener security=org.apache.kafka.common.security
  local direct="PLAIN://127.0.0.1:$port,TLS://127.0.0.1:$((port + 1)),MTLS://127.0.0.1:$((port + 2)),\
SASL://127.0.0.1:$((port + 3)),SASLTLS://127.0.0.1:$((port + 4)),CONTROLLER://127.0.0.1:$((port + 5))"
  cat <<EOF
process.roles=broker,controller
node.id=1
log.dirs=topics
listeners=$direct,PROXIED0://127.0.0.1:$((port + 6)),PROXIED1://127.0.0.1:$((port + 8))
advertised.listeners=$direct,PROXIED0://127.0.0.1:$((port + 7)),PROXIED1://127.0.0.1:$((port + 9))
listener.security.protocol.map=PLAIN:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_PLAINTEXT,SASLTLS:SASL_SSL,\
CONTROLLER:PLAINTEXT,PROXIED0:PLAINTEXT,PROXIED1:PLAINTEXT
inter.broker.listener.name=PLAIN
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$((port + 5))
num.network.threads=1
num.io.threads=4
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=1048576
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
${PIPE_SERVERS_SETTINGS:-}
EOF
  for listener in listener.name.sasl listener.name.sasltls; do
    echo "$listener.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_$kafka_user=\"$kafka_password\";"
    echo "$listener.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;"
    echo "$listener.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;"
  done
}
