//! What stands ahead of the computations: the `HloModule` line and the tables of stack frames.

use std::sync::Arc;

use hlo_proto::original_value_recovery_table_proto::Entry;
use hlo_proto::stack_frame_index_proto::{FileLocation, StackFrame};
use hlo_proto::{OriginalValueRecoveryTableProto, StackFrameIndexProto};

use super::print::Style;
use super::shape::{Layouts, print_shapes};
use super::{Cursor, Parsed, Text, field, join, put};
use crate::admit::{self, MAX_DEVICES};
use crate::{
    Alias, ArrayShape, Computation, Layout, LayoutDetails, Module, ModuleConfig, Shape, ShapeIndex, Signature, names,
    parse_module,
};

const KEYS: &[&str] = &[
    "is_scheduled",
    "replica_count",
    "num_partitions",
    "entry_computation_layout",
    "input_output_alias",
    "buffer_donor",
    "alias_passthrough_params",
    "allow_spmd_sharding_propagation_to_parameters",
    "allow_spmd_sharding_propagation_to_output",
    "frontend_attributes",
    "origin_recovery_table",
];

#[derive(Default)]
pub(super) struct Header<'a> {
    pub name: Option<&'a str>,
    pub is_scheduled: bool,
    pub config: ModuleConfig,
}

/// The layouts that a header without an `entry_computation_layout` means.
///
/// XLA takes those of the entry's own instructions, unless the header has one of these options.
pub(super) fn assumed_signature(config: &ModuleConfig, entry: &Computation) -> Signature {
    let own = Signature::of(entry);
    let has_options = config.alias_passthrough_parameters
        || config.replica_count.max(config.partition_count) > Some(1)
        || !config.propagate_to_parameters.is_empty()
        || !config.propagate_to_output.is_empty();
    if !has_options {
        return own;
    }
    let in_its_memory = |array: &ArrayShape| match array.layout() {
        Layout::Custom(details) => Layout::new(LayoutDetails {
            minor_to_major: (0..array.rank()).rev().collect(),
            memory_space: details.memory_space,
            ..LayoutDetails::default()
        }),
        Layout::RowMajor | Layout::Unspecified => Layout::RowMajor,
    };
    let row_major = |shape: &Shape| shape.map_arrays(&mut |it| it.clone().with_layout(in_its_memory(it)));
    Signature { parameters: own.parameters.iter().map(row_major).collect(), result: row_major(&own.result) }
}

impl<'a> Cursor<'a> {
    pub(super) fn header(&mut self) -> Parsed<Header<'a>> {
        let mut header = Header::default();
        if self.eat_word("HloModule") {
            self.eat(b'%');
            header.name = Some(self.take_while(names::is_name_byte)).filter(|it| !it.is_empty());
            self.eat(b':');
            while self.eat(b',') {
                self.header_attribute(&mut header)?;
            }
        }
        header.config.stack_frames = self.stack_frames()?.map(Arc::new);
        Ok(header)
    }

    fn header_attribute(&mut self, header: &mut Header<'_>) -> Parsed {
        let (config, key) = (&mut header.config, self.one_of("module attribute", KEYS)?);
        self.expect(b'=')?;
        match key {
            "is_scheduled" => header.is_scheduled = self.value()?,
            "replica_count" => config.replica_count = Some(self.device_count()?),
            "num_partitions" => config.partition_count = Some(self.device_count()?),
            "entry_computation_layout" => config.entry_layout = Some(self.value()?),
            "input_output_alias" => config.aliases = self.value()?,
            "buffer_donor" => config.donors = self.value()?,
            "alias_passthrough_params" => config.alias_passthrough_parameters = self.value()?,
            "allow_spmd_sharding_propagation_to_parameters" => config.propagate_to_parameters = self.flags()?,
            "allow_spmd_sharding_propagation_to_output" => config.propagate_to_output = self.flags()?,
            "frontend_attributes" => config.frontend_attributes = self.value()?,
            _ => Arc::make_mut(config.carried.get_or_insert_default()).original_value_recovery_table = self.value()?,
        }
        Ok(())
    }

    fn device_count(&mut self) -> Parsed<usize> {
        let start = self.at();
        match self.value()? {
            count @ 1..=MAX_DEVICES => Ok(count),
            _ => Err(self.fault(start, format!("a count of devices must lie between 1 and {MAX_DEVICES}"))),
        }
    }

    fn flags(&mut self) -> Parsed<Vec<bool>> {
        if self.peek() == b'{' { self.value() } else { Ok(vec![self.value()?]) }
    }

    fn stack_frames(&mut self) -> Parsed<Option<StackFrameIndexProto>> {
        let start = self.at();
        let index = StackFrameIndexProto {
            file_names: self.table("FileNames")?,
            function_names: self.table("FunctionNames")?,
            file_locations: self.table("FileLocations")?,
            stack_frames: self.table("StackFrames")?,
        };
        self.checked(start, admit::stack_frames(&index))?;
        Ok(Some(index).filter(|it| *it != StackFrameIndexProto::default()))
    }

    /// Rows that are numbered from 1, if the title comes next.
    fn table<T: Text>(&mut self, title: &str) -> Parsed<Vec<T>> {
        let mut rows = Vec::new();
        if self.eat_word(title) {
            while self.peek().is_ascii_digit() {
                let start = self.at();
                if self.value::<usize>()? != rows.len() + 1 {
                    return Err(self.fault(start, format!("expected row {} of `{title}`", rows.len() + 1)));
                }
                rows.push(self.value()?);
            }
        }
        Ok(rows)
    }
}

pub(super) fn print_header(out: &mut String, module: &Module, style: Style) {
    fn entry<T: Text + Default + PartialEq>(out: &mut String, key: &str, value: &T) {
        if *value != T::default() {
            put!(out, ", {key}=");
            value.print(out);
        }
    }
    let (config, signature) = (module.config(), module.entry_signature());
    put!(out, "HloModule {}", names::legal(module.name()));
    entry(out, "is_scheduled", &module.is_scheduled());
    entry(out, "input_output_alias", &config.aliases);
    entry(out, "buffer_donor", &config.donors);
    entry(out, "alias_passthrough_params", &config.alias_passthrough_parameters);
    if style == Style::Full || signature != assumed_signature(config, module.entry()) {
        field(out, ", entry_computation_layout=", &signature);
    }
    entry(out, "allow_spmd_sharding_propagation_to_parameters", &config.propagate_to_parameters);
    entry(out, "allow_spmd_sharding_propagation_to_output", &config.propagate_to_output);
    entry(out, "replica_count", &config.replica_count.filter(|&count| count > 1));
    entry(out, "num_partitions", &config.partition_count.filter(|&count| count > 1));
    entry(out, "frontend_attributes", &config.frontend_attributes);
    if let Some(table) = config.carried.as_ref().and_then(|it| it.original_value_recovery_table.as_ref()) {
        entry(out, "origin_recovery_table", table);
    }
    out.push('\n');
    if let Some(index) = config.stack_frames.as_ref().filter(|_| style == Style::Full) {
        print_table(out, "FileNames", &index.file_names);
        print_table(out, "FunctionNames", &index.function_names);
        print_table(out, "FileLocations", &index.file_locations);
        print_table(out, "StackFrames", &index.stack_frames);
    }
}

fn print_table(out: &mut String, title: &str, rows: &[impl Text]) {
    put!(out, "\n{title}\n");
    for (position, row) in rows.iter().enumerate() {
        put!(out, "{} ", position + 1);
        row.print(out);
        out.push('\n');
    }
}

impl Text for Signature {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect(b'{')?;
        let parameters = cursor.list::<Shape, _>(b'(', b')')?;
        cursor.expect_str("->")?;
        let result = cursor.value()?;
        cursor.expect(b'}').map(|()| Self { parameters, result })
    }

    fn print(&self, out: &mut String) {
        out.push('{');
        print_shapes(out, &self.parameters, Layouts::All);
        field(out, "->", &self.result);
        out.push('}');
    }
}

impl Text for Alias {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let output = cursor.value()?;
        cursor.expect(b':')?;
        cursor.expect(b'(')?;
        let parameter = cursor.value()?;
        cursor.expect(b',')?;
        let parameter_index = cursor.value()?;
        let required =
            cursor.eat(b',') && cursor.one_of("kind of alias", &["may-alias", "must-alias"])? == "must-alias";
        cursor.expect(b')').map(|()| Self { output, parameter, parameter_index, required })
    }

    fn print(&self, out: &mut String) {
        self.output.print(out);
        field(out, ": (", &self.parameter);
        field(out, ", ", &self.parameter_index);
        out.push_str(if self.required { ", must-alias)" } else { ", may-alias)" });
    }
}

/// A donor.
impl Text for (usize, ShapeIndex) {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.expect(b'(')?;
        let parameter = cursor.value()?;
        cursor.expect(b',')?;
        let index = cursor.value()?;
        cursor.expect(b')').map(|()| (parameter, index))
    }

    fn print(&self, out: &mut String) {
        field(out, "(", &self.0);
        field(out, ", ", &self.1);
        out.push(')');
    }
}

impl Text for FileLocation {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut it = Self::default();
        let keys = ["file_name_id", "function_name_id", "line", "end_line", "column", "end_column"];
        cursor.record("location", &keys, |cursor, key| {
            *match key {
                "file_name_id" => &mut it.file_name_id,
                "function_name_id" => &mut it.function_name_id,
                "line" => &mut it.line,
                "end_line" => &mut it.end_line,
                "column" => &mut it.column,
                _ => &mut it.end_column,
            } = cursor.value()?;
            Ok(())
        })?;
        Ok(it)
    }

    fn print(&self, out: &mut String) {
        let Self { file_name_id, function_name_id, line, end_line, column, end_column } = self;
        put!(out, "{{file_name_id={file_name_id} function_name_id={function_name_id} ");
        put!(out, "line={line} end_line={end_line} column={column} end_column={end_column}}}");
    }
}

/// XLA writes one more than the parent's id.
impl Text for StackFrame {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut it = Self::default();
        cursor.record("stack frame", &["file_location_id", "parent_frame_id"], |cursor, key| match key {
            "file_location_id" => cursor.value().map(|id| it.file_location_id = id),
            _ => cursor.value().map(|id: i32| it.parent_frame_id = id.max(1) - 1),
        })?;
        Ok(it)
    }

    fn print(&self, out: &mut String) {
        put!(out, "{{file_location_id={} parent_frame_id={}}}", self.file_location_id, self.parent_frame_id + 1);
    }
}

impl Text for OriginalValueRecoveryTableProto {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut entries = Vec::new();
        cursor.expect(b'{')?;
        while !cursor.eat(b'}') {
            let old_original_array = cursor.value()?;
            cursor.expect(b':')?;
            let mut entry = Entry { old_original_array, new_original_array: cursor.value()?, recovery_module: None };
            if cursor.eat(b',') {
                let (start, text) = (cursor.at(), cursor.value::<String>()?);
                if text.contains("origin_recovery_table") {
                    return Err(cursor.fault(start, "a recovery module has a recovery table of its own"));
                }
                let first_line = |error: crate::ReadError| error.to_string().lines().next().map(String::from);
                let module = parse_module(&text).map_err(|error| {
                    cursor.fault(start, format!("in this module: {}", first_line(error).unwrap_or_default()))
                })?;
                entry.recovery_module = Some(module.to_proto());
            }
            entries.push(entry);
        }
        Ok(Self { entries })
    }

    fn print(&self, out: &mut String) {
        out.push('{');
        join(out, &self.entries, " ", |out, entry| {
            entry.old_original_array.clone().unwrap_or_default().print(out);
            field(out, " : ", &entry.new_original_array.clone().unwrap_or_default());
            if let Some(Ok(module)) = entry.recovery_module.as_ref().map(Module::from_proto) {
                field(out, ", ", &module.to_text());
            }
        });
        out.push('}');
    }
}
