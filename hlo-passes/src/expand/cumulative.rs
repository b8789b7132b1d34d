//! Cumulative folds, which JAX writes as a window as long as the array, in linear rather than quadratic work.
//!
//! Each block is scanned by itself, the blocks' totals are scanned in turn, and each block then takes in the total of
//! those before it.

use hlo_analysis::Evaluator;
use hlo_ir::{Builder, ComputationId, Dims, Instruction, InstructionId, Literal, Op, WindowDimension};

use super::scalar_program::apply;
use super::{Site, others, packed};
use crate::PassError;

const BLOCK: usize = 16;

/// Up to this length one window is no slower than the three steps.
const DIRECT_LIMIT: usize = 2 * BLOCK;

pub(super) fn expand(b: &Builder<'_>, site: &Site<'_>) -> Result<Option<InstructionId>, PassError> {
    let Op::ReduceWindow { window } = site.op() else { return Ok(None) };
    let (inputs, firsts) = site.operands().split_at(site.operands().len() / 2);
    let dims = b.dims(inputs[0]);
    let Some(dimension) = window.iter().position(|it| it.size > DIRECT_LIMIT) else { return Ok(None) };
    let is_reverse = window[dimension].padding_low == 0;
    let scan = Scan { reducer: site.called()[0], firsts, dimension, is_reverse };
    let is_cumulative = **window == *scan.window(dims.len(), dimension, dims[dimension]);
    Ok((is_cumulative && scan.first_values_repeat(b).is_some()).then(|| packed(b, site, &scan.in_blocks(b, inputs))))
}

struct Scan<'a> {
    reducer: ComputationId,
    firsts: &'a [InstructionId],
    dimension: usize,
    is_reverse: bool,
}

impl Scan<'_> {
    /// `amount` of padding on the side that the scan comes from, as low and high.
    fn behind(&self, amount: i64) -> (i64, i64) {
        if self.is_reverse { (0, amount) } else { (amount, 0) }
    }

    fn window(&self, rank: usize, dimension: usize, size: usize) -> Vec<WindowDimension> {
        let mut window = vec![WindowDimension::of_size(1); rank];
        let (padding_low, padding_high) = self.behind(size as i64 - 1);
        window[dimension] = WindowDimension { padding_low, padding_high, ..WindowDimension::of_size(size) };
        window
    }

    /// Whether the initial values are constants that may be folded in any number of times.
    fn first_values_repeat(&self, b: &Builder<'_>) -> Option<()> {
        let constant = |&it: &InstructionId| match b.computation()[it].op() {
            Op::Constant(value) => Some(Literal::clone(value)),
            _ => None,
        };
        let values = self.firsts.iter().map(constant).collect::<Option<Vec<_>>>()?;
        let module = b.module();
        let mut probe = hlo_ir::Computation::new("probe");
        let twice = [&*values, &values].concat();
        let parameters: Vec<_> = twice.iter().map(|it| probe.add_parameter("first", it.shape().clone())).collect();
        let call =
            Instruction::new(Op::Call { is_composite: false }, module[self.reducer].result_shape().clone(), parameters);
        let call = probe.add(call.calling([self.reducer]));
        let folded = Evaluator::new(&module).with_iteration_limit(1000).instruction(&probe, call, &twice).ok()?;
        folded.leaves().into_iter().map(Literal::bytes).eq(values.iter().map(Literal::bytes)).then_some(())
    }

    fn directly(&self, b: &Builder<'_>, inputs: &[InstructionId], dimension: usize) -> Vec<InstructionId> {
        let dims = b.dims(inputs[0]);
        let window = self.window(dims.len(), dimension, dims[dimension]).into();
        b.elements(b.emit_calling(Op::ReduceWindow { window }, &[inputs, self.firsts].concat(), &[self.reducer]))
    }

    /// The scan of the totals is left as one window, which the expansion comes back to if it is long.
    fn in_blocks(&self, b: &Builder<'_>, inputs: &[InstructionId]) -> Vec<InstructionId> {
        let (d, mut dims) = (self.dimension, b.dims(inputs[0]));
        let (length, blocks) = (dims[d], dims[d].div_ceil(BLOCK));
        let (high, low) = self.behind((blocks * BLOCK - length) as i64);
        dims[d] = blocks;
        let split: Dims = [&dims[..=d], &[BLOCK], &dims[d + 1..]].concat().into();
        let each = |values: &[InstructionId], step: &dyn Fn(InstructionId, InstructionId) -> InstructionId| -> Vec<_> {
            values.iter().zip(self.firsts).map(|(&value, &first)| step(value, first)).collect()
        };
        let within = self.directly(
            b,
            &each(inputs, &|it, first| b.reshape(b.pad_along(it, first, d, low, high), &split)),
            d + 1,
        );
        let end = if self.is_reverse { 0 } else { BLOCK - 1 };
        let totals =
            self.directly(b, &each(&within, &|it, _| b.reshape(b.slice_along(it, d + 1, end..end + 1), &dims)), d);
        let shift = if self.is_reverse { -1 } else { 1 };
        let carries = each(&totals, &|it, first| {
            b.broadcast(b.pad_along(it, first, d, shift, -shift), &split, &others(split.len(), &[d + 1]))
        });
        let arguments = if self.is_reverse { [within, carries] } else { [carries, within] };
        dims[d] = blocks * BLOCK;
        each(&apply(b, self.reducer, &arguments.concat()), &|it, _| {
            b.slice_along(b.reshape(it, &dims), d, low as usize..low as usize + length)
        })
    }
}
