//! The `hlo` command line: arguments, files and exit codes. The libraries do the work.

#![forbid(unsafe_code)]

mod arguments;
mod arrays;
mod commands;
mod compile_options;
mod device;
mod input;
mod job;
mod output;
mod profile;
mod source;
mod status;
mod suite;
mod timeline;
mod units;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use commands::{analyze, bench, check, devices, e2e, explain, graph, kernels, opt, run};
use status::Status;

/// Compiling makes many small allocations, which this serves faster than the system does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compiles, runs and checks HLO modules.
#[derive(Parser)]
#[command(name = "hlo", version, after_help = Status::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    E2e(e2e::E2e),
    Run(run::Run),
    Opt(opt::Opt),
    Bench(bench::Bench),
    Devices(devices::Devices),
    Kernels(kernels::Kernels),
    Explain(explain::Explain),
    Check(check::Check),
    Graph(graph::Graph),
    #[command(subcommand)]
    Analyze(analyze::Analyze),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::E2e(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Opt(command) => command.execute(),
        Command::Devices(command) => command.execute(),
        Command::Kernels(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Explain(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Graph(command) => command.execute(),
        Command::Analyze(command) => command.execute(),
    };
    outcome.and_then(|status| job::leave().map(|()| status)).unwrap_or_else(|error| report(&error)).into()
}

fn report(error: &anyhow::Error) -> Status {
    // A reader such as `head` that has seen enough is no fault.
    if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) {
        return Status::Fine;
    }
    // There is nowhere left to report a failure to write this.
    let rank = job::world().map(|world| format!(" on rank {}", world.rank())).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("error{rank}: {error:#}\n").as_bytes());
    Status::of(error)
}
