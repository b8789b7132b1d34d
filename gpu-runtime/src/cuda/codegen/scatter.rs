//! Scatter, with a thread for each element of the updates.

use hlo_ir::BinaryOp;

use super::scalar::{memory_type, port_element, reinterpret, word_name};
use super::{BLOCK_THREADS, Code, Generator, Steps};
use crate::kernel::{Carrier, Function, Port};
use crate::program::{Buffer, Operation, ScatterAxis, ScatterPlan};

/// How updates that meet are kept from spoiling each other.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// They never meet, or any one may win.
    Plain,
    AtomicAdd,
    CompareAndSwap,
    /// No atomic is wide enough, so one block takes the windows in turn.
    InTurn,
}

impl Method {
    fn of(plan: &ScatterPlan) -> Self {
        let (combiner, first) = (&plan.combiner, plan.combiner.inputs[0]);
        let is_single = combiner.outputs.len() == 1;
        let has_atomic_add = first.width == first.carrier.size_bytes() && first.carrier != Carrier::S64;
        match combiner.result_widths()[..] {
            _ if plan.is_unique || is_single && combiner.yields_second() => Self::Plain,
            _ if is_single && has_atomic_add && combiner.as_fold() == Some(BinaryOp::Add) => Self::AtomicAdd,
            [..=8] => Self::CompareAndSwap,
            _ => Self::InTurn,
        }
    }
}

impl Generator {
    pub fn scatter(&mut self, plan: &ScatterPlan, operation: &Operation) -> Steps {
        let (targets, method) = (&operation.outputs, Method::of(plan));
        let (indices, updates) = (operation.inputs[targets.len()], &operation.inputs[targets.len() + 1..]);
        if updates[0].size == 0 {
            return Ok(Vec::new());
        }
        let [batch_count, window_count] =
            [&plan.batch, &plan.window].map(|it| it.iter().map(|axis| axis.size).product::<usize>());
        let mut code = Code::default();
        code.function("combine", &plan.combiner)?;
        if method == Method::InTurn {
            code.threads_share_buffers = true;
            emit!(code, "for (Index batch = 0; batch < {batch_count}; batch++, __syncthreads())");
            emit!(code, "for (Index within = threadIdx.x; within < {window_count}; within += blockDim.x) {{");
        } else {
            code.each_point(batch_count * window_count);
            emit!(code, "const Index batch = point / {window_count}, within = point % {window_count};");
            code.line("{");
        }
        locate(&mut code, plan, indices);
        update(&mut code, &plan.combiner, method, targets, updates);
        code.line("}");
        code.line("}");
        Ok(vec![match method {
            Method::InTurn => self.launch("scatter", code, 1, window_count.next_multiple_of(32).min(BLOCK_THREADS))?,
            _ => self.launch_each("scatter", code, batch_count * window_count)?,
        }])
    }
}

/// Declares the positions `target` and `source`, and opens a block that runs if the window is in bounds.
fn locate(code: &mut Code, plan: &ScatterPlan, indices: Buffer) {
    let mut axes = Vec::new();
    for (flat, group) in [("batch", &plan.batch), ("within", &plan.window)] {
        let named: Vec<_> =
            group.iter().enumerate().map(|(number, axis)| (format!("{flat}{number}"), axis.size)).collect();
        code.coordinates(flat, &named);
        axes.extend(named.into_iter().map(|it| it.0).zip(group));
    }
    let position = |stride: fn(&ScatterAxis) -> usize| {
        let terms =
            axes.iter().filter(|it| stride(it.1) != 0).map(|(name, axis)| format!("{name} * {} + ", stride(axis)));
        terms.collect::<String>() + "0"
    };
    emit!(code, "const Index source = {}, entry = {};", position(|it| it.updates), position(|it| it.indices));
    emit!(code, "Unsigned target = {};", position(|it| it.operand));
    code.line("bool is_inside = true;");
    let carrier = if plan.index_type.is_signed() { Carrier::S64 } else { Carrier::U64 };
    for (number, ScatterAxis { size, operand, indices: stride, .. }) in plan.components.iter().enumerate() {
        let pointer = code.reads(indices, memory_type(plan.index_type.size_bytes(), carrier));
        emit!(code, "const u64 start{number} = {pointer}[entry + {}];", number * stride);
        emit!(code, "is_inside &= start{number} < {size}u, target += (Unsigned)start{number} * {operand}u;");
    }
    code.line("if (is_inside) {");
}

fn update(code: &mut Code, combiner: &Function, method: Method, targets: &[Buffer], updates: &[Buffer]) {
    let (old, new) = combiner.inputs.split_at(combiner.outputs.len());
    let ty = |port: &Port| memory_type(port.width, port.carrier);
    let source =
        |port: &Port| port_element(*port, &code.reads(updates[port.array - targets.len()], ty(port)), "source");
    let sources: Vec<_> = new.iter().map(source).collect();
    if method == Method::CompareAndSwap {
        let word = word_name(old[0].width * old.len());
        let (pointer, bits) = (code.writes(targets[0], word), word_name(old[0].width));
        emit!(code, "atomic_update(&{pointer}[target], [&]({word} old) {{");
        let shift = |port: &Port| 8 * port.width * port.part;
        let part = |port: &Port| {
            let value = reinterpret(&format!("({bits})(old >> {})", shift(port)), Carrier::Index, port.carrier);
            format!("({}){value}", ty(port))
        };
        let results = code.call("combine", combiner, &old.iter().map(part).chain(sources).collect::<Vec<_>>());
        let packed = |(result, port): (&String, &Port)| {
            format!("({word})({bits}){} << {}", reinterpret(result, port.carrier, Carrier::Index), shift(port))
        };
        emit!(code, "return ({word})({});", results.iter().zip(old).map(packed).collect::<Vec<_>>().join(" | "));
        return code.line("});");
    }
    let places: Vec<_> =
        old.iter().map(|it| port_element(*it, &code.writes(targets[it.array], ty(it)), "target")).collect();
    if method == Method::AtomicAdd {
        return emit!(code, "atomicAdd(&{}, {});", places[0], sources[0]);
    }
    let results = code.call("combine", combiner, &[&places[..], &sources].concat());
    places.iter().zip(results).for_each(|(place, result)| emit!(code, "{place} = {result};"));
}
