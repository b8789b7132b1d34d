//! From a module to text.

use std::fmt;

use super::annotation::print_origin;
use super::header::print_header;
use super::literal::print_literal;
use super::shape::{Layouts, print_position, print_shape};
use super::string::quote_unless_braced;
use super::{Text, field, join, put};
use crate::names::Names;
use crate::op::declaration::{Attribute, Callees, Presence, Visitor, declare};
use crate::{ComputationId, ElementType, Instruction, InstructionId, Module, Op, Shape};

impl Module {
    /// The module as HLO text that XLA reads, with all its constants. Names are made legal and unique.
    ///
    /// Text has no place for [`partitioned`](crate::ModuleConfig::partitioned) and the shardings that go with it.
    pub fn to_text(&self) -> String {
        Printer::print(self, Style::Full)
    }

    /// The module as text for people, without `%`, signatures, row-major layouts or source locations.
    ///
    /// [`parse_module`](crate::parse_module) reads it as the same program.
    pub fn to_brief_text(&self) -> String {
        Printer::print(self, Style::Brief)
    }
}

/// As [`Module::to_text`] gives it.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Full,
    Brief,
}

struct Printer<'a> {
    module: &'a Module,
    names: Names<'a>,
    style: Style,
    sigil: &'static str,
}

impl<'a> Printer<'a> {
    fn print(module: &'a Module, style: Style) -> String {
        let sigil = if style == Style::Full { "%" } else { "" };
        let printer = Self { module, names: Names::new(module), style, sigil };
        let mut out = String::with_capacity(64 * module.instruction_count());
        print_header(&mut out, module, style);
        // The entry comes last, as readers expect, unless something calls it.
        let others = module.ids().into_iter().filter(|&id| id != module.entry_id());
        for id in module.post_order_from(others.chain([module.entry_id()])) {
            printer.computation(&mut out, id);
        }
        out
    }

    fn computation(&self, out: &mut String, id: ComputationId) {
        let computation = &self.module[id];
        out.push_str(if id == self.module.entry_id() { "\nENTRY " } else { "\n" });
        self.callee(out, id);
        if self.style == Style::Full {
            out.push_str(" (");
            join(out, computation.parameters(), ", ", |out, &it| {
                put!(out, "{}: {}", self.names.instruction(id, it), computation[it].shape());
            });
            put!(out, ") -> {}", computation.result_shape());
        }
        out.push_str(" {\n");
        for it in computation.writing_order() {
            out.push_str(if it == computation.root() { "  ROOT " } else { "  " });
            self.name(out, id, it);
            out.push_str(" = ");
            self.operation(out, id, &computation[it]);
            self.callees(out, id, &computation[it]);
            self.annotations(out, id, &computation[it]);
            out.push('\n');
        }
        out.push('}');
        if computation.execution_thread() != "main" {
            field(out, ", execution_thread=", &computation.execution_thread().to_owned());
        }
        out.push('\n');
    }

    fn callee(&self, out: &mut String, id: ComputationId) {
        out.extend([self.sigil, self.names.computation(id)]);
    }

    fn name(&self, out: &mut String, owner: ComputationId, id: InstructionId) {
        out.extend([self.sigil, self.names.instruction(owner, id)]);
    }

    /// The shape, the opcode, the operands and the op's own attributes.
    fn operation(&self, out: &mut String, owner: ComputationId, instruction: &Instruction) {
        print_shape(out, instruction.shape(), if self.style == Style::Full { Layouts::All } else { Layouts::Unusual });
        out.extend([" ", instruction.op().opcode().name(), "("]);
        match instruction.op() {
            Op::Parameter { number } => put!(out, "{number}"),
            Op::Constant(value) => print_literal(out, value, instruction.annotations().is_elided),
            _ => join(out, instruction.operands().iter().enumerate(), ", ", |out, (position, &operand)| {
                if self.style == Style::Full {
                    print_position(out, position);
                }
                self.name(out, owner, operand);
            }),
        }
        out.push(')');
        declare(&mut instruction.op().clone(), &mut AttributePrinter(out));
    }

    fn callees(&self, out: &mut String, owner: ComputationId, instruction: &Instruction) {
        let (op, called) = (instruction.op(), instruction.called());
        let by_pred =
            |&id: &InstructionId| self.module[owner][id].shape().is_compatible(&Shape::scalar(ElementType::Pred));
        let keys = match Callees::of(op.opcode()) {
            Callees::Fixed(keys) => keys,
            Callees::Listed { .. } if called.is_empty() => &[],
            Callees::Listed { short, .. }
                if *op == Op::Conditional
                    && called.len() == 2
                    && instruction.operands().first().is_some_and(by_pred) =>
            {
                short
            }
            Callees::Listed { list, .. } => {
                put!(out, ", {list}={{");
                join(out, called, ", ", |out, &callee| self.callee(out, callee));
                return out.push('}');
            }
        };
        let count = keys.len().min(called.len());
        // A loop's condition is written ahead of its body.
        for position in (0..count).map(|it| if *op == Op::While { count - 1 - it } else { it }) {
            out.extend([", ", keys[position], "="]);
            self.callee(out, called[position]);
        }
    }

    fn annotations(&self, out: &mut String, owner: ComputationId, instruction: &Instruction) {
        fn optional(out: &mut String, prefix: &str, value: Option<&impl Text>) {
            value.into_iter().for_each(|value| field(out, prefix, value));
        }
        let annotations = instruction.annotations();
        optional(out, ", result_accuracy=", annotations.result_accuracy.as_ref());
        optional(out, ", parameter_replication=", annotations.parameter_replication.as_ref());
        optional(out, ", sharding=", instruction.sharding().map(|it| &**it));
        optional(out, ", frontend_attributes=", Some(&annotations.frontend_attributes).filter(|it| !it.is_empty()));
        if !instruction.control_predecessors().is_empty() {
            out.push_str(", control-predecessors={");
            join(out, instruction.control_predecessors(), ", ", |out, &before| self.name(out, owner, before));
            out.push('}');
        }
        optional(out, ", statistics=", annotations.statistics.as_ref());
        if self.style == Style::Full {
            if let Some(origin) = &annotations.origin {
                out.push_str(", origin=");
                print_origin(out, origin, instruction.shape());
            }
            optional(out, ", metadata=", instruction.metadata().map(|it| &**it));
        }
        if !annotations.backend_config.is_empty() {
            out.push_str(", backend_config=");
            quote_unless_braced(out, &annotations.backend_config);
        }
    }
}

struct AttributePrinter<'a>(&'a mut String);

impl Visitor for AttributePrinter<'_> {
    fn visit<S, T: Text<S>, W>(&mut self, attribute: Attribute<W>, value: &mut T) {
        if attribute.presence != Presence::Omitted {
            self.0.extend([", ", attribute.key, "="]);
            value.print(self.0);
        }
    }
}
