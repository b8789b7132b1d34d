//! Fetches from other devices' tiles just the elements that a device needs along one dimension.

use hlo_ir::InstructionId;

use super::emitter::{Emitter, uniform};
use crate::sharding::grid::Atom;
use crate::sharding::rule::Sliding;

/// Consecutive elements of one array that a device needs.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// A device's tile of the array.
    pub source: InstructionId,
    /// The position in the whole array.
    pub from: i64,
    /// The position in what the device assembles.
    pub to: i64,
    pub length: i64,
}

/// The part of a run that lies in one tile; `run.from` counts from that tile's start.
#[derive(Clone, Copy)]
struct Transfer {
    sender: usize,
    receiver: usize,
    run: Run,
}

/// Transfers that share one permute, or that stay on their devices: no tile sends or receives twice.
struct Round {
    /// The longest.
    first: Transfer,
    by_receiver: Vec<Option<Transfer>>,
    is_sending: Vec<bool>,
}

/// Rounds for `transfers`, which are sorted from the longest. Within a round of `regular` ones, all go equally far.
fn rounds(transfers: &[Transfer], count: usize, regular: bool) -> Vec<Round> {
    let distance = |it: &Transfer| (it.sender + count - it.receiver) % count;
    let kind = |it: &Transfer| (it.run.source, if regular { distance(it) } else { distance(it).min(1) });
    let mut rounds: Vec<Round> = Vec::new();
    for transfer in transfers {
        let is_free = |it: &Round| it.by_receiver[transfer.receiver].is_none() && !it.is_sending[transfer.sender];
        let number =
            rounds.iter().position(|it| kind(&it.first) == kind(transfer) && is_free(it)).unwrap_or(rounds.len());
        if number == rounds.len() {
            rounds.push(Round { first: *transfer, by_receiver: vec![None; count], is_sending: vec![false; count] });
        }
        rounds[number].by_receiver[transfer.receiver] = Some(*transfer);
        rounds[number].is_sending[transfer.sender] = true;
    }
    rounds
}

impl Emitter<'_> {
    /// An array like `model` but of `length` along `dimension`, which holds the `runs` of this device's tile along
    /// `atoms`. All else is the scalar `fill`, or unspecified without one.
    pub fn assemble<R: IntoIterator<Item = Run>>(
        &self,
        model: InstructionId,
        (dimension, length): (usize, usize),
        atoms: &[Atom],
        fill: Option<InstructionId>,
        runs: impl Fn(usize) -> R,
    ) -> InstructionId {
        let (count, mut transfers) = (self.grids.count(atoms), Vec::new());
        for (receiver, mut run) in (0..count).flat_map(|it| runs(it).into_iter().map(move |run| (it, run))) {
            let tile = self.dims(run.source)[dimension] as i64;
            while run.length > 0 {
                let (from, length) = (run.from % tile, run.length.min(tile - run.from % tile));
                transfers.push(Transfer {
                    sender: (run.from / tile) as usize,
                    receiver,
                    run: Run { from, length, ..run },
                });
                run = Run { from: run.from + length, to: run.to + length, length: run.length - length, ..run };
            }
        }
        transfers.sort_by_key(|it| (it.sender != it.receiver, -it.run.length));
        let moved = |rounds: &Vec<Round>| {
            rounds.iter().map(|it| it.first).filter(|it| it.sender != it.receiver).map(|it| it.run.length).sum::<i64>()
        };
        let (regular, packed) = (rounds(&transfers, count, true), rounds(&transfers, count, false));
        let mut dims = self.dims(model);
        dims[dimension] = length;
        let mut whole = fill.map(|it| self.broadcast(it, &dims, &[]));
        for round in if moved(&packed) < moved(&regular) { packed } else { regular } {
            let piece = self.deliver(&round, dimension, length, atoms);
            let bound = |of: fn(&Run) -> i64, absent| {
                round.by_receiver.iter().map(|it| it.as_ref().map(|it| of(&it.run)).or(absent)).collect::<Vec<_>>()
            };
            whole = Some(whole.map_or(piece, |whole| {
                let (starts, ends) = (bound(|it| it.to, None), bound(|it| it.to + it.length, Some(0)));
                let start = (uniform(&starts) != Some(0)).then(|| self.per_tile(atoms, &starts));
                self.select(self.within(&dims, dimension, start, self.per_tile(atoms, &ends)), piece, whole)
            }));
        }
        whole.unwrap_or_else(|| self.full(self.element_type(model), &dims, 0))
    }

    /// An array of `length` that has what a device gets in `round` in its place.
    fn deliver(&self, round: &Round, dimension: usize, length: usize, atoms: &[Atom]) -> InstructionId {
        let (mut piece, transfers) = (round.first.run.source, || round.by_receiver.iter().flatten());
        let (tile, is_local) = (self.dims(piece)[dimension] as i64, round.first.sender == round.first.receiver);
        let size = if is_local { tile } else { round.first.run.length };
        let start = |it: &Transfer| it.run.from.min(tile - size);
        if !is_local {
            let mut starts = vec![None; round.by_receiver.len()];
            transfers().for_each(|it| starts[it.sender] = Some(start(it)));
            let pair = |device| {
                Some((
                    self.grids.peer(atoms, device, round.by_receiver[self.grids.coordinate(atoms, device)]?.sender),
                    device,
                ))
            };
            let pairs = (0..self.grids.device_count()).filter_map(pair).collect();
            piece = self.permute(self.slice_per_tile(piece, dimension, atoms, &starts, size as usize), pairs);
        }
        let shifts: Vec<_> =
            round.by_receiver.iter().map(|it| it.as_ref().map(|it| it.run.to - (it.run.from - start(it)))).collect();
        let (least, most) =
            shifts.iter().flatten().fold((i64::MAX, i64::MIN), |(least, most), &it| (least.min(it), most.max(it)));
        let padded = self.pad_along(piece, 0, dimension, most, length as i64 - size - least);
        self.slice_per_tile(
            padded,
            dimension,
            atoms,
            &shifts.iter().map(|it| it.map(|it| most - it)).collect::<Vec<_>>(),
            length,
        )
    }

    /// What the windows of this device's tile cover of `value`, padding and holes included.
    pub fn window(
        &self,
        value: InstructionId,
        dimension: usize,
        atoms: &[Atom],
        sliding: &Sliding,
        fill: Option<InstructionId>,
    ) -> InstructionId {
        let (count, fill) = (self.grids.count(atoms), fill.filter(|_| sliding.sees_padding()));
        let (span, dilation) = (sliding.span(count), sliding.dilation);
        let length = span.div_ceil(dilation as usize);
        let dense =
            self.assemble(value, (dimension, length), atoms, fill, |number| [run(value, sliding, count, number)]);
        let Some(fill) = fill.filter(|_| dilation > 1) else { return dense };
        let mut padding = vec![hlo_ir::PadDimension::default(); self.rank(value)];
        padding[dimension] =
            hlo_ir::PadDimension { low: dilation - 1, high: dilation - 1, interior: dilation as usize - 1 };
        let phase = |start: i64| Some(dilation - 1 - (sliding.element_from(start) * dilation - start));
        let starts: Vec<_> = (0..count).map(|number| phase(sliding.start(count, number))).collect();
        self.slice_per_tile(self.pad(dense, fill, &padding), dimension, atoms, &starts, span)
    }

    /// `value`, a tile of a dimension of `size`, as the tile of the same dimension cut into pieces of `tile`.
    pub fn retile(
        &self,
        value: InstructionId,
        dimension: usize,
        atoms: &[Atom],
        size: usize,
        tile: usize,
    ) -> InstructionId {
        if self.dims(value)[dimension] == tile {
            return value;
        }
        let sliding = Sliding::shift(size, tile * self.grids.count(atoms), 0);
        self.window(value, dimension, atoms, &sliding, None)
    }
}

/// The elements of `source` that tile `number` of `count` needs under `sliding`.
pub(super) fn run(source: InstructionId, sliding: &Sliding, count: usize, number: usize) -> Run {
    let (needed, first) = (sliding.needed(count, number), sliding.element_from(sliding.start(count, number)));
    Run { source, from: needed.start, to: needed.start - first, length: needed.end - needed.start }
}
