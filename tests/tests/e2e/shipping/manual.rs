//! The manual, against the real flags and files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serin_tests::{Ran, World, world};

use super::read;

/// A line that has one of these may have that program's flags.
const OTHER_COMMANDS: [&str; 2] = ["cargo ", "docker "];

fn pages() -> BTreeMap<PathBuf, String> {
    let folders = ["", "docs", "fuzz"].map(|dir| fs::read_dir(xtask::root().join(dir)).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| {
        word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_lowercase))
    })
}

/// The help of a command, and of all under it.
fn helps(world: &World, command: &[&str]) -> Vec<String> {
    let help = Ran::of(world.serin().args(command).arg("-h").env("COLUMNS", "1000")).out;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name));
    let mut all = Vec::from_iter(names.flat_map(|name| helps(world, &[command, &[name]].concat())));
    all.push(help);
    all
}

/// Each flag, with the defaults that the commands give it.
fn real_flags() -> BTreeMap<String, BTreeSet<String>> {
    let mut flags = BTreeMap::<_, BTreeSet<_>>::new();
    for help in helps(&world!(), &[]) {
        // An option's text may begin on the line after it.
        for option in help.replace("\n          ", " ").lines() {
            if let Some(flag) = flags_in(option).next().filter(|_| option.trim().starts_with('-')) {
                let default =
                    option.split_once("[default: ").and_then(|(_, it)| it.split_once(']'));
                flags
                    .entry(flag.to_owned())
                    .or_default()
                    .extend(default.map(|(it, _)| it.to_owned()));
            }
        }
    }
    assert!(flags["--feed"].contains("127.0.0.1:7460"), "{flags:?}");
    flags
}

#[test]
fn it_has_every_flag_with_its_default_and_no_other() {
    let (real, mut pages) = (real_flags(), pages());
    pages.retain(|path, _| path.parent().is_some_and(|folder| folder.ends_with("docs")));
    let lines = Vec::from_iter(pages.values().flat_map(|page| page.lines()));
    let mut faults = Vec::new();
    for (flag, defaults) in &real {
        let about = || lines.iter().filter(|line| flags_in(line).any(|named| named == flag));
        if about().next().is_none() {
            faults.push(format!("{flag} is missing"));
        }
        // One with a space is a description, which the manual may word as it likes.
        let values = defaults.iter().filter(|value| !value.contains(' '));
        let absent = values.filter(|value| !about().any(|line| line.contains(*value)));
        faults.extend(absent.map(|value| format!("{flag} lacks its default, {value}")));
    }
    let ours = lines.iter().filter(|line| !OTHER_COMMANDS.iter().any(|it| line.contains(it)));
    let unreal = ours.flat_map(|line| flags_in(line)).filter(|flag| !real.contains_key(*flag));
    faults.extend(unreal.map(|flag| format!("{flag} does not exist")));
    assert!(faults.is_empty(), "{faults:#?}");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap().to_lowercase().replace(' ', "-");
    let headings = text.lines().filter_map(|line| line.trim_start_matches('#').strip_prefix('-'));
    let plain = |heading: &str| heading.replace(|c: char| !c.is_alphanumeric() && c != '-', "");
    headings.map(plain).any(|heading| heading == anchor)
}

#[test]
fn its_links_lead_somewhere_and_the_readme_lists_every_page() {
    let mut broken = Vec::new();
    let readme = read("README.md");
    for (path, text) in pages() {
        let name = path.strip_prefix(xtask::root()).unwrap().display().to_string();
        assert!(!name.starts_with("docs") || readme.contains(&format!("]({name})")), "{name}");
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
