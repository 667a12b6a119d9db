//! The demo's output. Only the last line is ever redrawn, so the terminal needs no restoring and
//! keeps all the output in its scrollback.

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::time::Duration;

use anstyle::{AnsiColor, Style};

use super::bad_canary::SHARE;
use super::store::Store;
use super::tally::Tally;
use super::traffic::USERS;
use crate::cli::terminal::{self, BAD, BOLD, DIM, GOOD, REDRAW};
use crate::control::rollout::Evidence;

const OLD: Style = AnsiColor::Blue.on_default();
const CANARY: Style = AnsiColor::Yellow.on_default();

/// The columns that a row needs beside its bar, with one spare so that it never wraps.
const FIGURES: usize = 40;
const MIN_BAR: usize = 10;
const MAX_BAR: usize = 40;

/// The figures of one step so far.
pub(super) struct Row {
    pub(super) weight: u8,
    pub(super) applied_in: Option<Duration>,
    pub(super) split: [u64; 2],
    pub(super) failed: u64,
}

pub(super) struct Screen {
    /// The terminal's width, or `None` if lines cannot be redrawn.
    columns: Option<usize>,
    colour: bool,
}

impl Screen {
    pub(super) fn detect() -> Self {
        let live = terminal::is_live(&stdout());
        let width = terminal_size::terminal_size().map_or(80, |(width, _)| width.0.into());
        Self {
            columns: Some(width).filter(|&width| live && width >= FIGURES),
            colour: terminal::takes_colour(&stdout()),
        }
    }

    pub(super) fn title(&self) {
        self.say(BOLD, "serin demo: a canary release from v1 to v2, under traffic");
    }

    pub(super) fn introduce(&self, store: &Store, proxy: SocketAddr) {
        let [old, canary, _] = store.backends;
        show("\n");
        for (style, name, what) in [
            (DIM, "routes", store.describe()),
            (DIM, "proxy", format!("http://{proxy}")),
            (OLD, "v1", format!("http://{old}")),
            (CANARY, "v2", format!("http://{canary}")),
        ] {
            show(&format!("  {} {what}\n", self.paint(style, &format!("{name:7}"))));
        }
        show("\n");
        let story = format!(
            "{USERS} users keep calling the proxy while v2's weight goes up, as `serin release` \
             raises it. Nothing reloads. \
             Each change is timed from its write until every worker of the proxy has applied it."
        );
        self.say(Style::new(), &story);
        show("\n");
        if self.columns.is_some() {
            show(&format!("{}\n", self.heading()));
        }
    }

    pub(super) fn row(&self, row: &Row, done: bool) {
        match (self.columns, done) {
            (Some(_), true) => show(&format!("{REDRAW}{}\n", self.live_row(row))),
            (Some(_), false) => show(&format!("{REDRAW}{}", self.live_row(row))),
            (None, true) => show(&format!("{}\n", plain_row(row))),
            (None, false) => {}
        }
    }

    pub(super) fn summary(&self, tally: &Tally, finished: bool) {
        let Tally { requests, failed, .. } = tally;
        let (lead, back) = (if finished { "Done" } else { "Stopped" }, tally.sent_back.len());
        show("\n");
        self.say(
            if *failed == 0 { GOOD } else { BAD },
            &format!("{lead}: {requests} requests, {failed} failed, {back} users sent back to v1."),
        );
    }

    pub(super) fn bad_canary(&self) {
        show("\n");
        self.say(BOLD, "Now a bad release: v3 fails one request in three.");
        self.say(
            Style::new(),
            &format!(
                "It gets {SHARE} %, and the test that `serin release` uses compares it with v2."
            ),
        );
    }

    pub(super) fn rolled_back(&self, took: Duration, evidence: &Evidence, tally: &Tally) {
        let (seconds, Tally { requests, failed, .. }) = (took.as_secs_f64(), tally);
        show("\n");
        self.say(
            GOOD,
            &format!(
                "Caught and rolled back in {seconds:.1} s. Of {requests} requests, {failed} failed."
            ),
        );
        self.say(DIM, &format!("The evidence: {evidence}."));
    }

    pub(super) fn undone(&self, Tally { requests, failed, .. }: &Tally) {
        show("\n");
        self.say(BOLD, "Now an undo: v2 has all the weight, and is disabled.");
        self.say(Style::new(), "A release keeps the version that it replaced as the fallback.");
        show("\n");
        let style = if *failed == 0 { GOOD } else { BAD };
        self.say(
            style,
            &format!("v1 serves by fallback. Of {requests} requests, {failed} failed."),
        );
        self.say(DIM, "With Consul, `serin release APP v2` and `serin rollback APP` do all this.");
    }

    pub(super) fn invitation(&self, store: &Store, proxy: SocketAddr, admin: SocketAddr) {
        let ask = |user| format!("curl -s -H \"X-Correlation-Id: {user}\" {proxy}");
        let count = format!("for u in $(seq 100); do {}; done | sort | uniq -c", ask("$u"));
        show("\n");
        self.say(BOLD, "Still serving, now at 50/50. Try these in another terminal:");
        for (purpose, command) in [
            ("A user always gets the same version", ask("alice")),
            ("A hundred users", count.clone()),
            ("Disable v2, and count again", store.disable_command()),
            ("", count),
            ("The live routes", format!("curl -s {admin}/v1/routes")),
        ] {
            if !purpose.is_empty() {
                show(&format!("\n  {}\n", self.paint(DIM, &format!("# {purpose}"))));
            }
            show(&format!("  {command}\n"));
        }
        show("\n");
        self.say(Style::new(), &format!("The status page is at http://{admin}/"));
        self.say(Style::new(), "Ctrl-C stops the demo and cleans up.");
    }

    /// Returns the width of the bar, or 0 if there is no room for one.
    fn bar_width(&self) -> usize {
        let room = self.columns.unwrap_or(0).saturating_sub(FIGURES);
        if room < MIN_BAR { 0 } else { room.min(MAX_BAR) }
    }

    fn heading(&self) -> String {
        let legend = match self.bar_width() {
            0 => String::new(),
            width => {
                let (canary, old) = (self.paint(CANARY, "█ v2"), self.paint(OLD, "░ v1"));
                format!("{canary}  {old}{}", " ".repeat(width - MIN_BAR))
            }
        };
        let figures = self.paint(BOLD, " measured  applied in  failed");
        format!("{}  {legend}{figures}", self.paint(BOLD, "  weight"))
    }

    fn live_row(&self, row: &Row) -> String {
        let width = self.bar_width();
        let bar = row.share().map_or_else(
            || " ".repeat(width),
            |share| {
                let filled = cells(share, width);
                self.paint(CANARY, &"█".repeat(filled))
                    + &self.paint(OLD, &"░".repeat(width - filled))
            },
        );
        let failed = format!("{:8}", row.failed);
        let failed = self.paint(if row.failed == 0 { GOOD } else { BAD }, &failed);
        let applied = row.applied_in.map_or_else(|| "-".into(), millis);
        format!("{:6} %  {bar}{:>9}{applied:>12}{failed}", row.weight, row.measured())
    }

    /// Prints text, wrapped between words.
    fn say(&self, style: Style, text: &str) {
        let (width, mut line) = (self.columns.unwrap_or(80).min(80), String::new());
        for word in text.split(' ') {
            if !line.is_empty() && line.len() + word.len() >= width {
                show(&(self.paint(style, std::mem::take(&mut line).trim_end()) + "\n"));
            }
            line.extend([word, " "]);
        }
        show(&(self.paint(style, line.trim_end()) + "\n"));
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

impl Row {
    fn answers(&self) -> u64 {
        self.split.iter().sum()
    }

    fn share(&self) -> Option<f64> {
        (self.answers() > 0).then(|| self.split[1] as f64 / self.answers() as f64)
    }

    fn measured(&self) -> String {
        self.share().map_or_else(|| "-".into(), |share| format!("{:.1} %", share * 100.0))
    }
}

fn plain_row(row: &Row) -> String {
    let (Row { weight, failed, .. }, measured, answers) = (row, row.measured(), row.answers());
    let applied = row.applied_in.map(|time| format!(", applied in {}", millis(time)));
    let applied = applied.unwrap_or_default();
    format!(
        "weight {weight:3} %: {measured:>7} of {answers} answers from v2, {failed} failed{applied}"
    )
}

/// Returns the canary's cells in the bar. A version with any traffic gets at least one cell, so a
/// uniform bar means that one version has all the traffic.
fn cells(share: f64, width: usize) -> usize {
    let rounded = (share * width as f64).round() as usize;
    rounded.max(usize::from(share > 0.0)).min(width.saturating_sub(usize::from(share < 1.0)))
}

fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

/// Prints text and ignores errors, since a closed pipe must not keep the demo from cleaning up.
fn show(text: &str) {
    let mut out = stdout().lock();
    let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_line_up_with_the_heading_and_never_wrap() {
        let applied_in = Some(Duration::from_secs(12));
        for columns in FIGURES..200 {
            let screen = Screen { columns: Some(columns), colour: false };
            for split in [[0, 0], [9, 0], [999, 1], [0, 9]] {
                let row = screen.live_row(&Row { weight: 100, applied_in, split, failed: 12345 });
                assert_eq!(row.chars().count(), screen.heading().chars().count());
                assert!(row.chars().count() < columns && !row.contains('\x1b'), "{row}");
            }
        }
    }

    #[test]
    fn a_small_share_still_shows() {
        assert_eq!([0.0, 0.001, 0.5, 0.999, 1.0].map(|share| cells(share, 40)), [0, 1, 20, 39, 40]);
    }
}
