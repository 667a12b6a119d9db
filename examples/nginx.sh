#!/usr/bin/env bash
# Shifts a canary through nginx, on loopback. Needs serin, consul, nginx and curl on PATH, and the
# module that `cargo xtask nginx-module` builds, or another as the argument.
# shellcheck source=examples/scene.sh
source "$(dirname "$0")/scene.sh"
PATH=$PATH:/usr/sbin
need serin consul nginx curl

module=${1:-$(dirname "$0")/../target/nginx-module/ngx_http_serin_module.so}
[[ -f $module ]] || { echo "error: $module is missing; run: cargo xtask nginx-module" >&2; exit 1; }

cat >"$work/backends.conf" <<CONF
pid backends.pid;
events {}
http {
    access_log off;
    # The built-in paths need root.
    $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
    server { listen $ip:$v1_port; return 200 "v1\n"; }
    server { listen $ip:$v2_port; return 200 "v2\n"; }
}
CONF
foreground='daemon off; error_log stderr;'
start backends nginx -g "$foreground" -p "$work" -c backends.conf
wait_for "the backends" get "http://$ip:$v1_port/" "http://$ip:$v2_port/"

start_consul_and_serin

serin init nginx --listen "$proxy" --module "$module" --out "$work/nginx" >/dev/null
start nginx nginx -g "$foreground" -p "$work/nginx" -c nginx.conf

shift_canary
