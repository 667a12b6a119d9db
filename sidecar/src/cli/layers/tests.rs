use clap::{Args, Subcommand};

use super::*;

#[derive(Debug, Parser)]
struct Cli {
    #[arg(long, global = true)]
    config: Option<PathBuf>,
    #[arg(long, global = true, default_value = "info")]
    log: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    Run(Run),
    #[command(subcommand)]
    Init(Init),
}

#[derive(Debug, Subcommand)]
enum Init {
    Envoy {
        #[arg(long)]
        listen: u16,
        name: Option<String>,
    },
}

#[derive(Debug, Args)]
struct Run {
    #[arg(long, group = "source")]
    consul_addr: Option<String>,
    #[arg(long, group = "source")]
    file: Option<String>,
    #[arg(long, default_value_t = 1)]
    max_size: u16,
    #[arg(long, value_delimiter = ',')]
    apps: Vec<String>,
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
    #[arg(long)]
    quiet: bool,
}

fn cli(line: &str, variables: &[(&str, &str)], toml: &str) -> Result<Cli, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("serin.toml");
    fs::write(&path, toml).unwrap();
    let line = format!("serin {line}").replace("FILE", path.to_str().unwrap());
    let environment = |name: &str| match variables.iter().find(|(key, _)| *key == name) {
        Some((_, value)) => Some(value.into()),
        None => (name == "SERIN_CONFIG").then(|| path.clone().into()),
    };
    parse_from(line.split_whitespace().map(Into::into).collect(), &environment)
        .map_err(|error| error.to_string())
}

fn run(line: &str, variables: &[(&str, &str)], toml: &str) -> Run {
    match cli(line, variables, toml).unwrap().action {
        Action::Run(run) => run,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_flag_beats_a_variable_beats_a_key() {
    let (variable, key) = ([("SERIN_MAX_SIZE", "3")], "max_size = 2");
    assert_eq!(run("run --max-size 4", &variable, key).max_size, 4);
    assert_eq!(run("run", &variable, key).max_size, 3);
    assert_eq!(run("run", &[("SERIN_MAX_SIZE", "")], key).max_size, 2);
    assert_eq!(run("run", &[], "").max_size, 1);
    assert!(!run("run", &[("SERIN_JSON", "False")], "json = true").json);
}

#[test]
fn files_are_read_generously() {
    let toml =
        "\u{feff}max-size = '7'\r\njson = 'TRUE'\r\napps = ['-a', 2]\r\nlisten = 'ignored'\r\n";
    let run = run("run --config FILE", &[("SERIN_CONFIG", "")], toml);
    assert_eq!((run.max_size, run.json), (7, true));
    assert_eq!(run.apps, ["-a", "2"]);
}

#[test]
fn nested_subcommands_get_required_and_global_settings() {
    let parsed = cli("--log init init envoy -- x", &[("SERIN_LOG", "no")], "listen = 80").unwrap();
    assert_eq!(parsed.log, "init");
    assert!(matches!(parsed.action, Action::Init(Init::Envoy { listen: 80, name: Some(_) })));
    let parsed = cli("init envoy --config FILE", &[("SERIN_CONFIG", "")], "listen = 1\nlog = 'x'");
    assert_eq!(parsed.unwrap().log, "x");
}

#[test]
fn a_higher_layer_silences_a_conflicting_option() {
    let variable = [("SERIN_CONSUL_ADDR", "a")];
    assert_eq!(run("run --file f", &variable, "").consul_addr, None);
    assert_eq!(run("run", &variable, "file = 'f'").file, None);
    assert!(!run("run --quiet", &[], "json = true").json);
    assert!(run("run", &[("SERIN_QUIET", "0")], "json = true").json);
}

#[test]
fn an_unrelated_key_is_not_offered() {
    let error = cli("run", &[], "colour = 1").unwrap_err();
    assert!(error.contains("unknown key 'colour'") && !error.contains("nearest"), "{error}");
}

#[test]
fn errors_name_their_origin() {
    for (toml, expected) in [
        ("max_sise = 1", "unknown key 'max_sise'; the nearest known key is 'max-size'"),
        ("max_size = 'ten'", "invalid value for key 'max_size'"),
        ("max_size = [1, 2]", "expected one value"),
        ("max_size = 1\nmax-size = 1", "the same key"),
        ("file = 'f'\nconsul-addr = 'a'", "cannot be used with"),
        ("\njson = = 1", "line 2"),
    ] {
        let error = cli("run", &[], toml).unwrap_err();
        assert!(error.contains("serin.toml") && error.contains(expected), "{error}");
    }
    assert!(cli("run", &[("SERIN_JSON", "perhaps")], "").unwrap_err().contains("SERIN_JSON"));
    assert!(cli("run --nope", &[], "json = true").unwrap_err().contains("--nope"));
    assert!(cli("run --max-size x", &[], "max-size = 1").unwrap_err().contains("'x'"));
}

#[test]
fn help_names_variables_without_values_despite_a_broken_file() {
    let help = cli("run --help", &[("SERIN_FILE", "hunter2")], "=").unwrap_err();
    assert!(help.contains("SERIN_FILE") && !help.contains("hunter2"), "{help}");
}

#[test]
fn a_bare_command_still_shows_the_help() {
    let help = cli("", &[("SERIN_LOG", "debug")], "").unwrap_err();
    assert!(help.contains("Commands:"), "{help}");
}
