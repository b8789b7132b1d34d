//! A module that is loaded on devices.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hlo_analysis::Target;
use hlo_ir::{Literal, Module, Shape, Signature};

use crate::executor::Recorder;
use crate::program::{Buffer, Program, sizes};
use crate::{CustomCalls, Event, InstructionSet, Queues, RuntimeError, World, cuda, host};

/// What runs a module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// This machine's cores, shared among any number of devices.
    #[default]
    Host,
    /// NVIDIA GPUs, one for each device.
    Cuda,
}

impl DeviceKind {
    /// What to compile for.
    pub fn target(self) -> Target {
        match self {
            Self::Host => {
                let mut target = Target::host();
                target.native_linear_algebra = cfg!(feature = "faer");
                target
            }
            Self::Cuda => Target::h100(),
        }
    }
}

/// How to load a module.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// What runs it.
    pub device: DeviceKind,
    /// The threads that host devices share, by default one for each core. Results do not depend on it.
    pub thread_count: Option<NonZeroUsize>,
    /// The vector instructions of host devices, by default the widest at hand.
    pub instruction_set: Option<InstructionSet>,
    /// Added to each collective between host devices, to see how a program would fare on a slow network.
    pub link_delay: Duration,
    /// What only GPUs heed.
    pub cuda: cuda::CudaOptions,
    /// The kernels of custom calls.
    pub custom_calls: CustomCalls,
    /// What `infeed`, `outfeed`, and `send` and `recv` to the host, use. Without, running one of those fails.
    pub queues: Option<Queues>,
    /// The processes over which the devices are spread. All of them must load the same module with it.
    pub world: Option<World>,
    /// The longest that a device or a process waits for another, by default [`LoadOptions::DEFAULT_TIMEOUT`].
    pub timeout: Option<Duration>,
}

impl LoadOptions {
    /// Five minutes.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT)
    }
}

/// A program that one kind of device has prepared.
pub(crate) trait Backend: Send + Sync {
    /// Allocates the memory of all the devices.
    fn open(self: Arc<Self>) -> Result<Box<dyn Session>, RuntimeError>;

    /// What one device needs beside its arena.
    fn scratch_bytes(&self) -> usize;
}

/// The memory and the streams for one run at a time.
pub(crate) trait Session: Send {
    fn write(&mut self, device: usize, buffer: Buffer, bytes: &[u8]) -> Result<(), RuntimeError>;

    fn read(&mut self, device: usize, buffer: Buffer, bytes: &mut [u8]) -> Result<(), RuntimeError>;

    /// Runs to the end. After an error it can run again.
    fn run(&mut self, recorder: Option<&Recorder>) -> Result<(), RuntimeError>;
}

/// A scheduled module, ready to run any number of times and from several threads at once.
///
/// Devices are numbered `replica * partition_count + partition`. Arguments and results are those of the
/// [local devices](Executable::local_devices), which are all of them unless there is a [`World`].
pub struct Executable {
    program: Arc<Program>,
    backend: Arc<dyn Backend>,
    signature: Signature,
    /// The memory of runs that have ended, kept for the next ones.
    idle: Mutex<Vec<Box<dyn Session>>>,
}

/// Arguments that are on their devices, with the memory for a run.
pub struct Staged<'a> {
    executable: &'a Executable,
    session: Option<Box<dyn Session>>,
}

impl Executable {
    /// Loads a module that has been compiled for [`DeviceKind::target`].
    ///
    /// # Errors
    /// If the module is not scheduled or holds something that the device cannot run, or the device is missing.
    pub fn load(module: &Module, options: &LoadOptions) -> Result<Self, RuntimeError> {
        let program = Arc::new(Program::new(module, options)?);
        let backend: Arc<dyn Backend> = match options.device {
            DeviceKind::Host => Arc::new(host::HostProgram::new(program.clone(), options)?),
            DeviceKind::Cuda => Arc::new(cuda::CudaProgram::new(program.clone(), options)?),
        };
        Ok(Self { program, backend, signature: module.entry_signature(), idle: Mutex::default() })
    }

    /// The number of replicas times that of partitions.
    pub fn device_count(&self) -> usize {
        self.program.device_count()
    }

    /// The devices that this process holds.
    pub fn local_devices(&self) -> Range<usize> {
        self.program.spread.local_devices.clone()
    }

    /// One device's arena and scratch, without its arguments and results.
    pub fn temp_bytes(&self) -> usize {
        self.program.memory.arena_bytes + self.backend.scratch_bytes()
    }

    /// From each device's arguments to each device's result.
    ///
    /// # Errors
    /// If the arguments do not fit the parameters, memory is short, an instruction fails or the devices deadlock.
    pub fn run(&self, arguments: &[Vec<Literal>]) -> Result<Vec<Literal>, RuntimeError> {
        let mut staged = self.stage(arguments)?;
        staged.run()?;
        staged.results()
    }

    /// Copies each device's arguments to it.
    ///
    /// # Errors
    /// If they do not fit the parameters, or memory is short.
    pub fn stage(&self, arguments: &[Vec<Literal>]) -> Result<Staged<'_>, RuntimeError> {
        self.check(arguments)?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut session = idle.map_or_else(|| self.backend.clone().open(), Ok)?;
        for (device, arguments) in self.local_devices().zip(arguments) {
            let leaves = arguments.iter().flat_map(Literal::leaves).zip(&self.program.memory.arguments);
            leaves
                .filter(|(_, buffer)| buffer.size > 0)
                .try_for_each(|(leaf, &buffer)| session.write(device, buffer, leaf.bytes()))?;
            let leaves = arguments.iter().flat_map(Literal::leaves).zip(&self.program.memory.argument_sizes);
            leaves
                .filter(|(_, buffer)| buffer.size > 0)
                .try_for_each(|(leaf, &buffer)| session.write(device, buffer, &sizes::encode(leaf)))?;
        }
        Ok(Staged { executable: self, session: Some(session) })
    }

    fn check(&self, arguments: &[Vec<Literal>]) -> Result<(), RuntimeError> {
        if arguments.len() != self.local_devices().len() {
            return Err(RuntimeError::DeviceCount { expected: self.local_devices().len(), found: arguments.len() });
        }
        let parameters = &self.signature.parameters;
        for (device, arguments) in self.local_devices().zip(arguments) {
            if arguments.len() != parameters.len() {
                return Err(RuntimeError::ArgumentCount { device, expected: parameters.len(), found: arguments.len() });
            }
            if let Some(parameter) =
                arguments.iter().zip(parameters).position(|(it, shape)| !it.shape().is_compatible(shape))
            {
                let [expected, found] = [&parameters[parameter], arguments[parameter].shape()].map(Shape::to_string);
                return Err(RuntimeError::ArgumentShape { device, parameter, expected, found });
            }
        }
        Ok(())
    }
}

impl Staged<'_> {
    /// Runs to the end, allocating nothing.
    ///
    /// An argument that a result aliases holds that result afterwards, so a training step that is run again goes on
    /// from where it was. One that is only donated holds any values.
    ///
    /// # Errors
    /// If an instruction fails or the devices deadlock.
    pub fn run(&mut self) -> Result<(), RuntimeError> {
        self.run_recorded(None)
    }

    /// As [`Staged::run`], and says what ran when, in the order of the starts.
    ///
    /// # Errors
    /// As for [`Staged::run`].
    pub fn trace(&mut self) -> Result<Vec<Event>, RuntimeError> {
        let recorder = Recorder::new();
        self.run_recorded(Some(&recorder))?;
        Ok(recorder.into_events())
    }

    /// Copies out each device's result of the last run.
    ///
    /// # Errors
    /// If a device fails.
    pub fn results(&mut self) -> Result<Vec<Literal>, RuntimeError> {
        let Executable { program, signature, .. } = self.executable;
        let result = |device: usize| {
            let mut leaves = Vec::new();
            for (shape, &buffer) in signature.result.leaves().zip(&program.memory.results) {
                let mut leaf = Literal::zeroed(shape.clone());
                if buffer.size > 0 {
                    self.session()?.read(device, buffer, leaf.bytes_mut())?;
                }
                let mut bytes = vec![0; program.memory.result_sizes[leaves.len()].size];
                if !bytes.is_empty() {
                    self.session()?.read(device, program.memory.result_sizes[leaves.len()], &mut bytes)?;
                    leaf = sizes::decode(leaf, &bytes);
                }
                leaves.push(leaf);
            }
            Ok(Literal::from_leaves(&signature.result, &mut leaves.into_iter()).expect("there is one for each leaf"))
        };
        program.spread.local_devices.clone().map(result).collect()
    }

    fn run_recorded(&mut self, recorder: Option<&Recorder>) -> Result<(), RuntimeError> {
        let outcome = self.session()?.run(recorder);
        if outcome.is_err() && self.executable.program.spread.world.is_some() {
            // MPI cannot take back a message that is under way, and may yet read or write the memory.
            std::mem::forget(self.session.take());
        }
        outcome
    }

    fn session(&mut self) -> Result<&mut Box<dyn Session>, RuntimeError> {
        let lost = || RuntimeError::Unavailable {
            reason: "a run over several processes has failed; stage the arguments again".into(),
        };
        self.session.as_mut().ok_or_else(lost)
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        self.executable.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.session.take());
    }
}
