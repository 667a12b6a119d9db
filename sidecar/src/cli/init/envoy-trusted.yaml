    # Connections from --trusted-proxies get the same routes, and keep their forwarding headers.
    - filter_chain_match:
        direct_source_prefix_ranges: &trusted {{ranges}}
      filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: serin{{access_log}}
          # The client is the last address in X-Forwarded-For that is not trusted.
          original_ip_detection_extensions:
          - name: client
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.original_ip_detection.xff.v3.XffConfig
              xff_trusted_cidrs: {cidrs: *trusted}
              skip_xff_append: true
          early_header_mutation_extensions:
          - name: forwarding
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
              mutations:
              - *own_headers
              - *envoy_headers
              - append: {header: {key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"}}
              - append: {header: {key: x-forwarded-host, value: "%REQ(:AUTHORITY)%"}, append_action: ADD_IF_ABSENT}
          forward_client_cert_details: ALWAYS_FORWARD_ONLY
          generate_request_id: false
          request_headers_timeout: 60s
          stream_idle_timeout: 3600s
          common_http_protocol_options: {max_headers_count: 1000}
          http_protocol_options: *http1
          http2_protocol_options: *http2
          upgrade_configs: [{upgrade_type: websocket}]
          route_config: *routes
          http_filters: *filters
