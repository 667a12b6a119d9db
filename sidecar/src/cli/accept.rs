//! `serin accept`.

use hyper::Method;
use serde::Deserialize;

use super::client;
use crate::text::printable;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app whose hold to end [default: every app]
    app: Option<String>,

    #[command(flatten)]
    admin: client::Args,
}

#[derive(Deserialize)]
struct Answer {
    accepted: Vec<String>,
}

pub(super) async fn run(Args { app, admin }: Args) -> anyhow::Result<()> {
    let app = app.as_deref().map(str::trim);
    // An unset shell variable must not end every hold.
    anyhow::ensure!(
        app != Some(""),
        super::Misuse("the app's name is empty; leave it out to end every hold".into())
    );
    let query = app.map(|app| format!("?app={}", client::escape(app))).unwrap_or_default();
    let Answer { accepted } =
        admin.client()?.ask(Method::POST, &format!("/v1/accept{query}")).await?;
    let line =
        |app: &String| format!("Accepted {}: its routes follow Consul again.\n", printable(app));
    super::print(&match app {
        _ if !accepted.is_empty() => accepted.iter().map(line).collect(),
        Some(app) => format!("{} is not held.\n", printable(app)),
        None => "Nothing is held.\n".to_owned(),
    })
}
