
          # The access log shows the host and path as the client sent them. The query may hold secrets.
          - name: serin_log
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
              request_rules:
              - header: ":authority"
                on_header_present: {metadata_namespace: serin.log, key: host}
              - header: ":path"
                on_header_present:
                  metadata_namespace: serin.log
                  key: path
                  regex_value_rewrite: {pattern: {regex: '\?.*'}, substitution: ""}
              - header: traceparent
                on_header_present:
                  metadata_namespace: serin.log
                  key: trace_id
                  regex_value_rewrite: {pattern: {regex: '^(?:[^-]*-([[:xdigit:]]{32})(?:-.*)?|.*)$'}, substitution: '\1'}
