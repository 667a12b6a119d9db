# A Consul client agent's configuration, which serves both programs:
#
#     consul agent -config-file consul-client.hcl
#     serin run --consul-config consul-client.hcl

datacenter = "dc1"

# serin keeps its files in the folder `serin` inside this one.
data_dir = "/opt/consul"

# An address, or a go-sockaddr template.
bind_addr = "{{ GetPrivateIP }}"

# Addresses, DNS names, or "provider=aws tag_key=consul tag_value=server".
retry_join = ["consul.example.internal"]

ports {
  serf_lan = 8301
}

# The defaults of a client: both SIGTERM and SIGINT leave the cluster.
leave_on_terminate      = true
skip_leave_on_interrupt = false

# Secrets belong in a second file that only the service's user can read:
#
# encrypt = "<the output of consul keygen>"
#
# acl {
#   tokens {
#     default = "<a token that reads the routing keys, services and nodes>"
#   }
# }

# TLS to the servers, with a client certificate that they issue:
#
# ca_file                = "/etc/consul.d/consul-agent-ca.pem"
# verify_server_hostname = true
#
# auto_encrypt {
#   tls = true
# }
