//! The canaries and the kinds of traffic that are simulated.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub canary: Canary,
    pub conditions: Conditions,
}

/// How the canary differs from the baseline, which fails 0.5 % of requests and takes about 20 ms.
#[derive(Clone, Copy, PartialEq)]
pub enum Canary {
    Identical,
    SlowAtFirst,
    Errors,
    Slower,
    SlowTail,
    CutsAll,
    NotFound,
    HangsOnSome,
    HangsOnSomeUntilClientsLeave,
    HangsOnAll,
    FailsItsFewUsers,
}

/// What both sides meet.
#[derive(Clone, Copy, PartialEq)]
pub enum Conditions {
    Calm,
    /// Each second has a quarter or four times the mean rate, and then half again the latency.
    Bursts,
    /// Five users make half the requests. Each is up to five times slower, and fails up to half the time.
    HeavyUsers,
    BurstsAndHeavyUsers,
    /// A tenth of the requests get their response after 1 to 20 s.
    LongPolls,
    /// Clients give up after 45 ms, which is about one request in twenty.
    ImpatientClients,
    /// Each user gets 404 for up to 60 % of requests.
    ManyNotFound,
    /// Half of all requests fail for 3 s, at some time in the first two steps.
    Outage,
    Everything,
}

impl Scenario {
    pub fn good() -> Vec<Self> {
        use Conditions::*;
        let all = [
            Calm,
            Bursts,
            HeavyUsers,
            BurstsAndHeavyUsers,
            LongPolls,
            ImpatientClients,
            ManyNotFound,
            Outage,
            Everything,
        ];
        let identical = all.map(|conditions| Self { canary: Canary::Identical, conditions });
        identical
            .into_iter()
            .chain([Self { canary: Canary::SlowAtFirst, conditions: Calm }])
            .collect()
    }

    pub fn bad() -> Vec<Self> {
        use Canary::*;
        let all = [
            Errors,
            Slower,
            SlowTail,
            CutsAll,
            NotFound,
            HangsOnSome,
            HangsOnSomeUntilClientsLeave,
            HangsOnAll,
            FailsItsFewUsers,
        ];
        let both = |canary| {
            [Conditions::Calm, Conditions::BurstsAndHeavyUsers]
                .map(|conditions| Self { canary, conditions })
        };
        all.into_iter().flat_map(both).collect()
    }

    pub(crate) fn shares(self) -> [f64; 3] {
        [if self.canary == Canary::FailsItsFewUsers { 0.001 } else { 0.1 }, 0.5, 1.0]
    }
}

impl Conditions {
    pub(crate) fn include(self, one: Self) -> bool {
        let is_rough = matches!(one, Self::Bursts | Self::HeavyUsers);
        self == one || self == Self::Everything || self == Self::BurstsAndHeavyUsers && is_rough
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.canary {
            Canary::Identical => "Identical",
            Canary::SlowAtFirst => "20 ms slower for its first 3 s",
            Canary::Errors => "5 % errors",
            Canary::Slower => "Twice the latency",
            Canary::SlowTail => "5 % ten times slower, at the same mean",
            Canary::CutsAll => "Cuts every response",
            Canary::NotFound => "Answers 404 to 20 %",
            Canary::HangsOnSome => "Hangs on 3 %, and clients wait",
            Canary::HangsOnSomeUntilClientsLeave => "Hangs on 3 %, and clients leave after 1 s",
            Canary::HangsOnAll => "Hangs on all",
            Canary::FailsItsFewUsers => "Fails all of its three users",
        })?;
        f.write_str(match self.conditions {
            Conditions::Calm => "",
            Conditions::Bursts => ", with bursts",
            Conditions::HeavyUsers => ", with heavy users",
            Conditions::BurstsAndHeavyUsers => ", with bursts and heavy users",
            Conditions::LongPolls => ", with long polls",
            Conditions::ImpatientClients => ", with impatient clients",
            Conditions::ManyNotFound => ", with many 404s",
            Conditions::Outage => ", with an outage of both",
            Conditions::Everything => ", with all of these",
        })
    }
}
