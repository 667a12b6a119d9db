//! Summarises measurements, and formats them.

use std::fmt;

/// Measurements, by the round that they were taken in.
#[derive(Clone, Default)]
pub(crate) struct Rounds(pub(crate) Vec<Vec<f64>>);

/// A median, a minimum and a maximum.
pub(crate) struct Spread([f64; 3]);

pub(crate) fn quantile(values: &[f64], part: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = part * (sorted.len() - 1) as f64;
    let (low, high) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    low + (high - low) * place.fract()
}

impl Rounds {
    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn quantile(&self, part: f64) -> f64 {
        quantile(&self.0.concat(), part)
    }

    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Divides round by round, so that a slowdown of the machine affects both sides alike.
    pub(crate) fn ratio_to(&self, other: &Self) -> Spread {
        let pairs = self.0.iter().zip(&other.0);
        Spread::of(&Vec::from_iter(
            pairs.map(|(one, other)| quantile(one, 0.5) / quantile(other, 0.5)),
        ))
    }
}

impl Spread {
    pub(crate) fn of(values: &[f64]) -> Self {
        Self([0.5, 0.0, 1.0].map(|part| quantile(values, part)))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = self.0.map(number);
        write!(f, "{median} ({least} to {most})")
    }
}

/// Formats a number with about three significant digits.
pub(crate) fn number(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

/// Formats a Markdown table.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N))
}

/// Calls `measure` for each of `count` items in each round, in a new random order each time.
pub(crate) fn interleave(
    count: usize,
    rounds: usize,
    mut measure: impl FnMut(usize) -> Vec<f64>,
) -> Vec<Rounds> {
    let (mut all, mut order) = (vec![Rounds::default(); count], Vec::from_iter(0..count));
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        order.iter().for_each(|&at| all[at].0.push(measure(at)));
    }
    all
}
