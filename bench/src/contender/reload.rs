//! `consul watch`, a rendered file and a reload: consul-template's path without its waits.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serin_tests::{Consul, Process};

use super::{Change, Contender, Observer, unique};
use crate::proxies::{self, Proxy};
use crate::rig::{Rig, VERSIONS, set};

impl Contender {
    pub(crate) fn reload(rig: &Rig, change: Change) -> Self {
        let (name, address, dir) = (unique(rig), rig.world.address(), rig.world.dir("rendered"));
        let writes =
            Self::prepare(rig, change, &name, &[], |version| vec![set(&name, VERSIONS[version])]);
        let (rendered, upstreams) =
            (dir.join("upstream.conf"), rig.backends.map(|it| proxies::upstream("app", &it)));
        fs::write(&rendered, &upstreams[0]).unwrap();
        let server = format!(
            "include {}; server {{ listen {address}; location / {{ proxy_pass http://app; proxy_http_version 1.1; \
             proxy_set_header Connection \"\"; }} }}",
            rendered.display()
        );
        let nginx = Proxy::listening(address, proxies::plain_nginx(rig.world, "", &server)).process;

        let (watch, sign_of_v2) = match change {
            Change::Weights => (
                vec!["-type=key".into(), format!("-key={name}")],
                BASE64_STANDARD.encode(VERSIONS[1]),
            ),
            Change::Health => (
                vec![
                    "-type=service".into(),
                    format!("-service={name}"),
                    "-passingonly=true".into(),
                ],
                VERSIONS[1].into(),
            ),
        };
        // The script uses only shell built-ins, so that rendering costs as little as it can.
        let ([v1, v2], file, pid) = (upstreams, rendered.display(), nginx.id());
        let handler = format!(
            "read -r news; case $news in *'\"{sign_of_v2}\"'*) echo '{v2}';; *) echo '{v1}';; esac > {file}; kill -HUP {pid}"
        );
        let mut command = Consul::command();
        command
            .args(["watch", "-http-addr", &rig.consul().url(), "-shell=false"])
            .args(watch)
            .args(["sh", "-c", &handler]);
        let processes = vec![Process::spawn(rig.world, "watch", &mut command), nginx];
        Self {
            processes,
            ..Self::new("Render and reload nginx", 8, writes, Observer::Proxy(address, name))
        }
    }
}
