//! Finds the secrets that a text itself gives away: `--password x`, `TOKEN=x`, `https://me:x@host`.
//! The result is the same on every machine.

use std::ops::Range;

use super::names::{self, Clarity};

/// How the tokens of Hugging Face, GitHub, GitLab and OpenAI begin.
const TOKEN_PREFIXES: [&str; 6] = ["hf_", "ghp_", "ghs_", "github_pat_", "glpat-", "sk-"];
const SHORTEST_PREFIXED_TOKEN: usize = 26;
/// They take `user:password`, as in curl.
const LOGIN_FLAGS: [&str; 3] = ["-u", "--user", "--proxy-user"];
const QUOTES: [char; 3] = ['"', '\'', '`'];

pub struct Found<'a> {
    pub range: Range<usize>,
    /// What the text calls it. Empty if nothing.
    pub name: &'a str,
}

/// Where `part`, which is a slice of `text`, lies in it.
fn found<'a>(text: &str, part: &str, name: &'a str) -> Found<'a> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    Found {
        range: start..start + part.len(),
        name,
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

pub fn in_text(text: &str) -> Vec<Found<'_>> {
    let mut secrets = Vec::new();
    for word in text.split(|c| !is_name_character(c)) {
        let Range { start, end } = found(text, word, "").range;
        let has_prefix = TOKEN_PREFIXES.iter().any(|start| word.starts_with(start));
        if has_prefix && word.len() >= SHORTEST_PREFIXED_TOKEN && names::looks_random(word) {
            secrets.push(found(text, word.trim_end_matches('.'), "token"));
        }
        if let Some(rest) = text[end..].strip_prefix("://") {
            secrets.extend(credentials(rest).map(|part| found(text, part, "url_password")));
        } else if let Some(password) = login_after(word, &text[end..]).and_then(password_in) {
            secrets.push(found(text, password, "password"));
        } else if let Some(value) = value_after(word, &text[end..], &text[..start]) {
            secrets.push(found(text, value, word));
        }
    }
    secrets
}

/// In a command, a value is a whole word, whatever characters it has.
pub fn in_word<'a>(word: &'a str, previous: &'a str) -> Vec<Found<'a>> {
    let is_name = |name: &str| name.chars().all(is_name_character);
    let follows_a_flag = previous.starts_with('-') && is_name(previous) && !word.starts_with('-');
    if follows_a_flag && names::is_secret(previous, word) {
        return vec![found(word, word, previous)];
    }
    if let Some(password) = password_in(word).filter(|_| LOGIN_FLAGS.contains(&previous)) {
        return vec![found(word, password, "password")];
    }
    // `TOKEN=x python a.py` is a script for a shell, and only `x` is the value.
    let assignment = word.split_once('=').filter(|(name, value)| {
        is_name(name) && (name.starts_with('-') || !value.contains(char::is_whitespace))
    });
    match assignment {
        Some((name, value)) if names::is_secret(name, value) => vec![found(word, value, name)],
        _ => in_text(word),
    }
}

/// `url` begins after `://`. A user's name is left, unless it is itself a token.
fn credentials(url: &str) -> impl Iterator<Item = &str> {
    let authority = until(url, |c| c == '/' || c.is_whitespace() || c == '"');
    let login = authority
        .rsplit_once('@')
        // `docker://image:tag@sha256:…` has no login.
        .filter(|(_, host)| !host.starts_with("sha256:"))
        .map_or("", |(login, _)| login);
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    [
        names::looks_random(user).then_some(user),
        Some(password).filter(|password| !names::is_placeholder(password)),
    ]
    .into_iter()
    .flatten()
}

/// What `flag` is given at the start of `after`, if it takes a login.
fn login_after<'a>(flag: &str, after: &'a str) -> Option<&'a str> {
    if !LOGIN_FLAGS.contains(&flag) {
        return None;
    }
    // In a list of arguments, the flag is quoted too.
    let after = after.trim_start_matches(QUOTES);
    let rest = after.trim_start_matches([' ', '=', ',']);
    Some(match rest.strip_prefix(QUOTES) {
        Some(quoted) => until(quoted, |c| rest.starts_with(c) || c == '\n'),
        None => until(rest, |c| c.is_whitespace() || QUOTES.contains(&c)),
    })
}

/// The same flags are in `docker run -u 1000:1000`, `python -u a.py:main` and `redis-cli -u URL`.
fn password_in(login: &str) -> Option<&str> {
    let (user, password) = login.split_once(':')?;
    let is_a_user = !user.ends_with(".py") && !user.contains(['/', ' ']) && user != password;
    let is_a_password = !password.starts_with("//") && names::is_secret("password", password);
    (is_a_user && is_a_password && user.parse::<u32>().is_err()).then_some(password)
}

/// The secret that `name` is given at the start of `after`, if any.
fn value_after<'a>(name: &str, after: &'a str, before: &str) -> Option<&'a str> {
    let is_flag = name.starts_with('-');
    // The name may be quoted, as in JSON, `os.environ["NAME"]` and a list of arguments.
    let after = after.trim_start_matches(QUOTES).trim_start_matches(']');
    let (separator, rest) = after.split_at(after.find(|c| !" \t=:,".contains(c))?);
    let has_quote = rest.starts_with(QUOTES);
    let is_assigned = match separator.trim() {
        "=" => has_quote || separator != "= ",
        ":" => !is_flag && (has_quote || separator != ":"),
        "" | "," => is_flag && !separator.is_empty() && !rest.starts_with('-'),
        _ => false,
    };
    let clarity = is_assigned.then(|| Clarity::of(name))??;
    let (value, clarity) = if has_quote {
        let quote = rest.chars().next()?;
        let value = until(&rest[1..], |c| c == quote || c == '\n');
        (without_scheme(value), clarity)
    } else {
        let (rest, is_in_a_query) = (without_scheme(rest), before.ends_with(['?', '&']));
        let word = until(rest, |c| {
            c.is_whitespace() || QUOTES.contains(&c) || is_in_a_query && c == '&'
        });
        let is_doubtful = !is_flag && !is_in_a_query && is_code_or_prose(separator, rest);
        (
            word.trim_end_matches([',', ';', ')', ']', '}', '\\']),
            if is_doubtful {
                Clarity::Possible
            } else {
                clarity
            },
        )
    };
    // A usage message has `--password PASSWORD`.
    let is_its_name =
        !value.contains(char::is_lowercase) && names::words(value) == names::words(name);
    (!is_its_name && clarity.makes_a_secret_of(value)).then_some(value)
}

/// A header says `Authorization: Bearer x`.
fn without_scheme(value: &str) -> &str {
    let schemes = ["Bearer ", "bearer ", "Basic ", "Token ", "token "];
    let bare = schemes.iter().find_map(|scheme| value.strip_prefix(scheme));
    bare.unwrap_or(value)
}

/// A traceback has `login(token=args.token)`, and a message `invalid token: expected a number`.
fn is_code_or_prose(separator: &str, rest: &str) -> bool {
    let word = until(rest, |c| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    let next = &rest[word.len()..];
    let goes_on = next.starts_with(' ') && !word.contains(char::is_numeric);
    separator.starts_with(' ')
        || next.starts_with(['(', '[', ',', ')'])
        || separator.starts_with(':') && goes_on
}
