//! What part each op can play in a kernel.

use hlo_analysis::Target;
use hlo_ir::{BinaryOp, Computation, Instruction, InstructionId, Op, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It stays by itself.
    Alone,
    /// It only renames or makes up elements, so every kernel that needs it gets a copy.
    View,
    /// It has a cost for each element, and so is computed in one place.
    Computed,
    /// It folds some dimensions of its operands.
    Reduction,
    /// It folds a window, or a sum of products, for each element of its result.
    Window,
    /// It goes to the device's matrix routines.
    Library,
    /// It writes its operands into blocks of its result, which it does best at the end of a kernel.
    Assembly,
}

impl Role {
    pub fn of(computation: &Computation, id: InstructionId, target: &Target) -> Self {
        let instruction = &computation[id];
        let is_full_array =
            |id: &InstructionId| computation[*id].shape().as_array().is_some_and(|it| it.element_count() > 0);
        let yields_arrays = is_full_array(&id)
            || matches!(instruction.op(), Op::Reduce { .. } | Op::ReduceWindow { .. })
                && instruction.shape().leaves().all(|leaf| leaf.size_bytes() > 0);
        if instruction.has_control_edges() || !yields_arrays || !instruction.operands().iter().all(is_full_array) {
            return Self::Alone;
        }
        match instruction.op() {
            Op::Constant(literal) if literal.array_shape().element_count() == 1 => Self::View,
            Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape { .. } | Op::Transpose { .. } | Op::Reverse { .. } => {
                Self::View
            }
            Op::Slice { .. } | Op::DynamicSlice { .. } => Self::View,
            Op::Convert
                if instruction.element_type().bits() > computation[instruction.operand(0)].element_type().bits() =>
            {
                Self::View
            }
            Op::Copy | Op::Map | Op::StochasticConvert => Self::Alone,
            Op::Pad { padding } if padding.iter().all(|it| it.low >= 0 && it.high >= 0) => Self::Assembly,
            Op::BitcastConvert | Op::Pad { .. } | Op::Gather(_) => Self::Computed,
            Op::Concatenate { .. } | Op::DynamicUpdateSlice => Self::Assembly,
            Op::Reduce { .. } => Self::Reduction,
            Op::Dot(_) | Op::Convolution(_) if goes_to_library(computation, instruction, target) => Self::Library,
            Op::Dot(_) | Op::Convolution(_) | Op::ReduceWindow { .. } => Self::Window,
            op if op.is_elementwise() => Self::Computed,
            _ => Self::Alone,
        }
    }
}

/// A dot or a convolution as a batch of matrix products.
#[derive(Clone, Copy)]
pub(crate) struct ProductSizes {
    pub batch: usize,
    pub rows: usize,
    pub(super) columns: usize,
    pub depth: usize,
}

impl ProductSizes {
    /// `None` for other ops.
    pub fn of(computation: &Computation, instruction: &Instruction) -> Option<Self> {
        let dims = |position| computation[instruction.operand(position)].dims();
        let count = |position, chosen: &[usize]| {
            chosen.iter().fold(1usize, |count, &it| count.saturating_mul(dims(position)[it]))
        };
        match instruction.op() {
            Op::Dot(dot) => Some(Self {
                batch: count(0, &dot.dimensions.lhs_batch),
                rows: count(0, &dot.dimensions.lhs_free(dims(0).len())),
                columns: count(1, &dot.dimensions.rhs_free(dims(1).len())),
                depth: count(0, &dot.dimensions.lhs_contracting),
            }),
            Op::Convolution(convolution) => {
                let (labels, batch) =
                    (&convolution.dimensions, convolution.feature_group_count * convolution.batch_group_count);
                let features = dims(1)[labels.kernel_output_feature];
                let depth = count(1, &labels.kernel_spatial).saturating_mul(dims(1)[labels.kernel_input_feature]);
                Some(Self {
                    batch,
                    rows: instruction.array_shape().element_count() / features.max(1),
                    columns: features / batch,
                    depth,
                })
            }
            _ => None,
        }
    }

    pub fn is_large(self, target: &Target) -> bool {
        [self.batch, self.rows, self.columns, self.depth].into_iter().fold(1, usize::saturating_mul)
            >= target.matmul_min_products
    }

    /// Whether a matrix routine would beat a kernel: only where both operands are read several times.
    pub fn suits_library(self, target: &Target) -> bool {
        self.is_large(target) && self.rows.min(self.columns).min(self.depth) > 1 && self.rows.max(self.columns) >= 4
    }
}

fn goes_to_library(computation: &Computation, instruction: &Instruction, target: &Target) -> bool {
    let [lhs, rhs] = [0, 1].map(|position| computation[instruction.operand(position)].element_type());
    let is_native =
        lhs == rhs && target.matmul_types.contains(&lhs) && target.matmul_types.contains(&instruction.element_type());
    is_native && ProductSizes::of(computation, instruction).is_some_and(|sizes| sizes.suits_library(target))
}

/// Whether computing the op again costs less than a trip to memory.
pub(super) fn is_cheap(op: &Op) -> bool {
    match op {
        Op::Unary(op) => {
            matches!(op, UnaryOp::Abs | UnaryOp::Negate | UnaryOp::Not | UnaryOp::Real | UnaryOp::Imag | UnaryOp::Floor)
        }
        Op::Binary(op) => !matches!(op, BinaryOp::Atan2 | BinaryOp::Power | BinaryOp::Remainder),
        op => matches!(op, Op::Clamp | Op::Compare { .. } | Op::Convert | Op::Select | Op::BitcastConvert),
    }
}
