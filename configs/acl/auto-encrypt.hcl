# With auto_encrypt, add this to serin.hcl, or give it to the agent token.
# The servers sign a certificate only for a token that may write the node that asks.

# Put serin's node name here, or use a node_prefix that only serin's members have.
node "serin" {
  policy = "write"
}
