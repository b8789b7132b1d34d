//! `product-canonicalizer`: brings large dots and convolutions into forms that the device's matrix routines take.
//!
//! Narrow floats that the routines lack are widened, a complex product becomes four real ones, and where the routines
//! read only through strides, a convolution's padding becomes a `pad`:
//!
//! ```text
//! y = bf16[64,64] dot(a, b)   =>   w = f32[64,64] dot(convert(a), convert(b))
//!                                  y = bf16[64,64] convert(w)
//! ```

use hlo_analysis::Target;
use hlo_ir::{BinaryOp, Builder, ElementType, InstructionId, Module, Op, PadDimension, Shape, UnaryOp};

use crate::fusion::ProductSizes;
use crate::pass::FunctionPass;
use crate::{Changed, Context, PassError};

pub(crate) const PRODUCT_CANONICALIZER: FunctionPass = FunctionPass("product-canonicalizer", canonicalize);

fn canonicalize(module: &mut Module, context: &Context) -> Result<Changed, PassError> {
    let is_product = |op: &Op| matches!(op, Op::Dot(_) | Op::Convolution(_));
    Ok(super::replace_each(module, is_product, |builder, id| rewrite(builder, id, &context.target)))
}

fn rewrite(builder: &Builder, id: InstructionId, target: &Target) -> Option<InstructionId> {
    let product = builder.computation()[id].clone();
    let sizes = ProductSizes::of(&builder.computation(), &product).filter(|sizes| sizes.is_large(target))?;
    let (given, ty) = ([product.operand(0), product.operand(1)], product.element_type());
    let types = [builder.element_type(given[0]), builder.element_type(given[1]), ty];
    let is_native = types[0] == types[1] && types.iter().all(|it| target.matmul_types.contains(it));
    let part = if types.iter().any(|it| it.real_part().bits() == 64) { ElementType::F64 } else { ElementType::F32 };
    let is_inexact = |it: &ElementType| if ty.is_complex() { it.is_complex() } else { it.is_float() };
    let widens = !is_native
        && sizes.suits_library(target)
        && types.iter().all(is_inexact)
        && target.matmul_types.contains(&part);

    let (mut op, mut operands) = (product.op().clone(), given);
    if let (Op::Convolution(convolution), true) = (&mut op, target.strided_contractions) {
        let none = PadDimension { low: 0, high: 0, interior: 0 };
        let mut padding = vec![none; builder.rank(given[0])];
        for (window, &dimension) in convolution.window.iter_mut().zip(&convolution.dimensions.input_spatial) {
            padding[dimension] =
                PadDimension { low: window.padding_low, high: window.padding_high, interior: window.base_dilation - 1 };
            (window.padding_low, window.padding_high, window.base_dilation) = (0, 0, 1);
        }
        if padding.iter().any(|it| *it != none) {
            operands[0] = padded_with_zeros(builder, given[0], &padding);
        }
    }
    if !widens {
        return (operands != given).then(|| builder.emit_as(op, &operands, product.shape().clone()));
    }
    let multiply = |a, b| builder.emit_as(op.clone(), &[a, b], Shape::array(part, product.dims()));
    let result = if ty.is_complex() {
        let parts =
            |operand| [UnaryOp::Real, UnaryOp::Imag].map(|it| builder.convert(builder.unary(it, operand), part));
        let [[a, b], [c, d]] = operands.map(parts);
        let re = builder.binary(BinaryOp::Subtract, multiply(a, c), multiply(b, d));
        builder.binary(BinaryOp::Complex, re, builder.binary(BinaryOp::Add, multiply(a, d), multiply(b, c)))
    } else {
        multiply(builder.convert(operands[0], part), builder.convert(operands[1], part))
    };
    Some(builder.convert(result, ty))
}

/// A convolution and the gradient of its kernel pad alike, and share the result.
fn padded_with_zeros(builder: &Builder, input: InstructionId, padding: &[PadDimension]) -> InstructionId {
    let known = {
        let computation = builder.computation();
        let is_zero = |id: InstructionId| matches!(computation[id].op(), Op::Constant(it) if it.bytes().iter().all(|&byte| byte == 0));
        computation[input].users().iter().copied().find(|&user| {
            let pad = &computation[user];
            matches!(pad.op(), Op::Pad { padding: own } if **own == *padding)
                && is_zero(pad.operand(1))
                && !pad.has_control_edges()
        })
    };
    known.unwrap_or_else(|| builder.pad(input, 0, padding))
}
