//! Rewrites a command so that it takes its secrets from the environment, and can be committed.

use std::ops::Range;

use super::{Found, Secrets, in_variable, names, shapes, with_previous};

/// A command in which a shell fills in the secrets.
pub struct ShellCommand {
    pub words: Vec<String>,
    /// The variables that it reads, and that have the right value already.
    pub inherited: Vec<String>,
    /// Those that were made up for secrets which are in no variable.
    pub new: Vec<String>,
}

type Variable = (String, String);

impl ShellCommand {
    /// `None` if the command has no secret.
    pub fn replacing_secrets(command: &[String], environment: &[Variable]) -> Option<Self> {
        let mut secrets = Secrets::default();
        secrets.learn_command(command);
        for (name, value) in environment {
            secrets.learn_variable(name, value);
        }
        let (mut inherited, mut new, mut script) = (Vec::new(), Vec::new(), "exec".to_owned());
        for (word, previous) in with_previous(command) {
            script.push(' ');
            let mut done = 0;
            for found in secrets.find(word, shapes::in_word(word, previous)) {
                if found.range.end <= done {
                    continue;
                }
                let (name, range) = match holder(word, done, &found.range, environment) {
                    Some((name, range)) => {
                        inherited.push(name.clone());
                        (name, range)
                    }
                    None => {
                        let range = found.range.start.max(done)..found.range.end;
                        (
                            invent(&found, &word[range.clone()], environment, &mut new),
                            range,
                        )
                    }
                };
                // With `:?` the shell stops, and names the variable, if that is not set.
                script += &format!("{}\"${{{name}:?}}\"", quoted(&word[done..range.start]));
                done = range.end;
            }
            script += &if word.is_empty() {
                "''".to_owned()
            } else {
                quoted(&word[done..])
            };
        }
        inherited.sort();
        inherited.dedup();
        (!inherited.is_empty() || !new.is_empty()).then(|| Self {
            words: vec!["sh".to_owned(), "-c".to_owned(), script],
            inherited,
            new: new.into_iter().map(|(name, _)| name).collect(),
        })
    }
}

/// The variable that a secret came from, and where its value is in `word`, at or after `start`.
/// The value may be more than the secret, as a URL is.
fn holder(
    word: &str,
    start: usize,
    secret: &Range<usize>,
    environment: &[Variable],
) -> Option<(String, Range<usize>)> {
    let is_shell_name = |name: &str| {
        !name.starts_with(char::is_numeric)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    environment
        .iter()
        .filter(|(name, value)| is_shell_name(name) && !in_variable(name, value).is_empty())
        .flat_map(|(name, value)| {
            let places = word.match_indices(value.as_str());
            places.map(move |(at, _)| (name.clone(), at..at + value.len()))
        })
        .filter(|(_, range)| {
            (start..=secret.start).contains(&range.start) && range.end >= secret.end
        })
        .min_by_key(|(name, range)| (range.len(), name.len()))
}

/// Names a variable after the secret's flag: `DB_PASSWORD` for `--db-password`.
fn invent(found: &Found, value: &str, environment: &[Variable], new: &mut Vec<Variable>) -> String {
    if let Some((name, _)) = new.iter().find(|(_, known)| known == value) {
        return name.clone();
    }
    let mut stem = names::words(found.name).join("_").to_uppercase();
    // Later runs must know the variable for a secret too.
    if !names::is_secret(&stem, value) {
        stem = format!("{stem}_SECRET").trim_start_matches('_').to_owned();
    }
    let (mut name, mut number) = (stem.clone(), 1);
    while environment
        .iter()
        .chain(&*new)
        .any(|(taken, _)| *taken == name)
    {
        number += 1;
        name = format!("{stem}_{number}");
    }
    new.push((name.clone(), value.to_owned()));
    name
}

fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_./=+-:@,".contains(c);
    match text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
