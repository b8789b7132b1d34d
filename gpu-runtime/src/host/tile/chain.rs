//! Joins neighbouring cheap steps into chains, whose intermediate values never leave the processor.

use hlo_ir::{BinaryOp, Direction, UnaryOp};

use super::registers::Register;
use super::step::{Place, Step};
use crate::host::simd::{BLOCK_BYTES, ChainLoop, Code, Link, MultiplyAdd, Operand};
use crate::kernel::Carrier;

/// The op of a step that a chain could do instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Linkable {
    Copy,
    /// The block must be the first operand.
    Unary(Code),
    /// The codes for when the block is the first operand, and the second.
    Binary(Code, Option<Code>),
    MultiplyAdd(MultiplyAdd),
    Select,
}

impl Linkable {
    pub fn unary(op: UnaryOp, carrier: Carrier) -> Option<Self> {
        let code = match op {
            UnaryOp::Negate => Code::Negate,
            UnaryOp::Abs => Code::Abs,
            UnaryOp::Sqrt => Code::Sqrt,
            _ => return None,
        };
        (carrier == Carrier::F32).then_some(Self::Unary(code))
    }

    pub fn binary(op: BinaryOp, carrier: Carrier) -> Option<Self> {
        let code = match (carrier.is_float(), op) {
            _ if carrier.size_bytes() != 4 => return None,
            (true, BinaryOp::Subtract) => return Some(Self::Binary(Code::Subtract, Some(Code::SubtractFrom))),
            (true, BinaryOp::Divide) => return Some(Self::Binary(Code::Divide, Some(Code::DivideInto))),
            (true, BinaryOp::Add) => Code::Add,
            (true, BinaryOp::Multiply) => Code::Multiply,
            (true, BinaryOp::Maximum) => Code::Maximum,
            (true, BinaryOp::Minimum) => Code::Minimum,
            (false, BinaryOp::Add) => Code::WrappingAdd,
            (false, BinaryOp::Multiply) => Code::WrappingMultiply,
            (false, BinaryOp::And) => Code::And,
            (false, BinaryOp::Or) => Code::Or,
            (false, BinaryOp::Xor) => Code::Xor,
            (false, BinaryOp::ShiftLeft) => Code::ShiftLeft,
            (false, BinaryOp::ShiftRightLogical) => Code::ShiftRight,
            _ => return None,
        };
        Some(Self::Binary(code, op.is_commutative().then_some(code)))
    }

    pub fn compare(direction: Direction, carrier: Carrier) -> Option<Self> {
        (carrier == Carrier::F32)
            .then_some(Self::Binary(Code::Compare(direction), Some(Code::Compare(direction.swapped()))))
    }

    /// What to do when the block is the operand at `position`: whether to negate it first, and then the code.
    fn code(self, position: usize) -> Option<(bool, Option<Code>)> {
        let (negates, code) = match (self, position) {
            (Self::Copy, 0) => return Some((false, None)),
            (Self::Unary(code) | Self::Binary(code, _), 0) | (Self::Binary(_, Some(code)), 1) => (false, code),
            (Self::MultiplyAdd(MultiplyAdd::Add), 2) => (false, Code::AddProduct),
            (Self::MultiplyAdd(MultiplyAdd::Subtract), 2) => (true, Code::AddProduct),
            (Self::MultiplyAdd(MultiplyAdd::SubtractFrom), 2) => (false, Code::SubtractProduct),
            (Self::MultiplyAdd(MultiplyAdd::Subtract), _) => (false, Code::MultiplySubtract),
            (Self::MultiplyAdd(form), _) => (form == MultiplyAdd::SubtractFrom, Code::MultiplyAdd),
            (Self::Select, _) => (false, [Code::Choose, Code::KeepIf, Code::KeepUnless][position]),
            _ => return None,
        };
        Some((negates, Some(code)))
    }
}

pub(super) struct Chain {
    pub run: ChainLoop,
    pub links: Vec<Link>,
    pub count: usize,
}

impl Chain {
    pub fn for_each_place(&mut self, mut visit: impl FnMut(&mut Place)) {
        for operand in self.links.iter_mut().flat_map(|link| &mut link.operands) {
            let mut place = Place::new(operand.base, operand.offset);
            visit(&mut place);
            (operand.base, operand.offset) = (place.base, place.offset);
        }
    }
}

/// A step that a chain could do.
#[derive(Clone, Copy)]
struct Candidate {
    op: Linkable,
    out: Place,
    operands: [Place; 3],
    scalars: u8,
    count: usize,
}

impl Candidate {
    fn of(step: &Step) -> Option<Self> {
        match *step {
            Step::Map { linkable: Some((op, scalars)), out, count, operands, .. } => {
                Some(Self { op, out, operands, scalars, count })
            }
            Step::Copy { out, count, width: 4, source } => Some(Self {
                op: Linkable::Copy,
                out,
                operands: [source, Place::UNUSED, Place::UNUSED],
                scalars: 0,
                count,
            }),
            _ => None,
        }
    }
}

pub(super) fn form_chains(run: ChainLoop, registers: &mut [Register], sections: &mut [Vec<Step>]) {
    // How often each register is named, the step that writes it included.
    let mut mentions = vec![0; registers.len()];
    sections
        .iter_mut()
        .flatten()
        .for_each(|step| step.for_each_place(|place| place.register().into_iter().for_each(|it| mentions[it] += 1)));
    let mut is_pending = vec![false; registers.len()];
    for section in sections.iter_mut().filter(|section| section.len() > 1) {
        let mut pending = Vec::<(Candidate, Step)>::new();
        for mut step in std::mem::take(section).into_iter().map(Some).chain([None]) {
            let candidate = step.as_ref().and_then(Candidate::of);
            let continues = candidate.is_some_and(|it| pending.first().is_none_or(|first| first.0.count == it.count));
            if !continues && !step.as_mut().is_some_and(|step| can_overtake(step, registers, &is_pending)) {
                pending.iter().filter_map(|it| it.0.out.register()).for_each(|it| is_pending[it] = false);
                let (candidates, steps): (Vec<_>, Vec<_>) = pending.drain(..).unzip();
                match candidates[..] {
                    [first, _, ..] => section.push(Step::Chain(Chain {
                        run,
                        links: link(&candidates, registers, &mut mentions),
                        count: first.count,
                    })),
                    _ => section.extend(steps),
                }
            }
            match (candidate, step) {
                (Some(candidate), Some(step)) if continues || pending.is_empty() => {
                    candidate.out.register().into_iter().for_each(|it| is_pending[it] = true);
                    pending.push((candidate, step));
                }
                (_, step) => section.extend(step),
            }
        }
    }
}

/// Whether `step` only fills a register, from nothing that the pending steps yield.
fn can_overtake(step: &mut Step, registers: &[Register], is_pending: &[bool]) -> bool {
    let (mut is_free, mut is_target) = (true, !matches!(step, Step::Offset { .. }));
    step.for_each_place(|place| {
        is_free &= place.register().map_or(!is_target, |it| !is_pending[it] && registers[it].bound_to.is_none());
        is_target = false;
    });
    is_free
}

fn link(steps: &[Candidate], registers: &mut [Register], mentions: &mut [u32]) -> Vec<Link> {
    let operand = |place: Place, is_scalar: bool| Operand {
        base: place.base,
        is_scalar,
        advances: !is_scalar,
        offset: place.offset,
    };
    let unused = operand(Place::UNUSED, true);
    let (mut links, mut held) = (Vec::<Link>::with_capacity(2 * steps.len()), None::<Place>);
    for step in steps {
        let operands = [0, 1, 2].map(|position| operand(step.operands[position], step.scalars >> position & 1 == 1));
        let found = (0..3).find(|&it| Some(step.operands[it]) == held && step.op.code(it).is_some());
        let is_square = matches!(step.op, Linkable::Binary(Code::Multiply, _)) && step.operands[0] == step.operands[1];
        match found.and_then(|it| step.operands[it].register()) {
            // Nothing else reads what the last link stored.
            Some(it) if mentions[it] == 2 + u32::from(is_square) && registers[it].bound_to.is_none() => _ = links.pop(),
            _ if found.is_some() => {}
            _ => links.push(Link { code: Code::Load, operands: [operands[0], unused] }),
        }
        let position = found.unwrap_or(0);
        found
            .and_then(|it| step.operands[it].register())
            .into_iter()
            .for_each(|it| mentions[it] -= 1 + u32::from(is_square));
        let (negates, code) = step.op.code(position).expect("every op takes the block as its first operand");
        links.extend(negates.then_some(Link { code: Code::Negate, operands: [unused; 2] }));
        links.extend(code.map(|code| match is_square {
            true => Link { code: Code::Square, operands: [unused; 2] },
            false => Link {
                code,
                operands: [operands[usize::from(position == 0)], operands[if position == 2 { 1 } else { 2 }]],
            },
        }));
        links.push(Link { code: Code::Store, operands: [operand(step.out, false), unused] });
        held = Some(step.out);
    }
    // A register that only this chain names needs room for just one block.
    for register in steps.iter().filter_map(|step| step.out.register()) {
        let is_it = |operand: &&mut Operand| Place::new(operand.base, 0).register() == Some(register);
        let own: smallvec::SmallVec<[_; 4]> =
            links.iter_mut().flat_map(|link| &mut link.operands).filter(is_it).collect();
        if own.len() == mentions[register] as usize && registers[register].bound_to.is_none() {
            own.into_iter().for_each(|operand| operand.advances = false);
            registers[register].bytes = registers[register].bytes.min(BLOCK_BYTES);
        }
    }
    links
}
