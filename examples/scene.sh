# shellcheck shell=bash
# What envoy.sh and nginx.sh share. All of it stops, and is deleted, when the script ends.
set -euo pipefail

ip=${EXAMPLE_IP:-127.0.0.1}
proxy=$ip:18080
v1_port=18081
v2_port=18082
work=$(mktemp -d)
started=()

# Your own settings must not lead the example to a real cluster.
unset "${!CONSUL_@}" "${!SERIN_@}"
export CONSUL_HTTP_ADDR=$ip:18500 SERIN_FEED=$ip:17460 SERIN_ADMIN=$ip:17461

# Asks again every 3 s, since Consul 1.7 can log the first signal and run on.
stop() {
    local tenths
    for ((tenths = 0; ; tenths++)); do
        kill "-$((tenths % 30 ? 0 : 15))" "$1" 2>/dev/null || return 0
        sleep 0.1
    done
}

finish() {
    local code=$? at
    for ((at = ${#started[@]} - 1; at >= 0; at--)); do stop "${started[at]}"; done
    if ((code != 0 && ${#started[@]} > 0)); then tail -n 10 "$work"/*.log >&2; fi
    rm -rf "$work"
}
trap finish EXIT

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || { echo "error: $program is not on PATH" >&2; exit 1; }
    done
}

# start NAME COMMAND...
start() {
    echo "Starting $1"
    "${@:2}" >"$work/$1.log" 2>&1 &
    started+=($!)
}

# wait_for WHAT COMMAND...
wait_for() {
    local deadline=$((SECONDS + 60))
    until "${@:2}" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || ! all_run; then
            echo "error: gave up waiting for $1" >&2
            exit 1
        fi
        sleep 0.1
    done
}

all_run() {
    local id
    for id in "${started[@]}"; do kill -0 "$id" 2>/dev/null || return 1; done
}

get() {
    curl --silent --show-error --fail --noproxy '*' "$@"
}

# A Consul that knows two versions of the app web, and a sidecar in its gossip pool.
start_consul_and_serin() {
    local ports='http = 18500, server = 18300, serf_lan = 18301, serf_wan = -1, dns = -1, grpc = -1'
    # Before 1.14, Consul has no such port and refuses the key.
    [[ $(consul version) =~ v1\.([0-9]|1[0-3])\. ]] || ports+=', grpc_tls = -1'
    start consul consul agent -dev -node "example-$$" -bind "$ip" -client "$ip" -hcl "
        disable_update_check = true
        connect { enabled = false }
        ports { $ports }"
    # By its name, so that no key goes to another Consul that has the port.
    wait_for Consul is_registered "example-$$"

    consul services register -name web -id v1 -address "$ip" -port "$v1_port"
    consul services register -name web -id v2 -address "$ip" -port "$v2_port"
    consul kv put canary/apps/web/groupingStrategy query:user
    consul kv put canary/apps/web/versions/v1/weight 100
    consul kv put canary/apps/web/versions/v2/weight 0

    start serin serin run --join "$ip:18301" --bind "$ip:18311" --data-dir "$work/serin"
    wait_for serin serin health
}

is_registered() {
    [[ $(consul catalog nodes) == *"$1 "* ]]
}

# The same 100 users ask after each change.
shift_canary() {
    local share
    wait_for "the proxy" get --header 'Host: web' "http://$proxy/"
    for share in 10 50 100; do
        printf '\n$ serin set web v1=%s v2=%s --wait\n' $((100 - share)) "$share"
        serin set web v1=$((100 - share)) v2="$share" --wait
        echo "100 users got:"
        get --header 'Host: web' "http://$proxy/?user=[1-100]" | sort | uniq -c
    done
}
