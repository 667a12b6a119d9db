//! Settling which app has a host and path that several want.

use std::collections::{HashMap, HashSet};

use crate::rules::{Rules, default_hosts};

/// One app's part in the contest.
pub(super) struct Claim<'a> {
    pub(super) app: &'a str,
    /// What it asks for; on return, what it gets.
    pub(super) rules: Rules,
    pub(super) served: Option<&'a Rules>,
    pub(super) last_good: Option<&'a Rules>,
    /// On return, why it did not get what it asked for.
    pub(super) lost: Option<String>,
}

/// The incumbent wins, else the first of `claims`. A loser falls back, and may then displace an
/// app that moved into its old place, so this runs until nobody loses.
pub(super) fn settle(claims: &mut [Claim]) {
    loop {
        let losses = losses(claims);
        if losses.is_empty() {
            return;
        }
        for (index, host, cause) in losses {
            claims[index].fall_back(&host, cause);
        }
    }
}

/// The hosts of `rules` on which none of `others` has one of its paths.
pub(super) fn free_hosts<'a>(
    rules: &Rules,
    others: impl Iterator<Item = &'a Rules>,
) -> Vec<String> {
    let rivals =
        others.flat_map(mounts).filter(|(_, path)| rules.paths.binary_search(path).is_ok());
    let taken: HashSet<_> = rivals.map(|(host, _)| host).collect();
    rules.hosts.iter().filter(|host| !taken.contains(host)).cloned().collect()
}

fn mounts(rules: &Rules) -> impl Iterator<Item = (&String, &String)> {
    rules.hosts.iter().flat_map(|host| rules.paths.iter().map(move |path| (host, path)))
}

fn losses(claims: &[Claim]) -> Vec<(usize, String, String)> {
    let mut owners = HashMap::new();
    for claim in claims {
        let held = |(host, path): &(&String, &String)| {
            claim.served.is_some_and(|served| {
                served.hosts.binary_search(host).and(served.paths.binary_search(path)).is_ok()
            })
        };
        owners.extend(mounts(&claim.rules).filter(held).map(|mount| (mount, claim.app)));
    }
    let mut losses = Vec::new();
    for (index, claim) in claims.iter().enumerate() {
        let taken =
            |mount| Some((mount, *owners.get(&mount).filter(|owner| **owner != claim.app)?));
        match mounts(&claim.rules).find_map(taken) {
            Some(((host, path), owner)) => {
                let path = if path.is_empty() { "/" } else { path };
                let cause = format!("app {owner:?} already has host {host:?} and path {path:?}");
                losses.push((index, host.clone(), cause));
            }
            None => owners.extend(mounts(&claim.rules).map(|mount| (mount, claim.app))),
        }
    }
    losses
}

impl Claim<'_> {
    /// To the last good rules; without any, to the default hosts; and then to fewer of those.
    fn fall_back(&mut self, lost_host: &str, cause: String) {
        let first_loss = self.lost.is_none();
        self.lost.get_or_insert(cause);
        match self.last_good {
            Some(last_good) if first_loss => self.rules = last_good.clone(),
            None if first_loss => self.rules.hosts = default_hosts(self.app),
            _ => self.rules.hosts.retain(|host| host != lost_host),
        }
    }
}
