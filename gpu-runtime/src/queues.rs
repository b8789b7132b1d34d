//! The queues through which a running program and its caller exchange values.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use hlo_ir::Literal;

/// Which ops a queue serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Port {
    /// `infeed` and `outfeed`.
    Feed,
    /// `recv` and `send` with `is_host_transfer=true` and this `channel_id`, or 0 if they have none.
    Channel(i64),
}

/// For each device and [`Port`], a queue of values towards it and one from it. Clones share the queues.
///
/// A device that finds its queue empty waits, without holding up others, until the caller pushes a value from another
/// thread or closes the queues. Nothing waits to put a value.
///
/// ```
/// use gpu_runtime::{DeviceKind, Executable, LoadOptions, Port, Queues};
/// use hlo_ir::{ElementType, Literal};
/// use hlo_passes::{CompileOptions, compile};
///
/// let mut module = hlo_ir::parse_module(
///     "ENTRY main {
///        start = token[] after-all()
///        fed = (s32[], token[]) infeed(start)
///        x = s32[] get-tuple-element(fed), index=0
///        square = s32[] multiply(x, x)
///        ROOT end = token[] outfeed(square, start), outfeed_shape=s32[]
///      }",
/// )?;
/// compile(&mut module, &CompileOptions::new(DeviceKind::Host.target()))?;
/// let (mut options, queues) = (LoadOptions::default(), Queues::new());
/// options.queues = Some(queues.clone());
/// queues.push(0, Port::Feed, Literal::scalar(ElementType::S32, 7));
/// Executable::load(&module, &options)?.run(&[vec![]])?;
/// assert_eq!(queues.try_pop(0, Port::Feed), Some(Literal::scalar(ElementType::S32, 49)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Queues(Arc<(Mutex<State>, Condvar)>);

#[derive(Debug, Default)]
struct State {
    inward: HashMap<(usize, Port), VecDeque<Literal>>,
    outward: HashMap<(usize, Port), VecDeque<Literal>>,
    is_closed: bool,
}

/// Nothing more will be pushed.
pub(crate) struct Closed;

impl Queues {
    /// Queues that are all empty.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value for `device` to take. One of the wrong shape fails the run that takes it.
    pub fn push(&self, device: usize, port: Port, value: Literal) {
        self.state().inward.entry((device, port)).or_default().push_back(value);
    }

    /// The oldest value that `device` has put, if there is one.
    pub fn try_pop(&self, device: usize, port: Port) -> Option<Literal> {
        self.state().outward.get_mut(&(device, port))?.pop_front()
    }

    /// As [`Queues::try_pop`], but waits for a value until the queues are closed.
    pub fn pop(&self, device: usize, port: Port) -> Option<Literal> {
        let is_pending =
            |state: &mut State| !state.is_closed && state.outward.get(&(device, port)).is_none_or(VecDeque::is_empty);
        let mut state = self.0.1.wait_while(self.state(), is_pending).unwrap_or_else(PoisonError::into_inner);
        state.outward.get_mut(&(device, port))?.pop_front()
    }

    /// Ends all waiting: a device that finds its queue empty now fails its run, and [`Queues::pop`] returns.
    pub fn close(&self) {
        self.state().is_closed = true;
        self.0.1.notify_all();
    }

    pub(crate) fn take(&self, device: usize, port: Port) -> Result<Option<Literal>, Closed> {
        let mut state = self.state();
        match state.inward.get_mut(&(device, port)).and_then(VecDeque::pop_front) {
            None if state.is_closed => Err(Closed),
            value => Ok(value),
        }
    }

    pub(crate) fn put(&self, device: usize, port: Port, value: Literal) {
        self.state().outward.entry((device, port)).or_default().push_back(value);
        self.0.1.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
