//! Each op's attributes, declared once. The parser, the printer, the importer and the exporter are its visitors.
//!
//! A row gives when the attribute appears in text, its key, the value in the op, and the field of the instruction's
//! proto. The value's type decides how it is spelled, unless `as` names another spelling.

mod array;
mod blank;
mod callees;
mod communication;
mod product;
mod program;

use hlo_proto::HloInstructionProto;

pub(crate) use blank::Blank;
pub(crate) use callees::Callees;

use super::Op;
use crate::text::Text;
use crate::wire::Wire;

/// When an attribute appears in text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// It must be there.
    Required,
    /// It may be left out, but is written.
    Written,
    /// It may be left out, and is, since it has its default value.
    Omitted,
}

/// One attribute of an op.
pub(crate) struct Attribute<W> {
    pub key: &'static str,
    pub presence: Presence,
    /// Its field in a proto, unless a message on the way there is missing.
    pub field: fn(&HloInstructionProto) -> Option<&W>,
    pub field_mut: fn(&mut HloInstructionProto) -> &mut W,
}

/// The spelling that a value's type usually has.
pub(crate) struct Plain;
/// A single number in braces.
pub(crate) struct Braced;
/// The bits of an `f32`, as that float.
pub(crate) struct FloatBits;

/// Something that goes through the attributes of an op.
pub(crate) trait Visitor {
    fn visit<S, T: Text<S> + Wire<W>, W>(&mut self, attribute: Attribute<W>, value: &mut T);
}

/// Shows `visitor` the attributes of `op`, in the order in which XLA prints them.
///
/// A parameter's number and a constant's value stand where operands do, and are not among them.
pub(crate) fn declare(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::Broadcast { .. }
        | Op::Compare { .. }
        | Op::Concatenate { .. }
        | Op::DynamicSlice { .. }
        | Op::GetDimensionSize { .. }
        | Op::Iota { .. }
        | Op::Pad { .. }
        | Op::ReducePrecision { .. }
        | Op::Reshape { .. }
        | Op::Reverse { .. }
        | Op::SetDimensionSize { .. }
        | Op::Slice { .. }
        | Op::Transpose { .. } => array::movement(op, visitor),
        Op::BatchNormGrad { .. }
        | Op::BatchNormInference { .. }
        | Op::BatchNormTraining { .. }
        | Op::Reduce { .. }
        | Op::ReduceWindow { .. }
        | Op::Scan { .. }
        | Op::SelectAndScatter { .. }
        | Op::Sort { .. }
        | Op::TopK { .. } => array::reduction(op, visitor),
        Op::Rng { .. } | Op::RngBitGenerator { .. } | Op::RngGetAndUpdateState { .. } => array::random(op, visitor),
        Op::Gather(gather) => array::gather(gather, visitor),
        Op::Scatter(scatter) => array::scatter(scatter, visitor),
        Op::Dot(dot) | Op::ScaledDot(dot) => product::dot(dot, visitor),
        Op::RaggedDot(dot) => product::ragged_dot(dot, visitor),
        Op::Convolution(convolution) => product::convolution(convolution, visitor),
        Op::Cholesky { .. } | Op::Fft { .. } | Op::TriangularSolve { .. } => product::transform(op, visitor),
        Op::Collective(collective) | Op::CollectiveStart(collective) => communication::collective(collective, visitor),
        Op::Recv(transfer) | Op::RecvDone(transfer) | Op::Send(transfer) | Op::SendDone(transfer) => {
            communication::transfer(transfer, visitor);
        }
        Op::Infeed { .. } | Op::Outfeed { .. } => communication::feed(op, visitor),
        Op::CustomCall(call) => program::custom_call(call, visitor),
        Op::AsyncStart { .. }
        | Op::Call { .. }
        | Op::CopyStart { .. }
        | Op::Domain(_)
        | Op::Fusion { .. }
        | Op::GetTupleElement { .. } => program::structure(op, visitor),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::CollectiveDone(_)
        | Op::AddDependency
        | Op::AfterAll
        | Op::AsyncDone
        | Op::AsyncUpdate
        | Op::Bitcast
        | Op::BitcastConvert
        | Op::Clamp
        | Op::Conditional
        | Op::Constant(_)
        | Op::Convert
        | Op::Copy
        | Op::CopyDone
        | Op::DynamicReshape
        | Op::DynamicUpdateSlice
        | Op::Map
        | Op::OptBarrier
        | Op::Parameter { .. }
        | Op::PartitionId
        | Op::ReplicaId
        | Op::Select
        | Op::StochasticConvert
        | Op::Tuple
        | Op::While => {}
    }
}

/// Whether `value` is the default of its type.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Rows of `presence "key" [value] (as Spelling)? => field.path;`. `_` for the path is the whole proto.
///
/// The presence is `required`, `written`, `optional` for one that is left out at its type's default, or
/// `optional(default)`.
macro_rules! attributes {
    ($visitor:ident: $(
        $presence:ident $(($default:expr))? $key:literal [$value:expr] $(as $spelling:ident)? => $($path:tt).+;
    )+) => {{$(
        let attribute = $crate::op::declaration::Attribute {
            key: $key,
            presence: attributes!(@$presence $value $(, $default)?),
            field: attributes!(@field $($path).+),
            field_mut: attributes!(@field_mut $($path).+),
        };
        $visitor.visit::<attributes!(@spelling $($spelling)?), _, _>(attribute, &mut $value);
    )+}};
    (@required $value:expr) => { $crate::op::declaration::Presence::Required };
    (@written $value:expr) => { $crate::op::declaration::Presence::Written };
    (@optional $value:expr) => { attributes!(@unless $crate::op::declaration::is_default(&$value)) };
    (@optional $value:expr, $default:expr) => { attributes!(@unless $value == $default) };
    (@unless $omitted:expr) => {
        if $omitted { $crate::op::declaration::Presence::Omitted } else { $crate::op::declaration::Presence::Written }
    };
    (@spelling) => { $crate::op::declaration::Plain };
    (@spelling $spelling:ident) => { $crate::op::declaration::$spelling };
    (@field _) => { |proto| Some(proto) };
    (@field $first:ident $(.$rest:ident)*) => { |proto| Some(&proto.$first $(.as_ref()?.$rest)*) };
    (@field_mut _) => { |proto| proto };
    (@field_mut $first:ident $(.$rest:ident)*) => { |proto| &mut proto.$first $(.get_or_insert_default().$rest)* };
}
use attributes;
