# With operator.hcl, this allows `serin release`, `serin rollback` and `serin rollout`, and a sidecar with --controller.

key_prefix "serin/rollouts/" {
  policy = "write"
}

# The lock of each app's controller is held by a session. Through the servers' RPC, a command's is on a server's node.
session_prefix "" {
  policy = "write"
}
