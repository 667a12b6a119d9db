//! Colours and tables for terminal output.

use std::env;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, SystemTime};

use anstyle::{AnsiColor, Style};
use serin_routing::routes::State;
use serin_routing::text::printable;
use unicode_width::UnicodeWidthStr;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Moves the cursor to the start of its line, and clears the line.
pub(crate) const REDRAW: &str = "\r\x1b[K";

/// Returns whether lines written to the stream can be coloured and redrawn.
pub(crate) fn is_live(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub(crate) fn takes_colour(stream: &impl IsTerminal) -> bool {
    is_live(stream) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Styles text for standard output, and escapes it so that it cannot control the terminal.
pub(crate) fn paint(style: Style, text: &str) -> String {
    let text = printable(text);
    if takes_colour(&stdout()) { format!("{style}{text}{style:#}") } else { text }
}

pub(crate) fn style_of(state: State) -> Style {
    match state {
        State::Up => PLAIN,
        State::Disabled => DOUBTFUL,
        State::Down => BAD,
    }
}

/// Returns a line such as `warning: ...`.
pub(crate) fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{} {}\n", paint(style, &format!("{label}:")), printable(text))
}

pub(crate) struct Table<const COLUMNS: usize>(Vec<[(Style, String); COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(headings: [&str; COLUMNS]) -> Self {
        Self(vec![headings.map(|heading| (DIM, heading.to_owned()))])
    }

    /// Adds a row. Only the last cell, which holds the row's state, gets the style.
    pub(crate) fn row(&mut self, style: Style, cells: [&str; COLUMNS]) {
        let style_of = |column| if column + 1 == COLUMNS { style } else { PLAIN };
        self.0.push(std::array::from_fn(|column| (style_of(column), printable(cells[column]))));
    }

    /// Returns the table as text, which is empty if there are no rows.
    pub(crate) fn render(&self) -> String {
        let widest = |column: usize| self.0.iter().map(|row| row[column].1.width()).max();
        let widths: [_; COLUMNS] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        let line = |row: &[(Style, String); COLUMNS]| {
            let cells = row.iter().zip(widths).map(|((style, text), width)| {
                paint(*style, text) + &" ".repeat(width - text.width() + 2)
            });
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        self.0.iter().filter(|_| self.0.len() > 1).map(line).collect()
    }
}

/// Returns how long ago `time` was, in one unit, such as `5m`.
pub(crate) fn age(time: SystemTime) -> String {
    match time.elapsed().unwrap_or(Duration::ZERO).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_names() {
        let mut table = Table::new(["APP", "STATE"]);
        assert_eq!(table.render(), "");
        table.row(PLAIN, ["商店", "up"]);
        table.row(PLAIN, ["a\n\u{202e}", "down"]);
        let rows = Vec::from_iter(table.render().lines().skip(1).map(str::to_owned));
        assert_eq!(rows, ["商店         up", "a\\n\\u{202e}  down"]);
    }
}
