//! Which elements a sliding window covers.

use hlo_ir::{Dims, WindowDimension};

use super::array::View;

/// All the places of a window over an input.
pub(super) struct Windows<'a> {
    /// The number of places along each dimension.
    pub dims: Dims,
    input: View,
    window: &'a [WindowDimension],
}

/// An element of a window that lies on an element of the input, rather than on padding or a hole.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// The position in the input.
    pub input: usize,
    /// The row-major position in the window, after any reversal.
    pub window: usize,
}

impl<'a> Windows<'a> {
    pub fn new(input: &View, window: &'a [WindowDimension]) -> Self {
        let dilated = |size: usize, dilation: usize| ((size as i128 - 1) * dilation as i128 + 1).max(0);
        let places = |(&size, it): (&usize, &WindowDimension)| {
            let padded = dilated(size, it.base_dilation) + i128::from(it.padding_low) + i128::from(it.padding_high);
            let slack = padded - dilated(it.size, it.window_dilation);
            if slack < 0 || padded <= 0 { 0 } else { (slack / it.stride as i128) as usize + 1 }
        };
        Self { dims: input.dims.iter().zip(window).map(places).collect(), input: input.clone(), window }
    }

    /// The taps of the window at `place`, in the window's row-major order.
    pub fn taps(&self, place: &[usize]) -> Vec<Tap> {
        let mut taps = vec![Tap { input: self.input.start as usize, window: 0 }];
        for (dimension, window) in self.window.iter().enumerate() {
            let stride = self.input.strides[dimension] as usize;
            let along: Vec<_> = self.taps_along(dimension, place[dimension]).collect();
            let extend = |outer: Tap| {
                along.iter().map(move |inner| Tap {
                    input: outer.input + inner.input * stride,
                    window: outer.window.wrapping_mul(window.size).wrapping_add(inner.window),
                })
            };
            taps = taps.into_iter().flat_map(extend).collect();
        }
        taps
    }

    fn taps_along(&self, dimension: usize, place: usize) -> impl Iterator<Item = Tap> {
        let window = self.window[dimension];
        let (spacing, step) = (window.base_dilation as i128, window.window_dilation as i128);
        let origin = place as i128 * window.stride as i128 - i128::from(window.padding_low);
        let last_input = (self.input.dims[dimension] as i128 - 1) * spacing;
        let first = ((-origin).max(0) + step - 1) / step;
        let last = (last_input - origin).div_euclid(step).min(window.size as i128 - 1);
        (first..=last).filter(move |offset| (origin + offset * step) % spacing == 0).map(move |offset| Tap {
            input: ((origin + offset * step) / spacing) as usize,
            window: if window.reversed { window.size - 1 - offset as usize } else { offset as usize },
        })
    }
}
