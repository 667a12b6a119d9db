#!/usr/bin/env bash
# Shifts a canary through Envoy, on loopback. Needs serin, consul, envoy and curl on PATH.
# shellcheck source=examples/scene.sh
source "$(dirname "$0")/scene.sh"
need serin consul envoy curl

# backend VERSION PORT: a listener that answers with the name of its version.
backend() {
    cat <<YAML
  - address: {socket_address: {address: $ip, port_value: $2}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: $1
          route_config:
            virtual_hosts:
            - name: $1
              domains: ["*"]
              routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: "$1\n"}}}]
          http_filters:
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
YAML
}

start backends envoy --disable-hot-restart --concurrency 1 --config-yaml "static_resources:
  listeners:
$(backend v1 "$v1_port")
$(backend v2 "$v2_port")"
wait_for "the backends" get "http://$ip:$v1_port/" "http://$ip:$v2_port/"

start_consul_and_serin

serin init envoy --listen "$proxy" --out "$work/envoy" >/dev/null
start envoy envoy --disable-hot-restart --concurrency 2 -c "$work/envoy/envoy.yaml"

shift_canary
