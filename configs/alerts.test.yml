# Run with `promtool test rules`. In each test all is well for 10 minutes, and then the fault begins.
rule_files: [alerts.yml]
tests:
- interval: 1m
  input_series:
  - {series: 'serin_ready{instance="a"}', values: 1x9 0x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinNotReady, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinNotReady
    exp_alerts:
    - exp_labels: {instance: a, severity: page}
      exp_annotations: {summary: "a has no routes. `serin status` says why."}

- interval: 1m
  input_series:
  - {series: 'serin_stale_seconds{instance="a"}', values: 30x9 90x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinStale, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinStale
    exp_alerts:
    - exp_labels: {instance: a, severity: page}
      exp_annotations: {summary: "a cannot read Consul and keeps its last routes. `serin status` says why."}

- interval: 1m
  input_series:
  - {series: 'serin_unserved_info{app="web",reason="no_weight",cause="why"}', values: _x10 1x15}
  - {series: 'serin_unserved_info{app="old",reason="disabled",cause="meant"}', values: 1x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinAppUnserved, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinAppUnserved
    exp_alerts:
    - exp_labels: {app: web, reason: no_weight, cause: why, severity: page}
      exp_annotations: {summary: "Requests for web get 503: why."}

- interval: 1m
  input_series:
  - {series: 'serin_refused_total{reason="no_map"}', values: 0x9 0+1x15}
  - {series: 'serin_refused_total{reason="unknown_app"}', values: 0+9x9 90+9x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinRefusingRequests, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinRefusingRequests
    exp_alerts:
    - exp_labels: {reason: no_map, severity: page}
      exp_annotations: {summary: "Proxies refuse requests for any app: no_map."}

- interval: 1m
  input_series:
  - {series: 'serin_refused_total{app="old",reason="disabled"}', values: 0+1x9 10+600x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinRefusingUnroutedRequests, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinRefusingUnroutedRequests
    exp_alerts:
    - exp_labels: {app: old, reason: disabled, severity: ticket}
      exp_annotations: {summary: "Proxies refuse over one request a second for old: disabled."}

- interval: 1m
  input_series:
  - {series: 'serin_save_failing{instance="a"}', values: 0x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinSaveFailing, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinSaveFailing
    exp_alerts:
    - exp_labels: {instance: a, severity: ticket}
      exp_annotations: {summary: "a cannot save its routes. `serin status` says why."}

- interval: 1m
  input_series:
  - {series: 'serin_hold_info{app="web",cause="why"}', values: _x10 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinHold, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinHold
    exp_alerts:
    - exp_labels: {app: web, cause: why, severity: page}
      exp_annotations: {summary: "web is held: why."}

- interval: 1m
  input_series:
  - {series: 'serin_fallback_info{app="web",versions="v1"}', values: _x10 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinFallback, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinFallback
    exp_alerts:
    - exp_labels: {app: web, versions: v1, severity: page}
      exp_annotations: {summary: "No version of web that has weight is up, so v1 serves."}

- interval: 1m
  input_series:
  - {series: 'serin_override_remaining_seconds{app="web"}', values: 900x9 200x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinOverrideEnding, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinOverrideEnding
    exp_alerts:
    - exp_labels: {app: web, severity: ticket}
      exp_annotations: {summary: "The override of web ends within 5 minutes, and Consul's keys then apply again."}

- interval: 1m
  input_series:
  - {series: 'serin_rejection_info{app="web",key="hosts",cause="why"}', values: _x10 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinRejectedKey, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinRejectedKey
    exp_alerts:
    - exp_labels: {app: web, key: hosts, cause: why, severity: ticket}
      exp_annotations: {summary: "Changes to web are ignored: hosts: why."}

- interval: 1m
  input_series:
  - {series: 'serin_proxy_workers{instance="a",state="behind"}', values: 0x9 1x15}
  - {series: 'serin_proxy_workers{instance="a",state="current"}', values: 2x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinProxyBehind, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinProxyBehind
    exp_alerts:
    - exp_labels: {instance: a, state: behind, severity: page}
      exp_annotations: {summary: "A proxy of a does not apply new routes."}

- interval: 1m
  input_series:
  - {series: 'serin_lost_proxies{instance="a"}', values: 0x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinProxyLost, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinProxyLost
    exp_alerts:
    - exp_labels: {instance: a, severity: page}
      exp_annotations: {summary: "A proxy no longer follows a. `serin status` names it."}

- interval: 1m
  input_series:
  - {series: 'serin_ejecting_workers{app="web",version="v1",address="10.0.0.1:80"}', values: _x10 2x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinInstanceEjected, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinInstanceEjected
    exp_alerts:
    - exp_labels: {app: web, version: v1, address: "10.0.0.1:80", severity: ticket}
      exp_annotations: {summary: "Proxies keep ejecting 10.0.0.1:80 of web v1, though its checks pass."}

- interval: 1m
  input_series:
  - {series: 'serin_node_problems{instance="a"}', values: 0x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinCannotRegister, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinCannotRegister
    exp_alerts:
    - exp_labels: {instance: a, severity: ticket}
      exp_annotations: {summary: "a cannot keep its services in the catalog. `serin status` says why."}

- interval: 1m
  input_series:
  - {series: 'serin_gossip_cut_off{instance="a"}', values: 0x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinGossipCutOff, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinGossipCutOff
    exp_alerts:
    - exp_labels: {instance: a, severity: ticket}
      exp_annotations: {summary: "No member of the gossip pool answers a."}

- interval: 1m
  input_series:
  - {series: 'serin_rollouts_uncontrolled{instance="a"}', values: 0x9 1x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinRolloutUncontrolled, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinRolloutUncontrolled
    exp_alerts:
    - exp_labels: {severity: page}
      exp_annotations: {summary: "A canary has traffic and nothing judges it. `serin rollout status` says which."}

- interval: 1m
  input_series:
  - {series: 'serin_requests_total{app="web",version="v2"}', values: 0+100x9 1000+100x15}
  - {series: 'serin_request_errors_total{app="web",version="v2"}', values: 0+1x9 10+50x15}
  alert_rule_test:
  - {eval_time: 9m, alertname: SerinVersionErrors, exp_alerts: []}
  - eval_time: 22m
    alertname: SerinVersionErrors
    exp_alerts:
    - exp_labels: {app: web, version: v2, severity: page}
      exp_annotations: {summary: "Over 5 % of the requests to web v2 fail."}
