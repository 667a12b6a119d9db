# The least that serin needs, over HTTP or by gossip. Joining needs no right. See docs/security.md.
#
#   consul acl policy create -name serin -rules @serin.hcl
#   consul acl token create -policy-name serin

# The routing rules, under --prefix. With enable_key_list_policy, write "list" for "read".
key_prefix "canary/apps/" {
  policy = "read"
}

# The apps' instances. A longer prefix will do, or one `service` rule for each app.
service_prefix "" {
  policy = "read"
}

# Consul hides an instance whose node is hidden. Cover every node that may run an app.
node_prefix "" {
  policy = "read"
}
