//! Load from wrk: 32 connections, and 1,000 users with six headers each.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serin_tests::World;
use xtask::programs::Program;

const SCRIPT: &str = r#"
local requests, at = {}, 0
function init(args)
  for user = 1, 1000 do
    requests[user] = wrk.format("GET", "/", {
      Host = args[1], ["X-Correlation-Id"] = "user-" .. user, Accept = "*/*",
      ["Accept-Language"] = "en", ["User-Agent"] = "serin-bench", Cookie = "theme=dark; aid_3=" .. user,
    })
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
function done(summary)
  local errors = summary.errors
  print(summary.requests, errors.connect + errors.read + errors.write + errors.status + errors.timeout, summary.duration)
end
"#;

pub(crate) struct Wrk(PathBuf);

pub(crate) struct Outcome {
    pub(crate) requests: f64,
    pub(crate) failed: f64,
    pub(crate) seconds: f64,
}

impl Wrk {
    pub(crate) fn new(world: &World) -> Self {
        let script = world.dir("wrk").join("users.lua");
        fs::write(&script, SCRIPT).unwrap();
        Self(script)
    }

    pub(crate) fn run(&self, address: SocketAddr, host: &str, seconds: u32) -> Outcome {
        let mut command = Command::new(Program::Wrk.path().unwrap());
        command.args(["-t1", "-c32", &format!("-d{seconds}s"), "-s"]).arg(&self.0);
        let printed =
            xtask::command::output(command.args([&format!("http://{address}/"), "--", host]))
                .unwrap();
        let figures = Vec::from_iter(
            printed.lines().last().unwrap().split('\t').map(|it| it.parse::<f64>().unwrap()),
        );
        Outcome { requests: figures[0], failed: figures[1], seconds: figures[2] / 1e6 }
    }
}
