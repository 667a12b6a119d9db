//! From a write to Consul until the first rerouted answer.

use crate::contender::{Change, Contender};
use crate::figures::{interleave, number, table};
use crate::proxies::Host;
use crate::rig::{self, Rig, Source};

const ROUNDS: usize = 5;

pub(crate) fn run() -> String {
    [(Change::Weights, "A change of weights"), (Change::Health, "A change of health")]
        .map(race)
        .join("\n")
}

fn race((change, title): (Change, &str)) -> String {
    let world = rig::world();
    let rig = Rig::new(&world);
    let mut all = vec![Contender::floor(&rig, change)];
    all.extend(Host::ALL.map(|host| Contender::serin(&rig, change, host, Source::Gossip)));
    all.push(Contender::serin(&rig, change, Host::Nginx, Source::Http));
    let peers = all.len();
    all.extend([
        Contender::traefik(&rig, change, true),
        Contender::reload(&rig, change),
        Contender::traefik(&rig, change, false),
    ]);
    let mut all = Vec::from_iter(all.into_iter().map(Contender::ready));

    let times = interleave(all.len(), ROUNDS, |at| all[at].round(&rig));
    let best_peer =
        times[peers..].iter().min_by(|one, other| one.median().total_cmp(&other.median())).unwrap();
    if change == Change::Weights {
        let bars = all
            .iter()
            .zip(&times)
            .map(|(it, times)| (it.label.as_str(), times.median(), it.sidecar.is_some()));
        crate::keep(
            "change.svg",
            &crate::chart::bars(
                "From a write to Consul until traffic follows, median",
                &Vec::from_iter(bars),
            ),
        );
    }
    let rows = all.iter().zip(&times).map(|(contender, own)| {
        let p99 = if own.count() >= 100 { number(own.quantile(0.99)) } else { String::new() };
        let ahead = if contender.sidecar.is_some() {
            best_peer.ratio_to(own).to_string()
        } else {
            String::new()
        };
        [
            contender.label.clone(),
            own.count().to_string(),
            number(own.median()),
            p99,
            own.ratio_to(&times[0]).to_string(),
            ahead,
        ]
    });
    table(
        [
            title,
            "Changes",
            "Median, ms",
            "p99, ms",
            "Times the floor",
            "Times ahead of the best peer",
        ],
        rows,
    )
}
