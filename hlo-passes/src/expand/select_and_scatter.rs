//! `select-and-scatter`, the gradient of pooling.
//!
//! With a small window it becomes two elementwise steps without any scatter: each window finds the offset that it
//! selects, and each element then looks at the few windows that cover it. A large one becomes a `reduce-window` that
//! finds positions, and a `scatter`.

use hlo_ir::{
    Builder, Dims, ElementType, InstructionId, Op, PadDimension, Scatter, Shape, SliceDimension, UnaryOp,
    WindowDimension,
};

use super::applied::padding_of;
use super::scalar_program::apply;
use super::{Site, index_type, positions};
use crate::PassError;
use ElementType::S32;

/// The most offsets of a window, dilated and rounded up to whole strides, that are written out one by one.
const UNROLL_LIMIT: usize = 64;

pub(super) fn expand(b: &Builder<'_>, site: &Site<'_>) -> Result<Option<InstructionId>, PassError> {
    let Op::SelectAndScatter { window } = site.op() else { return Ok(None) };
    if site.dims().contains(&0) || b.dims(site.operand(1)).contains(&0) {
        return Ok(Some(b.broadcast(site.operand(2), site.dims(), &[])));
    }
    let extent =
        |it: &WindowDimension| ((it.size - 1).saturating_mul(it.window_dilation) / it.stride).saturating_add(1);
    let shifts: Dims = window.iter().map(extent).collect();
    let offset_count = shifts
        .iter()
        .zip(window)
        .fold(1usize, |count, (&shifts, it)| count.saturating_mul(shifts).saturating_mul(it.stride));
    Ok(Some(if offset_count <= UNROLL_LIMIT {
        unrolled(b, site, window, &shifts)
    } else {
        by_scatter(b, site, window)
    }))
}

/// Every index below `dims`, in row-major order.
fn indices(dims: &[usize]) -> Vec<Dims> {
    dims.iter().fold(vec![Dims::new()], |outer, &size| {
        outer.iter().flat_map(|outer| (0..size).map(move |it| outer.iter().copied().chain([it]).collect())).collect()
    })
}

/// `shifts` is how many strides a window spans along each dimension.
fn unrolled(b: &Builder<'_>, site: &Site<'_>, window: &[WindowDimension], shifts: &[usize]) -> InstructionId {
    let (source, rank) = (site.operand(1), window.len());
    let places = b.dims(source);
    // An offset within a window is coded as one number, with these weights.
    let weights: Dims = (0..rank).map(|d| (d + 1..rank).map(|it| shifts[it] * window[it].stride).product()).collect();
    let chosen = selected_offsets(b, site, window, &weights);

    // An element at `place * stride + phase` lies at `shift * stride + phase` in the window at `place - shift`.
    let margin = |&shifts: &usize| PadDimension { low: shifts as i64 - 1, high: shifts as i64 - 1, interior: 0 };
    let margins: Vec<_> = shifts.iter().map(margin).collect();
    let (chosen, source) = (b.pad(chosen, -1, &margins), b.pad(source, 0, &margins));
    let grid: Dims = (0..rank).map(|d| places[d] + shifts[d] - 1).collect();
    let strides: Dims = window.iter().map(|it| it.stride).collect();
    let of_phase = |phase: &Dims| {
        let mut total = b.broadcast(site.operand(2), &grid, &[]);
        for shift in indices(shifts).iter().rev() {
            let offset = |d: usize| shift[d] * strides[d] + phase[d];
            let dilation = |d: usize| window[d].window_dilation;
            if (0..rank).all(|d| offset(d) % dilation(d) == 0 && offset(d) / dilation(d) < window[d].size) {
                let start = |d: usize| shifts[d] - 1 - shift[d];
                let range = |d: usize| SliceDimension { start: start(d), limit: start(d) + grid[d], stride: 1 };
                let ranges: Vec<_> = (0..rank).map(range).collect();
                let is_chosen =
                    b.eq(b.slice(chosen, &ranges), (0..rank).map(|d| offset(d) * weights[d]).sum::<usize>());
                total = b.select(is_chosen, apply(b, site.called()[1], &[total, b.slice(source, &ranges)])[0], total);
            }
        }
        total
    };
    // Each dimension with several phases gets one after it, along which they are joined.
    let apart: Dims = (0..rank).flat_map(|d| [grid[d], 1].into_iter().take(strides[d].min(2))).collect();
    let mut parts: Vec<_> = indices(&strides).iter().map(|it| b.reshape(of_phase(it), &apart)).collect();
    for d in (0..rank).rev() {
        let along = strides[..=d].iter().map(|&it| it.min(2)).sum::<usize>() - 1;
        parts = parts.chunks(strides[d]).map(|it| b.concatenate(it, along)).collect();
    }

    let (total, covered): (_, Dims) = (parts[0], (0..rank).map(|d| grid[d] * strides[d]).collect());
    let dilated = |d: usize| (site.dims()[d] - 1) * window[d].base_dilation + 1;
    let unpadded = |d: usize| {
        let low = -window[d].padding_low;
        PadDimension { low, high: dilated(d) as i64 - covered[d] as i64 - low, interior: 0 }
    };
    let total = b.pad(b.reshape(total, &covered), site.operand(2), &(0..rank).map(unpadded).collect::<Vec<_>>());
    let undilated = |d: usize| SliceDimension { start: 0, limit: dilated(d), stride: window[d].base_dilation };
    b.slice(total, &(0..rank).map(undilated).collect::<Vec<_>>())
}

/// For each window, the code of the offset that it selects, or -1 if it covers no element.
fn selected_offsets(b: &Builder<'_>, site: &Site<'_>, window: &[WindowDimension], weights: &[usize]) -> InstructionId {
    let (places, padding) = (b.dims(site.operand(1)), padding_of(window));
    let values = b.pad(site.operand(0), 0, &padding);
    let has_gaps = padding.iter().any(|it| it.low > 0 || it.high > 0 || it.interior > 0);
    let is_element = has_gaps.then(|| b.pad(b.full(ElementType::Pred, site.dims(), true), false, &padding));
    let mut best = None;
    for tap in indices(&window.iter().map(|it| it.size).collect::<Dims>()) {
        let start = |d: usize| tap[d] * window[d].window_dilation;
        let range = |d: usize| {
            let stride = window[d].stride;
            SliceDimension { start: start(d), limit: start(d) + (places[d] - 1) * stride + 1, stride }
        };
        let ranges: Vec<_> = (0..window.len()).map(range).collect();
        let code = b.full(S32, &places, (0..window.len()).map(|d| start(d) * weights[d]).sum::<usize>());
        let (value, is_present) = (b.slice(values, &ranges), is_element.map(|it| b.slice(it, &ranges)));
        best = Some(match best {
            None => (value, is_present.map_or(code, |it| b.select(it, code, -1))),
            Some((old_value, old_code)) => {
                let mut stays = apply(b, site.called()[0], &[old_value, value])[0];
                if let Some(is_present) = is_present {
                    stays = b.or(b.and(stays, b.ge(old_code, 0)), b.unary(UnaryOp::Not, is_present));
                }
                (b.select(stays, old_value, value), b.select(stays, old_code, code))
            }
        });
    }
    best.expect("a window has an element").1
}

fn by_scatter(b: &Builder<'_>, site: &Site<'_>, window: &[WindowDimension]) -> InstructionId {
    let (ty, count) = (site.element_type(), site.array_shape().element_count());
    let index = index_type(count);
    // It shows the selector the earlier element first, whatever the order in which a device folds.
    let chooser = b.callee("choose", &[ty, index, ty, index].map(Shape::scalar), |b, pair| {
        let is_ordered = b.lt(pair[1], pair[3]);
        let [early, late] =
            [[0, 2], [2, 0]].map(|[x, y]| [0, 1].map(|it| b.select(is_ordered, pair[x + it], pair[y + it])));
        let stays = b.and(apply(b, site.called()[0], &[early[0], late[0]])[0], b.ge(early[1], 0));
        b.tuple(&[0, 1].map(|it| b.select(stays, early[it], late[it])))
    });
    let operands = [site.operand(0), positions(b, index, site.dims()), b.scalar(ty, 0), b.scalar(index, -1)];
    let chosen = b.element(b.emit_calling(Op::ReduceWindow { window: window.into() }, &operands, &[chooser]), 1);
    let scatter = Scatter {
        inserted_window_dims: [0][..].into(),
        scatter_dims_to_operand_dims: [0][..].into(),
        index_vector_dim: window.len(),
        ..Scatter::default()
    };
    let operands = [b.broadcast(site.operand(2), &[count], &[]), chosen, site.operand(1)];
    b.reshape(b.emit_calling(Op::Scatter(Box::new(scatter)), &operands, &site.called()[1..]), site.dims())
}
