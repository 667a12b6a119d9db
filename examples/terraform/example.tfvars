app = "web"

instances = {
  web-1 = { version = "v1", address = "10.0.0.11", port = 8000 }
  web-2 = { version = "v2", address = "10.0.0.12", port = 8000 }
}

first_weights = { v1 = 100, v2 = 0 }

groups = { v2 = ["alice", "~^qa-"] }
