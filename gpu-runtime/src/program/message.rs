//! Infeed, outfeed, send and recv: a value, and the queue that it comes from or goes to.

use hlo_ir::{Computation, Instruction, Module, Op, Shape, Transfer};

use super::{Buffer, Site};
use crate::{Port, RuntimeError};

const PAIRS: &str = "_xla_send_recv_source_target_pairs";

/// A `send` puts its value at once, and a `recv` takes one at its done.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub site: Site,
    pub is_incoming: bool,
    pub route: Route,
    pub shape: Shape,
    /// One for each leaf of the value.
    pub buffers: Vec<Buffer>,
}

#[derive(Clone, Debug)]
pub(crate) enum Route {
    Host(Port),
    /// For each device, the one at the other end. Values between two devices arrive in order, whatever their channels.
    Peers(Vec<Option<usize>>),
    /// Without pairs, a device sends to itself, on this channel.
    Own(Option<i64>),
}

impl Message {
    /// `buffers` begins with those of the value: the operands' if it leaves, and the result's if it arrives.
    pub(super) fn new(
        module: &Module,
        computation: &Computation,
        instruction: &Instruction,
        is_incoming: bool,
        mut buffers: Vec<Buffer>,
    ) -> Result<Self, RuntimeError> {
        let site = Site::new(module, instruction);
        let shape =
            if is_incoming { instruction.shape().at(&[0]) } else { Some(computation[instruction.operand(0)].shape()) };
        let shape = shape.expect("the verifier has shown a value to come first").clone();
        buffers.truncate(shape.leaf_count());
        let route = match *instruction.op() {
            Op::Send(transfer) | Op::RecvDone(transfer) if transfer.is_host_transfer => {
                Route::Host(Port::Channel(transfer.channel_id.unwrap_or(0)))
            }
            Op::Send(transfer) | Op::RecvDone(transfer) => match pairs_text(module, computation, instruction, transfer)
            {
                Some(text) => Route::Peers(
                    peers(module, text, transfer, is_incoming)
                        .ok_or_else(|| site.failed(format!("`{text}` are no pairs of its devices")))?,
                ),
                None => Route::Own(transfer.channel_id),
            },
            _ => Route::Host(Port::Feed),
        };
        Ok(Self { site, is_incoming, route, shape, buffers })
    }
}

/// The pairs of a done are on its `recv`, which may lie in another computation.
fn pairs_text<'a>(
    module: &'a Module,
    computation: &'a Computation,
    instruction: &'a Instruction,
    transfer: Transfer,
) -> Option<&'a str> {
    let start = &computation[instruction.operand(0)];
    instruction.frontend_attribute(PAIRS).or_else(|| match (instruction.op(), start.op()) {
        (Op::Send(_), _) => None,
        (_, Op::Recv(_)) => start.frontend_attribute(PAIRS),
        _ => module
            .iter()
            .flat_map(|(_, it)| it.iter())
            .find(|(_, it)| *it.op() == Op::Recv(transfer))?
            .1
            .frontend_attribute(PAIRS),
    })
}

/// As in a permute, the ids are partitions if there is a channel, and else replicas.
fn peers(module: &Module, text: &str, transfer: Transfer, is_incoming: bool) -> Option<Vec<Option<usize>>> {
    let ids =
        text.split(|it: char| "{}, \"".contains(it)).filter(|it| !it.is_empty()).map(|it| it.parse::<usize>().ok());
    let ids = ids.collect::<Option<Vec<_>>>().filter(|it| it.len().is_multiple_of(2))?;
    let partitions = module.partition_count();
    let (count, stride) = if transfer.channel_id.is_some() && partitions > 1 {
        (partitions, 1)
    } else {
        (module.replica_count(), partitions)
    };
    let mut others = vec![None; count];
    for pair in ids.chunks_exact(2) {
        let (own, other) = if is_incoming { (pair[1], pair[0]) } else { (pair[0], pair[1]) };
        if others.get_mut(own).filter(|_| other < count)?.replace(other).is_some() {
            return None;
        }
    }
    let peer = |device: usize| {
        let own = device / stride % count;
        others[own].map(|other| device - own * stride + other * stride)
    };
    Some((0..module.device_count()).map(peer).collect())
}
