# The sidecar's image. `docker build --tag serin .` compiles it from source.
# `cargo xtask image` compiles on the host and gives the result as `files`, so it pulls no image.
ARG RUST=rust:1-bookworm

FROM ${RUST} AS compiler
WORKDIR /src
COPY . .
RUN cargo xtask image --files

FROM scratch AS files
COPY --from=compiler /src/target/image/files /

FROM scratch
COPY --from=files /serin /usr/local/bin/serin
COPY --from=files /ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=files /LICENSE /LICENSE
# A new volume takes the owner of the folder that it covers. /proxy is for `serin init`.
COPY --from=files --chown=65532:65532 /empty /var/lib/serin
COPY --from=files --chown=65532:65532 /empty /proxy
ENV PATH=/usr/local/bin SERIN_DATA_DIR=/var/lib/serin
VOLUME /var/lib/serin
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["serin", "health"]
ENTRYPOINT ["serin"]
CMD ["run"]
