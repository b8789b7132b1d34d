//! What a rewrite sees: one instruction, and views of those that feed it.

use std::ops::Deref;

use hlo_ir::{
    BinaryOp, Builder, Dims, ElementType, Instruction, InstructionId, InstructionMap, Op, Opcode, Scalar, Shape,
    UnaryOp,
};
use smallvec::SmallVec;

/// What a walk knows of an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Its uses by live instructions, and one more for being the root, a parameter or a side effect.
    pub count: u32,
    pub is_dead: bool,
    /// Whether it was there before the walk.
    pub is_original: bool,
    /// Whether no rewrite may change it or look through it. It may still be merged with its twin.
    pub is_pinned: bool,
    /// Whether nothing at all may stand in for it.
    pub is_fixed: bool,
}

/// A rewrite: yields what stands in for the site's instruction, after adding whatever that takes.
pub(super) type Rewrite = fn(&Site<'_, '_>) -> Option<InstructionId>;

/// An instruction that yields an array, and whose shapes are all static. It builds with that one's source location.
pub(super) struct Site<'s, 'm> {
    builder: &'s Builder<'m>,
    usage: &'s InstructionMap<Usage>,
    pub id: InstructionId,
    pub opcode: Opcode,
    pub operands: SmallVec<[InstructionId; 4]>,
    pub result_dims: Dims,
    pub result_type: ElementType,
    pub fast_math: bool,
}

impl<'m> Deref for Site<'_, 'm> {
    type Target = Builder<'m>;

    fn deref(&self) -> &Builder<'m> {
        self.builder
    }
}

impl<'s, 'm> Site<'s, 'm> {
    pub fn new(
        builder: &'s Builder<'m>,
        usage: &'s InstructionMap<Usage>,
        id: InstructionId,
        fast_math: bool,
    ) -> Option<Self> {
        builder.set_origin(id);
        let computation = builder.computation();
        let instruction = &computation[id];
        let shape = instruction.shape().as_array()?;
        let is_static = |&it: &InstructionId| matches!(computation[it].shape(), Shape::Array(it) if it.is_static());
        instruction.operands().iter().all(is_static).then(|| Self {
            builder,
            usage,
            id,
            opcode: instruction.op().opcode(),
            operands: SmallVec::from_slice(instruction.operands()),
            result_dims: Dims::from_slice(shape.dims()),
            result_type: shape.element_type(),
            fast_math,
        })
    }

    /// A copy of the site's op.
    pub fn op(&self) -> Op {
        self.computation()[self.id].op().clone()
    }

    /// What `pattern` makes of `id`, unless rewrites may not look into that.
    pub fn view<T>(&self, id: InstructionId, pattern: impl FnOnce(&Instruction) -> Option<T>) -> Option<T> {
        let computation = self.computation();
        let is_hidden = |it: InstructionId| self.usage.get(it).is_some_and(|it| it.is_pinned);
        let is_dynamic = |&it: &InstructionId| matches!(computation[it].shape(), Shape::Array(it) if !it.is_static());
        let found = pattern(&computation[id])?;
        (!is_hidden(id) && !computation[id].operands().iter().any(is_dynamic)).then_some(found)
    }

    pub fn is_used_once(&self, id: InstructionId) -> bool {
        self.usage.get(id).is_some_and(|it| it.count == 1)
    }

    pub fn element_count(&self, id: InstructionId) -> usize {
        self.computation()[id].array_shape().element_count()
    }

    pub fn has_result_dims(&self, id: InstructionId) -> bool {
        *self.computation()[id].dims() == *self.result_dims
    }

    pub fn is(&self, id: InstructionId, opcode: Opcode) -> bool {
        self.view(id, |it| (it.op().opcode() == opcode).then_some(())).is_some()
    }

    /// The only operand of `id`, if its opcode is `opcode`.
    pub fn operand_of(&self, id: InstructionId, opcode: Opcode) -> Option<InstructionId> {
        self.view(id, |it| (it.op().opcode() == opcode).then(|| it.operand(0)))
    }

    pub fn as_unary(&self, id: InstructionId, op: UnaryOp) -> Option<InstructionId> {
        self.operand_of(id, Opcode::Unary(op))
    }

    pub fn as_binary(&self, id: InstructionId, op: BinaryOp) -> Option<(InstructionId, InstructionId)> {
        self.view(id, |it| (it.op().opcode() == Opcode::Binary(op)).then(|| (it.operand(0), it.operand(1))))
    }

    pub fn as_broadcast(&self, id: InstructionId) -> Option<(InstructionId, Dims)> {
        self.view(id, |it| match it.op() {
            Op::Broadcast { dimensions } => Some((it.operand(0), Dims::from_slice(dimensions))),
            _ => None,
        })
    }

    pub fn as_transpose(&self, id: InstructionId) -> Option<(InstructionId, Dims)> {
        self.view(id, |it| match it.op() {
            Op::Transpose { permutation } => Some((it.operand(0), Dims::from_slice(permutation))),
            _ => None,
        })
    }

    pub fn as_iota(&self, id: InstructionId) -> Option<usize> {
        self.view(id, |it| if let Op::Iota { dimension } = *it.op() { Some(dimension) } else { None })
    }

    /// The instruction without dimensions that gives `id` its every element.
    pub fn as_uniform(&self, id: InstructionId) -> Option<InstructionId> {
        let source = self.operand_of(id, Opcode::Broadcast).unwrap_or(id);
        (self.rank(source) == 0).then_some(source)
    }

    /// The value of every element of `id`, if that is one known number.
    pub fn as_number(&self, id: InstructionId) -> Option<Scalar> {
        self.view(self.as_uniform(id)?, |it| if let Op::Constant(value) = it.op() { Some(value.get(0)) } else { None })
    }

    /// An array like the result, filled with `value`.
    pub fn filled(&self, value: impl Into<Scalar>) -> InstructionId {
        self.full(self.result_type, &self.result_dims, value)
    }

    /// The site's instruction with its annotations, on other operands and yielding `dims`.
    pub fn redone(&self, operands: &[InstructionId], dims: &[usize]) -> InstructionId {
        let mut copy = self.computation()[self.id].clone_with_operands(operands.iter().copied());
        copy.set_shape(Shape::array(self.result_type, dims));
        self.insert(copy)
    }

    /// As [`Site::redone`], with other attributes.
    pub fn redone_as(&self, op: Op, operands: &[InstructionId], dims: &[usize]) -> InstructionId {
        let copy = self.redone(operands, dims);
        self.computation_mut()[copy].set_op(op);
        copy
    }
}
