//! The C expression of each scalar op.

use hlo_ir::{BinaryOp, Direction, ElementType, UnaryOp};

use super::Code;
use crate::error::Unsupported;
use crate::kernel::{Carrier, Function, Node, NodeId, NodeKind, Port};

pub(super) fn type_name(carrier: Carrier) -> &'static str {
    match carrier {
        Carrier::F32 => "f32",
        Carrier::F64 => "f64",
        Carrier::S32 => "s32",
        Carrier::U32 => "u32",
        Carrier::S64 => "s64",
        Carrier::U64 => "u64",
        Carrier::Index => "Index",
    }
}

fn unsigned_name(carrier: Carrier) -> &'static str {
    if carrier == Carrier::Index { "Unsigned" } else { word_name(carrier.size_bytes()) }
}

/// The type that moves `width` bytes.
pub(super) fn word_name(width: usize) -> &'static str {
    match width {
        1 => "u8",
        2 => "u16",
        4 => "u32",
        8 => "u64",
        _ => "Pack<u64, 2>",
    }
}

/// The type in memory of `width` bytes of a value.
pub(super) fn memory_type(width: usize, carrier: Carrier) -> &'static str {
    match (width, carrier.is_signed()) {
        _ if carrier.is_float() => type_name(carrier),
        (1, true) => "s8",
        (2, true) => "s16",
        (4, true) => "s32",
        (_, true) => "s64",
        (_, false) => word_name(width),
    }
}

/// The place of a port's part of the element `position` of the array `pointer`.
pub(super) fn port_element(port: Port, pointer: &str, position: &str) -> String {
    match port.part_count {
        1 => format!("{pointer}[{position}]"),
        count => format!("{pointer}[({position}) * {count} + {}]", port.part),
    }
}

/// The bits of `value`, whose carrier is `from`, as `to`.
pub(super) fn reinterpret(value: &str, from: Carrier, to: Carrier) -> String {
    match (from, to) {
        _ if from == to => value.into(),
        (Carrier::F32, _) => format!("__float_as_uint({value})"),
        (Carrier::F64, _) => format!("bits_of_f64({value})"),
        (_, Carrier::F32) => format!("__uint_as_float({value})"),
        (_, Carrier::F64) => format!("f64_of_bits({value})"),
        _ => value.into(),
    }
}

impl Code {
    /// Declares `v{id}`. `leaf` is its value if it is a load, an argument or the like.
    pub(super) fn node(&mut self, nodes: &[Node], id: usize, leaf: Option<String>) -> Result<(), Unsupported> {
        let Node { carrier, kind } = &nodes[id];
        if let (Carrier::Index, &NodeKind::Constant(bits)) = (carrier, kind) {
            self.reach((bits as i64).unsigned_abs() as usize);
        }
        let value = leaf.or_else(|| expression(nodes, &nodes[id]));
        let value = value.ok_or_else(|| Unsupported(format!("{kind:?} on {carrier:?}")))?;
        emit!(self, "const {} v{id} = {value};", type_name(*carrier));
        Ok(())
    }

    /// Declares a lambda `name` that assigns the results of `function` to its first parameters, which are references,
    /// and takes the arguments after them.
    pub(super) fn function(&mut self, name: &str, function: &Function) -> Result<(), Unsupported> {
        let results = function.results.iter().map(|id| type_name(function.nodes[id.index()].carrier));
        let results = results.enumerate().map(|(number, ty)| format!("{ty}& r{number}"));
        let arguments = function.inputs.iter().enumerate();
        let arguments = arguments.map(|(number, port)| format!("{} a{number}", type_name(port.carrier)));
        emit!(self, "const auto {name} = []({}) {{", results.chain(arguments).collect::<Vec<_>>().join(", "));
        for (id, node) in function.nodes.iter().enumerate() {
            let leaf = if let NodeKind::Argument(number) = node.kind { Some(format!("a{number}")) } else { None };
            self.node(&function.nodes, id, leaf)?;
        }
        for (number, result) in function.results.iter().enumerate() {
            emit!(self, "r{number} = v{};", result.0);
        }
        self.line("};");
        Ok(())
    }

    /// Declares `r0`, `r1` and so on as the results of the lambda `name` that [`Code::function`] made of `function`.
    pub(super) fn call(&mut self, name: &str, function: &Function, arguments: &[String]) -> Vec<String> {
        let results: Vec<_> = (0..function.results.len()).map(|number| format!("r{number}")).collect();
        for (result, id) in results.iter().zip(&function.results) {
            emit!(self, "{} {result};", type_name(function.nodes[id.index()].carrier));
        }
        emit!(self, "{name}({}, {});", results.join(", "), arguments.join(", "));
        results
    }
}

fn expression(nodes: &[Node], &Node { carrier, ref kind }: &Node) -> Option<String> {
    let (name, carrier_of) = (|id: NodeId| format!("v{}", id.0), |id: NodeId| nodes[id.index()].carrier);
    Some(match *kind {
        NodeKind::Constant(bits) if carrier.is_float() => reinterpret(&format!("{bits:#x}u"), Carrier::U64, carrier),
        NodeKind::Constant(bits) => format!("({}){bits:#x}u", type_name(carrier)),
        NodeKind::Unary(op, a) => unary(op, carrier, &name(a))?,
        NodeKind::Binary(op, a, b) if carrier.is_float() => float_binary(op, carrier, &name(a), &name(b))?,
        NodeKind::Binary(op, a, b) => integer_binary(op, carrier, &name(a), &name(b))?,
        NodeKind::Compare(direction, a, b) => format!("{} {} {}", name(a), comparison(direction), name(b)),
        NodeKind::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
        NodeKind::Convert(a) if carrier_of(a).is_float() && !carrier.is_float() => {
            format!("{}::saturate({})", integer(carrier), name(a))
        }
        NodeKind::Convert(a) => format!("({}){}", type_name(carrier), name(a)),
        NodeKind::Reinterpret(a) => reinterpret(&name(a), carrier_of(a), carrier),
        NodeKind::Decode(ty, a) => format!("{}({})", codec("decode", ty, Carrier::F32)?, name(a)),
        NodeKind::Encode(ty, a) => format!("{}({})", codec("encode", ty, carrier_of(a))?, name(a)),
        NodeKind::Round(ty, a) => {
            format!("{}({}({}))", codec("decode", ty, carrier)?, codec("encode", ty, carrier)?, name(a))
        }
        NodeKind::Linear(_) | NodeKind::Load(_) | NodeKind::Argument(_) | NodeKind::Reduced { .. } => return None,
    })
}

fn codec(verb: &str, ty: ElementType, carrier: Carrier) -> Option<String> {
    if matches!((ty, carrier), (ElementType::Bf16 | ElementType::F16, Carrier::F32)) {
        return Some(format!("{verb}_{ty}"));
    }
    let format = ty.float_format()?;
    let (exponent, mantissa, greatest) = (format.exponent_bits, format.mantissa_bits, format.max_finite_bits());
    Some(format!("Format<{exponent}, {mantissa}, {}, {:?}, {greatest}>::{verb}", format.bias, format.specials))
}

fn integer(carrier: Carrier) -> String {
    format!("Integer<{}, {}>", type_name(carrier), unsigned_name(carrier))
}

fn math(name: &str, carrier: Carrier, arguments: &str) -> String {
    format!("{name}{}({arguments})", if carrier == Carrier::F32 { "f" } else { "" })
}

fn unary(op: UnaryOp, carrier: Carrier, a: &str) -> Option<String> {
    let long = if carrier.size_bytes() == 8 { "ll" } else { "" };
    let name = match op {
        UnaryOp::Clz => return Some(format!("__clz{long}({a})")),
        UnaryOp::Popcnt => return Some(format!("__popc{long}({a})")),
        _ if !carrier.is_float() => return None,
        UnaryOp::Negate => return Some(format!("-{a}")),
        UnaryOp::Sign => return Some(format!("sign_of({a})")),
        UnaryOp::Abs => "fabs",
        UnaryOp::Acos => "acos",
        UnaryOp::Acosh => "acosh",
        UnaryOp::Asin => "asin",
        UnaryOp::Asinh => "asinh",
        UnaryOp::Atanh => "atanh",
        UnaryOp::Cbrt => "cbrt",
        UnaryOp::Ceil => "ceil",
        UnaryOp::Cos => "cos",
        UnaryOp::Cosh => "cosh",
        UnaryOp::Erf => "erf",
        UnaryOp::Exp => "exp",
        UnaryOp::Expm1 => "expm1",
        UnaryOp::Floor => "floor",
        UnaryOp::Log => "log",
        UnaryOp::Log1p => "log1p",
        UnaryOp::Logistic => "logistic",
        UnaryOp::RoundNearestAfz => "round",
        UnaryOp::RoundNearestEven => "rint",
        UnaryOp::Rsqrt => "rsqrt",
        UnaryOp::Sin => "sin",
        UnaryOp::Sinh => "sinh",
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Tan => "tan",
        UnaryOp::Tanh => "tanh",
        UnaryOp::Imag | UnaryOp::IsFinite | UnaryOp::Not | UnaryOp::Real => return None,
    };
    Some(math(name, carrier, a))
}

fn float_binary(op: BinaryOp, carrier: Carrier, a: &str, b: &str) -> Option<String> {
    Some(match op {
        BinaryOp::Add => format!("{a} + {b}"),
        BinaryOp::Subtract => format!("{a} - {b}"),
        BinaryOp::Multiply => format!("{a} * {b}"),
        BinaryOp::Divide => format!("{a} / {b}"),
        BinaryOp::Maximum => format!("float_maximum({a}, {b})"),
        BinaryOp::Minimum => format!("float_minimum({a}, {b})"),
        BinaryOp::Atan2 => math("atan2", carrier, &format!("{a}, {b}")),
        BinaryOp::Power => math("pow", carrier, &format!("{a}, {b}")),
        BinaryOp::Remainder => math("fmod", carrier, &format!("{a}, {b}")),
        _ => return None,
    })
}

fn integer_binary(op: BinaryOp, carrier: Carrier, a: &str, b: &str) -> Option<String> {
    let wrapping = |symbol: char| format!("({0}){a} {symbol} ({0}){b}", unsigned_name(carrier));
    let call = |name: &str| format!("{}::{name}({a}, {b})", integer(carrier));
    Some(match op {
        BinaryOp::Add => wrapping('+'),
        BinaryOp::Subtract => wrapping('-'),
        BinaryOp::Multiply => wrapping('*'),
        BinaryOp::And => format!("{a} & {b}"),
        BinaryOp::Or => format!("{a} | {b}"),
        BinaryOp::Xor => format!("{a} ^ {b}"),
        BinaryOp::Maximum => format!("{a} > {b} ? {a} : {b}"),
        BinaryOp::Minimum => format!("{a} < {b} ? {a} : {b}"),
        BinaryOp::Divide => call("divide"),
        BinaryOp::Remainder => call("remainder"),
        BinaryOp::Power => call("power"),
        BinaryOp::Mulhi => call("multiply_high"),
        BinaryOp::ShiftLeft => call("shift_left"),
        BinaryOp::ShiftRightLogical => call("shift_right"),
        BinaryOp::ShiftRightArithmetic => call("shift_right_signed"),
        BinaryOp::Atan2 | BinaryOp::Complex => return None,
    })
}

fn comparison(direction: Direction) -> &'static str {
    match direction {
        Direction::Eq => "==",
        Direction::Ne => "!=",
        Direction::Lt => "<",
        Direction::Le => "<=",
        Direction::Gt => ">",
        Direction::Ge => ">=",
    }
}
