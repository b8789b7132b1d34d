//! Collectives. What depends on the module's device counts is left to the verifier.

use super::size::{Size, require_dimensions, require_same_type, resized};
use super::{Inferred, Site, error, one_or_tuple, require};
use crate::{ArrayShape, Collective, CollectiveKind, Dims, Shape};

impl Site<'_> {
    pub(super) fn collective(&self, collective: &Collective) -> Inferred {
        self.collective_result(collective, self.declared)
    }

    pub(super) fn collective_start(&self, collective: &Collective) -> Inferred {
        let declared = self.declared.and_then(|it| it.at(&[1]));
        let in_place = !collective.slice_sizes.is_empty();
        let sent = if in_place { self.operands[0].clone() } else { self.operands_as_one() };
        match collective.kind {
            CollectiveKind::AllReduce => self.collective(collective),
            CollectiveKind::AllGather => Ok(Shape::tuple([sent, self.collective_result(collective, declared)?])),
            CollectiveKind::Permute => Ok(self.with_context([sent, self.collective_result(collective, declared)?])),
            _ => Err(no_start()),
        }
    }

    pub(super) fn collective_done(&self, kind: CollectiveKind) -> Inferred {
        match kind {
            CollectiveKind::AllReduce => Ok(self.operands[0].clone()),
            CollectiveKind::AllGather | CollectiveKind::Permute => self.element(1).cloned(),
            _ => Err(no_start()),
        }
    }

    fn collective_result(&self, collective: &Collective, declared: Option<&Shape>) -> Inferred {
        if collective.kind == CollectiveKind::Permute && !collective.slice_sizes.is_empty() {
            return self.permute_in_place(&collective.slice_sizes);
        }
        let arrays = (0..self.operands.len()).map(|position| self.array(position)).collect::<Inferred<Vec<_>>>()?;
        if collective.kind.reduces() {
            self.check_collective_reducer(&arrays)?;
        }
        match (collective.kind, collective.dimension) {
            (CollectiveKind::AllGather | CollectiveKind::ReduceScatter, Some(dimension)) => {
                regrouped(collective, dimension, &arrays, declared)
            }
            (CollectiveKind::AllGather | CollectiveKind::ReduceScatter, None) => {
                Err(error(format_args!("needs a dimension")))
            }
            (CollectiveKind::AllToAll, Some(dimension)) => {
                require!(arrays.len() == 1, "splits one array along a dimension, but has {}", arrays.len());
                require_dimensions("`dimensions`", &[dimension], arrays[0].rank())?;
                Ok(self.operands[0].clone())
            }
            (CollectiveKind::AllToAll, None) => {
                (1..arrays.len()).try_for_each(|position| self.alike(0, position).map(drop))?;
                Ok(self.operand_tuple())
            }
            (CollectiveKind::RaggedAllToAll, _) => self.ragged_all_to_all(),
            (CollectiveKind::AllReduce | CollectiveKind::Broadcast | CollectiveKind::Permute, _) => {
                Ok(self.operands_as_one())
            }
        }
    }

    fn operands_as_one(&self) -> Shape {
        one_or_tuple(self.operands.iter().map(|&it| it.clone()))
    }

    /// XLA lets one reducer serve operands of several types, and reads only its opcode.
    fn check_collective_reducer(&self, arrays: &[&ArrayShape]) -> Inferred<()> {
        let reducer = self.called[0];
        let own = reducer.result_shape().as_array().map_or(arrays[0].element_type(), ArrayShape::element_type);
        super::require_reducer(reducer, [own].into_iter())
    }

    fn ragged_all_to_all(&self) -> Inferred {
        let (input, output, offsets) = (self.array(0)?, self.array(1)?, self.array(2)?);
        require_same_type(input, output)?;
        let fits = input.rank() > 0 && output.rank() > 0 && input.dims()[1..] == output.dims()[1..];
        require!(fits, "needs rows of one shape, but has {input} and {output}");
        require!(
            offsets.element_type().is_integer() && (1..=2).contains(&offsets.rank()),
            "needs a vector or a matrix of integer offsets, but has {offsets}"
        );
        (3..6).try_for_each(|position| self.alike(2, position).map(drop))?;
        Ok(output.clone().into())
    }

    fn permute_in_place(&self, slice_sizes: &[Dims]) -> Inferred {
        let &[input, output, sources, targets] = self.operands else {
            return Err(error(format_args!("with `slice_sizes` takes 4 operands, but has {}", self.operands.len())));
        };
        let mut slices = Vec::new();
        for (buffers, starts) in [(input, sources), (output, targets)] {
            let pairs: Vec<_> = match (buffers.as_tuple(), starts.as_tuple()) {
                (Some(buffers), Some(starts)) if buffers.len() == starts.len() => buffers.iter().zip(starts).collect(),
                _ => vec![(buffers, starts)],
            };
            let found = pairs
                .into_iter()
                .map(|(buffer, starts)| slices_of(buffer, starts))
                .collect::<Inferred<Vec<_>>>()?
                .concat();
            require!(
                found.len() == slice_sizes.len(),
                "has start indices for {} slices, but {} `slice_sizes`",
                found.len(),
                slice_sizes.len()
            );
            for (buffer, sizes) in found.iter().zip(slice_sizes) {
                let fits =
                    sizes.len() == buffer.rank() && sizes.iter().zip(buffer.dims()).all(|(size, bound)| size <= bound);
                require!(fits, "has a slice of {sizes:?}, which does not fit in {buffer}");
            }
            slices.push(found);
        }
        slices[0].iter().zip(&slices[1]).try_for_each(|(from, to)| require_same_type(from, to))?;
        Ok(output.clone())
    }
}

/// `buffer` once for each slice that `starts` places in it: a tuple of scalars, or a tuple of such tuples.
fn slices_of<'a>(buffer: &'a Shape, starts: &Shape) -> Inferred<Vec<&'a ArrayShape>> {
    let lists =
        starts.as_tuple().filter(|it| it.first().is_some_and(Shape::is_tuple)).unwrap_or(std::slice::from_ref(starts));
    let is_index = |it: &Shape| it.as_array().is_some_and(|it| it.rank() == 0 && it.element_type().is_integer());
    let place = |list: &Shape| {
        let fits =
            |array: &&ArrayShape| list.as_tuple().is_some_and(|it| it.len() == array.rank() && it.iter().all(is_index));
        buffer.as_array().filter(fits).ok_or_else(|| error(format_args!("has the start indices {list} for {buffer}")))
    };
    lists.iter().map(place).collect()
}

/// The result of an all-gather or a reduce-scatter, whose number of parts is the declared shape's or else the groups'.
fn regrouped(collective: &Collective, dimension: usize, arrays: &[&ArrayShape], declared: Option<&Shape>) -> Inferred {
    arrays.iter().try_for_each(|array| require_dimensions("`dimensions`", &[dimension], array.rank()))?;
    let gathers = collective.kind == CollectiveKind::AllGather;
    let results = declared.into_iter().flat_map(Shape::leaves).filter_map(Shape::as_array);
    let declared_parts = arrays.iter().zip(results).find_map(|(operand, result)| {
        let (before, after) = (operand.dims()[dimension], *result.dims().get(dimension)?);
        if gathers { after.checked_div(before) } else { before.checked_div(after) }
    });
    let parts = declared_parts.or(collective.groups.group_size()).unwrap_or(1).max(1);
    let resize = |array: &&ArrayShape| {
        require!(
            gathers || array.dims()[dimension].is_multiple_of(parts),
            "cannot cut dimension {dimension} of {array} in {parts}"
        );
        let size = Size::of(array, dimension)
            .map(|it| if gathers { it.saturating_mul(parts as i128) } else { it / parts as i128 })?;
        resized(array, dimension, size)
    };
    Ok(one_or_tuple(arrays.iter().map(resize).collect::<Inferred<Vec<_>>>()?))
}

fn no_start() -> super::ShapeError {
    error(format_args!("does not exist: this collective is split with `async-start`"))
}
