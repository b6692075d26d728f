//! The GitHub workflow that `init` writes, and what it needs to know of a Python project.

use std::path::Path;

use clap::{Args, ValueEnum};

use super::Project;
use crate::capture::rig::Choice;

const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";
const SETUP: &str = "setup.py";

#[derive(Args)]
pub struct Workflow {
    /// The rig that the workflow gates on. With `sim` it needs no GPU, and installs PyTorch
    #[arg(long, value_name = "R", default_value = "auto")]
    rig: Choice,
    /// Gate the project's pytest suite, in place of scenarios
    #[arg(long)]
    pub(super) pytest: bool,
}

impl Workflow {
    fn is_simulated(&self) -> bool {
        self.rig == Choice::Sim
    }

    /// Each kind has its own, so that a project can have several.
    pub(super) fn file(&self) -> String {
        let suite = if self.pytest { "-pytest" } else { "" };
        let rig = if self.is_simulated() { "-sim" } else { "" };
        format!(".github/workflows/vramgate{suite}{rig}.yml")
    }

    /// `None` for the default.
    fn rig_name(&self) -> Option<String> {
        let value = self.rig.to_possible_value();
        let named = value.filter(|_| self.rig != Choice::Auto);
        named.map(|value| value.get_name().to_owned())
    }

    /// `package` is the project's path in the repository, unless it is at the top.
    pub(super) fn text(&self, project: &Project, package: Option<&Path>) -> String {
        let package = package.map(|path| serde_json::Value::from(path.to_string_lossy()));
        let mut text = include_str!("workflow.yml").to_owned();
        if self.is_simulated() {
            text = include_str!("simulator.yml").replace("$PACKAGES", &self.packages(project));
            if let Some(package) = &package {
                text += &format!("        working-directory: {package}\n");
            }
            text += "      - uses: ./.vramgate\n";
        }
        if self.pytest {
            text = text.replace("name: GPU memory", "name: GPU memory of the tests");
        }
        let inputs = [
            self.rig_name().map(|rig| format!("rig: {rig}")),
            self.pytest.then(|| "pytest: true".to_owned()),
            package.map(|package| format!("root: {package}")),
        ];
        for (index, input) in inputs.iter().flatten().enumerate() {
            let heading = if index == 0 { "        with:\n" } else { "" };
            text += &format!("{heading}          {input}\n");
        }
        text
    }

    /// pip's arguments. In one command, the project's own pins decide PyTorch's version.
    fn packages(&self, project: &Project) -> String {
        let has = |file| project.0.join(file).is_file();
        // Many a pyproject.toml has only the settings of tools.
        let declares_a_package = project.toml(PYPROJECT).is_ok_and(|settings| {
            settings.contains_key("project") || settings.contains_key("build-system")
        });
        let packages = [
            Some("torch"),
            self.pytest.then_some("pytest"),
            has(REQUIREMENTS).then_some("-r requirements.txt"),
            (declares_a_package || has(SETUP)).then_some("-e ."),
        ];
        Vec::from_iter(packages.into_iter().flatten()).join(" ")
    }

    /// What is left for the user to do.
    pub(super) fn next_steps(&self, project: &Project) -> Vec<String> {
        let (command, flag) = match self.pytest {
            true => ("pytest --vramgate-update", "--vramgate-rig"),
            false => ("vramgate run --update", "--rig"),
        };
        let rig = self.rig_name().map(|rig| format!(" {flag} {rig}"));
        let mut steps = vec![format!(
            "run `{command}{}` to record the first snapshots, and commit them",
            rig.unwrap_or_default()
        )];
        let file = self.file();
        if self.is_simulated() {
            steps.push(format!(
                "set the variable that {file} names, and check what it installs"
            ));
            return steps;
        }
        steps.push(format!("set the two variables that {file} names"));
        if uses_pytorch(project) {
            steps.push(format!(
                "if CI has no GPU, delete that file and run `vramgate init --rig sim{}`: PyTorch runs on the simulator",
                if self.pytest { " --pytest" } else { "" }
            ));
        }
        steps
    }
}

fn uses_pytorch(project: &Project) -> bool {
    [PYPROJECT, REQUIREMENTS, SETUP]
        .iter()
        .any(|file| project.read(file).contains("torch"))
}
