//! A run of another revision is a fair one, and touches nothing of the user's.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use crate::support::{Project, REPOSITORY, Ran, VRAMGATE, eventually, is_running};

const CASE: &str = "processes: {p: {run: [sh, train.sh]}}\n";
const COMMIT: &str = "git add -A && git commit -qm next --allow-empty";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    /// No namespaces.
    Container,
    /// Nor can a program's calls be intercepted.
    Old,
}
use Kernel::{Container, Old};

/// A repository in the project's folder `repo`, with the user's other files in `outside`.
struct Checkout {
    project: Project,
    kernel: Kernel,
}

impl Checkout {
    /// `prepare` runs before the first commit.
    fn new(kernel: Kernel, train: &str, prepare: &str) -> Self {
        let project = Project::new().on("gpus 1");
        project.compile(&format!(
            "-o old_kernel {REPOSITORY}/tests/programs/old_kernel.c"
        ));
        project.write("repo/cases/train.yaml", CASE);
        project.write("repo/train.sh", &format!("set -e\n{train}\n"));
        project.write("repo/.gitignore", "/out\n/data\n/build\n/target\n");
        project.write("outside/keep", "the user's\n");
        project.write(
            ".gitconfig",
            "[user]\nname = test\nemail = test@localhost\n",
        );
        let checkout = Self { project, kernel };
        checkout.sh(&format!("git init -qb main\n{prepare}\n{COMMIT}"));
        checkout
    }

    fn command(&self, program: &str) -> Command {
        let lacking = if self.kernel == Old {
            "seccomp"
        } else {
            "unshare"
        };
        let path = |name| self.project.path(name);
        let mut command = self.project.command(path("old_kernel"), lacking);
        command.arg(program).current_dir(path("repo"));
        command.env("HOME", path("")).env("VRAMGATE_JSON", "");
        command.env("OUTSIDE", path("outside"));
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        Ran::from(output).exits(0).text
    }

    fn against(&self) -> Ran {
        let mut command = self.command(VRAMGATE);
        command
            .args(["run", "--against", "HEAD"])
            .output()
            .unwrap()
            .into()
    }

    fn share(&self, paths: &str) {
        let case = format!("{CASE}share: [{paths}]\n");
        self.project.write("repo/cases/train.yaml", &case);
    }

    /// The mode, age and contents of all that is the user's.
    fn state(&self) -> BTreeMap<PathBuf, (u32, i64, Vec<u8>)> {
        let folders = ["repo", "outside"].map(|name| WalkDir::new(self.project.path(name)));
        let describe = |entry: walkdir::DirEntry| {
            let (about, path) = (entry.path().symlink_metadata().unwrap(), entry.into_path());
            let contents = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs::read(&path).unwrap_or_default(),
            };
            let age = if about.is_file() {
                about.mtime_nsec()
            } else {
                0
            };
            (path, (about.mode(), age, contents))
        };
        folders
            .into_iter()
            .flatten()
            .flatten()
            .map(describe)
            .collect()
    }
}

#[test]
fn a_cache_that_the_base_fills_is_not_there_for_the_present() {
    let caches = [
        (Container, "out/features"),
        (Old, "out/features"),
        (Container, "$HOME/.cache/app/features"),
    ];
    for (kernel, cache) in caches {
        let once = format!("[ -e {cache} ] || gpu-user open=0 alloc=200");
        let train = format!("gpu-user open=0\n{once}\nmkdir -p $(dirname {cache})\n: > {cache}");
        let checkout = Checkout::new(kernel, &train, "mkdir out");
        checkout.against().exits(0);
        checkout.sh(&format!("rm {cache}; sed -i s/200/2000/ train.sh"));
        checkout.against().exits(1).says("1,800 MiB more");
    }
}

#[test]
fn what_the_base_changes_in_a_cache_is_put_back() {
    let train = "cd $OUTSIDE/.cache; gpu-user open=0
        grep -q features index || gpu-user open=0 alloc=200
        echo features >> index";
    let prepare = "mkdir $OUTSIDE/.cache; echo other > $OUTSIDE/.cache/index";
    let checkout = Checkout::new(Container, train, prepare);
    checkout.sh("sed -i s/200/2000/ train.sh");
    checkout.against().exits(1).says("1,800 MiB more");
    let index = checkout.project.read("outside/.cache/index");
    assert_eq!(index, "other\nfeatures\n");
}

#[test]
fn a_log_that_another_program_has_open_keeps_its_lines() {
    let train = "echo line >> $OUTSIDE/.app/log\ngpu-user open=0";
    let prepare = "mkdir $OUTSIDE/.app; touch $OUTSIDE/.app/log";
    let checkout = Checkout::new(Container, train, prepare);
    let _open = fs::File::open(checkout.project.path("outside/.app/log")).unwrap();
    checkout.against().exits(0);
    assert_eq!(checkout.project.read("outside/.app/log"), "line\nline\n");
}

#[test]
fn the_copy_has_git_links_submodules_and_data() {
    let train = "test $(git describe --tags --dirty | cut -d- -f1) = v1
        git diff --quiet train.sh || test -e present
        git -C sub rev-parse HEAD
        cat data/x weights/w.bin relative/keep absolute/keep out/link sub/tracked sub/assets/a
        gpu-user open=0 alloc=200";
    let prepare = "git init -q ../sub; cd ../sub; echo assets > .gitignore; touch tracked
        git add -A; git commit -qm one; cd ../repo
        git -c protocol.file.allow=always submodule -q add ../sub sub
        ln -s ../outside relative; ln -s $OUTSIDE absolute";
    for kernel in [Container, Old] {
        let checkout = Checkout::new(kernel, train, prepare);
        checkout.sh(
            "git tag v1; mkdir data weights out sub/assets; ln -s $PWD/data/x out/link
            touch data/x weights/w.bin weights/modeling.py sub/assets/a present
            sed -i s/200/300/ train.sh",
        );
        let ran = checkout.against().exits(1).says("100 MiB more");
        assert_eq!(
            ran.text.contains("neither stopped nor undone"),
            kernel == Old
        );
    }
}

#[test]
fn a_folder_beside_the_checkout_is_there_and_is_left_alone() {
    let train = "cat ../outside/keep\nrm ../outside/keep\ngpu-user open=0";
    let checkout = Checkout::new(Container, train, "");
    checkout.sh("sed -i /rm/d train.sh");
    checkout.against().exits(0);
    assert_eq!(checkout.project.read("outside/keep"), "the user's\n");
}

#[test]
fn the_folder_above_the_checkout_can_be_listed() {
    let train = "ls .. | grep outside\ncat ../out*/keep\ngpu-user open=0";
    Checkout::new(Container, train, "").against().exits(0);
}

#[test]
fn data_is_there_when_only_the_present_tracks_its_folder() {
    let checkout = Checkout::new(Container, "cat sets/a/x.bin\ngpu-user open=0", "");
    checkout
        .sh("mkdir -p sets/a; touch sets/a/x.bin; echo x.bin > sets/a/.gitignore; git add sets");
    checkout.against().exits(0);
}

#[test]
fn nothing_is_copied_through_a_link_that_has_become_a_folder() {
    let checkout = Checkout::new(Container, "gpu-user open=0", "ln -s $OUTSIDE sets");
    checkout
        .sh("rm sets; mkdir sets; touch sets/x.bin; echo x.bin > sets/.gitignore; git add sets");
    let before = checkout.state();
    checkout.against().exits(0);
    assert!(checkout.state() == before);
}

#[test]
fn a_checkout_of_another_owner_can_be_compared() {
    let checkout = Checkout::new(Container, "git status\ngpu-user open=0 alloc=200", "");
    checkout.sh("sed -i '/git/d; s/200/300/' train.sh");
    // Git's own way to test this, for a user who cannot give files away.
    let mut command = checkout.command(VRAMGATE);
    command.env("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1");
    checkout.sh("git config --global safe.directory \"$TMPDIR/*\"");
    let output = command.args(["run", "--against", "HEAD"]).output().unwrap();
    Ran::from(output).exits(1).says("100 MiB more");
}

#[test]
fn what_is_too_large_to_copy_is_used_only_if_it_is_shared() {
    let prepare = "mkdir data target; truncate -s 5G data/huge target/huge";
    for kernel in [Container, Old] {
        let checkout = Checkout::new(kernel, "head -c1 data/huge\ngpu-user open=0", prepare);
        let ran = checkout.against().exits(3).says("too large to copy");
        ran.says("add `share: [data]` to the case");
        checkout.share("./data/");
        checkout.against().exits(0);
    }
    Checkout::new(Container, "ls data target\ngpu-user open=0", prepare)
        .against()
        .exits(0);
}

#[test]
fn a_write_to_an_absolute_path_is_stopped_unless_it_is_shared() {
    for (file, shared) in [("repo/out/model", "out"), ("outside/keep", "~/outside")] {
        let train = format!("echo old > $HOME/{file}\ngpu-user open=0");
        let checkout = Checkout::new(Container, &train, "mkdir out; echo mine > out/model");
        checkout.sh("sed -i /old/d train.sh");
        let before = checkout.state();
        checkout
            .against()
            .exits(3)
            .says("was stopped from changing");
        assert!(checkout.state() == before);
        checkout.share(shared);
        checkout.against().exits(0);
        assert_eq!(checkout.project.read(file), "old\n");
    }
}

#[test]
fn a_variable_that_points_into_the_working_tree_points_into_the_copy() {
    let train = "cat $MODELS/model\nrm $MODELS/model\ngpu-user open=0";
    let mut checkout = Checkout::new(Container, train, "mkdir out; echo mine > out/model");
    let models = checkout.project.path("repo/out");
    checkout.project = checkout.project.env("MODELS", models.to_str().unwrap());
    checkout.sh("sed -i /rm/d train.sh");
    checkout.against().exits(0);
    assert_eq!(checkout.project.read("repo/out/model"), "mine\n");
}

#[test]
fn a_generated_file_never_stands_in_for_the_bases() {
    // The source, the generated file, and what else the repository has.
    for (source, file, prepare) in [
        ("params.txt", "build/settings.sh", ""),
        ("sizes.in", "data/sizes.env", ""),
        (
            "params.txt",
            "data/a",
            "echo 'data/a: params.txt' > Makefile",
        ),
    ] {
        let train = format!(". ./{file}\ngpu-user open=0 alloc=$N");
        let prepare = format!("mkdir build data; echo 200 > {source}; {prepare}");
        let make = format!("echo N=$(cat {source}) > {file}");
        for kernel in [Container, Old] {
            let checkout = Checkout::new(kernel, &train, &prepare);
            checkout.sh(&format!("echo more > README.md; git add README.md; {make}"));
            checkout.against().exits(0);
            checkout.sh(&format!("echo 2000 > {source}; {make}"));
            let ran = checkout.against().exits(3);
            ran.says(&format!("may have been made from the present {source}"));
            let case = format!("setup: [sh, -c, 'mkdir -p build; {make}']\n{CASE}");
            checkout.project.write("repo/cases/train.yaml", &case);
            checkout.sh("git commit -qm setup cases");
            checkout.against().exits(1).says("1,800 MiB more");
        }
    }
}

#[test]
fn setup_meets_no_build_that_was_configured_for_the_working_tree() {
    // As CMake does, it refuses a cache that names another source folder.
    let configure = "for it in out/release ../build .; do mkdir -p $it; it=$it/CMakeCache.txt
        [ -e $it ] || pwd -P > $it; [ $(cat $it) = $(pwd -P) ]; done";
    let checkout = Checkout::new(Container, "cat out/data\ngpu-user open=0", "");
    checkout.project.write("repo/configure", configure);
    let case = format!("setup: [sh, -e, configure]\n{CASE}");
    checkout.project.write("repo/cases/train.yaml", &case);
    checkout.sh(&format!("{COMMIT}; sh -e configure; touch out/data"));
    checkout.against().exits(0);
}

#[test]
fn data_that_was_fetched_after_the_checkout_is_not_taken_for_generated() {
    let checkout = Checkout::new(
        Container,
        "cat data/train.txt\ngpu-user open=0",
        "touch other.sh",
    );
    checkout.sh("echo : > other.sh; echo : >> train.sh; mkdir data; echo words > data/train.txt");
    checkout.against().exits(0);
}

#[test]
fn a_daemon_that_the_bases_setup_started_is_ended_and_the_users_own_is_not() {
    let checkout = Checkout::new(Container, "gpu-user open=0", "mkdir out");
    let setup = "setup: [sh, -c, 'setsid sleep 60 >/dev/null 2>&1 & echo $! >> out/pids']";
    let case = format!("{setup}\nshare: [out]\n{CASE}");
    checkout.project.write("repo/cases/train.yaml", &case);
    checkout.sh(COMMIT);
    checkout.against().exits(0);
    let pids = checkout.project.read("repo/out/pids");
    let [base, present] = [0, 1].map(|line| pids.lines().nth(line).unwrap().parse().unwrap());
    eventually("its end", || (!is_running(base)).then_some(()));
    assert!(is_running(present));
    kill_process(Pid::from_raw(present as i32).unwrap(), Signal::KILL).unwrap();
}

/// Tracked, ignored, untracked and linked files, and their folders.
const TARGETS: [&str; 13] = [
    "tracked",
    "folder",
    "folder/tracked",
    "out",
    "out/model",
    "out/deep/log",
    "notes.txt",
    "relative/keep",
    "absolute/keep",
    "out/link",
    "data/keep",
    "new",
    "out/new",
];
const HIDDEN: [&str; 8] = [
    "file",
    "other",
    "link",
    "folder",
    "folder/file",
    "folder/deep",
    "new",
    "new/file",
];
const ACTIONS: [&str; 9] = [
    "echo x > A",
    "echo x >> A",
    "mv A B",
    "rm -rf A",
    "rm -rf A/",
    "chmod 700 A",
    "touch A",
    "ln -f A B && echo x >> B",
    "mkdir -p A/inner",
];
const PREPARE: &str = "mkdir -p folder out/deep; echo a | tee tracked folder/tracked out/model out/deep/log
    ln -s ../outside relative; ln -s $OUTSIDE absolute; ln -s $PWD/tracked out/link; ln -s $OUTSIDE data";

fn action() -> impl Strategy<Value = (&'static str, [(&'static str, bool); 2])> {
    let path = || (select(&TARGETS[..]), proptest::bool::weighted(0.3));
    (select(&ACTIONS[..]), [path(), path()])
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(27), failure_persistence: None, max_shrink_time: 20_000, ..Config::default() })]

    #[test]
    fn whatever_the_base_does_in_a_hidden_folder_is_undone(
        actions in vec((select(&ACTIONS[..]), select(&HIDDEN[..]), select(&HIDDEN[..])), 1..25),
    ) {
        let lines = actions.iter().map(|(action, a, b)| {
            // A second name for a file is not followed.
            let action = action.replace("ln -f", "cp -a").replace('A', a).replace('B', b);
            format!("({action}) || true\n")
        });
        let train = format!("cd $OUTSIDE/.app\n{}gpu-user open=0", String::from_iter(lines));
        let prepare = "mkdir -p $OUTSIDE/.app/folder/deep; (cd $OUTSIDE/.app; ln -s file link
            for name in file other folder/file folder/deep/file; do echo $name > $name; done)";
        let checkout = Checkout::new(Container, &train, prepare);
        checkout.sh("echo gpu-user open=0 > train.sh");
        let before = checkout.state();
        checkout.against().exits(0);
        let after = checkout.state();
        let differing = before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path));
        prop_assert_eq!(differing, None);
    }

    #[test]
    fn whatever_the_base_does_and_whenever_it_is_killed_the_users_files_stay_as_they_were(
        actions in vec(action(), 1..25),
        moment: prop::sample::Index,
        kernel in select(&[Container, Container, Old][..]),
        signal in select(&[Signal::KILL, Signal::TERM][..]),
    ) {
        // Only an intercepted program can be kept from absolute paths.
        let spelled = |(path, is_absolute): (&str, bool)| match is_absolute && kernel == Container {
            true => format!("$HOME/repo/{path}"),
            false => path.to_owned(),
        };
        let mut lines = Vec::from_iter(actions.iter().map(|(action, [a, b])| {
            let action = action.replace('A', "\"$a\"").replace('B', "\"$b\"");
            format!("a={} b={}; ({action}) || true", spelled(*a), spelled(*b))
        }));
        // The signal comes while the lines after this one run.
        lines.insert(moment.index(lines.len() + 1), ": > $TMPDIR/now".to_owned());
        let checkout = Checkout::new(kernel, &(lines.join("\n") + "\nsleep 60"), PREPARE);
        checkout.sh("echo b > notes.txt; echo : > train.sh");
        let before = checkout.state();
        let mut command = checkout.command(VRAMGATE);
        command.args(["run", "--against", "HEAD"]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut runner = command.spawn().unwrap();
        eventually("the base's program", || checkout.project.path("tmp/now").exists().then_some(()));
        kill_process(Pid::from_child(&runner), signal).unwrap();
        runner.wait().unwrap();
        let after = checkout.state();
        let differing = before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path));
        prop_assert_eq!(differing, None);
    }
}
