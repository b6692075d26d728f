//! The stated limits: what is at one is valid, and what is past it is refused by name.

use crate::support::Project;

/// A scenario of the given size.
type Sized = fn(usize) -> String;

fn steps(steps: impl Iterator<Item = String>) -> String {
    format!(
        "processes: {{p: {{steps: [{}]}}}}",
        steps.collect::<Vec<_>>().join(", ")
    )
}

#[test]
fn each_limit_is_exact() {
    let limits: [(Sized, usize, &str); 7] = [
        (
            |n| format!("devices: {n}\nprocesses: {{p: {{run: [a]}}}}"),
            64,
            "from 1 to 64",
        ),
        (
            |n| {
                format!(
                    "processes: {{p: {{run: [a]}}, q: {{count: {}, run: [a]}}}}",
                    n - 1
                )
            },
            512,
            "over 512 processes",
        ),
        (
            |n| {
                format!(
                    "matrix: {{a: {:?}}}\nprocesses: {{p: {{run: [$a]}}}}",
                    Vec::from_iter(0..n)
                )
            },
            1000,
            "over 1000 combinations",
        ),
        (
            |n| {
                steps([format!("repeat: {{times: 1000, steps: [repeat: {{times: {n}, steps: [init_runtime]}}]}}")].into_iter())
            },
            1000,
            "over a million steps",
        ),
        (
            |n| steps((0..n).map(|i| format!("mark: m{i}"))),
            256,
            "over 256 marks",
        ),
        (
            |n| steps((0..n).map(|i| format!("alloc: {{name: b{i}, size: 1}}"))),
            1000,
            "over 1000 named buffers",
        ),
        (
            |n| "processes: {p: {run: [a]}} #".to_owned() + &"x".repeat(n - 28),
            1 << 20,
            "over 1 MiB",
        ),
    ];
    for (scenario, limit, refusal) in limits {
        Project::with_case(&scenario(limit))
            .vramgate("check")
            .exits(0);
        Project::with_case(&scenario(limit + 1))
            .vramgate("check")
            .exits(2)
            .says(refusal);
    }
}

#[test]
fn nesting_aliases_and_their_products_are_bounded() {
    let aliases: String = (1..12)
        .map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    let long = steps((0..9000).map(|_| "init_runtime".to_owned()));
    for (text, refusal) in [
        (
            format!("a: {}", "[".repeat(500_000)),
            "nested over 100 deep",
        ),
        ("- ".repeat(200_000), "nested over 100 deep"),
        (format!("k0: &a0 x\n{aliases}"), "fewer aliases"),
        (
            format!("matrix: {{a: {:?}}}\n{long}", Vec::from_iter(0..1000)),
            "too large to have this many",
        ),
    ] {
        let ran = Project::with_case(&text)
            .vramgate("check")
            .exits(2)
            .says(refusal);
        assert!(ran.text.len() < 2000);
    }
}
