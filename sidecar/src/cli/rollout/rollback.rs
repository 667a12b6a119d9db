//! The `serin rollback` command.

use anyhow::Context;

use super::{follow, target};
use crate::cli::terminal::{PLAIN, paint};
use crate::cli::{parse_name, print, wait};

pub(in crate::cli) const EXAMPLES: &str = "\
Examples:
  serin rollback web --wait --reason 'checkout fails'   Undo the last release, and disable its version
  serin rollback web --to v1                            Give all traffic to this version";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Give this version all traffic, in place of the split from before the last release
    #[arg(long, value_name = "VERSION", value_parser = parse_name, hide_env = true)]
    to: Option<String>,

    /// Return only when every proxy of every sidecar has applied the change
    #[arg(long)]
    wait: bool,

    #[command(flatten)]
    target: target::Args,
}

pub(in crate::cli) async fn run(Args { to, wait, target }: Args) -> anyhow::Result<()> {
    target
        .with(async |target| {
            let target::Target { app, rollouts, allow_warning, timeout, .. } = target;
            let refused = || format!("cannot roll {app:?} back");
            let mut text = String::new();
            match &to {
                Some(version) => {
                    _ = rollouts
                        .go_back_to(app, version, *allow_warning)
                        .await
                        .with_context(refused)?
                }
                None => match rollouts.undo(app, *allow_warning).await.with_context(refused)? {
                    (rollout, true) => text = follow::line(&rollout, rollout.events.last()),
                    (rollout, false) => {
                        let line = format!(
                            "The release of {:?} is rolled back already; --to goes back further.",
                            rollout.version
                        );
                        text = paint(PLAIN, &line) + "\n";
                    }
                },
            }
            let routes = rollouts.kv.read_app(app, *allow_warning).await?.now().summary();
            print(&format!("{text}{}\n", paint(PLAIN, &format!("{app}: {routes}"))))?;
            if wait {
                // Without --to, the version is disabled, and that applies despite a bad key or a hold.
                let live = wait::until_live(&rollouts.kv, app, to.is_none(), None, *timeout);
                live.await.context("the change is in Consul")?;
            }
            Ok(())
        })
        .await
}
