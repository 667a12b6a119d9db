//! The `serin rollout status` command.

use anstyle::Style;

use crate::cli::print;
use crate::cli::terminal::{BAD, DOUBTFUL, GOOD, PLAIN, Table, age};
use crate::control::KvLayout;
use crate::control::rollout::{Phase, Summary};

pub(super) async fn run(store: &KvLayout, app: Option<String>, json: bool) -> anyhow::Result<()> {
    let mut rollouts = store.rollouts().await?;
    rollouts.retain(|rollout| app.as_ref().is_none_or(|app| *app == rollout.app));
    if json {
        return print(
            &(serde_json::to_string_pretty(&serde_json::json!({"rollouts": rollouts}))? + "\n"),
        );
    }
    let Some(latest) = rollouts.first() else { return print("There has been no rollout.\n") };
    let mut text = table(&rollouts);
    if app.is_some() {
        let mut events = Table::new(["AGO", "THE LATEST ROLLOUT"]);
        latest
            .events
            .iter()
            .for_each(|it| events.row(style_of(it.phase), [&age(it.at), &it.to_string()]));
        text += &format!("\n{}", events.render());
    }
    print(&text)
}

pub(in crate::cli) fn table(rollouts: &[Summary]) -> String {
    let mut table = Table::new(["ROLLOUT", "TO", "STEP", "SINCE", "STATE"]);
    for rollout in rollouts {
        let Some(last) = rollout.events.last() else { continue };
        let step = format!("{}/{}", rollout.step + 1, rollout.steps.len());
        let state = match &rollout.progress {
            _ if rollout.uncontrolled => format!("has no controller, {last}"),
            Some(progress) if rollout.phase == Phase::Running => {
                format!("at {}%: {progress}", last.percent)
            }
            _ => last.to_string(),
        };
        let style = if rollout.uncontrolled { BAD } else { style_of(rollout.phase) };
        table.row(style, [&rollout.app, &rollout.version, &step, &age(last.at), &state]);
    }
    table.render()
}

pub(super) fn style_of(phase: Phase) -> Style {
    match phase {
        Phase::Running => PLAIN,
        Phase::Paused => DOUBTFUL,
        Phase::Promoted => GOOD,
        Phase::RolledBack => BAD,
    }
}
