# Add one such route for each app. Without the metadata, the app is found by host and path.
- match: {prefix: /shop}
  metadata: {filter_metadata: {serin: {app: shop}}}
  typed_per_filter_config: &serin_on
    serin: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}
  route:
    cluster: serin_http
    # A request that was never sent goes to the version's next instance.
    retry_policy: &serin_retries
      retry_on: connect-failure,reset-before-request
      num_retries: 2
      retry_back_off: {base_interval: 0.001s}

# An app whose instances speak TLS.
- match: {prefix: /billing}
  metadata: {filter_metadata: {serin: {app: billing}}}
  typed_per_filter_config: *serin_on
  route: {cluster: serin_billing, retry_policy: *serin_retries}

# A gRPC service. Its streams may last, so the route has no time-out.
- match: {prefix: /orders.Orders/, grpc: {}}
  metadata: {filter_metadata: {serin: {app: orders}}}
  typed_per_filter_config: *serin_on
  route:
    cluster: serin_grpc
    timeout: 0s
    retry_policy:
      retry_on: connect-failure,refused-stream,reset-before-request
      num_retries: 2
      retry_back_off: {base_interval: 0.001s}
