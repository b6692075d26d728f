//! A scenario without its secrets, as a recording carries it.

use std::iter::zip;

use super::{
    Scenario, Work,
    draft::quoted,
    node::{Node, Value},
    yaml,
};
use crate::model::{
    secrets::{MASK, Secrets},
    span,
    text::join,
};

impl Scenario {
    /// The file's text. If that has secrets it is written anew, without comments, because a mask
    /// put straight into the text could break its YAML.
    pub fn masked_text(&self, secrets: &Secrets) -> String {
        let mut tree = yaml::parse(&self.text).expect("the scenario was read from this text");
        let plain = written(&tree);
        mask_scenario(&mut tree, secrets);
        let masked = written(&tree);
        match masked == plain && secrets.mask(&self.text) == *self.text {
            true => self.text.to_string(),
            false => masked,
        }
    }

    /// Fills in each masked word from `present`, where the rest of the word agrees. A recording
    /// then matches its case on a machine with other secrets, or with none.
    pub fn unmasked_by(mut self, present: &Self) -> Self {
        let fill = |(word, present): (&mut String, &String)| {
            if word.contains(MASK) && span::matches(word, present) {
                word.clone_from(present);
            }
        };
        for (own, present) in zip(&mut self.setup, &present.setup) {
            zip(&mut own.command, &present.command).for_each(fill);
        }
        for (own, present) in zip(&mut self.groups, &present.groups) {
            for (name, value) in &mut own.env {
                let same = present.env.iter().filter(|(other, _)| other == name);
                same.for_each(|(_, present)| fill((value, present)));
            }
            if let (Work::Program { command: own, .. }, Work::Program { command, .. }) =
                (&mut own.work, &present.work)
            {
                zip(own, command).for_each(fill);
            }
        }
        self
    }
}

fn entries(node: &mut Node) -> impl Iterator<Item = (&str, &mut Node)> {
    let entries = match &mut node.value {
        Value::Map(entries) => &mut entries[..],
        _ => &mut [],
    };
    entries
        .iter_mut()
        .map(|(key, value)| (key.text().unwrap_or_default(), value))
}

fn mask_scenario(tree: &mut Node, secrets: &Secrets) {
    for (key, node) in entries(tree) {
        match key {
            "description" | "source" => mask_value(key, node, secrets),
            "setup" => mask_command(node, secrets),
            "requires" => entries(node).for_each(|(_, node)| mask_command(node, secrets)),
            "processes" => entries(node).for_each(|(_, group)| mask_group(group, secrets)),
            _ => {}
        }
    }
}

fn mask_group(group: &mut Node, secrets: &Secrets) {
    for (key, node) in entries(group) {
        match key {
            "run" => mask_command(node, secrets),
            "env" => entries(node).for_each(|(name, value)| mask_value(name, value, secrets)),
            _ => {}
        }
    }
}

fn mask_value(name: &str, node: &mut Node, secrets: &Secrets) {
    if let Value::Text(text) = &mut node.value {
        *text = secrets.mask_variable(name, text);
    }
}

fn mask_command(node: &mut Node, secrets: &Secrets) {
    if let (Ok(words), Value::List(items)) = (node.command(), &mut node.value) {
        for (item, word) in zip(items, secrets.mask_command(&words)) {
            item.value = Value::Text(word);
        }
    }
}

fn written(node: &Node) -> String {
    match &node.value {
        Value::Empty => String::new(),
        Value::Text(text) => quoted(text),
        Value::List(items) => format!("[{}]", join(items.iter().map(written), ", ")),
        Value::Map(entries) => {
            let entry =
                |(key, value): &(Node, Node)| format!("{}: {}", written(key), written(value));
            format!("{{{}}}", join(entries.iter().map(entry), ", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::scenario::{from_file_text, load_all};

    #[test]
    fn every_case_of_ours_means_the_same_when_it_is_written_anew() {
        let cases = load_all(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(!cases.is_empty());
        for mut case in cases {
            case.text = format!("{}\n# PASSWORD=made-up\n", case.text).into();
            let text = case.masked_text(&Secrets::default());
            assert!(!text.contains("made-up"));
            let read = from_file_text(&case.name, &case.file, &text).expect(&text);
            assert!(read.runs_like(&case), "{text}");
            let checks =
                |it: Scenario| Vec::from_iter(it.expectations.into_iter().map(|it| it.check));
            assert_eq!(checks(read), checks(case));
        }
    }
}
