//! Finds a library call for an operation, and times its algorithms.

use rustc_hash::FxHashMap;

use super::convolution::Convolution;
use super::epilogue::{Activation, Epilogue};
use super::matmul::Matmul;
use super::{Call, Chosen, Context, Handles, Routine};
use crate::RuntimeError;
use crate::cuda::cache::Cache;
use crate::cuda::{CudaOptions, DeviceMemory, DeviceSlice, Gpu, GpuProperties, GpuStream};
use crate::kernel::Contraction;
use crate::program::{Buffer, Operation, Work};

/// With fewer multiplications the launch costs more than the work, whatever the algorithm.
const MIN_TIMED_PRODUCTS: usize = 1 << 22;

const TIMED_RUNS: usize = 3;

/// The alignment beyond which no library cares.
const ALIGNMENT: usize = 256;

pub(in crate::cuda) struct Tuner<'a> {
    options: &'a CudaOptions,
    gpu_name: String,
    handles: Handles,
    stream: GpuStream,
    /// For each problem so far, the position of the best of its algorithms if any will do.
    choices: FxHashMap<String, Option<u8>>,
}

pub(in crate::cuda) struct Served {
    pub call: Box<dyn Call>,
    /// Whether the call also does the operation that follows.
    pub includes_next: bool,
}

impl<'a> Tuner<'a> {
    pub fn new(gpu: Gpu, options: &'a CudaOptions) -> Result<Self, RuntimeError> {
        let (gpu_name, stream) = (GpuProperties::of(gpu.ordinal())?.name, GpuStream::new(gpu)?);
        Ok(Self { options, gpu_name, handles: Handles::default(), stream, choices: FxHashMap::default() })
    }

    /// `None` unless `operation` is a product that a library is there for and has an answer to.
    pub fn serve(&mut self, operation: &Operation, next: Option<&Operation>) -> Result<Option<Served>, RuntimeError> {
        let (Some(product), Work::Kernels(kernels)) = (&operation.product, &operation.work) else { return Ok(None) };
        let [kernel] = &kernels[..] else { return Ok(None) };
        let is_exact = !(self.options.allow_tf32 && product.allows_tf32());
        let served = |includes_next| move |call| Served { call, includes_next };
        let contraction = Contraction::of(kernel);
        if let Some((matmul, buffers)) = contraction.and_then(|it| Matmul::new(it, operation, is_exact)) {
            let epilogue =
                next.and_then(|next| Epilogue::of(next, buffers[0], matmul.result_type(), matmul.row_length()));
            // cuBLASLt's GELU takes a rough tanh.
            if let Some(epilogue) = epilogue.filter(|it| it.activation != Some(Activation::Gelu) || !is_exact) {
                let buffers = buffers.iter().copied().chain(epilogue.bias).chain(epilogue.addend).collect();
                if let Some(call) = self.choose(matmul.with(&epilogue), buffers, epilogue.activation.is_some())? {
                    return Ok(Some(served(true)(call)));
                }
            }
            return Ok(self.choose(matmul, buffers.into(), false)?.map(served(false)));
        }
        let Some(convolution) = Convolution::new(product, is_exact) else { return Ok(None) };
        Ok(self.choose(convolution, [&operation.outputs[..], &operation.inputs].concat(), false)?.map(served(false)))
    }

    fn choose<R: Routine>(
        &mut self,
        routine: R,
        buffers: Vec<Buffer>,
        may_lose_nan: bool,
    ) -> Result<Option<Box<dyn Call>>, RuntimeError> {
        let Some(library) = R::library() else { return Ok(None) };
        self.stream.gpu().bind()?;
        let (algorithms, problem) = (routine.algorithms(self.context())?, format!("{routine:?}"));
        if !self.choices.contains_key(&problem) {
            let is_timed = algorithms.len() > 1 && routine.product_count() >= MIN_TIMED_PRODUCTS;
            let choice = match (is_timed, may_lose_nan) {
                (false, false) => Ok(vec![0]),
                _ => Cache(self.options.cache_folder.as_deref()).get_or(&[&self.gpu_name, &library, &problem], || {
                    self.fastest(
                        &routine,
                        &algorithms[..if is_timed { algorithms.len() } else { algorithms.len().min(1) }],
                        &buffers,
                        may_lose_nan,
                    )
                }),
            };
            let choice = match choice {
                // Trials need memory of their own, which the run may well do without.
                Err(RuntimeError::OutOfMemory { .. }) => (!may_lose_nan).then_some(0),
                choice => choice?.first().copied(),
            };
            self.choices.insert(problem.clone(), choice);
        }
        let chosen = self.choices[&problem].and_then(|position| algorithms.get(usize::from(position)));
        Ok(chosen.map(|&(algorithm, workspace_bytes)| {
            Box::new(Chosen { routine, algorithm, buffers, workspace_bytes }) as _
        }))
    }

    /// The position of the fastest algorithm that works, or nothing. No library says what its activations make of a
    /// NaN, so where one may be lost, an algorithm must show that it is not.
    fn fastest<R: Routine>(
        &self,
        routine: &R,
        algorithms: &[(R::Algorithm, usize)],
        buffers: &[Buffer],
        may_lose_nan: bool,
    ) -> Result<Vec<u8>, RuntimeError> {
        let gpu = self.stream.gpu();
        let workspace = gpu.allocate(algorithms.iter().map(|it| it.1).max().unwrap_or(0))?;
        let memory: Vec<_> = buffers.iter().map(|it| gpu.allocate(ALIGNMENT + it.size)).collect::<Result<_, _>>()?;
        let like =
            |(memory, buffer): (&DeviceMemory, &Buffer)| memory.slice().part(buffer.offset % ALIGNMENT, buffer.size);
        let arrays: Vec<DeviceSlice> = memory.iter().zip(buffers).map(like).collect();
        let mut times = Vec::new();
        for (position, &(algorithm, workspace_bytes)) in algorithms.iter().enumerate() {
            // SAFETY: the arrays are as large as the buffers, and freeing them waits for the stream.
            unsafe {
                let run =
                    || routine.launch(self.context(), algorithm, &arrays, workspace.slice().part(0, workspace_bytes));
                let fill = |byte| arrays.iter().try_for_each(|&array| self.stream.fill(array, byte));
                // All ones are a NaN in every float type, and all zeros are what a ReLU would turn it into.
                fill(0xff)?;
                let first = arrays[0].part(0, arrays[0].size_bytes.min(8));
                if run().is_err() || may_lose_nan && self.stream.read(first)?.iter().all(|&byte| byte == 0) {
                    continue;
                }
                // A small ordinary number in every float type: zeros would run faster than real data does.
                fill(0x2d)?;
                times.push((self.stream.time(|| (0..TIMED_RUNS).try_for_each(|_| run()))?, position as u8));
            }
        }
        Ok(times.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1).into_iter().collect())
    }

    fn context(&self) -> Context<'_> {
        Context { stream: &self.stream, handles: &self.handles }
    }
}
