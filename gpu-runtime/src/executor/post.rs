//! Carries the values of infeed, outfeed, send and recv.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hlo_ir::Literal;
use rustc_hash::FxHashMap;

use super::Device;
use crate::program::{Message, Route};
use crate::{Queues, RuntimeError};

/// The source, the target, and the channel of a device that sends to itself.
type Line = (usize, usize, Option<i64>);

/// The values under way between devices in one run, and the caller's queues.
pub(crate) struct Post<'a> {
    queues: Option<&'a Queues>,
    under_way: Mutex<FxHashMap<Line, VecDeque<Literal>>>,
}

impl<'a> Post<'a> {
    pub fn new(queues: Option<&'a Queues>) -> Self {
        Self { queues, under_way: Mutex::default() }
    }

    /// Sends or receives for the device `id`, and says whether that is done. If not, it must be tried again.
    pub(super) fn deliver(&self, message: &Message, id: usize, device: &mut impl Device) -> Result<bool, RuntimeError> {
        if !device.is_idle()? {
            return Ok(false);
        }
        let queues = || {
            self.queues
                .ok_or_else(|| message.site.failed("it needs queues, which only the library's `LoadOptions` can give"))
        };
        if !message.is_incoming {
            let mut leaves: Vec<_> = message.shape.leaves().cloned().map(Literal::zeroed).collect();
            for (leaf, &buffer) in leaves.iter_mut().zip(&message.buffers).filter(|it| it.1.size > 0) {
                device.read(buffer, leaf.bytes_mut())?;
            }
            let value =
                Literal::from_leaves(&message.shape, &mut leaves.into_iter()).expect("there is one for each leaf");
            match (&message.route, line(message, id)) {
                (&Route::Host(port), _) => queues()?.put(id, port, value),
                (_, Some(line)) => self.under_way().entry(line).or_default().push_back(value),
                (_, None) => {}
            }
            return Ok(true);
        }
        let value = match (&message.route, line(message, id)) {
            (&Route::Host(port), _) => queues()?
                .take(id, port)
                .map_err(|_| message.site.failed(format!("the queue of device {id} is empty and closed")))?,
            (_, Some(line)) => self.under_way().get_mut(&line).and_then(VecDeque::pop_front),
            // As in a permute, a device that is no target gets zeros.
            (_, None) => Some(Literal::zeroed(message.shape.clone())),
        };
        let Some(value) = value else { return Ok(false) };
        if !value.shape().is_compatible(&message.shape) {
            return Err(message.site.failed(format!(
                "it takes {}, but device {id} was sent {}",
                message.shape,
                value.shape()
            )));
        }
        for (leaf, &buffer) in value.leaves().into_iter().zip(&message.buffers).filter(|it| it.1.size > 0) {
            device.write(buffer, leaf.bytes())?;
        }
        Ok(true)
    }

    /// The device that `id` waits for, if only another's `send` can let it go on.
    pub(super) fn awaited(&self, message: &Message, id: usize) -> Option<usize> {
        let line = line(message, id).filter(|_| message.is_incoming)?;
        self.under_way().get(&line).is_none_or(VecDeque::is_empty).then_some(line.0)
    }

    fn under_way(&self) -> MutexGuard<'_, FxHashMap<Line, VecDeque<Literal>>> {
        self.under_way.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn line(message: &Message, id: usize) -> Option<Line> {
    match &message.route {
        Route::Host(_) => None,
        Route::Peers(peers) => {
            peers[id].map(|peer| if message.is_incoming { (peer, id, None) } else { (id, peer, None) })
        }
        &Route::Own(channel) => Some((id, id, channel)),
    }
}
