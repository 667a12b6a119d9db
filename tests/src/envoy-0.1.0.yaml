# Written by `serin init envoy`. Routes come from the sidecar, so this file need never change.
static_resources:
  listeners:
  - name: serin
    address: {{listen}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: serin
          # Behind a load balancer, add xff_num_trusted_hops so that client_ip is the client's.
          use_remote_address: true
          generate_request_id: false
          request_headers_timeout: 60s
          stream_idle_timeout: 3600s
          http_protocol_options: {accept_http_10: true, default_host_for_http_10: unknown}
          upgrade_configs: [{upgrade_type: websocket}]
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              # Safe methods are also tried again after a connection breaks.
              - match:
                  prefix: /
                  headers: [{name: ":method", string_match: {safe_regex: {regex: "GET|HEAD|OPTIONS"}}}]
                route:
                  cluster: serin_http
                  timeout: 0s
                  retry_policy: {retry_on: "connect-failure,reset", num_retries: 2, retry_back_off: {base_interval: 0.001s}}
              - match: {prefix: /, grpc: {}}
                route:
                  cluster: serin_grpc
                  timeout: 0s
                  retry_policy: &unsent
                    retry_on: connect-failure,refused-stream,reset-before-request
                    num_retries: 2
                    retry_back_off: {base_interval: 0.001s}
              - match: {prefix: /}
                route: {cluster: serin_http, timeout: 0s, retry_policy: *unsent}
          http_filters:
          - name: serin
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: serin
                failure_policy: FAIL_RELOAD
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: steer=envoy feed=serin_feed name=envoy
                vm_config: &vm
                  vm_id: serin
                  runtime: envoy.wasm.runtime.v8
                  code:
                    local:
                      filename: {{filter}}
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
              dynamic_stats: false

  clusters:
  - name: serin_feed
    type: STATIC
    connect_timeout: 1s
    load_assignment:
      cluster_name: serin_feed
      endpoints:
      - lb_endpoints:
        - endpoint:
            address: {{feed}}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options: {idle_timeout: 60s}
        explicit_http_config: {http_protocol_options: {}}

  # These two connect to the address that the filter gives them. No header can name one.
  - name: serin_http
    type: ORIGINAL_DST
    lb_policy: CLUSTER_PROVIDED
    connect_timeout: 1s
    # One cluster carries every app, and the default of 3 retries at once would fail requests.
    circuit_breakers: &breakers
      thresholds:
      - {max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options: {idle_timeout: 60s}
        explicit_http_config: {http_protocol_options: {}}
        # The same module again: it moves a retry to the next instance, and rewrites Host and path.
        http_filters: &attempt
        - name: serin_attempt
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
            config:
              name: serin_attempt
              failure_policy: FAIL_RELOAD
              configuration:
                "@type": type.googleapis.com/google.protobuf.StringValue
                value: steer=envoy-attempt
              vm_config: *vm
        - name: envoy.filters.http.upstream_codec
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec

  - name: serin_grpc
    type: ORIGINAL_DST
    lb_policy: CLUSTER_PROVIDED
    connect_timeout: 1s
    circuit_breakers: *breakers
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options: {idle_timeout: 60s}
        explicit_http_config: {http2_protocol_options: {}}
        http_filters: *attempt
