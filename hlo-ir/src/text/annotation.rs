//! What an instruction carries besides its meaning: metadata, frontend attributes, accuracy, origins and statistics.

use std::collections::BTreeMap;

use hlo_proto::result_accuracy::{Mode, Specs, Tolerance};
use hlo_proto::{self as proto, OriginalArrayProto, OriginalValueElementProto, OriginalValueProto};

use super::string::{quote, quote_unless_braced};
use super::{Cursor, Parsed, Text, field, join, put};
use crate::annotations::MetadataDetails;
use crate::names::is_name_byte;
use crate::{Metadata, Shape};

const METADATA_KEYS: &[&str] = &[
    "op_name",
    "stack_frame_id",
    "source_file",
    "source_line",
    "op_type",
    "source_end_line",
    "source_column",
    "source_end_column",
    "scheduling_name",
    "deduplicated_name",
    "profile_type",
    "metadata_payload",
    // Only older dumps have these.
    "preserve_layout",
    "creation_pass_id",
    "logical_creation_pass_id",
];

impl Text for Metadata {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let (mut it, mut details) = (Self::default(), MetadataDetails::default());
        cursor.record("metadata", METADATA_KEYS, |cursor, key| {
            match key {
                "op_name" => it.op_name = cursor.value()?,
                "stack_frame_id" => it.stack_frame_id = cursor.value()?,
                "source_file" => it.source_file = cursor.value()?,
                "source_line" => it.source_line = cursor.value()?,
                "op_type" => it.op_type = cursor.value()?,
                "source_end_line" => it.source_end_line = cursor.value()?,
                "source_column" => it.source_column = cursor.value()?,
                "source_end_column" => it.source_end_column = cursor.value()?,
                "scheduling_name" => details.scheduling_name = cursor.value()?,
                "deduplicated_name" => details.deduplicated_name = cursor.value()?,
                "profile_type" => details.profile_types = cursor.value()?,
                "metadata_payload" => details.payload = Some(cursor.quoted()?),
                _ => drop(cursor.take_while(is_name_byte)),
            }
            Ok(())
        })?;
        it.details = (details != MetadataDetails::default()).then(|| Box::new(details));
        Ok(it)
    }

    fn print(&self, out: &mut String) {
        fn entry<T: Text + Default + PartialEq>(out: &mut String, key: &str, value: &T) {
            if *value != T::default() {
                field(out, key, value);
                out.push(' ');
            }
        }
        out.push('{');
        entry(out, "op_type=", &self.op_type);
        entry(out, "op_name=", &self.op_name);
        entry(out, "source_file=", &self.source_file);
        entry(out, "source_line=", &self.source_line);
        entry(out, "source_end_line=", &self.source_end_line);
        entry(out, "source_column=", &self.source_column);
        entry(out, "source_end_column=", &self.source_end_column);
        if let Some(details) = &self.details {
            entry(out, "profile_type=", &details.profile_types);
            entry(out, "deduplicated_name=", &details.deduplicated_name);
            entry(out, "scheduling_name=", &details.scheduling_name);
            entry(out, "metadata_payload=", &details.payload.as_deref().map(Box::<[u8]>::from));
        }
        entry(out, "stack_frame_id=", &self.stack_frame_id);
        if out.ends_with(' ') {
            out.pop();
        }
        out.push('}');
    }
}

impl Cursor<'_> {
    /// The key of a frontend attribute or of a statistic.
    fn free_key(&mut self) -> Parsed<String> {
        if self.peek() == b'"' { self.value() } else { self.word("a key").map(String::from) }
    }
}

/// A proto allows any key. XLA cannot read one in quotes, but nor can it read such a key without them.
fn print_free_key(out: &mut String, key: &str) {
    if key.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_') && key.bytes().all(is_name_byte) {
        out.push_str(key);
    } else {
        quote(out, key.as_bytes(), '"');
    }
    out.push('=');
}

/// Frontend attributes.
impl Text for BTreeMap<String, String> {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut map = Self::new();
        cursor.each(b'{', b'}', |cursor| {
            let key = cursor.free_key()?;
            cursor.expect(b'=')?;
            let (start, bytes) = (cursor.at(), cursor.quoted_or_braced()?);
            map.insert(key, cursor.utf8(start, bytes)?);
            Ok(())
        })?;
        Ok(map)
    }

    fn print(&self, out: &mut String) {
        out.push('{');
        join(out, self, ",", |out, (key, value)| {
            print_free_key(out, key);
            quote_unless_braced(out, value.as_bytes());
        });
        out.push('}');
    }
}

/// `result_accuracy`.
impl Text for Specs {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut specs = Self::Mode(Mode::Default as i32);
        cursor.record("accuracy", &["mode", "tolerance"], |cursor, key| {
            if key == "mode" {
                let highest = cursor.one_of("mode", &["default", "highest"])? == "highest";
                specs = Self::Mode(if highest { Mode::Highest } else { Mode::Default } as i32);
                return Ok(());
            }
            let mut tolerance = Tolerance::default();
            cursor.record("tolerance", &["atol", "rtol", "ulps"], |cursor, key| match key {
                "atol" => cursor.value().map(|it| tolerance.atol = it),
                "rtol" => cursor.value().map(|it| tolerance.rtol = it),
                _ => cursor.value().map(|it| tolerance.ulps = it),
            })?;
            specs = Self::Tolerance(tolerance);
            Ok(())
        })?;
        Ok(specs)
    }

    fn print(&self, out: &mut String) {
        match self {
            Self::Mode(mode) => {
                put!(out, "{{mode={}}}", if *mode == Mode::Highest as i32 { "highest" } else { "default" })
            }
            Self::Tolerance(tolerance) => {
                field(out, "{tolerance={atol=", &tolerance.atol);
                field(out, ",rtol=", &tolerance.rtol);
                put!(out, ",ulps={}}}}}", tolerance.ulps);
            }
        }
    }
}

impl Text for proto::StatisticsViz {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut it = Self::default();
        cursor.each(b'{', b'}', |cursor| {
            match cursor.free_key()? {
                key if key == "visualizing_index" => it.stat_index_to_visualize = cursor.assigned()?,
                stat_name => it.statistics.push(proto::Statistic { stat_name, stat_val: cursor.assigned()? }),
            }
            Ok(())
        })?;
        Ok(it)
    }

    fn print(&self, out: &mut String) {
        field(out, "{visualizing_index=", &self.stat_index_to_visualize);
        for statistic in &self.statistics {
            out.push(',');
            print_free_key(out, &statistic.stat_name);
            statistic.stat_val.print(out);
        }
        out.push('}');
    }
}

/// `{"name" {1,0}}`, or `{}` for a value without an origin.
impl Text for OriginalArrayProto {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect(b'{')?;
        let instruction_name = if cursor.peek() == b'}' { String::new() } else { cursor.value()? };
        let shape_index = if cursor.peek() == b'{' { cursor.value()? } else { Vec::new() };
        cursor.expect(b'}').map(|()| Self { instruction_name, shape_index })
    }

    fn print(&self, out: &mut String) {
        if *self == Self::default() {
            return out.push_str("{}");
        }
        field(out, "{", &self.instruction_name);
        if !self.shape_index.is_empty() {
            field(out, " ", &self.shape_index);
        }
        out.push('}');
    }
}

impl Cursor<'_> {
    pub(super) fn origin(&mut self) -> Parsed<OriginalValueProto> {
        self.expect(b'{')?;
        let mut origin =
            OriginalValueProto { is_synthetic_call: self.eat_str("[synthetic_call]"), elements: Vec::new() };
        if self.peek() != b'}' {
            self.origin_part(&mut Vec::new(), &mut origin.elements)?;
        }
        self.expect(b'}').map(|()| origin)
    }

    fn origin_part(&mut self, path: &mut Vec<i64>, elements: &mut Vec<OriginalValueElementProto>) -> Parsed {
        if self.peek() != b'(' {
            let original_array = Some(self.value()?).filter(|it| *it != OriginalArrayProto::default());
            elements.push(OriginalValueElementProto { shape_index: path.clone(), original_array });
            return Ok(());
        }
        self.descend()?;
        let mut step = 0;
        self.each(b'(', b')', |cursor| {
            path.push(step);
            step += 1;
            cursor.origin_part(path, elements).map(|()| path.truncate(path.len() - 1))
        })?;
        self.ascend();
        Ok(())
    }
}

/// Prints an origin in the nesting of `shape`.
pub(super) fn print_origin(out: &mut String, origin: &OriginalValueProto, shape: &Shape) {
    type Arrays<'a> = BTreeMap<&'a [i64], &'a OriginalArrayProto>;
    fn part(out: &mut String, shape: &Shape, path: &[i64], arrays: &Arrays<'_>) {
        let Some(elements) = shape.as_tuple() else {
            return arrays.get(path).copied().unwrap_or(&OriginalArrayProto::default()).print(out);
        };
        out.push('(');
        join(out, elements.iter().zip(0..), ", ", |out, (it, step)| part(out, it, &[path, &[step]].concat(), arrays));
        out.push(')');
    }
    if origin.is_synthetic_call {
        return out.push_str("{[synthetic_call]}");
    }
    let arrays = origin.elements.iter().filter_map(|it| Some((&it.shape_index[..], it.original_array.as_ref()?)));
    out.push('{');
    part(out, shape, &[], &arrays.collect());
    out.push('}');
}
