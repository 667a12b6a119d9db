
          access_log: &access_log
          - name: file
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
              path: {{file}}
              log_format:
                json_format:
                  time: "%START_TIME%"
                  method: "%REQ(:METHOD)%"
                  host: "%DYNAMIC_METADATA(serin.log:host)%"
                  path: "%DYNAMIC_METADATA(serin.log:path)%"
                  status: "%TYPED_CEL(has(response.code) && response.code > 0 ? response.code : 499)%"
                  app: "%FILTER_STATE(wasm.serin.app:PLAIN)%"
                  version: "%FILTER_STATE(wasm.serin.version:PLAIN)%"
                  upstream: "%UPSTREAM_REMOTE_ADDRESS%"
                  client: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
                  duration_ms: "%DURATION%"
                  request_id: "%REQ(X-REQUEST-ID)%"
                  trace_id: "%DYNAMIC_METADATA(serin.log:trace_id)%"
