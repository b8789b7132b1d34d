//! Jobs of several processes. They need MPI, and run with `cargo test -- --ignored processes`.
//!
//! `HLO_MPIRUN` is the launcher with its options.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Scratch;

const HLO: &str = env!("CARGO_BIN_EXE_hlo");

/// Each of two replicas all-reduces `first + id * more` times.
fn rounds(first: u32, more: u32) -> String {
    format!(
        "HloModule rounds, replica_count=2
         add {{ a = u32[] parameter(0)  b = u32[] parameter(1)  ROOT r = u32[] add(a, b) }}
         again {{ s = (u32[], u32[]) parameter(0)  n = u32[] get-tuple-element(s), index=0  z = u32[] constant(0)
                  ROOT r = pred[] compare(n, z), direction=GT }}
         step {{ s = (u32[], u32[]) parameter(0)  n = u32[] get-tuple-element(s), index=0  one = u32[] constant(1)
                 x = u32[] get-tuple-element(s), index=1  y = u32[] xor(x, n)  left = u32[] subtract(n, one)
                 sum = u32[] all-reduce(y), to_apply=add, metadata={{source_file=\"train.py\" source_line=12}}
                 ROOT r = (u32[], u32[]) tuple(left, sum) }}
         ENTRY main {{ id = u32[] replica-id()  first = u32[] constant({first})  more = u32[] constant({more})
                       extra = u32[] multiply(id, more)  n = u32[] add(first, extra)  start = (u32[], u32[]) tuple(n, id)
                       ROOT w = (u32[], u32[]) while(start), condition=again, body=step }}"
    )
}

/// A launcher whose processes each leave their id in the scratch folder.
struct Job<'a> {
    launcher: Child,
    scratch: &'a Scratch,
    size: usize,
}

impl<'a> Job<'a> {
    /// `$RANK` in `words` stands for the process's rank.
    fn start(scratch: &'a Scratch, size: usize, words: &str) -> Self {
        let script = format!("RANK=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; echo $$ > $RANK.pid; exec '{HLO}' {words}");
        let launcher = std::env::var("HLO_MPIRUN").unwrap_or_else(|_| "mpirun --oversubscribe".into());
        let mut launcher = launcher.split_whitespace();
        let mut command = Command::new(launcher.next().unwrap());
        command.args(launcher).args(["-n", &size.to_string(), "sh", "-c", &script]).current_dir(scratch.path(""));
        let log = std::fs::File::create(scratch.path("log")).unwrap();
        let launcher = command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("MPI is installed");
        Self { launcher, scratch, size }
    }

    fn id(&self, rank: usize) -> String {
        std::fs::read_to_string(self.scratch.path(&format!("{rank}.pid"))).unwrap_or_default().trim().into()
    }

    /// The fields of a process's line in `/proc`, from its state on.
    fn state(&self, rank: usize) -> Vec<String> {
        let line =
            std::fs::read_to_string(format!("/proc/{}/stat", self.id(rank))).ok().filter(|_| !self.id(rank).is_empty());
        line.unwrap_or_default().rsplit(')').next().unwrap_or_default().split_whitespace().map(Into::into).collect()
    }

    /// Waits until every process has used a second of processor time, which only the run itself takes.
    fn wait_until_running(&self) {
        let ticks = |rank| self.state(rank).iter().skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>();
        wait_until(|| (0..self.size).all(|rank| ticks(rank) > 100));
    }

    /// Whether it succeeded, and what it printed. No process may be left.
    fn end(mut self) -> (bool, String) {
        wait_until(|| self.launcher.try_wait().unwrap().is_some());
        wait_until(|| (0..self.size).all(|rank| self.state(rank).first().is_none_or(|state| state == "Z")));
        (self.launcher.wait().unwrap().success(), String::from_utf8_lossy(&self.scratch.read("log")).into())
    }

    #[track_caller]
    fn assert_fails(self, parts: &[&str]) {
        let (succeeded, log) = self.end();
        assert!(!succeeded && parts.iter().all(|part| log.contains(part)), "{log}");
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.launcher.try_wait().is_ok_and(|status| status.is_none()) {
            signal("TERM", &self.launcher.id().to_string());
        }
    }
}

fn signal(name: &str, id: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success());
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "the job hangs");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn endless(scratch: &Scratch) -> Job<'_> {
    scratch.write("endless.hlo", rounds(u32::MAX, 0));
    let job = Job::start(scratch, 2, "run endless.hlo --timeout 2 -o out.pb");
    job.wait_until_running();
    job
}

#[test]
#[ignore = "needs MPI"]
fn results_have_the_same_bits_however_devices_are_spread() {
    let scratch = Scratch::new();
    scratch.write(
        "mixed.hlo",
        "HloModule mixed, replica_count=3
         add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
         ENTRY main {
           x = f32[7,3003] parameter(0)
           sum = f32[7,3003] all-reduce(x), to_apply=add, replica_groups={{2,0,1}}
           all = f32[7,9009] all-gather(x), dimensions={1}
           part = f32[7,1001] reduce-scatter(x), dimensions={1}, to_apply=add
           swap = f32[7,3003] all-to-all(x), dimensions={1}
           ROOT r = (f32[7,3003], f32[7,9009], f32[7,1001], f32[7,3003]) tuple(sum, all, part, swap)
         }",
    );
    scratch.output("run mixed.hlo -o 1.pb");
    for size in [2, 3, 4] {
        let (succeeded, log) = Job::start(&scratch, size, &format!("run mixed.hlo -o {size}.pb")).end();
        assert!(succeeded && scratch.read("1.pb") == scratch.read(&format!("{size}.pb")), "{log}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn each_process_reads_its_shards_of_a_file() {
    let scratch = Scratch::new();
    scratch.write("count.hlo", "ENTRY main { i = f32[35] iota(), iota_dimension=0  ROOT r = f32[5,7] reshape(i) }");
    scratch.write(
        "twice.hlo",
        "ENTRY main { x = f32[5,7] parameter(0), sharding={devices=[2,2]<=[4]}  ROOT r = f32[5,7] add(x, x) }",
    );
    scratch.output("run count.hlo -o x.npy");
    scratch.output("run twice.hlo -a x.npy --device reference -o wanted.npy");
    let (succeeded, log) = Job::start(&scratch, 3, "run twice.hlo -a x.npy -o found.npy").end();
    assert!(succeeded && scratch.read("found.npy") == scratch.read("wanted.npy"), "{log}");
}

#[test]
#[ignore = "needs MPI"]
fn ranks_with_different_modules_are_named() {
    let scratch = Scratch::new();
    (0..3).for_each(|rank| scratch.write(&format!("{rank}.hlo"), rounds(3 + u32::from(rank == 1), 0)));
    Job::start(&scratch, 3, "run $RANK.hlo").assert_fails(&[
        "different modules",
        "ranks 0, 2: `rounds`",
        "rank 1: `rounds`",
    ]);
}

#[test]
#[ignore = "needs MPI"]
fn devices_that_diverge_in_a_loop_are_told_where_each_is() {
    let scratch = Scratch::new();
    scratch.write("diverge.hlo", rounds(3, 1));
    let job = Job::start(&scratch, 2, "run diverge.hlo --timeout 2");
    job.assert_fails(&["all-reduce", "train.py:12", "device 1, waiting for device 0", "rank 0:\n  finished"]);
}

#[test]
#[ignore = "needs MPI"]
fn a_stalled_rank_is_named() {
    let scratch = Scratch::new();
    let job = endless(&scratch);
    signal("STOP", &job.id(1));
    job.assert_fails(&["gave up after waiting 2s", "no answer from rank 1", "device 0, waiting for device 1"]);
}

#[test]
#[ignore = "needs MPI"]
fn a_killed_rank_or_an_interrupt_ends_the_job_and_writes_nothing() {
    for interrupts in [false, true] {
        let scratch = Scratch::new();
        let job = endless(&scratch);
        if interrupts {
            signal("INT", &job.launcher.id().to_string())
        } else {
            signal("KILL", &job.id(1))
        }
        job.assert_fails(&[]);
        assert!(!scratch.path("out.pb").exists());
    }
}
