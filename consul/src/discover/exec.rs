//! A join target that is a program, which prints addresses. Consul's `exec=` does the same.

use std::net::SocketAddr;
use std::process::Stdio;
use std::str::FromStr;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::host::Host;
use super::{DiscoverError, JoinTargetError};

const MAX_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Exec {
    pub(super) program: String,
    /// These may hold a secret, so no message shows them, or what the program prints.
    arguments: Vec<String>,
}

impl Exec {
    pub(super) async fn find(&self, default_port: u16) -> Result<Vec<SocketAddr>, DiscoverError> {
        let failed =
            |problem: String| DiscoverError::File { path: (&self.program).into(), problem };
        let output = self.output().await.map_err(|error| failed(error.to_string()))?;
        let mut found = Vec::new();
        for (position, word) in (1..).zip(serin_util::text::trim(&output).split_whitespace()) {
            let host = Host::from_str(word)
                .map_err(|_| failed(format!("word {position} of its output is not an address")))?;
            found.extend(host.find(default_port).await?);
        }
        Ok(found)
    }

    async fn output(&self) -> std::io::Result<String> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let (mut child, mut output) = (command.kill_on_drop(true).spawn()?, String::new());
        if let Some(pipe) = child.stdout.take() {
            pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_string(&mut output).await?;
        }
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(std::io::Error::other(format!("it printed over {MAX_OUTPUT_BYTES} bytes")));
        }
        match child.wait().await? {
            status if status.success() => Ok(output),
            status => Err(std::io::Error::other(format!("it ended with {status}"))),
        }
    }
}

impl FromStr for Exec {
    type Err = JoinTargetError;

    /// The words are separated by spaces. No shell reads them.
    fn from_str(command: &str) -> Result<Self, Self::Err> {
        let mut words = command.split_whitespace().map(str::to_owned);
        let missing = JoinTargetError::Setting { key: "exec", problem: "names no program" };
        Ok(Self { program: words.next().ok_or(missing)?, arguments: words.collect() })
    }
}

#[cfg(test)]
mod tests {
    use crate::JoinTarget;

    #[tokio::test]
    async fn a_failure_names_its_cause_and_no_argument() {
        for (text, cause) in [
            ("exec=/no/such hunter2", "/no/such"),
            ("exec=false hunter2", "exit status: 1"),
            ("exec=echo 10.0.0.1 hunter2!", "word 2"),
            ("exec=echo 10.0.0.1;hunter2", "word 1"),
            ("exec=yes hunter2", "over 65536 bytes"),
            ("exec=true hunter2", "no address"),
        ] {
            let target: JoinTarget = text.parse().unwrap();
            let shown = format!("{target}: {}", target.resolve().await.unwrap_err());
            assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
        }
        assert!("exec= ".parse::<JoinTarget>().is_err());
    }
}
