//! Stock nginx with the `map` that serin replaces: the reference for what groups mean.

use std::fs;
use std::net::{SocketAddr, TcpStream};

use xtask::programs::Program;

use crate::{Client, Process, World, process};

pub struct NginxMap {
    address: SocketAddr,
    _process: Process,
}

impl NginxMap {
    /// `apps` pairs a host with the variable that holds its grouping key, and `entries` pairs a
    /// `map` key with `host:port`.
    pub fn start(world: &World, apps: &[(&str, &str)], entries: &[(&str, String)]) -> Self {
        let address = world.address();
        let entries: String =
            entries.iter().map(|(key, upstream)| format!("{key} {upstream};\n")).collect();
        let mut http = format!("access_log off; resolver {} ipv6=off;\n", world.dns.address);
        // The built-in paths need root.
        for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"] {
            http += &format!("{kind}_temp_path {kind};\n");
        }
        for (number, (host, variable)) in apps.iter().enumerate() {
            http += &format!(
                "map {variable} $app_host_{number} {{\n{entries}}}
                server {{
                    listen {address};
                    server_name {host};
                    location / {{ proxy_pass http://$app_host_{number}; }}
                }}\n"
            );
        }
        let dir = world.dir("nginx-config");
        // nginx runs as one process, so that killing it leaves no worker behind.
        let main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}";
        fs::write(dir.join("nginx.conf"), format!("{main}\nhttp {{\n{http}}}\n")).unwrap();

        let mut command = process::command(Program::Nginx.path().unwrap());
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
        let mut process = Process::spawn(world, "nginx", &mut command);
        process.wait_for("listen", || Ok(TcpStream::connect(address)?));
        Self { address, _process: process }
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }
}
