//! A Prometheus server.

use std::fs;
use std::net::SocketAddr;

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::{Client, Process, Request, Sidecar, World, wait_until};

pub struct Prometheus {
    _process: Process,
}

impl Prometheus {
    /// Returns once the server answers queries. It scrapes the sidecar every second.
    pub fn start(world: &World, address: SocketAddr, sidecar: &Sidecar) -> Self {
        let dir = world.dir("prometheus");
        let scrape = json!({
            "job_name": "serin",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [sidecar.admin]}],
        });
        fs::write(dir.join("prometheus.yml"), json!({"scrape_configs": [scrape]}).to_string())
            .unwrap();
        let mut command = world.command(Program::Prometheus);
        command
            .current_dir(&dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        let mut process = Process::spawn(world, "prometheus", &mut command);
        process.wait_for("Prometheus to be ready", || {
            let reply =
                Client::new(address).try_send(Request::to("prometheus").path("/-/ready"))?;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(())
        });
        Self { _process: process }
    }

    /// Returns the samples of an instant query. A query that is not valid is an error.
    pub fn query(address: SocketAddr, query: &str) -> anyhow::Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let request = Request::to("prometheus").path(&format!("/api/v1/query?query={escaped}"));
        let mut answer = Client::new(address).try_send(request)?.json()?;
        Ok(serde_json::from_value(answer["data"]["result"].take())?)
    }

    /// Waits until the server has scraped this metric.
    pub fn wait_for_a_sample(address: SocketAddr, metric: &str) {
        wait_until(metric, || !Self::query(address, metric).unwrap().is_empty());
    }
}
