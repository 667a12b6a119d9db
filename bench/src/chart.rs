//! A bar chart, as SVG that reads on a light or a dark page.

use crate::figures::number;

const WIDTH: f64 = 760.0;
const LABELS: f64 = 240.0;
const ROW: usize = 26;

/// Each bar has a label, its milliseconds, and whether it is serin's. A bar far longer than the
/// rest would flatten them, so the scale ends at the second longest and that one is cut.
pub(crate) fn bars(title: &str, bars: &[(&str, f64, bool)]) -> String {
    let mut lengths = Vec::from_iter(bars.iter().map(|(_, value, _)| *value));
    lengths.sort_by(f64::total_cmp);
    let end = lengths[lengths.len() - 2] * 1.15;
    let rows = bars.iter().enumerate().map(|(at, &(label, value, ours))| {
        let (y, length) = (40 + at * ROW, value.min(end) / end * (WIDTH - LABELS - 80.0));
        let (colour, text, figure) = (if ours { "#2f6fdd" } else { "#8a94a3" }, y + 14, LABELS + length + 6.0);
        let cut = format!(r##"<path d="M{:.0} {y}h6l-6 18h-6z" fill="#fff"/>"##, LABELS + length - 14.0);
        format!(
            r#"<text x="{}" y="{text}" text-anchor="end">{label}</text><rect x="{LABELS}" y="{y}" width="{length:.1}" height="18" fill="{colour}"/>{}<text x="{figure:.1}" y="{text}">{} ms</text>"#,
            LABELS - 8.0,
            if value > end { &cut } else { "" },
            number(value),
        ) + "\n"
    });
    let (height, rows) = (48 + bars.len() * ROW, rows.collect::<String>());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1b1f27" role="img">
<title>{title}</title><rect width="100%" height="100%" rx="8" fill="#fff"/><text x="14" y="24" font-weight="bold">{title}</text>
{rows}</svg>
"##
    )
}
