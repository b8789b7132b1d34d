//! Elements as bit patterns, and strided walks over arrays.

use hlo_ir::{ArrayShape, Dims, ElementType, Literal, Scalar};
use smallvec::SmallVec;

/// The bit pattern of one element of any type. Bits above the type's own mean nothing.
pub(super) type Bits = u128;

pub(super) fn dims(array: &Literal) -> &[usize] {
    array.array_shape().dims()
}

pub(super) fn element_type(array: &Literal) -> ElementType {
    array.array_shape().element_type()
}

pub(super) fn element_count(array: &Literal) -> usize {
    array.array_shape().element_count()
}

/// The entries of `values` at `positions`.
pub(super) fn pick(values: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&position| values[position]).collect()
}

/// The dimensions below `rank` that are not `listed`, ascending.
pub(super) fn others(rank: usize, listed: &[usize]) -> Dims {
    (0..rank).filter(|dimension| !listed.contains(dimension)).collect()
}

/// An integer element, as an index or a size.
pub(super) fn integer_at(array: &Literal, position: usize) -> i128 {
    array.get(position).as_integer().expect("the verifier has shown indices and sizes to be integers")
}

/// Reads the elements of an array by row-major position.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Reader<'a> {
    pub fn new(array: &'a Literal) -> Self {
        Self { bytes: array.bytes(), width: element_type(array).size_bytes() }
    }

    #[inline]
    pub fn get(self, position: usize) -> Bits {
        match self.bytes[position * self.width..(position + 1) * self.width] {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
            ref bytes => u128::from_le_bytes(bytes.try_into().expect("the widest element has 16 bytes")),
        }
    }
}

/// Changes the elements of an array by row-major position.
pub(super) struct Writer<'a> {
    bytes: &'a mut [u8],
    ty: ElementType,
}

impl<'a> Writer<'a> {
    pub fn new(array: &'a mut Literal) -> Self {
        let ty = element_type(array);
        Self { bytes: array.bytes_mut(), ty }
    }

    pub fn get(&self, position: usize) -> Bits {
        Reader { bytes: self.bytes, width: self.ty.size_bytes() }.get(position)
    }

    #[inline]
    pub fn set(&mut self, position: usize, bits: Bits) {
        match self.ty.size_bytes() {
            1 => self.bytes[position] = self.regular_byte(bits),
            4 => self.bytes[position * 4..position * 4 + 4].copy_from_slice(&(bits as u32).to_le_bytes()),
            width => self.bytes[position * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]),
        }
    }

    /// The one byte that a literal may hold for these bits.
    fn regular_byte(&self, bits: Bits) -> u8 {
        let spare = 8 - self.ty.bits();
        match self.ty {
            ElementType::Pred => u8::from(bits as u8 != 0),
            ty if ty.is_signed() => ((bits as i8) << spare >> spare) as u8,
            _ => (bits as u8) << spare >> spare,
        }
    }
}

pub(super) fn zeros(ty: ElementType, dims: &[usize]) -> Literal {
    Literal::zeroed(ArrayShape::new(ty, dims))
}

/// An array of the first `elements`, in row-major order.
pub(super) fn from_bits(ty: ElementType, dims: &[usize], elements: impl IntoIterator<Item = Bits>) -> Literal {
    let mut result = zeros(ty, dims);
    let count = element_count(&result);
    let mut writer = Writer::new(&mut result);
    (0..count).zip(elements).for_each(|(position, bits)| writer.set(position, bits));
    result
}

/// The values of an array, in row-major order.
pub(super) fn scalars(array: &Literal) -> impl Iterator<Item = Scalar> {
    let (reader, ty) = (Reader::new(array), element_type(array));
    (0..element_count(array)).map(move |position| Scalar::from_bits(ty, reader.get(position)))
}

/// The same elements under other dimensions with the same product.
pub(super) fn reshaped(array: &Literal, dims: &[usize]) -> Literal {
    array.reinterpret(ArrayShape::new(element_type(array), dims)).expect("a reshape keeps the number of elements")
}

/// Steps `index` to the next one below `dims` in row-major order, and from the last back to the first.
pub(super) fn advance(index: &mut [usize], dims: &[usize]) {
    for (coordinate, &size) in index.iter_mut().zip(dims).rev() {
        *coordinate += 1;
        if *coordinate < size {
            return;
        }
        *coordinate = 0;
    }
}

/// All indices below `dims`, in row-major order.
pub(super) fn indices(dims: &[usize]) -> impl Iterator<Item = Dims> {
    let mut next = Dims::from_elem(0, dims.len());
    (0..count(dims)).map(move |_| {
        let index = next.clone();
        advance(&mut next, dims);
        index
    })
}

/// The number of indices below `dims`.
pub(super) fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// A strided selection from the positions of a row-major array.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub start: isize,
    pub dims: Dims,
    pub strides: SmallVec<[isize; 4]>,
}

impl View {
    /// All of an array with these dimensions.
    pub fn whole(dims: &[usize]) -> Self {
        let strides = (0..dims.len()).map(|dimension| count(&dims[dimension + 1..]) as isize).collect();
        Self { start: 0, dims: Dims::from_slice(dims), strides }
    }

    /// All of `array`.
    pub fn of(array: &Literal) -> Self {
        Self::whole(dims(array))
    }

    /// Only `dimensions`, in this order, at index 0 of the others.
    pub fn along(&self, dimensions: &[usize]) -> Self {
        let strides = dimensions.iter().map(|&dimension| self.strides[dimension]).collect();
        Self { start: self.start, dims: pick(&self.dims, dimensions), strides }
    }

    /// Only `size` indices of `dimension`, from `start` in steps of `step`.
    pub fn narrow(mut self, dimension: usize, start: usize, size: usize, step: isize) -> Self {
        self.start = self.start.wrapping_add(self.strides[dimension].wrapping_mul(start as isize));
        self.strides[dimension] = self.strides[dimension].wrapping_mul(step);
        self.dims[dimension] = size;
        self
    }

    /// Only the block of `sizes` at `starts`.
    pub fn block(self, starts: &[usize], sizes: &[usize]) -> Self {
        (0..sizes.len()).fold(self, |view, it| view.narrow(it, starts[it], sizes[it], 1))
    }

    /// The position of `index`.
    pub fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.strides).fold(self.start, |sum, (&at, stride)| sum + at as isize * stride) as usize
    }

    /// The positions, in the row-major order of the view's own indices.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { start: mut next, dims, strides } = self.clone();
        let mut index = Dims::from_elem(0, dims.len());
        (0..count(&dims)).map(move |_| {
            let position = next as usize;
            for dimension in (0..dims.len()).rev() {
                if index[dimension] + 1 < dims[dimension] {
                    index[dimension] += 1;
                    next += strides[dimension];
                    break;
                }
                next -= strides[dimension] * std::mem::take(&mut index[dimension]) as isize;
            }
            position
        })
    }

    /// The selected elements of `array`, as an array of the view's dimensions.
    pub fn read(&self, array: &Literal) -> Literal {
        let mut result = zeros(element_type(array), &self.dims);
        copy(array, self, &mut result, &Self::whole(&self.dims));
        result
    }

    /// Puts all of `source`, which has the view's dimensions, at the selected positions of `target`.
    pub fn write(&self, target: &mut Literal, source: &Literal) {
        copy(source, &Self::of(source), target, self);
    }
}

/// Copies between two views of the same dimensions.
pub(super) fn copy(source: &Literal, from: &View, target: &mut Literal, to: &View) {
    if from.dims.contains(&0) {
        return;
    }
    let width = element_type(source).size_bytes();
    let (source, target) = (source.bytes(), target.bytes_mut());
    // Trailing dimensions that are dense on both sides move as one run.
    let (mut rank, mut run) = (from.dims.len(), 1);
    while rank > 0 && from.strides[rank - 1] == run as isize && to.strides[rank - 1] == run as isize {
        rank -= 1;
        run *= from.dims[rank];
    }
    let outer: Dims = (0..rank).collect();
    for (from, to) in from.along(&outer).positions().zip(to.along(&outer).positions()) {
        target[to * width..(to + run) * width].copy_from_slice(&source[from * width..(from + run) * width]);
    }
}
