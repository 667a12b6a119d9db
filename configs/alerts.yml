# Prometheus alert rules for serin. Scrape each sidecar's --admin address, at /metrics.
groups:
- name: serin
  rules:
  - alert: SerinNotReady
    expr: serin_ready == 0
    for: 2m
    labels: {severity: page}
    annotations:
      summary: "{{ $labels.instance }} has no routes. `serin status` says why."

  - alert: SerinStale
    expr: serin_stale_seconds > 60
    labels: {severity: page}
    annotations:
      summary: "{{ $labels.instance }} cannot read Consul and keeps its last routes. `serin status` says why."

  - alert: SerinAppUnserved
    expr: serin_unserved_info{reason!="disabled"}
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "Requests for {{ $labels.app }} get 503: {{ $labels.cause }}."

  - alert: SerinRefusingRequests
    expr: sum by (app, reason) (rate(serin_refused_total{reason!~"unknown_app|disabled"}[2m])) > 0
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "Proxies refuse requests for {{ or $labels.app \"any app\" }}: {{ $labels.reason }}."

  # Somebody may have meant these, and any client can ask for an unknown app.
  - alert: SerinRefusingUnroutedRequests
    expr: sum by (app, reason) (rate(serin_refused_total{reason=~"unknown_app|disabled"}[5m])) > 1
    for: 5m
    labels: {severity: ticket}
    annotations:
      summary: "Proxies refuse over one request a second for {{ or $labels.app \"no app\" }}: {{ $labels.reason }}."

  - alert: SerinSaveFailing
    expr: serin_save_failing == 1
    for: 5m
    labels: {severity: ticket}
    annotations:
      summary: "{{ $labels.instance }} cannot save its routes. `serin status` says why."

  # Sooner than --hold-timeout, after which the app may get no traffic.
  - alert: SerinHold
    expr: serin_hold_info
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "{{ $labels.app }} is held: {{ $labels.cause }}."

  - alert: SerinFallback
    expr: serin_fallback_info
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "No version of {{ $labels.app }} that has weight is up, so {{ $labels.versions }} serves."

  - alert: SerinOverrideEnding
    expr: serin_override_remaining_seconds < 300
    labels: {severity: ticket}
    annotations:
      summary: "The override of {{ $labels.app }} ends within 5 minutes, and Consul's keys then apply again."

  - alert: SerinRejectedKey
    expr: serin_rejection_info
    for: 5m
    labels: {severity: ticket}
    annotations:
      summary: "Changes to {{ $labels.app }} are ignored: {{ $labels.key }}: {{ $labels.cause }}."

  - alert: SerinProxyBehind
    expr: serin_proxy_workers{state="behind"} > 0
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "A proxy of {{ $labels.instance }} does not apply new routes."

  - alert: SerinProxyLost
    expr: serin_lost_proxies > 0
    for: 1m
    labels: {severity: page}
    annotations:
      summary: "A proxy no longer follows {{ $labels.instance }}. `serin status` names it."

  - alert: SerinInstanceEjected
    expr: max by (app, version, address) (max_over_time(serin_ejecting_workers[2m])) > 0
    for: 5m
    labels: {severity: ticket}
    annotations:
      summary: "Proxies keep ejecting {{ $labels.address }} of {{ $labels.app }} {{ $labels.version }}, though its checks pass."

  - alert: SerinCannotRegister
    expr: serin_node_problems > 0
    for: 5m
    labels: {severity: ticket}
    annotations:
      summary: "{{ $labels.instance }} cannot keep its services in the catalog. `serin status` says why."

  - alert: SerinGossipCutOff
    expr: serin_gossip_cut_off == 1
    for: 2m
    labels: {severity: ticket}
    annotations:
      summary: "No member of the gossip pool answers {{ $labels.instance }}."

  - alert: SerinRolloutUncontrolled
    expr: max(serin_rollouts_uncontrolled) > 0
    for: 2m
    labels: {severity: page}
    annotations:
      summary: "A canary has traffic and nothing judges it. `serin rollout status` says which."

  - alert: SerinVersionErrors
    expr: |
      sum by (app, version) (rate(serin_request_errors_total[5m]))
        / sum by (app, version) (rate(serin_requests_total[5m])) > 0.05
    for: 5m
    labels: {severity: page}
    annotations:
      summary: "Over 5 % of the requests to {{ $labels.app }} {{ $labels.version }} fail."
