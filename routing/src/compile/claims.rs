//! Decides which app gets a host and path that several apps claim.

use std::collections::{HashMap, HashSet};

use crate::rules::{Rules, default_hosts};

/// Every combination of the hosts and the paths. Both lists are sorted.
#[derive(Clone, PartialEq)]
pub(super) struct Mounts {
    pub(super) hosts: Vec<String>,
    pub(super) paths: Vec<String>,
}

/// One app's claim to hosts and paths.
pub(super) struct Claim<'a> {
    pub(super) app: &'a str,
    /// The mounts that the app requests. [`settle`] replaces them with the granted ones.
    pub(super) mounts: Mounts,
    /// The mounts that the app was granted last time.
    pub(super) granted: Option<&'a Mounts>,
    pub(super) last_good: Option<&'a Rules>,
    /// Why the app did not get the mounts that it requested. [`settle`] sets this.
    pub(super) lost: Option<String>,
}

impl Mounts {
    pub(super) fn of(rules: &Rules) -> Self {
        Self { hosts: rules.hosts.clone(), paths: rules.paths.clone() }
    }

    pub(super) fn are_those_of(&self, rules: &Rules) -> bool {
        self.hosts == rules.hosts && self.paths == rules.paths
    }

    fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.hosts.iter().flat_map(|host| self.paths.iter().map(move |path| (host, path)))
    }

    fn contain(&self, (host, path): (&String, &String)) -> bool {
        self.hosts.binary_search(host).and(self.paths.binary_search(path)).is_ok()
    }
}

/// Gives each mount to its current owner, or else to its first claim. A loser falls back to other
/// mounts and may displace an app that took those, so this repeats until no claim loses.
pub(super) fn settle(claims: &mut [Claim]) {
    loop {
        let losses = losses(claims);
        if losses.is_empty() {
            return;
        }
        for (index, host, cause) in losses {
            claims[index].serve_saved(&host, cause);
        }
    }
}

/// Returns the hosts of `rules` on which none of `others` uses the same path.
pub(super) fn free_hosts<'a>(
    rules: &Rules,
    others: impl Iterator<Item = &'a Rules>,
) -> Vec<String> {
    let shares_a_path =
        |other: &&Rules| other.paths.iter().any(|it| rules.paths.binary_search(it).is_ok());
    let taken: HashSet<_> = others.filter(shares_a_path).flat_map(|other| &other.hosts).collect();
    rules.hosts.iter().filter(|host| !taken.contains(host)).cloned().collect()
}

fn losses(claims: &[Claim]) -> Vec<(usize, String, String)> {
    let mut owners = HashMap::new();
    for claim in claims {
        let kept =
            claim.mounts.all().filter(|it| claim.granted.is_some_and(|old| old.contain(*it)));
        owners.extend(kept.map(|mount| (mount, claim.app)));
    }
    let mut losses = Vec::new();
    for (index, claim) in claims.iter().enumerate() {
        let taken =
            |mount| Some((mount, *owners.get(&mount).filter(|owner| **owner != claim.app)?));
        match claim.mounts.all().find_map(taken) {
            Some(((host, path), owner)) => {
                let path = if path.is_empty() { "/" } else { path };
                let cause = format!("app {owner:?} already has host {host:?} and path {path:?}");
                losses.push((index, host.clone(), cause));
            }
            None => owners.extend(claim.mounts.all().map(|mount| (mount, claim.app))),
        }
    }
    losses
}

impl Claim<'_> {
    /// Falls back to the last good rules, or to the default hosts if there are none. Each later
    /// loss drops the lost host.
    fn serve_saved(&mut self, lost_host: &str, cause: String) {
        let first_loss = self.lost.is_none();
        self.lost.get_or_insert(cause);
        match self.last_good {
            Some(last_good) if first_loss => self.mounts = Mounts::of(last_good),
            None if first_loss => self.mounts.hosts = default_hosts(self.app),
            _ => self.mounts.hosts.retain(|host| host != lost_host),
        }
    }
}
