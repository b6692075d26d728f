//! Other users, odd paths, and file systems that refuse.

use std::{
    fs::{self, File, Permissions},
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
};

use rustix::process::geteuid;

use crate::support::{Project, Ran, VRAMGATE, example, files};

const STEPS: &str = "processes: {p: {steps: [alloc: {size: 2 MiB}]}}";
const NOBODY: u32 = 65_534;

fn recorded() -> Project {
    let project = Project::with_case(STEPS).on("gpus 1");
    project.vramgate("run --update").exits(0);
    project
}

/// Runs a script with mounts of its own. `$0` is vramgate.
fn with_mounts(project: &Project, script: &str) -> Ran {
    project
        .command("unshare", "--map-root-user --mount sh -ec")
        .args([script, VRAMGATE])
        .output()
        .unwrap()
        .into()
}

fn lock_file(project: &Project) -> std::path::PathBuf {
    project.path("tmp").join(&files(&project.path("tmp"))[0])
}

fn set_mode(project: &Project, folder: &str, mode: u32) {
    fs::set_permissions(project.path(folder), Permissions::from_mode(mode)).unwrap();
}

fn open_to_others(project: Project) -> Project {
    fs::copy(VRAMGATE, project.path("vramgate")).unwrap();
    for (folder, mode) in [("", 0o755), ("tmp", 0o1777), ("machine/accounts", 0o1777)] {
        set_mode(&project, folder, mode);
    }
    project.env("VRAMGATE_JSON", "")
}

/// Runs vramgate as a user whom permissions bind, which root is not.
fn unprivileged(project: &Project, arguments: &str) -> Ran {
    // Through a shell, which waits out a copy that another test's fork still has open.
    let mut command = project.command("/bin/sh", "-c");
    command.arg(format!(
        "until ./vramgate --version; do sleep 0.01; done; ./vramgate {arguments}"
    ));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.output().unwrap().into()
}

#[test]
fn another_user_runs_in_a_checkout_that_is_read_only_to_them() {
    let project = open_to_others(recorded());
    set_mode(&project, "snapshots", 0o555);
    let run = || unprivileged(&project, "run --strict");
    run().exits(0);
    project.edit("cases/a.yaml", "2 MiB", "20 MiB");
    run().exits(1).says("18 MiB more").says("INSTA_UPDATE=no");
    set_mode(&project, "snapshots", 0o755);
}

/// `team/a` holds far more than its snapshots allow. A missing snapshot of a program would pass.
fn regressed() -> Project {
    let project = Project::new().on("gpus 1");
    fs::copy(example("gpu-user"), project.path("gpu-user")).unwrap();
    for case in ["cases/b.yaml", "cases/team/a.yaml"] {
        project.write(
            case,
            "processes: {p: {run: [./gpu-user, open=0, alloc=100]}}",
        );
    }
    project.vramgate("run --update").exits(0);
    project.edit("cases/team/a.yaml", "100", "900");
    project.vramgate("run --record saved").exits(1);
    project.env("INSTA_UPDATE", "no")
}

#[test]
fn what_is_behind_a_forbidden_folder_is_not_taken_for_missing() {
    let project = open_to_others(regressed());
    for (folder, arguments, code) in [
        ("snapshots", "run", 1),
        ("snapshots/team", "run", 1),
        ("snapshots/team", "check", 2),
        ("snapshots/team", "accept", 2),
        ("saved/team", "replay saved", 2),
    ] {
        // With the second, a folder can be listed but not entered.
        for mode in [0o000, 0o444] {
            set_mode(&project, folder, mode);
            let ran = unprivileged(&project, arguments);
            set_mode(&project, folder, 0o755);
            ran.exits(code).says("Permission denied");
        }
    }
}

#[test]
fn what_is_behind_a_broken_link_is_not_taken_for_missing() {
    let project = regressed();
    let file = project
        .snapshots()
        .into_iter()
        .find(|name| name.starts_with("team/a@"));
    let file = format!("snapshots/{}", file.unwrap());
    for (name, arguments, code) in [
        (&file[..], "run", 1),
        (&file[..], "check", 2),
        ("snapshots/team", "run", 1),
        ("snapshots", "run", 1),
        ("snapshots", "check", 2),
        ("cases", "run", 2),
    ] {
        let (link, aside) = (project.path(name), project.path("aside"));
        fs::rename(&link, &aside).unwrap();
        symlink("nowhere", &link).unwrap();
        project.vramgate(arguments).exits(code).says("No such file");
        fs::remove_file(&link).unwrap();
        fs::rename(&aside, &link).unwrap();
    }
}

#[test]
fn whatever_the_umask_nobody_else_can_change_what_is_loaded() {
    let script = "stage=$(dirname $VRAMGATE_SOCKET); gpu-user open=0; find $stage ! -type l ! -type s ! -path '*/accounts/*' -perm /022 > open; stat -c %a $stage > mode";
    let project = Project::with_script(script, "");
    Ran::from(
        project
            .command("sh", "-c")
            .args(["umask 0; $0 run", VRAMGATE])
            .output()
            .unwrap(),
    )
    .exits(0);
    assert_eq!(
        (project.read("open"), project.read("mode")),
        (String::new(), "711\n".to_owned())
    );
}

#[test]
fn another_user_is_not_heard_on_the_sockets() {
    let script = "echo $VRAMGATE_MARK > a; mv a socket; gpu-user open=0 meet=2";
    let project = Project::with_script(script, "");
    let shared = project
        .path("")
        .parent()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    let project = project.env("TMPDIR", &shared);
    set_mode(&project, "", 0o755);
    fs::copy(example("gpu-user"), project.path("sender")).unwrap();
    std::thread::scope(|scope| {
        let run = scope.spawn(|| project.vramgate("run").exits(0));
        crate::support::eventually("the run", || project.path("met").exists().then_some(()));
        let mut sender = project.command("/bin/sh", "-c");
        sender
            .arg("until ./sender; do sleep 0.01; done; ./sender mark=forged")
            .env("VRAMGATE_MARK", project.read("socket").trim());
        // Only root can be somebody else. The same user is heard.
        let is_stranger = geteuid().is_root();
        if is_stranger {
            sender.uid(NOBODY).gid(NOBODY);
        }
        sender.output().unwrap();
        project.write("met/test", "");
        run.join().unwrap();
        assert_eq!(project.read("report.json").contains("forged"), !is_stranger);
    });
}

#[test]
fn a_lock_that_is_held_for_ever_or_replaced_stops_nothing() {
    let project = recorded();
    let lock = lock_file(&project);
    let held = File::open(&lock).unwrap();
    held.lock().unwrap();
    project.write("cases/a.yaml", &format!("timeout: 4s\n{STEPS}"));
    project.vramgate("run").exits(0).says("waiting for another");

    fs::remove_file(&lock).unwrap();
    symlink(project.path("victim"), &lock).unwrap();
    project.vramgate("run").exits(0);
    assert!(!project.path("victim").exists());
    fs::remove_file(&lock).unwrap();
    assert!(
        project
            .command("mkfifo", "")
            .arg(&lock)
            .status()
            .unwrap()
            .success()
    );
    project.vramgate("run").exits(0);
}

#[test]
fn odd_paths_work() {
    for folder in ["with space/é: $x".to_owned(), "long".repeat(40)] {
        let project = Project::new().on("gpus 1");
        project.write(
            &format!("{folder}/cases/a b.yaml"),
            "processes: {p: {run: [gpu-user, open=0, mark=m]}}",
        );
        let path = project.path(&folder).to_str().unwrap().to_owned();
        let project = project.env("TMPDIR", &path).env("VRAMGATE_ROOT", &path);
        project.vramgate("run --update").exits(0);
        project.vramgate("run --strict").exits(0);
        assert_eq!(project.figure("m", "used"), [518]);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_noexec_temporary_folder_is_passed_over() {
    with_mounts(
        &recorded(),
        "mount -t tmpfs -o noexec none tmp; $0 run --strict",
    )
    .exits(0);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_leaves_every_snapshot_whole() {
    let project = recorded();
    project.edit("cases/a.yaml", "2 MiB", "20 MiB");
    project.vramgate("run").exits(1);
    let script = "cp -r snapshots before; mount -t tmpfs -o size=64k none snapshots; cp before/* snapshots
        ! cat /dev/zero > snapshots/filler; ! $0 run --update; ! $0 accept; rm snapshots/filler; diff -r before snapshots";
    with_mounts(&project, script)
        .exits(0)
        .says("could not write snapshots/a.snap")
        .says("cannot write snapshots/a.snap");
}
