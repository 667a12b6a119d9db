# With operator.hcl, this lets `serin rollout`, or a sidecar with --controller, run rollouts.

key_prefix "serin/rollouts/" {
  policy = "write"
}

# The lock of each app's controller is held by a session.
session_prefix "" {
  policy = "write"
}
