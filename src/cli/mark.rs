//! `vramgate mark`.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

use super::{Abort, Exit, complain};
use crate::{options::Usage, run::MARK_VAR, scenario::mark_name_problem, wire::ANSWER};

pub(super) fn mark(name: &str) -> Result<Exit, Abort> {
    let refused = |help: &str| Usage::new(format!("mark `{name}` was refused"), help);
    mark_name_problem(name).map_or(Ok(()), |help| Err(refused(help)))?;
    // A script with marks in it should still run by itself.
    let Some(socket) = env::var_os(MARK_VAR) else {
        complain(format!(
            "vramgate: {MARK_VAR} is not set, so mark `{name}` measures nothing\n"
        ));
        return Ok(Exit::Passed);
    };
    let mut answer = String::new();
    let sent = UnixStream::connect(socket).and_then(|mut runner| {
        runner.write_all(format!("{name}\n").as_bytes())?;
        BufReader::new(runner).read_line(&mut answer)
    });
    match (sent, answer.strip_prefix("error: ")) {
        (Ok(_), _) if answer == ANSWER => Ok(Exit::Passed),
        (Ok(_), Some(problem)) => Err(refused(problem.trim_end()).into()),
        _ => {
            let usage = Usage::new(
                format!("no runner answers at {MARK_VAR}"),
                "send marks while the scenario is running",
            );
            Err(Abort::With(Exit::NotMeasured, usage.to_string()))
        }
    }
}
