//! Reducers, comparators and other computations that an op applies to single elements.

use std::rc::Rc;

use hlo_ir::{BinaryOp, Computation, ComputationId, InstructionMap, Literal, Op, Shape};

use super::Result;
use super::array::{self, Bits, Reader};
use super::element::ElementOp;
use super::machine::Device;

/// A computation from scalars to one or more scalars, ready to be called many times.
pub(super) struct ScalarFunction<'a, 'm> {
    device: &'a Device<'a, 'm>,
    id: ComputationId,
    program: Option<Rc<Program<'m>>>,
    registers: Vec<Bits>,
    results: Vec<Bits>,
}

impl<'a, 'm> ScalarFunction<'a, 'm> {
    pub fn new(device: &'a Device<'a, 'm>, id: ComputationId) -> Self {
        let program = device.run.program(id);
        let registers = program.as_ref().map(|it| it.registers.clone()).unwrap_or_default();
        Self { device, id, program, registers, results: Vec::new() }
    }

    /// Whether this is nothing but the sum of two floating-point parameters.
    pub fn is_float_sum(&self) -> bool {
        let computation = &self.device.run.module[self.id];
        let root = &computation[computation.root()];
        matches!(root.op(), Op::Binary(BinaryOp::Add))
            && root.element_type().real_part().is_float()
            && computation.parameters().len() == 2
            && computation.parameters().iter().all(|parameter| root.operands().contains(parameter))
    }

    pub fn call(&mut self, arguments: impl IntoIterator<Item = Bits>) -> Result<&[Bits]> {
        self.results.clear();
        let Some(program) = &self.program else {
            return self.call_on_literals(arguments);
        };
        self.registers.iter_mut().zip(arguments).for_each(|(register, argument)| *register = argument);
        for step in &program.steps {
            self.registers[step.result] = step.op.apply(step.operands.map(|it| self.registers[it]))?;
        }
        self.results.extend(program.results.iter().map(|&it| self.registers[it]));
        Ok(&self.results)
    }

    /// Calls a function whose result is a `pred`.
    pub fn test(&mut self, arguments: impl IntoIterator<Item = Bits>) -> Result<bool> {
        Ok(self.call(arguments)?[0] as u8 != 0)
    }

    fn call_on_literals(&mut self, arguments: impl IntoIterator<Item = Bits>) -> Result<&[Bits]> {
        let computation = &self.device.run.module[self.id];
        let types = computation.parameters().iter().map(|&parameter| computation[parameter].element_type());
        let arguments = types.zip(arguments).map(|(ty, bits)| array::from_bits(ty, &[], [bits])).collect();
        let result = self.device.call(self.id, arguments)?;
        self.results.extend(result.leaves().into_iter().map(|leaf| Reader::new(leaf).get(0)));
        Ok(&self.results)
    }
}

/// A computation of elementwise ops on scalars, as steps over registers. The first registers are the parameters.
pub(super) struct Program<'m> {
    registers: Vec<Bits>,
    steps: Vec<Step<'m>>,
    results: Vec<usize>,
}

struct Step<'m> {
    op: ElementOp<'m>,
    operands: [usize; 3],
    result: usize,
}

impl<'m> Program<'m> {
    /// `None` if the computation holds anything but scalars, tuples of them and elementwise ops.
    pub fn new(computation: &'m Computation) -> Option<Self> {
        let is_scalar = |shape: &Shape| shape.as_array().is_some_and(|array| array.rank() == 0);
        let (mut registers, mut steps) = (vec![0; computation.parameters().len()], Vec::new());
        let mut leaves = InstructionMap::new(computation, Vec::<usize>::new());
        for id in computation.post_order() {
            let instruction = &computation[id];
            let operands: Vec<_> = instruction.operands().iter().flat_map(|&it| leaves[it].iter().copied()).collect();
            let mut new_register = |bits| {
                registers.push(bits);
                registers.len() - 1
            };
            leaves[id] = match instruction.op() {
                _ if !instruction.shape().leaves().all(is_scalar) => return None,
                Op::Parameter { number } => vec![*number],
                Op::Constant(value) => {
                    value.leaves().into_iter().map(|leaf: &Literal| new_register(Reader::new(leaf).get(0))).collect()
                }
                Op::Tuple | Op::Copy | Op::Broadcast { .. } | Op::Reshape { .. } => operands,
                Op::GetTupleElement { index } => {
                    operands[computation[instruction.operand(0)].shape().leaf_range(&[*index])?].to_vec()
                }
                op if *op == Op::BitcastConvert || op.is_elementwise() && *op != Op::Map => {
                    let types = instruction.operands().iter().map(|&it| computation[it].element_type());
                    let (op, result) = (ElementOp::new(instruction, types), new_register(0));
                    steps.push(Step { op, operands: [0, 1, 2].map(|it| operands[it % operands.len()]), result });
                    vec![result]
                }
                _ => return None,
            };
        }
        Some(Self { registers, steps, results: std::mem::take(&mut leaves[computation.root()]) })
    }
}
