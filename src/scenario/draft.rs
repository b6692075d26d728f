//! Writes the scenario for a command. It is read back as any other, so what runs is what is saved.

use std::time::Duration;

use super::{CASES, Invalid, Scenario, parse};
use crate::model::text;

#[derive(Default)]
pub struct Draft<'a> {
    pub name: &'a str,
    pub command: &'a [String],
    pub devices: usize,
    pub capacity: Option<u64>,
    pub needs_gpu: bool,
    pub timeout: Option<Duration>,
    /// The value of `tolerance`, as YAML.
    pub tolerance: Option<String>,
    pub share: &'a [String],
    pub stays_home: bool,
    pub most_contexts: Option<u64>,
}

impl Draft<'_> {
    pub fn file(&self) -> String {
        format!("{CASES}/{}.yaml", self.name)
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        lines.extend((self.devices > 1).then(|| format!("devices: {}", self.devices)));
        lines.extend(
            self.capacity
                .map(|bytes| format!("capacity: {}", exact_size(bytes))),
        );
        lines.extend(self.needs_gpu.then(|| "requires: {gpu: true}".to_owned()));
        lines.extend(
            self.timeout
                .map(|timeout| format!("timeout: {}m", timeout.as_secs().div_ceil(60))),
        );
        lines.extend(
            self.tolerance
                .iter()
                .map(|tolerance| format!("tolerance: {tolerance}")),
        );
        let share = text::join(self.share.iter().map(|path| quoted(path)), ", ");
        lines.extend((!share.is_empty()).then(|| format!("share: [{share}]")));
        lines.push(format!(
            "processes:\n  main:\n    run: [{}]",
            text::join(self.command.iter().map(|word| quoted(word)), ", ")
        ));
        if let Some(contexts) = self.most_contexts {
            lines.push(format!("expect:\n  - max: {{contexts: {contexts}}}"));
            lines.extend(self.stays_home.then(|| "  - stay_home: main".to_owned()));
        }
        lines.join("\n") + "\n"
    }

    pub fn scenario(&self) -> Result<Scenario, Invalid> {
        parse::scenarios(self.name, &self.file(), self.text().as_bytes())
            .map(|mut scenarios| scenarios.remove(0))
    }
}

fn exact_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1_000_000_000, "GB"), (1 << 20, "MiB")];
    let whole = units
        .into_iter()
        .find(|&(unit, _)| bytes.is_multiple_of(unit));
    let (unit, name) = whole.unwrap_or((1, "B"));
    format!("{} {name}", bytes / unit)
}

pub(super) fn quoted(word: &str) -> String {
    if word.contains(|c: char| c.is_ascii_alphanumeric())
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_./=+-".contains(c))
    {
        return word.to_owned();
    }
    // Single quotes need no escapes, which keeps a shell script readable.
    if word.contains('"') && word.chars().all(|c| matches!(c, ' '..='~')) {
        return format!("'{}'", word.replace('\'', "''"));
    }
    let escaped = word.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".to_owned(),
        ' '..='~' => character.to_string(),
        _ if character.is_alphanumeric() => character.to_string(),
        _ => format!("\\U{:08x}", character as u32),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::{model::seeded, scenario::Work};

    fn awkward_word() -> impl Strategy<Value = String> {
        let pieces = &[
            "a", "3.10", "null", "-", "--", " ", ":", "#", ",", "]", "\"", "'", "\\", "\n", "\r",
            "\t", "$x", "é", "\u{85}", "\u{ffff}", "*", "~", "0x1",
        ];
        vec(select(pieces), ..4).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn any_command_reads_back_as_it_was_typed(first in awkward_word(), second in awkward_word()) {
            let command = vec!["program".to_owned(), first, second];
            let draft = Draft { name: "a", command: &command, devices: 1, ..Draft::default() };
            let work = draft.scenario().unwrap().groups.remove(0).work;
            assert_eq!(work, Work::Program { command, background: false });
        }
    }
}
