# With serin.hcl, this lets a sidecar report to the fleet, which `serin set --wait` and `--fleet` need.
# It gives no right to write routing keys.

key_prefix "serin/fleet/" {
  policy = "write"
}

# To show rollouts in the status and the metrics.
key_prefix "serin/rollouts/" {
  policy = "read"
}

# A session removes the report when the sidecar is gone. It is on the agent's node, or by gossip on serin's own.
session_prefix "" {
  policy = "write"
}

# To show each app's history on the status page.
key_prefix "serin/history/" {
  policy = "read"
}
