# Consul, two versions of the app web, and Envoy with serin beside it. In this folder:
#
#     docker compose up --build --detach
#     curl -H 'Host: web' 127.0.0.1:8080
#     docker compose exec serin serin set web v1=50 v2=50 --wait
name: serin-example

x-serin: &serin
  build: ../..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  consul:
    image: &consul hashicorp/consul:1.21
    command: [agent, -dev, -client=0.0.0.0, '-bind={{ GetInterfaceIP "eth0" }}']
    healthcheck:
      test: [CMD, consul, catalog, nodes]
      interval: 1s
      retries: 60

  web-v1:
    image: hashicorp/http-echo:1.0
    command: [-listen=:8000, -text=v1]

  web-v2:
    image: hashicorp/http-echo:1.0
    command: [-listen=:8000, -text=v2]

  register:
    image: *consul
    depends_on:
      consul: {condition: service_healthy}
      web-v1: {condition: service_started}
      web-v2: {condition: service_started}
    environment:
      CONSUL_HTTP_ADDR: consul:8500
    entrypoint: [sh, -ec]
    command:
    - |
      consul services register -name web -id v1 -address web-v1 -port 8000
      consul services register -name web -id v2 -address web-v2 -port 8000
      consul kv put canary/apps/web/versions/v1/weight 90
      consul kv put canary/apps/web/versions/v2/weight 10

  # --force, so that a newer image may replace what an older one wrote.
  serin-init:
    <<: *serin
    command: [init, envoy, --listen=0.0.0.0:8080, --out=/proxy, --force]
    volumes: ["proxy:/proxy"]

  serin:
    <<: *serin
    command: [run, --join=consul, --node=serin]
    depends_on:
      register: {condition: service_completed_successfully}
    environment:
      # For `serin set`, which asks Consul's HTTP API.
      CONSUL_HTTP_ADDR: consul:8500
    volumes: ["data:/var/lib/serin"]
    # Envoy's port: it shares this network, so that the feed stays on loopback.
    ports: ["127.0.0.1:8080:8080"]

  envoy:
    image: envoyproxy/envoy:v1.40.2
    command: [-c, /proxy/envoy.yaml]
    network_mode: service:serin
    depends_on:
      serin-init: {condition: service_completed_successfully}
      serin: {condition: service_healthy}
    volumes: ["proxy:/proxy:ro"]

volumes:
  data:
  proxy:
