//! Sizes, shares, times and devices, as people write them.

use std::time::Duration;

use super::{
    error::Parsed,
    node::{Node, Value},
};
use crate::model::{
    Problem,
    text::{MIB, suggest},
};

const UNITS: [(&str, u64); 9] = [
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

/// Far beyond any GPU, and small enough that sums cannot overflow.
pub const LARGEST_SIZE: u64 = 1 << 50;
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Turns `1,024 MiB` into `1024 MiB`. Any other comma is left in, for `size` to refuse.
fn without_grouping(text: &str) -> String {
    let (digits, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != ',')
            .unwrap_or(text.len()),
    );
    let mut groups = digits.split(',');
    let starts_well = groups
        .next()
        .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    if starts_well && groups.all(|group| group.len() == 3) {
        digits.replace(',', "") + rest
    } else {
        text.to_owned()
    }
}

pub fn size(node: &Node) -> Parsed<u64> {
    const HELP: &str =
        "write a number and a unit, such as `512 MiB`, `1.5GiB` or `4 MB`, or whole bytes";
    let bad = |help: &str| node.expected("a size", help);
    let text = without_grouping(&node.text().map_err(|_| bad(HELP))?.trim().replace('_', ""));
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}")
        .parse()
        .map_err(|_| bad(HELP))?;
    let unit = unit.trim();
    let factor = match UNITS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))
    {
        Some((_, factor)) => *factor,
        None if unit.is_empty() => 1,
        None if unit.starts_with(',') => {
            return Err(bad(
                "a comma is ambiguous unless it groups thousands: write `1,024 MiB` or `1.5 GiB`",
            ));
        }
        None if matches!(unit.to_uppercase().as_str(), "K" | "M" | "G" | "T") => {
            let prefix = unit.to_uppercase();
            return Err(bad(&format!(
                "`{unit}` is ambiguous: write `{number} {prefix}iB` or `{number} {prefix}B`"
            )));
        }
        None if unit.chars().all(char::is_alphabetic) => {
            return Err(bad(&suggest(unit, &UNITS.map(|u| u.0))));
        }
        None => return Err(bad(HELP)),
    };
    let divisor = 10_u128
        .checked_pow(fraction.len() as u32)
        .ok_or_else(|| bad(HELP))?;
    if factor == 1 && !digits.is_multiple_of(divisor) {
        return Err(bad("bytes are whole: add a unit, such as `GiB`"));
    }
    let bytes = digits.saturating_mul(factor.into()).div_ceil(divisor);
    u64::try_from(bytes)
        .ok()
        .filter(|&bytes| bytes <= LARGEST_SIZE)
        .ok_or_else(|| bad("no GPU is that large"))
}

pub fn capacity(node: &Node) -> Parsed<u64> {
    match size(node)? {
        ..MIB => Err(node.expected("a device's size", "give it a unit, such as `16 GiB`")),
        bytes => Ok(bytes),
    }
}

/// A percentage below 100, as a fraction. A bare `0.5` could mean 50% or 0.5%, so it is refused.
pub fn share(node: &Node) -> Parsed<f64> {
    node.scalar(
        "a percentage",
        "write it with its sign and below 100, such as `50%` or `0.5%`",
        |text| {
            let percent: f64 = text
                .strip_suffix('%')
                .or((text == "0").then_some(text))?
                .trim()
                .parse()
                .ok()?;
            (0.0..100.0).contains(&percent).then_some(percent / 100.0)
        },
    )
}

pub fn ratio(node: &Node) -> Parsed<f64> {
    node.scalar(
        "a ratio",
        "write a number of at least 1: `1.1` allows a tenth more",
        |text| {
            text.parse()
                .ok()
                .filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0)
        },
    )
}

pub fn duration(node: &Node) -> Parsed<Duration> {
    node.scalar(
        "a time",
        "write a number above 0 and a unit, such as `90s` or `5m`",
        |text| {
            // Lowercase first: humantime reads `5M` as five months.
            let time = humantime::parse_duration(&text.to_lowercase()).ok()?;
            (!time.is_zero()).then_some(time.min(LONGEST_TIME))
        },
    )
}

pub fn device(node: &Node, devices: usize) -> Parsed<usize> {
    let device: usize = node.scalar("a device", "write its number, counting from 0", |text| {
        text.parse().ok()
    })?;
    if device < devices {
        return Ok(device);
    }
    let existing = match devices {
        1 => "the only device is 0".to_owned(),
        _ => format!("the devices are 0 to {}", devices - 1),
    };
    let help = format!(
        "{existing}; use one of them, or set `devices: {}`",
        device.saturating_add(1)
    );
    Err(node.fault(format!("device {device} is out of range"), help))
}

/// Reads a list of devices with `read`, and refuses an empty list or a duplicate.
pub fn distinct<T: PartialEq>(node: &Node, read: impl Fn(&Node) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut devices = Vec::new();
    for item in node.list()? {
        let device = read(item)?;
        if devices.contains(&device) {
            return Err(item.fault("this device is listed twice", "list each device once"));
        }
        devices.push(device);
    }
    if devices.is_empty() {
        return Err(node.fault(
            "no device is listed",
            "list some, or leave the key out to mean all",
        ));
    }
    Ok(devices)
}

fn from_text<T>(text: &str, read: fn(&Node) -> Parsed<T>) -> Result<T, Problem> {
    let node = Node {
        offset: 0,
        value: Value::Text(text.to_owned()),
    };
    read(&node).map_err(|fault| Problem::new(fault.message, fault.help))
}

/// For a size that is written outside a scenario.
pub fn size_from_text(text: &str) -> Result<u64, Problem> {
    from_text(text, size)
}

pub fn capacity_from_text(text: &str) -> Result<u64, Problem> {
    from_text(text, capacity)
}

pub fn share_from_text(text: &str) -> Result<f64, Problem> {
    from_text(text, share)
}
