//! Recognises kernels that cuBLASLt can do as the end of the matrix product before them.
//!
//! The kernel must write where the product lies, which shows that nothing else needs the bare product.

use hlo_ir::{BinaryOp, ElementType, UnaryOp};

use crate::kernel::{Access, Carrier, Kernel, NodeId, NodeKind};
use crate::program::{Buffer, Operation, Work};

/// `activation(product + addend + bias)`.
#[derive(Default)]
pub(super) struct Epilogue {
    pub bias: Option<Buffer>,
    pub addend: Option<Buffer>,
    pub activation: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activation {
    Relu,
    /// The approximation by tanh.
    Gelu,
}

struct Matcher<'a> {
    kernel: &'a Kernel,
    ty: ElementType,
}

impl Epilogue {
    /// `product` holds elements of `ty`, in rows of `row_length`.
    pub fn of(operation: &Operation, product: Buffer, ty: ElementType, row_length: usize) -> Option<Self> {
        let Work::Kernels(kernels) = &operation.work else { return None };
        let [kernel] = &kernels[..] else { return None };
        let ([store], 0) = (&kernel.stores[..], kernel.reduced_axes()) else { return None };
        let whole = &store.access;
        if operation.outputs != [product]
            || whole.offset.is_some()
            || kernel.count(!0) * ty.size_bytes() != product.size
        {
            return None;
        }
        let matcher = Matcher { kernel, ty };
        let (sum, loads) = (0..kernel.nodes.len() as u32)
            .rev()
            .find_map(|id| Some((NodeId(id), matcher.loads_summed(NodeId(id), 2)?)))?;
        let is_bias = |access: &Access| {
            let mut strides = access.address.strides.iter().zip(&whole.address.strides);
            let is_periodic = strides.all(|(&own, &whole)| own == if whole < row_length as i64 { whole } else { 0 });
            is_periodic && access.address.constant == 0 && kernel.count(access.address.axes()) == row_length
        };
        let (mut epilogue, mut products) = (Self::default(), 0);
        for access in loads {
            let buffer = operation.inputs[access.buffer];
            match access.address == whole.address {
                true if buffer == product => products += 1,
                true if epilogue.addend.is_none() => epilogue.addend = Some(buffer),
                false if is_bias(access) && epilogue.bias.is_none() && buffer.offset.is_multiple_of(16) => {
                    epilogue.bias = Some(buffer)
                }
                _ => return None,
            }
        }
        let (sum, value) = (matcher.unrounded(sum), matcher.stored(store.value)?);
        if value != sum {
            epilogue.activation = Some(matcher.activation(sum, value)?);
        }
        (products == 1).then_some(epilogue)
    }
}

impl<'a> Matcher<'a> {
    fn kind(&self, id: NodeId) -> &'a NodeKind {
        &self.kernel.node(id).kind
    }

    /// Looks through a rounding to the product's type.
    fn unrounded(&self, id: NodeId) -> NodeId {
        match *self.kind(id) {
            NodeKind::Round(ty, value) if ty == self.ty => value,
            _ => id,
        }
    }

    /// The number that is stored, if it is stored in the product's type.
    fn stored(&self, id: NodeId) -> Option<NodeId> {
        match *self.kind(id) {
            NodeKind::Encode(ty, value) if ty == self.ty => Some(self.unrounded(value)),
            _ => (self.ty == ElementType::F32 && self.kernel.node(id).carrier == Carrier::F32).then_some(id),
        }
    }

    /// The loads of the product's type that `id` adds up, in at most `depth` levels.
    fn loads_summed(&self, id: NodeId, depth: usize) -> Option<Vec<&'a Access>> {
        let load = match *self.kind(self.unrounded(id)) {
            NodeKind::Binary(BinaryOp::Add, a, b) if depth > 0 => {
                return Some([self.loads_summed(a, depth - 1)?, self.loads_summed(b, depth - 1)?].concat());
            }
            NodeKind::Decode(ty, load) if ty == self.ty => load,
            _ if self.ty == ElementType::F32 && self.kernel.node(id).carrier == Carrier::F32 => id,
            _ => return None,
        };
        let NodeKind::Load(access) = self.kind(load) else { return None };
        (access.offset.is_none() && !access.may_overrun).then(|| vec![access])
    }

    fn activation(&self, sum: NodeId, value: NodeId) -> Option<Activation> {
        if let NodeKind::Binary(BinaryOp::Maximum, a, b) = *self.kind(value) {
            let is_relu = |x, zero| self.unrounded(x) == sum && *self.kind(zero) == NodeKind::Constant(0);
            return (is_relu(a, b) || is_relu(b, a)).then_some(Activation::Relu);
        }
        // Frameworks group the formula in many ways, so it is told by its values. Its constants were rounded to the type.
        let tolerance = self.ty.float_format()?.epsilon();
        let is_gelu = |x: f64| {
            let gelu = x / 2.0 * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh());
            self.evaluate(sum, x, value).is_some_and(|it| (it - gelu).abs() <= tolerance * x.abs().min(1.0))
        };
        (-40..=40).map(|it| f64::from(it) / 4.0).chain([-1e4, 1e4]).all(is_gelu).then_some(Activation::Gelu)
    }

    /// The value of `target` where `sum` is `x`, if it comes from nothing else and by only the ops of a GELU.
    fn evaluate(&self, sum: NodeId, x: f64, target: NodeId) -> Option<f64> {
        let mut values: Vec<Option<f64>> = Vec::new();
        for (id, node) in self.kernel.nodes.iter().enumerate() {
            let both = |a: NodeId, b: NodeId| values[a.index()].zip(values[b.index()]);
            values.push(match node.kind {
                _ if id == sum.index() => Some(x),
                NodeKind::Constant(bits) if node.carrier == Carrier::F32 => Some(f32::from_bits(bits as u32).into()),
                NodeKind::Round(ty, a) if ty == self.ty => values[a.index()],
                NodeKind::Unary(UnaryOp::Tanh, a) => values[a.index()].map(f64::tanh),
                NodeKind::Binary(BinaryOp::Add, a, b) => both(a, b).map(|(a, b)| a + b),
                NodeKind::Binary(BinaryOp::Multiply, a, b) => both(a, b).map(|(a, b)| a * b),
                _ => None,
            });
        }
        values[target.index()]
    }
}
