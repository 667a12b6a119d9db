//! Shows a rollout's progress as it runs.

use std::io::stdout;
use std::time::{Duration, Instant};

use super::listing::style_of;
use crate::cli::print;
use crate::cli::terminal::{self, DIM, PLAIN, REDRAW, paint};
use crate::control::rollout::{Controller, Error, Event, Progress, Rollout};

/// Where lines cannot be redrawn, unchanged progress is repeated this often.
const REPEAT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Screen {
    /// The last round shown. Rounds count events, even after old events are dropped from the list.
    round: Option<u32>,
    waiting: Option<(String, Instant)>,
}

pub(super) async fn to_the_end(controller: &Controller) -> Result<Rollout, Error> {
    let mut screen = Screen::default();
    controller.run(|rollout, progress| screen.show(rollout, progress)).await
}

pub(super) fn line(rollout: &Rollout, event: Option<&Event>) -> String {
    let line = |event: &Event| {
        paint(style_of(event.phase), &format!("{} {} {event}", rollout.app, rollout.version)) + "\n"
    };
    event.map(line).unwrap_or_default()
}

impl Screen {
    fn show(&mut self, rollout: &Rollout, progress: Option<&Progress>) {
        let live = terminal::is_live(&stdout());
        let mut text = if live { REDRAW.to_owned() } else { String::new() };
        let news = self
            .round
            .replace(rollout.round)
            .map_or(1, |seen| rollout.round.saturating_sub(seen) as usize);
        let events = &rollout.events[rollout.events.len().saturating_sub(news)..];
        text.extend(events.iter().map(|event| line(rollout, Some(event))));
        let is_told = |it: &Progress| {
            let told =
                self.waiting.as_ref().filter(|(_, at)| events.is_empty() && at.elapsed() < REPEAT);
            told.is_some_and(|(told, _)| *told == it.waiting_for)
        };
        match progress {
            // Line wrapping is turned off for this line, as only one line can be redrawn.
            Some(progress) if live => {
                text += &format!("\x1b[?7l  {}\x1b[?7h", paint(DIM, &progress.to_string()))
            }
            Some(progress) if !is_told(progress) => {
                text += &format!("  {}\n", paint(PLAIN, &progress.to_string()));
                self.waiting = Some((progress.waiting_for.clone(), Instant::now()));
            }
            _ => {}
        }
        // The rollout continues even if its output cannot be written.
        let _ = print(&text);
    }
}
