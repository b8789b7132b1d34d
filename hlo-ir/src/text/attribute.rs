//! The attributes that have a notation of their own: windows, paddings, slices, labels, aliases and domains.

use std::sync::Arc;

use super::{Cursor, Parsed, Text, field, join, list, put};
use crate::admit::{self, Checked, require};
use crate::{
    ConvolutionDimensions, Dims, Domain, MAX_RANK, OutputAlias, PadDimension, Sharding, ShardingDomain, ShardingKind,
    SliceDimension, Sparsity, WindowDimension,
};

/// Items with an `x` between each two.
fn crossed<T>(cursor: &mut Cursor<'_>, item: impl Fn(&mut Cursor<'_>) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut items = vec![item(cursor)?];
    // On the next line, an `x` starts a name.
    while cursor.since(0).end == cursor.at() && cursor.eat(b'x') {
        items.push(item(cursor)?);
    }
    Ok(items)
}

fn edges(cursor: &mut Cursor<'_>) -> Parsed<(i64, i64)> {
    let low = cursor.value()?;
    cursor.expect(b'_')?;
    Ok((low, cursor.value()?))
}

impl Text for Box<[PadDimension]> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        if !matches!(cursor.peek(), b'-' | b'0'..=b'9') {
            return Ok(Self::default());
        }
        let dimension = |cursor: &mut Cursor<'_>| {
            let (low, high) = edges(cursor)?;
            let has_interior = cursor.since(0).end == cursor.at() && cursor.eat(b'_');
            Ok(PadDimension { low, high, interior: if has_interior { cursor.value()? } else { 0 } })
        };
        crossed(cursor, dimension).map(Vec::into_boxed_slice)
    }

    fn print(&self, out: &mut String) {
        let has_interior = self.iter().any(|it| it.interior != 0);
        join(out, self, "x", |out, it| {
            put!(out, "{}_{}", it.low, it.high);
            if has_interior {
                put!(out, "_{}", it.interior);
            }
        });
    }
}

impl Text for Vec<WindowDimension> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let (start, mut window, mut has_size) = (cursor.at(), Self::new(), false);
        let keys = ["size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal"];
        cursor.record("window", &keys, |cursor, key| {
            let start = cursor.at();
            let values = crossed(cursor, |cursor| match key {
                "pad" => Ok((0, edges(cursor)?)),
                _ => Ok((cursor.value()?, (0, 0))),
            })?;
            if !window.is_empty() && window.len() != values.len() {
                let message = format!("`{key}` has {} dimensions, but the window has {}", values.len(), window.len());
                return Err(cursor.fault(start, message));
            }
            window.resize(values.len(), WindowDimension::of_size(1));
            has_size |= key == "size";
            for (it, (value, edges)) in window.iter_mut().zip(values) {
                match key {
                    "size" => it.size = value,
                    "stride" => it.stride = value,
                    "pad" => (it.padding_low, it.padding_high) = edges,
                    "lhs_dilate" => it.base_dilation = value,
                    "rhs_dilate" => it.window_dilation = value,
                    _ => it.reversed = value != 0,
                }
            }
            Ok(())
        })?;
        if has_size || window.is_empty() { Ok(window) } else { Err(cursor.fault(start, "the window has no `size`")) }
    }

    fn print(&self, out: &mut String) {
        print_window(out, self);
    }
}

fn print_window(out: &mut String, window: &[WindowDimension]) {
    let mut part = |key: &str, usual: &str, value: fn(&WindowDimension) -> String| {
        if window.iter().any(|it| value(it) != usual) {
            out.push_str(key);
            join(out, window, "x", |out, it| out.push_str(&value(it)));
        }
    };
    part("{size=", "", |it| it.size.to_string());
    part(" stride=", "1", |it| it.stride.to_string());
    part(" pad=", "0_0", |it| format!("{}_{}", it.padding_low, it.padding_high));
    part(" lhs_dilate=", "1", |it| it.base_dilation.to_string());
    part(" rhs_dilate=", "1", |it| it.window_dilation.to_string());
    part(" rhs_reversal=", "0", |it| u8::from(it.reversed).to_string());
    out.push_str(if window.is_empty() { "{}" } else { "}" });
}

impl Text for Box<[WindowDimension]> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.value().map(Vec::into_boxed_slice)
    }

    fn print(&self, out: &mut String) {
        print_window(out, self);
    }
}

impl Text for SliceDimension {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect(b'[')?;
        let start = cursor.value()?;
        cursor.expect(b':')?;
        let limit = cursor.value()?;
        let stride = if cursor.eat(b':') { cursor.value()? } else { 1 };
        cursor.expect(b']').map(|()| Self { start, limit, stride })
    }

    fn print(&self, out: &mut String) {
        match self.stride {
            1 => put!(out, "[{}:{}]", self.start, self.limit),
            stride => put!(out, "[{}:{}:{stride}]", self.start, self.limit),
        }
    }
}

impl Text for OutputAlias {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let output = cursor.value()?;
        cursor.expect(b':')?;
        cursor.expect(b'(')?;
        let operand = cursor.value()?;
        cursor.expect(b',')?;
        let operand_index = cursor.value()?;
        cursor.expect(b')').map(|()| Self { output, operand, operand_index })
    }

    fn print(&self, out: &mut String) {
        self.output.print(out);
        field(out, ": (", &self.operand);
        field(out, ", ", &self.operand_index);
        out.push(')');
    }
}

impl<T: Text> Text for Box<[T]> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.value().map(Vec::into_boxed_slice)
    }

    fn print(&self, out: &mut String) {
        list(out, '{', self, '}');
    }
}

impl Text for ConvolutionDimensions {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let start = cursor.at();
        let text = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || b"?_->".contains(&byte));
        cursor.checked(start, parse_labels(text))
    }

    fn print(&self, out: &mut String) {
        print_labels(out, "bf", [self.input_batch, self.input_feature], &self.input_spatial);
        out.push('_');
        print_labels(out, "io", [self.kernel_input_feature, self.kernel_output_feature], &self.kernel_spatial);
        out.push_str("->");
        print_labels(out, "bf", [self.output_batch, self.output_feature], &self.output_spatial);
    }
}

fn parse_labels(text: &str) -> Checked<ConvolutionDimensions> {
    let parts = text.split_once('_').and_then(|(input, rest)| Some((input, rest.split_once("->")?)));
    let (input, (kernel, output)) = parts.ok_or("expected labels such as `b01f_01io->b01f`")?;
    let array = |labels: &str, letters: [char; 2]| -> Checked<(usize, usize, Dims)> {
        admit::rank(labels.len())?;
        let [first, second] = letters.map(|it| labels.find(it).ok_or_else(|| format!("`{labels}` has no `{it}`")));
        let (first, second) = (first?, second?);
        let spatial: Dims = ('0'..='9').map_while(|digit| labels.find(digit)).collect();
        let labelled = labels.chars().filter(|&it| it != '?').count();
        require!(labelled == spatial.len() + 2, "`{labels}` repeats a label, skips a digit or has a foreign letter");
        Ok((first, second, spatial))
    };
    let (input_batch, input_feature, input_spatial) = array(input, ['b', 'f'])?;
    let (kernel_input_feature, kernel_output_feature, kernel_spatial) = array(kernel, ['i', 'o'])?;
    let (output_batch, output_feature, output_spatial) = array(output, ['b', 'f'])?;
    Ok(ConvolutionDimensions {
        input_batch,
        input_feature,
        input_spatial,
        kernel_input_feature,
        kernel_output_feature,
        kernel_spatial,
        output_batch,
        output_feature,
        output_spatial,
    })
}

fn print_labels(out: &mut String, letters: &str, lettered: [usize; 2], spatial: &[usize]) {
    let labels = || letters.chars().chain('0'..='9').zip(lettered.iter().chain(spatial));
    let last = labels().map(|(_, &dimension)| dimension.min(MAX_RANK)).max().unwrap_or(0);
    out.extend((0..=last).map(|dimension| labels().find(|it| *it.1 == dimension).map_or('?', |it| it.0)));
}

impl Text for Sparsity {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut it = Self { non_zero_count: 0, block_size: 0, dimension: 0, stride: 0 };
        cursor.record("sparsity", &["sparsity", "dimension", "stride"], |cursor, key| {
            match key {
                "dimension" => it.dimension = cursor.value()?,
                "stride" => it.stride = cursor.value()?,
                _ => {
                    it.non_zero_count = cursor.value()?;
                    cursor.expect(b'x')?;
                    it.block_size = cursor.value()?;
                }
            }
            Ok(())
        })?;
        Ok(it)
    }

    fn print(&self, out: &mut String) {
        let Self { non_zero_count, block_size, dimension, stride } = self;
        put!(out, "{{sparsity={non_zero_count}x{block_size} dimension={dimension} stride={stride}}}");
    }
}

impl Text for [Option<Sparsity>; 2] {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut sides = [None; 2];
        cursor.record("sparsity", &["lhs", "rhs"], |cursor, key| {
            cursor.value().map(|side| sides[usize::from(key == "rhs")] = side)
        })?;
        Ok(sides)
    }

    fn print(&self, out: &mut String) {
        out.push('{');
        let sides = ["lhs=", "rhs="].into_iter().zip(self).filter(|(_, side)| side.is_some());
        join(out, sides, " ", |out, (key, side)| field(out, key, side));
        out.push('}');
    }
}

impl Text for Domain {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut sides = [None, None];
        cursor.record("domain", &["kind", "entry", "exit"], |cursor, key| {
            let start = cursor.at();
            if key != "kind" {
                let sharding: Sharding = cursor.value()?;
                sides[usize::from(key == "exit")] = (sharding.kind != ShardingKind::Tuple(vec![])).then_some(sharding);
            } else if cursor.quoted()? != b"sharding" {
                return Err(cursor.fault(start, "only domains of the kind \"sharding\" can be read"));
            }
            Ok(())
        })?;
        let [user_side, operand_side] = sides.map(|sharding| Arc::new(ShardingDomain { sharding }));
        Ok(Self { operand_side, user_side })
    }

    fn print(&self, out: &mut String) {
        field(out, "{kind=", &self.operand_side.kind().to_owned());
        put!(out, ", entry={}, exit={}}}", self.user_side.to_text(), self.operand_side.to_text());
    }
}
