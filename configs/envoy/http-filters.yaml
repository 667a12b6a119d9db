# Add this to http_filters, before the router. It is off except on the routes that turn it on.
- name: serin
  disabled: true
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
    config:
      name: serin
      failure_policy: FAIL_RELOAD
      configuration:
        "@type": type.googleapis.com/google.protobuf.StringValue
        value: steer=envoy feed=serin_feed route_apps=true
      vm_config:
        vm_id: serin
        runtime: envoy.wasm.runtime.v8
        # Written by `serin filter --out /etc/serin/filter.wasm`.
        code: {local: {filename: /etc/serin/filter.wasm}}
