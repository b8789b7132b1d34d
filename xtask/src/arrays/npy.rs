//! numpy's `.npy` format: a magic string, a Python dictionary that describes the array, and its bytes.

use anyhow::{Context, Result, bail, ensure};
use hlo_ir::{ArrayShape, ElementClass, ElementType, Literal};

use super::{Bytes, StoredArray};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// numpy's code for each type that it shares with HLO.
const CODES: &[(&str, ElementType)] = &[
    ("b1", ElementType::Pred),
    ("i1", ElementType::S8),
    ("i2", ElementType::S16),
    ("i4", ElementType::S32),
    ("i8", ElementType::S64),
    ("u1", ElementType::U8),
    ("u2", ElementType::U16),
    ("u4", ElementType::U32),
    ("u8", ElementType::U64),
    ("f2", ElementType::F16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
    ("c8", ElementType::C64),
    ("c16", ElementType::C128),
];

pub fn decode(file: &Bytes) -> Result<StoredArray> {
    let (header, data) = split(file).context("the .npy header is cut short or damaged")?;
    let header = &header;
    let description = field(header, "descr", ['\'', '\'']).context("the .npy header names no plain type")?;
    let code = description.trim_start_matches(['<', '>', '|', '=']);
    let element_type = CODES.iter().find(|it| it.0 == code).map(|it| it.1);
    let width = match (element_type, code) {
        (Some(ty), _) => ty.size_bytes(),
        (None, "V1" | "f1") => 1,
        (None, "V2") => 2,
        _ => bail!("numpy's type `{description}` has no counterpart in HLO"),
    };
    let sizes = field(header, "shape", ['(', ')']).context("the .npy header has no shape")?;
    let dims = sizes.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::parse::<usize>);
    let dims = dims.collect::<Result<Vec<_>, _>>().context("the .npy header has a damaged shape")?;
    let size_bytes = dims.iter().fold(width, |size, &dimension| size.saturating_mul(dimension));
    ensure!(data.len() == size_bytes, "the .npy header promises {size_bytes} bytes, but {} follow", data.len());

    let column_major = field(header, "fortran_order", [':', ',']).is_some_and(|it| it.contains("True"));
    if !column_major && !description.starts_with('>') {
        return Ok(StoredArray { element_type, dims, bytes: data });
    }
    let data = data.first(size_bytes)?;
    let mut bytes = if column_major { to_row_major(&data, &dims, width) } else { data };
    if description.starts_with('>') {
        bytes.chunks_exact_mut(element_type.map_or(width, |it| it.real_part().size_bytes())).for_each(<[u8]>::reverse);
    }
    Ok(StoredArray { element_type, dims, bytes: bytes.into() })
}

fn split(file: &Bytes) -> Option<(String, Bytes)> {
    let (start, length) = match file.first(12).ok()?.strip_prefix(MAGIC)? {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([*a, *b]).into()),
        [2 | 3, _, a, b, c, d] => (12, u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        _ => return None,
    };
    let header = String::from_utf8(file.slice(start..start + length)?.first(length).ok()?).ok()?;
    Some((header, file.slice(start + length..file.len())?))
}

/// What stands between `open` and `close` directly after `key`.
fn field<'a>(header: &'a str, key: &str, [open, close]: [char; 2]) -> Option<&'a str> {
    let (_, rest) = header.split_once(&format!("'{key}'"))?;
    let (gap, rest) = rest.split_once(open)?;
    gap.trim_matches([':', ' ']).is_empty().then(|| rest.split(close).next())?
}

fn to_row_major(data: &[u8], dims: &[usize], width: usize) -> Vec<u8> {
    let column_major_position = |mut position: usize| {
        dims.iter().rev().fold(0, |flipped, size| {
            let coordinate = position % size;
            position /= size;
            flipped * size + coordinate
        })
    };
    (0..data.len() / width)
        .flat_map(|position| &data[column_major_position(position) * width..][..width])
        .copied()
        .collect()
}

/// One array of `parts`, which have one shape; `stacked` adds a dimension that counts them.
///
/// A type that numpy lacks is widened to one that holds its values exactly.
pub fn encode(parts: &[Literal], stacked: bool) -> Vec<u8> {
    let shape = parts[0].array_shape();
    let find = |ty| CODES.iter().find(|it| it.1 == ty);
    let wider = match shape.element_type().class() {
        ElementClass::Signed => ElementType::S8,
        ElementClass::Unsigned => ElementType::U8,
        _ => ElementType::F32,
    };
    let &(code, ty) = find(shape.element_type()).or(find(wider)).expect("numpy has the wider types");
    let sizes: String =
        stacked.then_some(&parts.len()).into_iter().chain(shape.dims()).map(|it| format!("{it},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // Spaces and a newline bring the data to a multiple of 64 bytes.
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{header:0$}\n", length - 1);
    let mut file = [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes()].concat();
    for part in parts {
        if ty == shape.element_type() {
            file.extend(part.bytes());
        } else {
            file.extend(Literal::from_fn(ArrayShape::new(ty, shape.dims()), |position| part.get(position)).bytes());
        }
    }
    file
}
