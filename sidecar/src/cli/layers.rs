//! A setting is a flag, a `SERIN_*` variable or a key of the `--config` file, in that order.
//!
//! Variables and keys are turned into flags, so that clap applies one set of rules to all three.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::{env, fs};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use toml::Value;

/// The id of the global option that names the file.
const CONFIG: &str = "config";

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Parses this process's arguments, variables and configuration file.
pub(super) fn parse<C: Parser>() -> Result<C, clap::Error> {
    parse_from(env::args_os().collect(), &|name| env::var_os(name))
}

fn parse_from<C: Parser>(
    mut args: Vec<OsString>,
    environment: Environment<'_>,
) -> Result<C, clap::Error> {
    let mut command = name_variables_in_help(C::command());
    // A required option may come from a variable or the file, so this first pass ignores errors. It
    // still stops at `--help`, which must work even if the file is broken.
    let lenient = command.clone().ignore_errors(true);
    let given = lenient.clone().try_get_matches_from(&args)?;
    let mut built = command.clone();
    built.build();

    let fail = |message| clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n"));
    let path =
        given.try_get_raw(CONFIG).ok().flatten().and_then(Iterator::last).map(OsStr::to_owned);
    let path = path.or_else(|| environment(&variable(CONFIG))).filter(|path| !path.is_empty());
    let file = path.map(|path| File::read(path.into(), &built)).transpose().map_err(fail)?;
    let layers = Layers { environment, file };

    // Each subcommand's settings go right after its name, where no `--` can precede them.
    let mut insertions = Vec::new();
    let (mut level, mut matches) = (&built, &given);
    for start in level_starts(&lenient, &args, depth(&given)) {
        // Added flags would keep clap from showing its help for a bare command.
        if level.is_subcommand_required_set() && matches.subcommand().is_none() {
            break;
        }
        insertions.push((start, layers.flags(level, matches).map_err(fail)?));
        let Some((name, inner)) = matches.subcommand() else {
            break;
        };
        let Some(subcommand) = level.find_subcommand(name) else {
            break;
        };
        (level, matches) = (subcommand, inner);
    }
    for (start, flags) in insertions.into_iter().rev() {
        args.splice(start..start, flags);
    }
    let mut matches = command.try_get_matches_from_mut(args)?;
    C::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut command))
}

fn depth(matches: &ArgMatches) -> usize {
    matches.subcommand().map_or(0, |(_, inner)| 1 + depth(inner))
}

/// Returns where the arguments of the program and of each subcommand begin. It asks clap, because a
/// subcommand's name can also be an option's value.
fn level_starts(lenient: &Command, args: &[OsString], deepest: usize) -> Vec<usize> {
    let mut starts = vec![args.len().min(1)];
    for end in 2..=args.len() {
        if starts.len() > deepest {
            break;
        }
        let matches = lenient.clone().try_get_matches_from(&args[..end]);
        if matches.is_ok_and(|matches| depth(&matches) == starts.len()) {
            starts.push(end);
        }
    }
    starts
}

/// Returns the option's long name if it is a setting, unlike `--help`. `hide_env` marks an option
/// that counts only on the command line.
fn setting_name(arg: &Arg) -> Option<&str> {
    use ArgAction::{Append, Count, Set, SetFalse, SetTrue};
    let takes_value = matches!(arg.get_action(), Set | Append | SetTrue | SetFalse | Count);
    arg.get_long().filter(|_| takes_value && !arg.is_hide_env_set())
}

fn variable(name: &str) -> String {
    format!("SERIN_{}", name.to_ascii_uppercase().replace('-', "_"))
}

fn name_variables_in_help(command: Command) -> Command {
    command.mut_subcommands(name_variables_in_help).mut_args(|mut arg| {
        let Some(name) = setting_name(&arg).map(variable) else {
            return arg;
        };
        if let Some(help) = arg.get_long_help().cloned() {
            arg = arg.long_help(format!("{help}\n\n[env: {name}]"));
        }
        let help = format!("{} [env: {name}]", arg.get_help().cloned().unwrap_or_default());
        arg.help(help.trim_start().to_owned())
    })
}

struct File {
    path: PathBuf,
    /// Each key as it was written and its value, by option name.
    keys: BTreeMap<String, (String, Value)>,
}

impl File {
    fn read(path: PathBuf, root: &Command) -> Result<Self, String> {
        let shown = path.display();
        let text =
            fs::read_to_string(&path).map_err(|error| format!("cannot read {shown}: {error}"))?;
        let text = serin_util::text::without_bom(&text);
        // The parser's full message quotes the line, which may hold a secret.
        let table: toml::Table = toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            format!("{shown}, line {line}: {}", error.message())
        })?;

        let known = known_keys(root);
        let mut keys = BTreeMap::new();
        for (key, value) in table {
            let name = key.replace('_', "-");
            if name == CONFIG {
                return Err(format!("{shown}: key '{key}' cannot name another file"));
            }
            if !known.contains(name.as_str()) {
                let nearest = serin_routing::text::nearest(&name, known.iter().copied());
                let hint = nearest.map(|nearest| format!("; the nearest known key is '{nearest}'"));
                return Err(format!("{shown}: unknown key '{key}'{}", hint.unwrap_or_default()));
            }
            if let Some((other, _)) = keys.insert(name, (key.clone(), value)) {
                return Err(format!("{shown}: '{other}' and '{key}' are the same key; keep one"));
            }
        }
        Ok(Self { path, keys })
    }
}

/// Returns the settings of every subcommand, since one file serves them all.
fn known_keys(command: &Command) -> BTreeSet<&str> {
    let own = command.get_arguments().filter_map(setting_name).filter(|name| *name != CONFIG);
    own.chain(command.get_subcommands().flat_map(known_keys)).collect()
}

struct Layers<'a> {
    environment: Environment<'a>,
    file: Option<File>,
}

/// The value that a variable or a key gives one option.
struct Setting {
    /// The variable, or the file and key, as messages name it.
    origin: String,
    /// The values, or `None` for something that no option can take, such as a table.
    values: Option<Vec<OsString>>,
}

impl Layers<'_> {
    fn variable(&self, name: &str) -> Option<Setting> {
        let origin = variable(name);
        let value = (self.environment)(&origin).filter(|value| !value.is_empty())?;
        Some(Setting { origin, values: Some(vec![value]) })
    }

    fn key(&self, name: &str) -> Option<Setting> {
        let file = self.file.as_ref()?;
        let (key, value) = file.keys.get(name)?;
        let values = match value {
            Value::Array(items) => items.iter().map(scalar).collect(),
            value => scalar(value).map(|text| vec![text]),
        };
        Some(Setting { origin: format!("key '{key}' in {}", file.path.display()), values })
    }

    /// Returns the flags that stand for the variables and keys of one command's own options.
    fn flags(&self, command: &Command, given: &ArgMatches) -> Result<Vec<OsString>, String> {
        let is_given = |arg: &&Arg| {
            let id = arg.get_id().as_str();
            given.try_contains_id(id).unwrap_or(false)
                && given.value_source(id) == Some(ValueSource::CommandLine)
        };
        // A boolean flag that is set to false is settled but not active, so it conflicts with
        // nothing.
        let mut active: Vec<&Arg> = command.get_arguments().filter(is_given).collect();
        let mut settled = active.clone();
        let mut flags = Vec::new();
        for layer in [Self::variable, Self::key] {
            let mut added: Vec<(&Arg, String)> = Vec::new();
            for arg in command.get_arguments() {
                let Some(name) = setting_name(arg) else {
                    continue;
                };
                // The innermost subcommand has all the global options, and sets them once.
                let deferred = arg.is_global_set() && given.subcommand().is_some();
                let silenced = active.iter().any(|other| conflict(command, arg, other));
                if deferred || silenced || settled.contains(&arg) {
                    continue;
                }
                let Some(Setting { origin, values }) = layer(self, name) else {
                    continue;
                };
                let own = values
                    .ok_or_else(|| {
                        "expected text, a number, a boolean or an array of those".to_owned()
                    })
                    .and_then(|values| to_flags(arg, name, &values))
                    .map_err(|problem| format!("invalid value for {origin}: {problem}"))?;
                settled.push(arg);
                if own.is_empty() {
                    continue;
                }
                if let Some((_, rival)) =
                    added.iter().find(|(other, _)| conflict(command, arg, other))
                {
                    return Err(format!("{origin} cannot be used with {rival}; keep one"));
                }
                flags.extend(own);
                added.push((arg, origin));
            }
            active.extend(added.into_iter().map(|(arg, _)| arg));
        }
        Ok(flags)
    }
}

fn scalar(value: &Value) -> Option<OsString> {
    Some(match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.to_string().into(),
        Value::Float(number) => number.to_string().into(),
        Value::Boolean(is_on) => is_on.to_string().into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(_) | Value::Table(_) => return None,
    })
}

fn conflict(command: &Command, a: &Arg, b: &Arg) -> bool {
    let declared = |a, b| command.get_arg_conflicts_with(a).contains(&b);
    let grouped = command.get_groups().any(|group| {
        let has = |arg: &Arg| group.get_args().any(|id| id == arg.get_id());
        has(a) && has(b) && !group.clone().is_multiple()
    });
    grouped || declared(a, b) || declared(b, a)
}

fn to_flags(arg: &Arg, name: &str, values: &[OsString]) -> Result<Vec<OsString>, String> {
    let repeated_flag = |times: usize| vec![OsString::from(format!("--{name}")); times];
    match (arg.get_action(), values) {
        (ArgAction::Append, _) | (ArgAction::Set, [_]) => {
            values.iter().map(|value| checked_flag(arg, name, value)).collect()
        }
        (ArgAction::Set, [_, ..]) if arg.get_value_delimiter().is_some() => {
            let delimiter =
                OsString::from(arg.get_value_delimiter().into_iter().collect::<String>());
            Ok(vec![checked_flag(arg, name, &values.join(&delimiter))?])
        }
        (ArgAction::Count, [value]) => {
            let times = value.to_str().and_then(|text| text.trim().parse::<u8>().ok());
            let times = times.or_else(|| boolean(value).map(u8::from));
            Ok(repeated_flag(times.ok_or("expected a number from 0 to 255")?.into()))
        }
        (_, [value]) => Ok(repeated_flag(boolean(value).ok_or("expected true or false")?.into())),
        _ => Err("expected one value, not an array".to_owned()),
    }
}

fn boolean(value: &OsStr) -> Option<bool> {
    match value.to_str()?.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Builds the flag and checks its value now, as clap would later blame a flag that nobody typed.
fn checked_flag(arg: &Arg, name: &str, value: &OsStr) -> Result<OsString, String> {
    let parser = arg.get_value_parser();
    let mut flag = OsString::from(format!("--{name}="));
    match boolean(value) {
        Some(is_on) if parser.type_id() == std::any::TypeId::of::<bool>() => {
            flag.push(is_on.to_string())
        }
        // An environment file with CRLF line ends leaves the CR in the value.
        _ => flag.push(
            value.to_str().map_or(value, |text| text.trim_end_matches(['\r', '\n']).as_ref()),
        ),
    }
    let alone = Arg::new("value")
        .long(name.to_owned())
        .value_parser(parser.clone())
        .value_delimiter(arg.get_value_delimiter())
        .ignore_case(arg.is_ignore_case_set());
    let trial = Command::new("trial").no_binary_name(true).disable_help_flag(true).arg(alone);
    let Err(error) = trial.try_get_matches_from([&flag]) else {
        return Ok(flag);
    };
    let choices = arg.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    Err(match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => format!("--{name} does not take it"),
        None => format!("expected one of {}", choices.join(", ")),
    })
}

#[cfg(test)]
mod tests;
