//! `vramgate mark`. A test binary handles this command too, so that scenarios can send marks
//! without vramgate being installed.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process,
};

use crate::{
    app::exit::Exit, capture::MARK_VAR, model::Problem, native::wire::ANSWER,
    scenario::mark_name_problem,
};

/// If this process was started under the name `vramgate`, runs the command and exits.
pub fn take_over_if_asked() {
    let words: Vec<_> = env::args_os().collect();
    let exit = match &words[..] {
        [program, ..] if !Path::new(program).ends_with("vramgate") => return,
        [] => return,
        [_, command, name] if command == "mark" => mark(&name.to_string_lossy()),
        _ => fail(
            Exit::BadInput,
            Problem::new(
                "a test binary serves only `vramgate mark NAME`",
                "install vramgate for its other commands",
            ),
        ),
    };
    process::exit(exit as i32)
}

fn fail(exit: Exit, problem: Problem) -> Exit {
    eprintln!("{problem}");
    exit
}

pub fn mark(name: &str) -> Exit {
    let refuse = |help: &str| {
        fail(
            Exit::BadInput,
            Problem::new(format!("mark `{name}` was refused"), help),
        )
    };
    if let Some(problem) = mark_name_problem(name) {
        return refuse(problem);
    }
    // A script that sends marks should still work outside vramgate.
    let Some(socket) = env::var_os(MARK_VAR) else {
        eprintln!("vramgate: {MARK_VAR} is not set, so mark `{name}` measures nothing");
        return Exit::Passed;
    };
    let mut answer = String::new();
    let sent = UnixStream::connect(socket).and_then(|mut runner| {
        runner.write_all(format!("{name}\n").as_bytes())?;
        BufReader::new(runner).read_line(&mut answer)
    });
    match (sent, answer.strip_prefix("error: ")) {
        (Ok(_), _) if answer == ANSWER => Exit::Passed,
        (Ok(_), Some(problem)) => refuse(problem.trim_end()),
        _ => fail(
            Exit::NotMeasured,
            Problem::new(
                format!("no runner answers at {MARK_VAR}"),
                "send marks while the scenario is running",
            ),
        ),
    }
}
