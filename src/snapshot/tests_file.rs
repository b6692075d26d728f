//! The snapshot of one pytest module: insta's header, then a line for each test.
//!
//! Git merges two changes only if a line lies between them, so a blank one follows each test.

use std::path::Path;

use super::{
    edit::Lines,
    file::{TESTS_EXPRESSION, damaged, read_text, scalar, too_new},
};
use crate::{
    judge::{
        baseline::{SiteRecord, Unreadable},
        pytest::{TestLine, TestLines},
    },
    model::{
        Figure, SiteKey, pytest,
        text::{clipped, join},
    },
};

const FORMAT: u32 = 1;
const BETWEEN_FIELDS: &str = " || ";
const ESCAPES: [(&str, &str); 2] = [("%", "%25"), ("|", "%7C")];

/// A file that cannot be read is never rewritten, since a run may have only some of its tests.
fn fault(line: usize, message: impl ToString) -> Unreadable {
    Unreadable {
        help: "correct or delete that line, or delete the file; then record with `--vramgate-update`",
        ..damaged(line, message)
    }
}

pub fn read(path: &Path) -> Result<TestLines, Unreadable> {
    let (text, header_end) = read_text(path).map_err(|error| fault(error.line, error.message))?;
    let format = text.lines().take(header_end).find_map(|line| {
        line.strip_prefix("expression: ")?
            .strip_prefix(TESTS_EXPRESSION)?
            .trim()
            .parse()
            .ok()
    });
    match format {
        Some(FORMAT) => {}
        Some(format @ 2..) => return Err(too_new(format, FORMAT)),
        _ => return Err(fault(2, "this is not a snapshot of tests")),
    }
    let mut lines = TestLines::new();
    for (text, number) in text
        .lines()
        .zip(1..)
        .skip(header_end)
        .filter(|(line, _)| !line.trim().is_empty())
    {
        let (name, line) = parse_line(text).ok_or_else(|| {
            fault(
                number,
                format!("`{}` is not a test's figures", clipped(text, 60)),
            )
        })?;
        if lines
            .insert(name.clone(), line.clone())
            .is_some_and(|earlier| earlier != line)
        {
            return Err(fault(
                number,
                format!("`{name}` is recorded twice, as after two branches have changed it"),
            ));
        }
    }
    Ok(lines)
}

fn numbers(words: &[&str]) -> Option<Vec<u64>> {
    words
        .iter()
        .map(|word| word.parse::<u32>().ok().map(u64::from))
        .collect::<Option<Vec<_>>>()
        .filter(|numbers| !numbers.is_empty())
}

fn parse_line(text: &str) -> Option<(String, TestLine)> {
    let mut fields = text.split("||").map(str::trim);
    let name = ESCAPES
        .iter()
        .rev()
        .fold(fields.next()?.to_owned(), |name, (plain, escaped)| {
            name.replace(escaped, plain)
        });
    let figures = Vec::from_iter(fields.next()?.split_whitespace());
    let [
        ["peak", peak @ ..],
        ["leak" | "keeps", leak @ ..],
        ["contexts", contexts @ ..],
    ] = Vec::from_iter(figures.split(|word| *word == "MiB"))[..]
    else {
        return None;
    };
    let mut line = TestLine {
        peak: numbers(peak)?,
        leak: numbers(leak)?,
        contexts: numbers(contexts)?,
        ..TestLine::default()
    };
    for field in fields {
        let [sizes, file, function, phase, text] =
            Vec::from_iter(field.split('|').map(str::trim))[..]
        else {
            return None;
        };
        let (list, mib) = match &Vec::from_iter(sizes.split_whitespace())[..] {
            ["held", mib @ .., "MiB"] => (&mut line.held, numbers(mib)?),
            ["left", mib @ .., "MiB"] => (&mut line.left, numbers(mib)?),
            _ => return None,
        };
        let key = SiteKey {
            file: file.into(),
            function: function.into(),
            phase: phase.into(),
            text: text.replace('¦', "|"),
        };
        list.push(SiteRecord {
            figure: Figure::Live,
            key,
            mib,
        });
    }
    Some((name, line))
}

fn render_line(name: &str, line: &TestLine) -> String {
    let leak = if pytest::is_shared(name) {
        "keeps"
    } else {
        "leak"
    };
    let figures = format!(
        "peak {} MiB  {leak} {} MiB  contexts {}",
        join(&line.peak, " "),
        join(&line.leak, " "),
        join(&line.contexts, " ")
    );
    let site = |kind, SiteRecord { key, mib, .. }: &SiteRecord| {
        format!(
            "{kind} {} MiB | {} | {} | {} | {}",
            join(mib, " "),
            key.file,
            key.function,
            key.phase,
            key.text.replace('|', "¦")
        )
    };
    let sites = line
        .held
        .iter()
        .map(|record| site("held", record))
        .chain(line.left.iter().map(|record| site("left", record)));
    let name = ESCAPES
        .iter()
        .fold(name.to_owned(), |name, (plain, escaped)| {
            name.replace(plain, escaped)
        });
    join([name, figures].into_iter().chain(sites), BETWEEN_FIELDS)
        .trim_end()
        .to_owned()
}

pub fn lines(tests: &TestLines) -> Lines {
    let entry = |(name, line): (&String, _)| (name.clone(), render_line(name, line));
    Lines {
        by_name: tests.iter().map(entry).collect(),
        order: Vec::new(),
    }
}

pub fn render(module: &str, lines: &Lines) -> String {
    let body = join(lines.by_name.values(), "\n\n");
    format!(
        "---\nsource: {}\nexpression: {TESTS_EXPRESSION}{FORMAT}\n---\n{body}\n",
        scalar(module)
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn any_name_and_source_text_survive_the_file(name in r"t\[[a |%7C:é<=-]{0,9}\]", text in "(a( ?[|a]){0,4})?") {
            let key = SiteKey { file: "a.py".into(), text, ..SiteKey::default() };
            let site = SiteRecord { figure: Figure::Live, key, mib: vec![3, 0] };
            let line = TestLine { peak: vec![9, 0], leak: vec![3, 0], contexts: vec![0, 1], held: vec![site.clone()], left: vec![site] };
            assert_eq!(parse_line(&render_line(&name, &line)), Some((name, line)));
        }
    }
}
