//! Factorisations, solves and Fourier transforms.

use super::size::{Size, require_paired, require_same_type, resized};
use super::{Inferred, Site, require};
use crate::{ArrayShape, ElementType, FftType};

impl<'a> Site<'a> {
    pub(super) fn cholesky(&self) -> Inferred {
        self.square_matrices().map(|matrices| matrices.clone().into())
    }

    pub(super) fn triangular_solve(&self, left_side: bool) -> Inferred {
        let (a, b) = (self.square_matrices()?, self.array(1)?);
        require_same_type(a, b)?;
        require!(a.rank() == b.rank(), "needs one rank, but has {a} and {b}");
        let rows = a.rank() - 2;
        (0..rows).try_for_each(|batch| require_paired("batches", (a, batch), (b, batch)))?;
        require_paired("solves along", (a, rows), (b, if left_side { rows } else { rows + 1 }))?;
        Ok(b.clone().into())
    }

    fn square_matrices(&self) -> Inferred<&'a ArrayShape> {
        let operand = self.array(0)?;
        let (element_type, rank) = (operand.element_type(), operand.rank());
        require!(element_type.is_float() || element_type.is_complex(), "is not defined on {element_type}");
        let square = rank >= 2 && Size::of(operand, rank - 2).agrees(Size::of(operand, rank - 1));
        require!(square, "needs square matrices, but has {operand}");
        Ok(operand)
    }

    pub(super) fn fft(&self, fft_type: FftType, lengths: &[usize]) -> Inferred {
        let operand = self.array(0)?;
        require!(
            (1..=operand.rank().min(3)).contains(&lengths.len()),
            "cannot transform {} dimensions of {operand}",
            lengths.len()
        );
        let signal = lengths[lengths.len() - 1];
        let spectrum = if signal == 0 { 0 } else { signal / 2 + 1 };
        let (last_in, last_out, result_type) = match (fft_type, operand.element_type()) {
            (FftType::Rfft, ElementType::F32) => (signal, spectrum, Some(ElementType::C64)),
            (FftType::Rfft, ElementType::F64) => (signal, spectrum, Some(ElementType::C128)),
            (FftType::Irfft, it) if it.is_complex() => (spectrum, signal, Some(it.real_part())),
            (FftType::Fft | FftType::Ifft, it) if it.is_complex() => (signal, signal, Some(it)),
            _ => (signal, signal, None),
        };
        require!(result_type.is_some(), "of type {} is not defined on {}", fft_type.name(), operand.element_type());
        let expected = lengths[..lengths.len() - 1].iter().copied().chain([last_in]).map(Size::Static);
        let fits = Size::all(operand).skip(operand.rank() - lengths.len()).zip(expected).all(|(a, b)| a.agrees(b));
        require!(fits, "of type {} has `fft_length` {lengths:?}, which does not fit {operand}", fft_type.name());
        let result = operand.clone().with_element_type(result_type.unwrap_or(operand.element_type()));
        resized(&result, operand.rank() - 1, Size::Static(last_out))
    }
}
