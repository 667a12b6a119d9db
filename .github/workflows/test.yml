name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
  # Advisories appear without a change here.
  - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Consul ${{ matrix.consul }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The first is the one that `cargo xtask test` installs by itself.
        consul: [1.7.3, 1.20.6, 1.21.2, 1.22.6]
    steps:
    - uses: actions/checkout@v5
    - uses: mamba-org/setup-micromamba@v2
      with:
        micromamba-binary-path: /home/runner/.local/bin/micromamba
    - name: Install what needs root
      run: |
        sudo apt-get update
        sudo apt-get install --yes --no-install-recommends nginx nginx-dev libclang-dev podman runc
        # For the DNS server that the image asks.
        sudo sysctl net.ipv4.ip_unprivileged_port_start=53
    - name: Fetch Consul
      if: matrix.consul != '1.7.3'
      env:
        VERSION: ${{ matrix.consul }}
      working-directory: ${{ runner.temp }}
      run: |
        zip=consul_${VERSION}_linux_amd64.zip
        sums=consul_${VERSION}_SHA256SUMS
        curl --fail --silent --show-error --remote-name-all \
          "https://releases.hashicorp.com/consul/$VERSION/"{"$zip","$sums"}
        sha256sum --check --ignore-missing "$sums"
        unzip "$zip" consul
        echo "SERIN_TEST_CONSUL=$PWD/consul" >>"$GITHUB_ENV"
    - uses: Swatinem/rust-cache@v2
    - run: .ci/run

  advisories:
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v5
    - uses: EmbarkStudios/cargo-deny-action@v2
      with:
        command: check advisories
