# Registers an app's instances as external services, and writes its canary keys.
# The provider finds Consul by CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN.
#
#     terraform init && terraform apply -var-file=example.tfvars

terraform {
  required_providers {
    consul = {
      source  = "hashicorp/consul"
      version = "~> 2.23"
    }
  }
}

variable "app" {
  description = "The Consul service, which is also the app's name"
  type        = string
}

variable "instances" {
  description = "By the name of each one's node"
  type        = map(object({ version = string, address = string, port = number }))
}

variable "first_weights" {
  description = "By version. Each is written once; after that it belongs to `serin set` and rollouts"
  type        = map(number)
}

variable "groups" {
  description = "By version: the users who always get it"
  type        = map(list(string))
  default     = {}
}

locals {
  folder = "canary/apps/${var.app}"
}

resource "consul_node" "instance" {
  for_each = var.instances

  name    = each.key
  address = each.value.address
}

resource "consul_service" "instance" {
  for_each = var.instances

  name = var.app
  node = consul_node.instance[each.key].name
  port = each.value.port
  meta = { version = each.value.version }
}

# Single keys. consul_key_prefix would delete those that a rollout writes.
resource "consul_keys" "weight" {
  for_each = var.first_weights

  key {
    path   = "${local.folder}/versions/${each.key}/weight"
    value  = each.value
    delete = true
  }

  # Otherwise the next apply would undo a rollout, or a rollback.
  lifecycle {
    ignore_changes = [key]
  }
}

resource "consul_keys" "groups" {
  for_each = var.groups

  key {
    path   = "${local.folder}/versions/${each.key}/groups"
    value  = join("\n", each.value)
    delete = true
  }
}
