//! Lists, meshes and groups of devices.

use super::fault::{Fault, Parsed};
use super::string::quote;
use super::{Cursor, Text, join, list, put};
use crate::{AxisRef, DeviceList, Dims, MAX_RANK, Mesh, MeshAxis, ReplicaGroups, admit};

impl Text for ReplicaGroups {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let start = cursor.at();
        let groups = match cursor.peek() {
            b'{' => Self::Explicit(cursor.value()?),
            b'[' => {
                let [group_count, group_size] = cursor.list::<usize, Dims>(b'[', b']')?[..] else {
                    return Err(cursor.fault(start, "expected the number of groups and their size"));
                };
                cursor.expect_str("<=")?;
                Self::Iota { group_count, group_size, devices: cursor.iota()? }
            }
            b'm' => {
                let mesh: Mesh = cursor.value()?;
                Self::Mesh { axes: cursor.axes(&mesh)?.0, mesh }
            }
            _ => return Err(cursor.expected("groups such as `{{0,1},{2,3}}` or `[2,2]<=[4]`")),
        };
        cursor.checked(start, admit::groups(&groups)).map(|()| groups)
    }

    fn print(&self, out: &mut String) {
        match self {
            Self::Iota { group_count, group_size, devices: devices @ DeviceList::Iota { .. } } => {
                put!(out, "[{group_count},{group_size}]<=");
                print_devices(out, devices);
            }
            Self::Mesh { mesh, axes } => {
                mesh.print(out);
                out.push(' ');
                print_axes(out, mesh, axes, false);
            }
            Self::Explicit(_) | Self::Iota { .. } => self.to_lists().print(out),
        }
    }
}

impl Text for Mesh {
    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let (start, mut mesh) = (cursor.at(), Self::default());
        if cursor.one_of("kind of mesh", &["mesh", "maximal_mesh"])? == "maximal_mesh" {
            cursor.expect(b'[')?;
            cursor.expect_str("device_id")?;
            mesh.devices = Some(DeviceList::Explicit(vec![cursor.assigned()?]));
            return cursor.expect(b']').map(|()| mesh);
        }
        cursor.each(b'[', b']', |cursor| {
            mesh.axes.push(MeshAxis { name: cursor.axis_name()?, size: cursor.assigned()? });
            match mesh.axes.len() {
                ..=MAX_RANK => Ok(()),
                _ => Err(cursor.fault(start, format!("a mesh has more than {MAX_RANK} axes"))),
            }
        })?;
        let mut ahead = *cursor;
        if ahead.eat(b',') && ahead.eat_word("device_ids") {
            *cursor = ahead;
            cursor.expect(b'=')?;
            cursor.expect(b'(')?;
            mesh.devices = Some(if cursor.peek() == b'[' { cursor.iota()? } else { cursor.device_ids()? });
            cursor.expect(b')')?;
        }
        Ok(mesh)
    }

    fn print(&self, out: &mut String) {
        if let Some(devices) = self.devices.as_ref().filter(|it| self.axes.is_empty() && it.len() == 1) {
            return put!(out, "maximal_mesh[device_id={}]", devices.get(0));
        }
        out.push_str("mesh[");
        join(out, &self.axes, ",", |out, axis| {
            quote(out, axis.name.as_bytes(), '\'');
            put!(out, "={}", axis.size);
        });
        out.push(']');
        if let Some(devices) = &self.devices {
            out.push_str(", device_ids=(");
            print_devices(out, devices);
            out.push(')');
        }
    }
}

impl Cursor<'_> {
    /// `[dims]`, then perhaps `T(permutation)`.
    pub(super) fn iota(&mut self) -> Parsed<DeviceList> {
        let dims: Dims = self.list::<usize, _>(b'[', b']')?;
        let mut ahead = *self;
        if !(ahead.eat_word("T") && ahead.peek() == b'(') {
            return Ok(DeviceList::Iota { permutation: (0..dims.len()).collect(), dims });
        }
        *self = ahead;
        Ok(DeviceList::Iota { dims, permutation: self.list::<usize, _>(b'(', b')')? })
    }

    /// Ids with commas between them, and no brackets.
    pub(super) fn device_ids(&mut self) -> Parsed<DeviceList> {
        let mut ids = vec![self.value()?];
        while self.eat(b',') {
            ids.push(self.value()?);
        }
        Ok(DeviceList::Explicit(ids))
    }

    fn axis_name(&mut self) -> Parsed<String> {
        match self.peek() {
            b'\'' | b'"' => self.value(),
            b'0'..=b'9' => Ok(self.take_while(|byte| byte.is_ascii_digit()).into()),
            _ => self.word("the name of an axis").map(String::from),
        }
    }

    /// Axes of `mesh` in braces, and whether a `?` is among them.
    pub(super) fn axes(&mut self, mesh: &Mesh) -> Parsed<(Vec<AxisRef>, bool)> {
        let (mut axes, mut open) = (Vec::new(), false);
        self.each(b'{', b'}', |cursor| {
            if cursor.eat(b'?') {
                open = true;
                return Ok(());
            }
            let (start, name) = (cursor.at(), cursor.axis_name()?);
            let names = || mesh.axes.iter().map(|it| it.name.as_str());
            let axis = names().position(|it| it == name);
            let axis = axis.ok_or_else(|| Fault::unknown(cursor.since(start), "axis", &name, names()))?;
            let mut sub_axis = None;
            if cursor.eat(b':') {
                cursor.expect(b'(')?;
                let before = cursor.value()?;
                cursor.expect(b')')?;
                sub_axis = Some((before, cursor.value()?));
            }
            axes.push(AxisRef { axis, sub_axis });
            Ok(())
        })?;
        Ok((axes, open))
    }
}

pub(super) fn print_devices(out: &mut String, devices: &DeviceList) {
    match devices {
        DeviceList::Explicit(ids) => join(out, ids, ",", |out, id| put!(out, "{id}")),
        DeviceList::Iota { dims, permutation } => {
            list(out, '[', dims, ']');
            if dims.len() > 1 {
                out.push('T');
                list(out, '(', permutation, ')');
            }
        }
    }
}

pub(super) fn print_axes(out: &mut String, mesh: &Mesh, axes: &[AxisRef], open: bool) {
    out.push('{');
    join(out, axes, ",", |out, part| {
        quote(out, mesh.axes.get(part.axis).map_or("?", |it| &it.name).as_bytes(), '\'');
        if let Some((before, size)) = part.sub_axis {
            put!(out, ":({before}){size}");
        }
    });
    if open {
        out.push_str(if axes.is_empty() { "?" } else { ",?" });
    }
    out.push('}');
}
