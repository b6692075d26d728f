//! Writes the scenario for a command. It is read back as any other, so what runs is what is saved.

use std::time::Duration;

use super::{CASES, Invalid, Scenario, parse};
use crate::text;

pub struct Draft<'a> {
    pub name: &'a str,
    pub command: &'a [String],
    pub devices: usize,
    pub needs_gpu: bool,
    pub timeout: Option<Duration>,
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
        lines.extend(self.needs_gpu.then(|| "requires: {gpu: true}".to_owned()));
        lines.extend(
            self.timeout
                .map(|timeout| format!("timeout: {}m", timeout.as_secs().div_ceil(60))),
        );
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

fn quoted(word: &str) -> String {
    if word.contains(|c: char| c.is_ascii_alphanumeric())
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_./=+-".contains(c))
    {
        return word.to_owned();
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
    use super::*;
    use crate::scenario::Work;

    #[test]
    fn any_command_reads_back_as_it_was_typed() {
        let pieces = [
            "a", "3.10", "null", "-", "--", " ", ":", "#", ",", "]", "\"", "'", "\\", "\n", "\r",
            "\t", "$x", "é", "\u{85}", "\u{ffff}", "*", "~", "0x1",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut word = || {
                (0..random.usize(..4))
                    .map(|_| *random.choice(&pieces).unwrap())
                    .collect::<String>()
            };
            let typed = vec!["program".to_owned(), word(), word()];
            let draft = Draft {
                name: "a",
                command: &typed,
                devices: 1,
                needs_gpu: false,
                timeout: None,
                stays_home: false,
                most_contexts: None,
            };
            let Work::Program { command, .. } = draft.scenario().unwrap().groups.remove(0).work
            else {
                panic!("not a program");
            };
            assert_eq!(command, typed);
        }
    }
}
