//! Generates whole programs, runs them on the simulator, and compares the verdict with a model that
//! shares nothing with vramgate. PROPTEST_CASES runs more of them.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use crate::support::Project;

const CONTEXT_MIB: i64 = 518;
const DEVICES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Action {
    /// A word of `gpu-user`, and MiB.
    Take(&'static str, i64),
    FreeLast,
    ForkAndWait,
}

#[derive(Debug, Clone)]
struct Rank {
    /// What it does before it starts the driver.
    prelude: &'static str,
    opens_a_stray_context: bool,
    /// Before the first mark, between the marks, and after the second.
    actions: [Vec<Action>; 3],
    leaves_between_marks: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Placement {
    SelectsOwn,
    SeesOnlyOwn,
    SelectsFirst,
    SeesOnlyFirst,
}

/// Ranks that run side by side.
#[derive(Debug, Clone)]
struct Job {
    ranks: Vec<Rank>,
    rank_variable: Option<&'static str>,
    placement: Placement,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Marks {
    FromEveryRank,
    FromTheFirstRank,
    FirstSentAgain,
    AroundTheJob,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Check {
    StayHome,
    Peak(&'static str),
    LiveAtMark,
    Growth,
}

#[derive(Debug, Clone)]
struct Program {
    machine: &'static str,
    is_in_a_batch_job: bool,
    /// They run one after another. The first sends the marks.
    jobs: Vec<Job>,
    shell_execs_the_last: bool,
    marks: Marks,
    check: Check,
    /// How far the limit is above the true figure.
    margin: i64,
}

fn program() -> impl Strategy<Value = Program> {
    let take = (
        select(&["alloc", "alloc", "pooled", "managed"][..]),
        1..40_i64,
    );
    let action = prop_oneof![
        4 => take.prop_map(|(word, pages)| Action::Take(word, 2 * pages)),
        2 => Just(Action::FreeLast),
        1 => Just(Action::ForkAndWait),
    ];
    let rarely = || prop::bool::weighted(0.15);
    let actions = [0, 1, 2].map(|_| vec(action.clone(), 0..4));
    let rank = (
        select(&["", "fork", "exec", "fork exec"][..]),
        rarely(),
        actions,
        rarely(),
    );
    let rank = rank.prop_map(
        |(prelude, opens_a_stray_context, actions, leaves_between_marks)| Rank {
            prelude,
            opens_a_stray_context,
            actions,
            leaves_between_marks,
        },
    );
    let variables = &[
        "LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "SLURM_LOCALID",
    ][..];
    let placements = &[
        Placement::SelectsOwn,
        Placement::SeesOnlyOwn,
        Placement::SelectsFirst,
        Placement::SeesOnlyFirst,
    ][..];
    let job = (
        vec(rank, 1..=DEVICES),
        prop::option::weighted(0.8, select(variables)),
        select(placements),
    );
    let job = job.prop_map(|(ranks, rank_variable, placement)| Job {
        ranks,
        rank_variable,
        placement,
    });
    let marks = prop_oneof![
        3 => Just(Marks::FromEveryRank),
        3 => Just(Marks::FromTheFirstRank),
        1 => Just(Marks::FirstSentAgain),
        1 => Just(Marks::AroundTheJob),
    ];
    let checks = &[
        Check::StayHome,
        Check::Peak("contexts"),
        Check::Peak("live"),
        Check::Peak("used"),
        Check::LiveAtMark,
        Check::Growth,
        Check::Growth,
    ][..];
    let machines = &["gpus 0", "gpus 1", "gpus 3"][..];
    (
        select(machines),
        any::<bool>(),
        vec(job, 1..=2),
        any::<bool>(),
        marks,
        select(checks),
        -1..=0_i64,
    )
        .prop_map(
            |(machine, is_in_a_batch_job, jobs, shell_execs_the_last, marks, check, margin)| {
                let mut program = Program {
                    machine,
                    is_in_a_batch_job,
                    jobs,
                    shell_execs_the_last,
                    marks,
                    check,
                    margin,
                };
                program.make_sensible();
                program
            },
        )
}

impl Job {
    fn device_of(&self, rank: usize) -> usize {
        match self.placement {
            Placement::SelectsOwn | Placement::SeesOnlyOwn => rank,
            Placement::SelectsFirst | Placement::SeesOnlyFirst => 0,
        }
    }

    fn hides_devices(&self) -> bool {
        matches!(
            self.placement,
            Placement::SeesOnlyOwn | Placement::SeesOnlyFirst
        )
    }

    /// The sum over its ranks, for the device where that is highest.
    fn fullest(&self, at_home: impl Fn(&Rank) -> i64, on_stray_device: i64) -> i64 {
        let mut sums = [0; DEVICES];
        for (index, rank) in self.ranks.iter().enumerate() {
            sums[self.device_of(index)] += at_home(rank);
            sums[(self.device_of(index) + 1) % DEVICES] +=
                on_stray_device * i64::from(rank.opens_a_stray_context);
        }
        sums.into_iter().max().unwrap()
    }
}

impl Rank {
    /// The words for each of its three parts, the live MiB after each, and the most that were live.
    fn play(&self) -> ([String; 3], [i64; 3], i64) {
        let (mut words, mut after, mut most) = (<[String; 3]>::default(), [0; 3], 0);
        let mut blocks = Vec::new();
        for part in 0..3 {
            for &action in self.actions[part]
                .iter()
                .filter(|_| part < 2 || !self.leaves_between_marks)
            {
                words[part] += &match action {
                    Action::Take(word, mib) => {
                        blocks.push((word, mib));
                        format!(" {word}={mib}")
                    }
                    Action::FreeLast => match blocks.pop() {
                        Some(("pooled", _)) => " free-async",
                        Some(_) => " free",
                        None => "",
                    }
                    .to_owned(),
                    Action::ForkAndWait => " brief-child".to_owned(),
                };
                most = most.max(blocks.iter().map(|(_, mib)| mib).sum());
            }
            after[part] = blocks.iter().map(|(_, mib)| mib).sum();
        }
        (words, after, most)
    }
}

impl Program {
    fn make_sensible(&mut self) {
        // Whether ranks crowd depends on the other job's devices too, which the model leaves out.
        if self.check == Check::StayHome
            && self
                .jobs
                .iter()
                .any(|job| job.placement == Placement::SeesOnlyFirst)
        {
            self.jobs.truncate(1);
        }
        for (index, job) in self.jobs.iter_mut().enumerate() {
            let hides_devices = job.hides_devices();
            for (number, rank) in job.ranks.iter_mut().enumerate() {
                rank.opens_a_stray_context &= !hides_devices;
                rank.leaves_between_marks &= index == 0 && number > 0;
                // The model does not know how much a pool reserves.
                for action in rank
                    .actions
                    .iter_mut()
                    .flatten()
                    .filter(|_| self.check == Check::Peak("used"))
                {
                    if let Action::Take(word @ "pooled", _) = action {
                        *word = "alloc";
                    }
                }
            }
        }
    }

    fn command(&self, index: usize, number: usize) -> String {
        let job = &self.jobs[index];
        let (rank, device, all) = (&job.ranks[number], job.device_of(number), job.ranks.len());
        let staying = job
            .ranks
            .iter()
            .filter(|rank| !rank.leaves_between_marks)
            .count();
        let mut command = String::from("env");
        command.extend(job.rank_variable.map(|name| format!(" {name}={number}")));
        command.extend(
            job.hides_devices()
                .then(|| format!(" CUDA_VISIBLE_DEVICES={device}")),
        );
        command += &format!(" gpu-user {}", rank.prelude);
        command.extend(
            rank.opens_a_stray_context
                .then(|| format!(" open={}", (device + 1) % DEVICES)),
        );
        let sends = index == 0
            && (self.marks == Marks::FromEveryRank
                || number == 0 && self.marks != Marks::AroundTheJob);
        let mark = |name: &str| {
            if sends {
                format!("mark={name}")
            } else {
                String::new()
            }
        };
        let ([first, second, third], ..) = rank.play();
        let ordinal = if job.hides_devices() { 0 } else { device };
        command += &format!(
            " open={ordinal}{first} meet-a{index}={all} {} meet-b{index}={all}{second} meet-c{index}={all}",
            mark("warm")
        );
        if !rank.leaves_between_marks {
            let again = if self.marks == Marks::FirstSentAgain {
                mark("warm")
            } else {
                String::new()
            };
            command += &format!(" {} meet-d{index}={staying}{third} {again}", mark("done"));
        }
        command
    }

    fn script(&self) -> String {
        let mut lines = vec!["set -e".to_owned()];
        for (index, job) in self.jobs.iter().enumerate() {
            let is_marked = index == 0 && self.marks == Marks::AroundTheJob;
            lines.extend(is_marked.then(|| "vramgate mark warm".to_owned()));
            if job.ranks.len() == 1
                && self.shell_execs_the_last
                && index == self.jobs.len() - 1
                && !is_marked
            {
                lines.push(format!("exec {}", self.command(index, 0)));
            } else {
                lines.extend(
                    (0..job.ranks.len())
                        .map(|rank| format!("{} & pid{rank}=$!", self.command(index, rank))),
                );
                lines.extend((0..job.ranks.len()).map(|rank| format!("wait $pid{rank}")));
            }
            lines.extend(is_marked.then(|| "vramgate mark done".to_owned()));
        }
        lines.join("\n")
    }

    /// The check as YAML, and whether it truly holds.
    fn expectation(&self) -> (String, bool) {
        let highest = |figure: &dyn Fn(&Job) -> i64| self.jobs.iter().map(figure).max().unwrap();
        let (truth, check) = match self.check {
            Check::StayHome => {
                let is_wrong = |job: &Job| {
                    job.ranks.iter().any(|rank| rank.opens_a_stray_context)
                        || job.rank_variable.is_some()
                            && (0..job.ranks.len()).any(|rank| job.device_of(rank) != rank)
                };
                return ("stay_home: p".to_owned(), !self.jobs.iter().any(is_wrong));
            }
            Check::Peak("contexts") => (
                highest(&|job| job.fullest(|_| 1, 1)),
                "max: {contexts: LIMIT}",
            ),
            Check::Peak("live") => (
                highest(&|job| job.fullest(|rank| rank.play().2, 0)),
                "max: {live: LIMIT MiB}",
            ),
            Check::Peak(_) => (
                highest(&|job| job.fullest(|rank| CONTEXT_MIB + rank.play().2, CONTEXT_MIB)),
                "max: {used: LIMIT MiB}",
            ),
            Check::LiveAtMark => (
                self.jobs[0].fullest(|rank| rank.play().1[0], 0),
                "max: {live: LIMIT MiB, at: warm}",
            ),
            Check::Growth => (
                self.jobs[0].fullest(|rank| rank.play().1[1] - rank.play().1[0], 0),
                "growth: {from: warm, to: done, of: live, max: LIMIT MiB}",
            ),
        };
        // A limit of 0 at a mark would ask for nothing to be there, which is another question.
        let limit = (truth + self.margin).max(i64::from(self.check == Check::LiveAtMark));
        (check.replace("LIMIT", &limit.to_string()), truth <= limit)
    }

    /// The marks show what the check asks about.
    fn is_ordinary(&self) -> bool {
        let are_usual = matches!(self.marks, Marks::FromEveryRank | Marks::FromTheFirstRank);
        match self.check {
            Check::StayHome | Check::Peak(_) => true,
            Check::LiveAtMark => are_usual,
            Check::Growth => {
                are_usual
                    && self.jobs[0]
                        .ranks
                        .iter()
                        .all(|rank| !rank.leaves_between_marks)
            }
        }
    }
}

fn settings() -> Config {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() {
        Config::default().cases
    } else {
        48
    };
    Config {
        cases,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn the_verdict_is_right_or_inconclusive_and_right_for_ordinary_programs(mut program in program()) {
        // A mark that is sent again counts with its last figures, which this model does not follow.
        if program.check == Check::LiveAtMark && program.marks == Marks::FirstSentAgain {
            program.marks = Marks::FromEveryRank;
        }
        let (check, holds) = program.expectation();
        let case = format!("devices: {DEVICES}\nprocesses: {{p: {{run: [sh, main.sh]}}}}\nexpect: [{check}]");
        let mut project = Project::with_case(&case).on(program.machine);
        if program.is_in_a_batch_job {
            project = project.env("SLURM_LOCALID", "0");
        }
        project.write("main.sh", &program.script());
        let ran = project.vramgate("run");
        let verdict = project.report()[0]["verdict"].take();
        prop_assert!(
            verdict == if holds { "passed" } else { "failed" } && !ran.text.contains("\nexit: ")
                || verdict == "inconclusive" && !program.is_ordinary(),
            "{case}\n{}\n{}", program.script(), ran.text
        );
    }
}
