# A tag such as v0.1.0 pushes the image, and drafts a release with every file.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binaries:
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-22.04}
        - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v5
    - name: Build
      run: |
        cargo build --locked --release
        test "$(target/release/serin --version)" = "serin ${GITHUB_REF_NAME#v}"
        cargo xtask image
        mkdir dist
        tar -czf "dist/serin-linux-$ARCH.tar.gz" LICENSE -C target/release serin
        tar -czf "dist/serin-static-linux-$ARCH.tar.gz" -C target/image/files LICENSE serin
    - name: Push this architecture's image
      env:
        TOKEN: ${{ github.token }}
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME-$ARCH
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker tag serin:dev "$image"
        docker push "$image"
    - uses: actions/upload-artifact@v4
      with:
        name: serin-${{ matrix.arch }}
        path: dist

  nginx-module:
    strategy:
      matrix:
        # Debian 12, Ubuntu 24.04, Debian 13, an earlier stable line, and the latest two of nginx.org.
        nginx: [1.22.1, 1.24.0, 1.26.3, 1.28.0, stable, mainline]
        arch: [amd64, arm64]
    # The oldest glibc at hand, so that the module loads on all of those.
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-22.04-arm' || 'ubuntu-22.04' }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v5
    - name: Find the version
      env:
        WANTED: ${{ matrix.nginx }}
      run: |
        # A stable release has an even second number, and a mainline release an odd one.
        case $WANTED in
          stable) pattern='[0-9]+\.[0-9]*[02468]\.[0-9]+' ;;
          mainline) pattern='[0-9]+\.[0-9]*[13579]\.[0-9]+' ;;
          *) pattern=$WANTED ;;
        esac
        version=$(git ls-remote --tags --refs https://github.com/nginx/nginx 'release-*' |
          sed 's/.*release-//' | grep -Ex "$pattern" | sort -V | tail -n 1)
        echo "NGINX=${version:?}" >>"$GITHUB_ENV"
    - name: Build
      run: |
        sudo apt-get update
        sudo apt-get install --yes --no-install-recommends libclang-dev libpcre2-dev libssl-dev zlib1g-dev
        curl --fail --silent --show-error "https://nginx.org/download/nginx-$NGINX.tar.gz" | tar -xzC "$RUNNER_TEMP"
        cargo xtask nginx-module --source "$RUNNER_TEMP/nginx-$NGINX"
        mkdir dist
        tar -czf "dist/serin-nginx-$NGINX-linux-$ARCH.tar.gz" LICENSE -C target/nginx-module ngx_http_serin_module.so
    - uses: actions/upload-artifact@v4
      with:
        name: nginx-${{ matrix.nginx }}-${{ matrix.arch }}
        path: dist

  publish:
    needs: [binaries, nginx-module]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v5
    - uses: actions/download-artifact@v5
      with:
        path: dist
        merge-multiple: true
    - name: Join the images
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
    - name: Draft the release
      working-directory: dist
      run: |
        cp ../sidecar/filter/filter.wasm .
        sha256sum -- *.tar.gz filter.wasm >SHA256SUMS
        gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
