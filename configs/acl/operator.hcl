# For a person or a CI job that runs `serin set`.

key_prefix "canary/apps/" {
  policy = "write"
}

# To see which versions are up.
service_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}

# For --wait.
key_prefix "serin/fleet/" {
  policy = "read"
}

# For `serin history`. Without it, changes still work, but are not recorded.
key_prefix "serin/history/" {
  policy = "write"
}
