//! How run-time sizes enter and leave computations.
//!
//! A value with dynamic dimensions crosses into a callee, or back, as a tuple of itself and those dimensions' sizes.

use hlo_ir::{Builder, ComputationId, CustomCall, ElementType, Instruction, InstructionId, Module, Op, Shape};
use rustc_hash::FxHashMap;

use super::{Padder, Sizes, at_bounds, has_dynamic_leaf, static_shape};

/// The leaves and dimensions whose sizes travel with a value.
type Carried = Vec<(usize, usize)>;

/// For each callee, what travels with each parameter, and then with the result.
pub(super) struct Borders(FxHashMap<ComputationId, Vec<Carried>>);

impl Borders {
    pub fn new(module: &Module, computations: &[ComputationId]) -> Self {
        let mut borders = FxHashMap::default();
        let parameter =
            |callee: ComputationId, number: usize| module[callee][module[callee].parameters()[number]].shape();
        for (_, site) in computations.iter().flat_map(|&it| module[it].iter()) {
            let results = || site.called().iter().map(|&it| module[it].result_shape());
            match (site.op(), site.called()) {
                (Op::While, &[body, condition]) => {
                    let state = carried(
                        [site.shape(), parameter(body, 0), parameter(condition, 0)].into_iter().chain(results()),
                    );
                    borders.insert(body, vec![state.clone(), state.clone()]);
                    borders.insert(condition, vec![state, Vec::new()]);
                }
                (Op::Conditional | Op::Call { .. }, callees) => {
                    for &callee in callees {
                        let parameters =
                            (0..module[callee].parameters().len()).map(|it| carried([parameter(callee, it)]));
                        borders.insert(callee, parameters.chain([carried(results())]).collect());
                    }
                }
                _ => {}
            }
        }
        Self(borders)
    }

    fn result(&self, callee: ComputationId) -> &Carried {
        self.0[&callee].last().expect("the result comes last")
    }
}

/// The dimensions that are dynamic in any of `shapes`.
fn carried<'s>(shapes: impl IntoIterator<Item = &'s Shape>) -> Carried {
    let mut carried = Carried::new();
    for (leaf, shape) in shapes.into_iter().flat_map(|it| it.leaves().enumerate()) {
        carried.extend(
            shape.as_array().into_iter().flat_map(|it| (0..it.rank()).filter(|&d| it.is_dynamic(d))).map(|d| (leaf, d)),
        );
    }
    carried.sort_unstable();
    carried.dedup();
    carried
}

impl Padder<'_, '_> {
    /// The value that the parameter `id` brings, and its sizes.
    pub(super) fn enter(&self, id: InstructionId, number: usize, declared: &Shape) -> (InstructionId, Vec<Sizes>) {
        let b = self.b;
        if !self.is_entry {
            return self.unpacked(id, &self.borders.0[&self.owner][number]);
        }
        let mut sizes = at_bounds(declared);
        b.computation_mut()[id].set_shape(declared.clone());
        let value = map_dynamic_leaves(b, id, declared, &mut 0, &mut |value, shape, leaf| {
            let outputs = std::iter::repeat_n(Shape::scalar(ElementType::S32), sizes[leaf].len());
            let outputs = Shape::tuple([static_shape(shape)].into_iter().chain(outputs));
            let call =
                border_call(b, "PadToStatic", format!("{{parameter = {number}, leaf = {leaf}}}"), &[value], outputs);
            carried([shape]).into_iter().for_each(|(_, d)| sizes[leaf][d] = Some(b.element(call, d + 1)));
            b.element(call, 0)
        });
        (value, sizes)
    }

    /// What the computation yields for `root`.
    pub(super) fn leave(&self, root: InstructionId, declared: &Shape) -> InstructionId {
        let b = self.b;
        if !self.is_entry {
            return self.packed(root, self.borders.result(self.owner));
        }
        map_dynamic_leaves(b, root, declared, &mut 0, &mut |value, shape, leaf| {
            let (sizes, bounds) = (&self.sizes[root][leaf], b.dims(value));
            let all: Vec<_> = (0..bounds.len()).collect();
            let size = |&d: &usize| sizes[d].unwrap_or_else(|| b.scalar(ElementType::S32, bounds[d]));
            let operands: Vec<_> =
                [self.masked(value, sizes, &all, 0)].into_iter().chain(all.iter().map(size)).collect();
            border_call(b, "SliceToDynamic", format!("{{leaf = {leaf}}}"), &operands, shape.clone())
        })
    }

    /// Passes sizes to the callees of the loop, conditional or call `id`, and takes them from its result.
    pub(super) fn call(&self, id: InstructionId, site: &Instruction) -> (InstructionId, Vec<Sizes>) {
        let first = site.called()[0];
        for (position, &operand) in site.operands().iter().enumerate() {
            let carried = match site.op() {
                Op::Conditional if position == 0 => continue,
                Op::Conditional => &self.borders.0[&site.called()[position - 1]][0],
                _ => &self.borders.0[&first][position],
            };
            let packed = self.packed(operand, carried);
            self.b.computation_mut().set_operand(id, position, packed);
        }
        self.unpacked(id, self.borders.result(first))
    }

    fn packed(&self, value: InstructionId, carried: &Carried) -> InstructionId {
        if carried.is_empty() {
            return value;
        }
        let shape = self.b.shape(value);
        let bounds: Vec<_> = shape.leaves().map(|it| it.as_array().map_or(&[][..], |it| it.dims())).collect();
        let size = |&(leaf, d): &(usize, usize)| {
            self.sizes[value][leaf][d].unwrap_or_else(|| self.b.scalar(ElementType::S32, bounds[leaf][d]))
        };
        self.b.tuple(&[value].into_iter().chain(carried.iter().map(size)).collect::<Vec<_>>())
    }

    /// Gives `id` the shape of a packed value, and takes that apart.
    fn unpacked(&self, id: InstructionId, carried: &Carried) -> (InstructionId, Vec<Sizes>) {
        let (b, shape) = (self.b, self.b.shape(id));
        let mut sizes = at_bounds(&shape);
        if carried.is_empty() {
            return (id, sizes);
        }
        let numbers = std::iter::repeat_n(Shape::scalar(ElementType::S32), carried.len());
        b.computation_mut()[id].set_shape(Shape::tuple([shape].into_iter().chain(numbers)));
        carried.iter().enumerate().for_each(|(at, &(leaf, d))| sizes[leaf][d] = Some(b.element(id, at + 1)));
        (b.element(id, 0), sizes)
    }
}

fn border_call(
    b: &Builder<'_>,
    target: &str,
    place: String,
    operands: &[InstructionId],
    shape: Shape,
) -> InstructionId {
    let mut call = Instruction::new(Op::CustomCall(Box::new(CustomCall::new(target))), shape, operands.iter().copied());
    call.annotations_mut().backend_config = place.into_bytes();
    b.insert(call)
}

/// `value` with what `replace` makes of each leaf that is dynamic in `shape`, given its shape and its number.
fn map_dynamic_leaves(
    b: &Builder<'_>,
    value: InstructionId,
    shape: &Shape,
    next_leaf: &mut usize,
    replace: &mut dyn FnMut(InstructionId, &Shape, usize) -> InstructionId,
) -> InstructionId {
    match shape.as_tuple() {
        Some(shapes) if has_dynamic_leaf(shape) => {
            let elements = b.elements(value).into_iter().zip(shapes);
            b.tuple(
                &elements.map(|(it, shape)| map_dynamic_leaves(b, it, shape, next_leaf, replace)).collect::<Vec<_>>(),
            )
        }
        _ => {
            *next_leaf += shape.leaf_count();
            if has_dynamic_leaf(shape) { replace(value, shape, *next_leaf - 1) } else { value }
        }
    }
}
