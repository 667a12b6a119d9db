# Envoy and serin on every node. Nomad's nodes already run a Consul agent, so serin asks that.
#
#     nomad job run -var image=WHERE_YOU_PUSHED_IT edge.nomad.hcl

variable "image" {
  type    = string
  default = "serin:dev"
}

job "edge" {
  type = "system"

  group "edge" {
    network {
      port "http" {
        static = 8080
      }
      # Reserved, since the tasks share the host's loopback.
      port "feed" {
        static = 7460
      }
      port "admin" {
        static = 7461
      }
    }

    service {
      name = "edge"
      port = "http"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    # Every task sees the same /alloc.
    task "serin-init" {
      driver = "docker"

      lifecycle {
        hook = "prestart"
      }

      config {
        image           = var.image
        args            = ["init", "envoy", "--listen=0.0.0.0:8080", "--out=/alloc/data/proxy", "--force"]
        readonly_rootfs = true
        cap_drop        = ["all"]
      }
    }

    task "serin" {
      driver = "docker"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        image           = var.image
        args            = ["run", "--consul-addr=127.0.0.1:8500", "--data-dir=/alloc/data/serin"]
        network_mode    = "host"
        readonly_rootfs = true
        cap_drop        = ["all"]
      }

      resources {
        cpu    = 50
        memory = 128
      }
    }

    task "envoy" {
      driver = "docker"

      config {
        image        = "envoyproxy/envoy:v1.40.2"
        args         = ["--disable-hot-restart", "--concurrency", "2", "-c", "/alloc/data/proxy/envoy.yaml"]
        network_mode = "host"
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
