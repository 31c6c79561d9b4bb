# shellcheck shell=bash disable=SC2154
# Where each program comes from. `install_NAME` installs it if need be and prints its path.

# once FOLDER PROGRAM COMMAND...: fills a folder of the cache with COMMAND, unless that has been done.
once() {
  local into=$cache/$1 program=$2
  shift 2
  mkdir -p "$cache"
  (
    flock 7
    if [[ ! -e $into/.installed ]]; then
      echo "servers: installing ${into##*/}"
      rm -rf "$into"
      mkdir "$into"
      "$@"
      touch "$into/.installed"
    fi
  ) 7>"$into.lock" >&2
  echo "$into/$program"
}

digest() { cat "$@" | sha256sum | cut -c1-12; }

# One at a time and at low priority, since each build would take every core.
with_go() { GOBIN=$into CGO_ENABLED=0 flock "$cache/go.lock" nice go "$@"; }

from_npm() { npm install --prefix "$into" --ignore-scripts --no-audit --no-fund --loglevel error "$1"; }

from_pypi() {
  python3 -m venv "$into"
  "$into/bin/pip" install --quiet --disable-pip-version-check --no-compile "$@"
}

# Unpacked rather than installed: that needs no root, and starts no system service.
from_debian() {
  (cd "$into" && apt-get download -qq "$1")
  dpkg-deb --extract "$into"/*.deb "$into"
}

install_nats() { once nats-2.15.3 nats-server with_go install github.com/nats-io/nats-server/v2@v2.15.3; }
install_nats_cli() { once nats-cli-0.5.0 nats with_go install github.com/nats-io/natscli/nats@v0.5.0; }
install_toxiproxy() { once toxiproxy-2.11.0 server with_go install github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0; }
install_pubsub() { once "pubsub-$(digest "$here"/pubsub/*)" pubsub with_go -C "$here/pubsub" install -buildvcs=false .; }
install_kinesis() { once kinesis-0.6.2 node_modules/kinesis-local/main.js from_npm kinesis-local@0.6.2; }
install_dynamodb() { once dynalite-4.0.0 node_modules/.bin/dynalite from_npm dynalite@4.0.0; }
install_sqs() { moto moto_server; }
install_boto3() { moto python; }
moto() { once moto-5.2.7 "bin/$1" from_pypi 'moto[server]==5.2.7'; }
install_prometheus() { once prometheus usr/bin/prometheus from_debian prometheus; }
install_promtool() { once prometheus usr/bin/promtool from_debian prometheus; }
install_redis() { command -v redis-server || fail "redis-server is missing: apt-get install redis-server"; }
install_logrotate() { PATH=$PATH:/usr/sbin command -v logrotate || fail "logrotate is missing: apt-get install logrotate"; }
