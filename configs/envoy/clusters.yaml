# Add these to the static clusters.
- name: serin_feed
  type: STATIC
  connect_timeout: 1s
  load_assignment:
    cluster_name: serin_feed
    endpoints:
    - lb_endpoints:
      - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7460}}}

# Connects to the instance that the filter chose, whatever the app.
- name: serin_http
  type: ORIGINAL_DST
  lb_policy: CLUSTER_PROVIDED
  connect_timeout: 1s
  # The default of 3 retries at once would fail requests when an instance dies.
  circuit_breakers: &serin_breakers
    thresholds:
    - {max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000}
  typed_extension_protocol_options: &serin_protocol
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      common_http_protocol_options: {idle_timeout: 60s, max_headers_count: 1000}
      explicit_http_config: {http_protocol_options: {}}
      http_filters: &serin_attempt
      # The same module again: it moves a retry to the next instance, and rewrites Host and path.
      - name: serin_attempt
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          config:
            name: serin_attempt
            failure_policy: FAIL_RELOAD
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: steer=envoy-attempt
            vm_config:
              vm_id: serin
              runtime: envoy.wasm.runtime.v8
              code: {local: {filename: /etc/serin/filter.wasm}}
      - name: envoy.filters.http.upstream_codec
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec

# The same for gRPC, over HTTP/2 in clear.
- name: serin_grpc
  type: ORIGINAL_DST
  lb_policy: CLUSTER_PROVIDED
  connect_timeout: 1s
  circuit_breakers: *serin_breakers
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
      http_filters: *serin_attempt

# HTTP/1.1 over TLS. Add one for each name that instances must prove.
- name: serin_billing
  type: ORIGINAL_DST
  lb_policy: CLUSTER_PROVIDED
  connect_timeout: 1s
  circuit_breakers: *serin_breakers
  typed_extension_protocol_options: *serin_protocol
  transport_socket:
    name: envoy.transport_sockets.tls
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
      sni: billing.internal
      common_tls_context:
        tls_params: {tls_maximum_protocol_version: TLSv1_3}
        validation_context:
          trusted_ca: {filename: /etc/serin/ca.pem}
          # Envoy checks a certificate's name only if it is told to.
          match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: billing.internal}}]
