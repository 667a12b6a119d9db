//! nginx's configuration.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ipnet::IpNet;

use super::nginx_forwarding::Forwarding;
use super::{Feed, absolute, fill};
use crate::cli::UsageError;
use crate::net::Address;

const DEFAULT_MODULE: &str = "/usr/lib/nginx/modules/ngx_http_serin_module.so";

const NO_ACCESS_LOG: &str = "# To log each request, write this file again with --access-log.
    access_log off;";

/// The file for a token from an environment variable, since nginx will not have the variable.
pub(super) const TOKEN_FILE: &str = "feed.token";

#[derive(clap::Args)]
#[group(id = "nginx")]
pub(in crate::cli) struct Args {
    /// Where nginx takes gRPC, which needs a port of its own: IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = Address::parse_tcp)]
    grpc_listen: Option<SocketAddr>,

    /// The module that `cargo xtask nginx-module` builds
    #[arg(long, value_name = "SO", default_value = DEFAULT_MODULE)]
    module: PathBuf,
}

impl Args {
    pub(super) fn configuration(
        &self,
        http: SocketAddr,
        feed: &Feed,
        trusted: &[IpNet],
        upstream_ca: Option<&Path>,
        access_log: Option<&Path>,
    ) -> anyhow::Result<String> {
        let listeners = || [http].into_iter().chain(self.grpc_listen);
        ensure!(
            listeners().all(|address| address.port() != 0),
            UsageError("nginx cannot listen on port 0".into())
        );
        ensure!(
            self.grpc_listen != Some(http),
            UsageError("--grpc-listen needs another address than --listen".into())
        );
        ensure!(
            feed.tls.is_none(),
            UsageError(
                "nginx's module does not speak TLS to the feed. Leave out --feed-ca, and let nginx \
                 relay the feed with proxy_ssl, as docs/security.md shows"
                    .into()
            )
        );
        let token = feed.token.as_ref().map(|source| {
            let file = source.file.as_deref().map_or(Ok(TOKEN_FILE.into()), absolute)?;
            anyhow::Ok(format!("\n    serin_feed_token_file {};", quote("", &file)?))
        });
        let feed = match &feed.address {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(path) => quote("unix:", path)?,
        };
        let forwarding = Forwarding::new(trusted, listeners().any(is_dual_stack));
        let tls = upstream_ca.map(|ca| quote("", ca)).transpose()?.map(|ca| {
            let lines = |module: &str| {
                fill(
                    include_str!("nginx-tls.conf"),
                    &[("module", module.into()), ("ca", ca.clone())],
                )
            };
            ["proxy", "grpc"].map(lines).concat()
        });
        // Without authorities there is no location for TLS, and `status` says so for such an app.
        let server = |template: &str, address| {
            let lines = template.lines().filter(|line| tls.is_some() || !line.contains("tls"));
            let template = Vec::from_iter(lines).join("\n");
            let headers = [
                ("listen", listen(address)),
                ("proxy_headers", forwarding.headers("proxy_set_header")),
                ("grpc_headers", forwarding.headers("grpc_set_header")),
            ];
            fill(&template, &headers) + "\n"
        };
        let grpc = self.grpc_listen.map(|address| server(include_str!("nginx-grpc.conf"), address));
        let log = match access_log {
            None => NO_ACCESS_LOG.to_owned(),
            Some(file) => {
                ensure!(
                    !file.as_os_str().as_encoded_bytes().contains(&b'$'),
                    UsageError("nginx would read the $ in --access-log as a variable".into())
                );
                fill(include_str!("nginx-log.conf").trim(), &[("file", quote("", file)?)])
            }
        };
        let values = [
            ("access_log", log),
            ("module", quote("", &absolute(&self.module)?)?),
            ("feed", feed),
            ("token", token.transpose()?.unwrap_or_default()),
            ("tls", tls.clone().unwrap_or_default()),
            ("server", server(include_str!("nginx-http.conf"), http)),
            ("forwarding", forwarding.definitions()),
            ("grpc", grpc.unwrap_or_default()),
        ];
        Ok(fill(include_str!("nginx.conf"), &values))
    }

    /// Returns text that says how to start nginx, and what could keep it from working.
    pub(super) fn instructions(&self, folder: &Path, feed: &Address) -> anyhow::Result<String> {
        let mut text = format!("Start nginx with:\n\n    nginx -p {folder:?} -c nginx.conf\n");
        // A missing module is not an error, since the configuration may be for another machine.
        let module = absolute(&self.module)?;
        if !module.is_file() {
            text += &format!(
                "\nThere is no module at {module:?} yet. Build it with `cargo xtask nginx-module`, \
                 then copy it there or name it with --module.\n"
            );
        }
        if let Address::Unix(path) = feed {
            text += &format!(
                "\nnginx's workers must be allowed to open {path:?}. Under root they run as \
                 nobody, unless you add a `user` directive.\n"
            );
        }
        Ok(text)
    }
}

fn listen(address: SocketAddr) -> String {
    format!("{address}{}", if is_dual_stack(address) { " ipv6only=off" } else { "" })
}

fn is_dual_stack(address: SocketAddr) -> bool {
    address.is_ipv6() && address.ip().is_unspecified()
}

/// Quotes a path as one argument of a directive that expands no variables.
fn quote(prefix: &str, path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().with_context(|| format!("{path:?} is not UTF-8"))?;
    Ok(format!("\"{prefix}{}\"", text.replace('\\', r"\\").replace('"', "\\\"")))
}
