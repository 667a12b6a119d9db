//! The `serin health` command.

use hyper::Method;

use super::{client, print};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin health         Exit 0 once the sidecar has its first routes
  serin health --live  Exit 0 if it runs at all";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Ask only whether it runs, as a liveness probe should
    #[arg(long, hide_env = true)]
    live: bool,

    #[command(flatten)]
    admin: client::Args,
}

pub(super) async fn run(Args { live, admin }: Args) -> anyhow::Result<()> {
    let (path, verdict) = if live { ("/healthz", "live\n") } else { ("/readyz", "ready\n") };
    admin.client()?.send(Method::GET, path, Vec::new()).await?;
    print(verdict)
}
