//! Load from wrk: 32 connections, and 1,000 users with six headers each.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;

use serin_tests::World;
use xtask::programs::Program;

use crate::cores::Core;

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

impl Outcome {
    pub(crate) fn rate(&self) -> f64 {
        self.requests / self.seconds
    }
}

impl Wrk {
    pub(crate) fn new(world: &World) -> Self {
        let script = world.dir("wrk").join("users.lua");
        fs::write(&script, SCRIPT).unwrap();
        Self(script)
    }

    /// Loads all the proxies at once for a second. Each proxy comes with the host to request.
    pub(crate) fn together(&self, proxies: &[(SocketAddr, &str)]) -> Vec<Outcome> {
        thread::scope(|scope| {
            let runs =
                proxies.iter().map(|&(address, host)| scope.spawn(move || self.run(address, host)));
            Vec::from_iter(runs).into_iter().map(|run| run.join().unwrap()).collect()
        })
    }

    pub(crate) fn run(&self, address: SocketAddr, host: &str) -> Outcome {
        let mut command = Core::Load.command();
        command.arg(Program::Wrk.path().unwrap()).args(["-t1", "-c32", "-d1s", "-s"]).arg(&self.0);
        let printed =
            xtask::command::output(command.args([&format!("http://{address}/"), "--", host]))
                .unwrap();
        let figures = Vec::from_iter(
            printed.lines().last().unwrap().split('\t').map(|it| it.parse::<f64>().unwrap()),
        );
        Outcome { requests: figures[0], failed: figures[1], seconds: figures[2] / 1e6 }
    }
}
