# Written by `serin init envoy`. Routes come from the sidecar, so this file need never change.
node: {id: serin, cluster: serin}

# The sidecar sends a cluster for each version, and the filter names one for each request.
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    set_node_on_first_message_only: true
    grpc_services:
    - envoy_grpc:
        cluster_name: serin_xds
        authority: localhost
        retry_policy: {retry_back_off: {base_interval: 0.1s, max_interval: 0.5s}}
      initial_metadata:
      # The filter gives the same name, as `xds=`. Each Envoy on a machine needs its own.
      - {key: x-serin-proxy, value: "{{name}}"}{{xds_token}}
  cds_config: {ads: {}, resource_api_version: V3, initial_fetch_timeout: 1s}

# A version with no traffic then costs little memory.
cluster_manager: {enable_deferred_cluster_creation: true}
deferred_stat_options: {enable_deferred_creation_stats: true}

layered_runtime:
  layers:
  # The filter gets its map as the response to a call, which by default may have only 32 MiB.
  - {name: serin, static_layer: {http.async_response_buffer_limit: 67108864}}

static_resources:
  secrets:
  # The instances of an app with `upstreamTls` must have a certificate from these authorities.
  - {name: serin_upstream_ca, validation_context: {trusted_ca: {filename: {{upstream_ca}}}}}

  listeners:
  - name: serin
    address: {{listen}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: serin{{access_log}}
          # This chain believes no forwarding header. `init --trusted-proxies` adds one for load balancers.
          use_remote_address: true
          skip_xff_append: true
          early_header_mutation_extensions:
          - name: forwarding
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
              mutations:
              # No client may name a cluster, or set Envoy's retries and timeouts.
              - &own_headers {remove_on_match: {key_matcher: {prefix: x-serin-cluster}}}
              - &envoy_headers {remove_on_match: {key_matcher: {prefix: x-envoy-}}}
              - remove_on_match: {key_matcher: {prefix: x-forwarded-}}
              - remove: forwarded
              - remove: x-real-ip
              - append: {header: {key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"}}
              - append: {header: {key: x-forwarded-host, value: "%REQ(:AUTHORITY)%"}}
          generate_request_id: false
          request_headers_timeout: 60s
          stream_idle_timeout: 3600s
          common_http_protocol_options: {max_headers_count: 1000}
          http_protocol_options: &http1
            accept_http_10: true
            default_host_for_http_10: unknown
            allow_custom_methods: true
            # An offer such as `Upgrade: TLS/1.2` would get 403. RE2 cannot say "all but websocket".
            ignore_http_11_upgrade: [{safe_regex: {regex: "[^wW].*"}}]
          # Streams that nobody reads cannot fill the connection's window, and so stop no others.
          http2_protocol_options: &http2
            max_concurrent_streams: 1024
            initial_stream_window_size: 1048576
            initial_connection_window_size: 2147483647
          upgrade_configs: [{upgrade_type: websocket}]
          route_config: &routes
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              # Safe methods are also tried again after a connection breaks.
              - match:
                  prefix: /
                  headers:
                  - {name: x-serin-cluster}
                  - &safe {name: ":method", string_match: {safe_regex: {regex: "GET|HEAD|OPTIONS"}}}
                request_headers_to_remove: [x-serin-cluster]
                route:
                  cluster_header: x-serin-cluster
                  timeout: 0s
                  auto_host_rewrite: true
                  # Envoy would remove this header before it hashes it, so a sticky app gets it too.
                  hash_policy: &sticky [{header: {header_name: x-serin-cluster-key}}]
                  retry_policy:
                    retry_on: connect-failure,reset
                    num_retries: 2
                    retry_back_off: {base_interval: 0.001s}
                    host_selection_retry_max_attempts: 4096
                    retry_host_predicate: &another_instance
                    - name: another_instance
                      typed_config: {"@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate}
                    retry_priority: &another_zone
                      name: another_zone
                      typed_config:
                        "@type": type.googleapis.com/envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig
                        update_frequency: 2
              - match:
                  prefix: /
                  headers: [{name: x-serin-cluster}]
                request_headers_to_remove: [x-serin-cluster]
                route:
                  cluster_header: x-serin-cluster
                  timeout: 0s
                  auto_host_rewrite: true
                  hash_policy: *sticky
                  retry_policy: &unsent_to_another
                    retry_on: connect-failure,refused-stream,reset-before-request
                    num_retries: 2
                    retry_back_off: {base_interval: 0.001s}
                    host_selection_retry_max_attempts: 4096
                    retry_host_predicate: *another_instance
                    retry_priority: *another_zone
              # Envoy can try a request again only while it has the whole body so far.
              - match:
                  prefix: /
                  headers: [{name: x-serin-cluster-upload}]
                request_headers_to_remove: [x-serin-cluster-upload]
                request_body_buffer_limit: 33554432
                route:
                  cluster_header: x-serin-cluster-upload
                  timeout: 0s
                  auto_host_rewrite: true
                  hash_policy: *sticky
                  retry_policy: *unsent_to_another

              # Routes of your own go here.

              # The filter names an address for plaintext gRPC, and while Envoy has no clusters.
              - match: {prefix: /, headers: [*safe]}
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
          http_filters: &filters{{log_filter}}
          - name: serin
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: serin
                failure_policy: FAIL_RELOAD
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: steer=envoy feed=serin_feed xds={{name}} name=envoy{{annotate}}{{token}}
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
              dynamic_stats: false{{trusted_chain}}

  clusters:
  - name: serin_feed
    type: STATIC
    connect_timeout: 1s{{feed_tls}}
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

  - name: serin_xds
    type: STATIC
    connect_timeout: 1s{{feed_tls}}
    load_assignment:
      cluster_name: serin_xds
      endpoints:
      - lb_endpoints:
        - endpoint:
            address: {{feed}}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 5s}}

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
        common_http_protocol_options: {idle_timeout: 60s, max_headers_count: 1000}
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
        common_http_protocol_options: {idle_timeout: 60s, max_headers_count: 1000}
        explicit_http_config:
          # Clients share these connections. One that stops reading fills only its stream's window.
          http2_protocol_options:
            max_concurrent_streams: 100
            initial_stream_window_size: 1048576
            initial_connection_window_size: 2147483647
        http_filters: *attempt
