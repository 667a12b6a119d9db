//! The flags that say who makes a change, and why.

use serin_consul::AgentConfig;

use crate::control::history::Author;

const MAX_BYTES: usize = 500;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Why this is done, for the history
    #[arg(long, value_name = "TEXT", value_parser = parse_text, hide_env = true)]
    reason: Option<String>,

    /// Who does it [default: the user and the host]
    #[arg(long, value_name = "NAME", value_parser = parse_text)]
    by: Option<String>,
}

impl From<Args> for Author {
    fn from(Args { reason, by }: Args) -> Self {
        let here = || {
            let user = std::env::var("USER")
                .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
            format!("{user:.100}@{}", AgentConfig::host_name())
        };
        Self {
            by: by.filter(|by| !by.is_empty()).unwrap_or_else(here),
            reason: reason.unwrap_or_default(),
        }
    }
}

fn parse_text(text: &str) -> Result<String, String> {
    let text = Some(text.trim().to_owned()).filter(|text| text.len() <= MAX_BYTES);
    text.ok_or_else(|| format!("expected at most {MAX_BYTES} bytes"))
}
