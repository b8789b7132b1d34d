//! All-reduce and all-gather on one host device for each process, in turns with Open MPI's own.
//!
//! Build it with `cargo bench --bench mpi --no-run`, and give the program that this names to `mpirun`.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use gpu_runtime::{Executable, LoadOptions, World};
use hlo_ir::{Literal, parse_module};
use hlo_passes::{CompileOptions, compile};

type Pointer = *mut c_void;
type AllReduce = unsafe extern "C" fn(*const f32, *mut f32, c_int, Pointer, Pointer, Pointer) -> c_int;
type AllGather = unsafe extern "C" fn(*const f32, c_int, Pointer, *mut f32, c_int, Pointer, Pointer) -> c_int;

fn main() -> Result<(), Box<dyn Error>> {
    let timeout = LoadOptions::DEFAULT_TIMEOUT;
    let Some(world) = World::join(timeout)? else {
        println!("skipped: this benchmark needs `mpirun -n 2` or more");
        return Ok(());
    };
    // SAFETY: the library is loaded already, and the types are those of the standard.
    let (_library, all_reduce, all_gather, [communicator, float, sum]) = unsafe {
        let library = libloading::Library::new("libmpi.so.40")?;
        let address = |name: &str| library.get::<Pointer>(name.as_bytes()).map(|it| *it);
        let handles = [address("ompi_mpi_comm_world")?, address("ompi_mpi_float")?, address("ompi_mpi_op_sum")?];
        let (all_reduce, all_gather) =
            (*library.get::<AllReduce>(b"MPI_Allreduce")?, *library.get::<AllGather>(b"MPI_Allgather")?);
        (library, all_reduce, all_gather, handles)
    };
    let (size, mut options) = (world.size(), LoadOptions::default());
    options.world = Some(world);
    for gathers in [false, true] {
        for result_bytes in [1 << 10, 1 << 15, 1 << 20, 1 << 22, 1 << 24, 1 << 26, 1 << 28] {
            let count = result_bytes / size_of::<f32>() / if gathers { size } else { 1 };
            let op = match gathers {
                true => format!("f32[{}] all-gather(x), dimensions={{0}}", count * size),
                false => format!("f32[{count}] all-reduce(x), to_apply=add"),
            };
            let mut module = parse_module(&format!(
                "HloModule bench, replica_count={size}
                 add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }}
                 ENTRY main {{ x = f32[{count}] parameter(0)  ROOT y = {op} }}"
            ))?;
            compile(&mut module, &CompileOptions::default())?;
            let executable = Executable::load(&module, &options)?;
            let mut staged =
                executable.stage(&[vec![Literal::from_slice([count], &vec![1.0f32; count]).ok_or("a misfit")?]])?;
            let (source, mut target, length) =
                (vec![1.0f32; count], vec![1.0f32; result_bytes / size_of::<f32>()], count as c_int);
            let mut times = [Vec::new(), Vec::new()];
            for _ in 0..((1 << 28) / result_bytes).clamp(9, 201) {
                let start = Instant::now();
                staged.run()?;
                let middle = Instant::now();
                // SAFETY: the arrays have the lengths that the calls are given, and no other thread is in MPI.
                let code = unsafe {
                    match gathers {
                        true => {
                            all_gather(source.as_ptr(), length, float, target.as_mut_ptr(), length, float, communicator)
                        }
                        false => all_reduce(source.as_ptr(), target.as_mut_ptr(), length, float, sum, communicator),
                    }
                };
                assert_eq!(code, 0);
                times[0].push(middle - start);
                times[1].push(middle.elapsed());
            }
            let [ours, bare] = times.map(|mut times: Vec<Duration>| {
                times.sort();
                times[times.len() / 2]
            });
            if world.rank() == 0 {
                let (name, ratio) = (if gathers { "all-gather" } else { "all-reduce" }, ours.div_duration_f64(bare));
                println!("{name} {:>7} KiB  {ours:>10.1?}  bare {bare:>10.1?}  ratio {ratio:.2}", result_bytes >> 10);
            }
        }
    }
    Ok(world.leave(timeout)?)
}
