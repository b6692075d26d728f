//! Whether the value of a variable or flag is a secret, going by its name.
//!
//! In machine learning `token` and `key` mostly mean something else, as in `--eos_token` and
//! `--sort_key`. So the less a name says, the more its value must look like a secret.

/// Also as the end of a word, as in `PGPASSWORD`.
const SECRET_WORDS: &str = "password passwd passphrase secret apikey authorization";
/// They make a secret of the `token`, `key`, `pass` or `pwd` that follows them.
const SECRET_KINDS: &str = "api access auth secret private license hf hub github db mysql";
/// What a model does with a token, or which pass it is in.
const MODEL_KINDS: &str = "bos eos eot pad unk sep cls mask start end stop first second last next \
    new max min num per special image video audio placeholder initializer instance class \
    forward backward single multi cache sort public";
const HINTS: &str = "token key pass pat auth credential credentials cookie sig signature webhook";
/// A name that ends in one of these says where a secret is, or something else about it.
const ATTRIBUTES: &str = "path file dir sock id ids name type";
/// A flag that begins with one of these may take no value, as `--use_auth_token` does.
const SWITCHES: &str = "use no with without ask skip enable disable require";
const SETTINGS: &str = "true false yes no on off none null nil auto default empty unset";

/// How clearly a name says that its value is a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clarity {
    /// `--key`, `WANDB_KEY`: only a value that looks random is one.
    Possible,
    /// `--token`, `CI_JOB_TOKEN`: a short value or a number is a model's token.
    Likely,
    /// `--password`, `HF_TOKEN`.
    Certain,
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// `--hf-token`, `HF_TOKEN` and `hfToken` are all `hf` and `token`.
pub fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for character in name.chars() {
        if !character.is_ascii_alphabetic() || follows_lower_case && character.is_uppercase() {
            spaced.push(' ');
        }
        if character.is_ascii_alphabetic() {
            spaced.push(character.to_ascii_lowercase());
        }
        follows_lower_case = character.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

impl Clarity {
    /// `None` for a name that has nothing to do with secrets.
    pub fn of(name: &str) -> Option<Self> {
        let words = words(name);
        let (last, before) = words.split_last()?;
        let kind = before.last().map_or("", String::as_str);
        let is_secret_word = |word: &str| SECRET_WORDS.split(' ').any(|end| word.ends_with(end));
        let is_hint = |word: &String| is_secret_word(word) || is_among(word, HINTS);
        let clarity = match last.as_str() {
            last if is_secret_word(last) => Self::Certain,
            last if is_among(last, ATTRIBUTES) || is_among(kind, MODEL_KINDS) => return None,
            "token" | "key" | "pass" | "pwd" if is_among(kind, SECRET_KINDS) => Self::Certain,
            "pass" | "pwd" if !kind.is_empty() => Self::Likely,
            last if last.ends_with("token") => Self::Likely,
            _ if words.iter().any(is_hint) => Self::Possible,
            _ => return None,
        };
        Some(match is_among(&words[0], SWITCHES) {
            true => Self::Possible,
            false => clarity,
        })
    }

    pub fn makes_a_secret_of(self, value: &str) -> bool {
        let is_number = value.parse::<f64>().is_ok();
        let is_path = ["/", "./", "../", "~/"]
            .iter()
            .any(|start| value.starts_with(start));
        !is_placeholder(value)
            && match self {
                Self::Certain => !is_number || value.len() > 3,
                Self::Likely => !is_number && value.len() >= 6 && !is_path || looks_random(value),
                Self::Possible => !is_path && looks_random(value),
            }
    }
}

pub fn is_secret(name: &str, value: &str) -> bool {
    Clarity::of(name).is_some_and(|clarity| clarity.makes_a_secret_of(value))
}

/// A setting such as `true`, a stand-in such as `<pad>` or `***`, or a reference such as `$TOKEN`.
pub fn is_placeholder(value: &str) -> bool {
    let is_reference = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '(']) || name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    });
    let is_bracketed = [('<', '>'), ('[', ']'), ('{', '}')]
        .iter()
        .any(|&(open, close)| value.starts_with(open) && value.ends_with(close));
    is_reference
        || is_bracketed && !value.contains('"')
        || !value.contains(char::is_alphanumeric)
        || is_among(&value.to_ascii_lowercase(), SETTINGS)
}

/// True if it has a longer run of letters and digits than words and names have.
pub fn looks_random(value: &str) -> bool {
    value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|run| run.len() >= 20 || run.len() >= 12 && run.contains(char::is_numeric))
}
