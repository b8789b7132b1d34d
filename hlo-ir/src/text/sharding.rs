//! `sharding=` annotations.

use std::sync::Arc;

use super::devices::{print_axes, print_devices};
use super::{Cursor, Parsed, Text, field, join, list, put};
use crate::{
    AxisRef, DeviceList, Mesh, Metadata, NamedDimension, NamedSharding, ShardGroup, Sharding, ShardingKind,
    SubgroupKind, Tiling, admit,
};

const WORDS: &[&str] = &[
    "replicated",
    "devices",
    "last_tile_dim_replicate",
    "last_tile_dims",
    "manual",
    "unknown",
    "unreduced",
    "maximal",
    "device",
    "shard_as",
    "shard_like",
    "metadata",
];

impl Text for Sharding {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        let mut ahead = *cursor;
        if !(ahead.eat(b'{') && matches!(ahead.peek(), b'{' | b'}')) {
            return cursor.leaf_sharding();
        }
        let mut leaves = Vec::new();
        cursor.each(b'{', b'}', |cursor| cursor.leaf_sharding().map(|leaf| leaves.push(leaf)))?;
        Ok(ShardingKind::Tuple(leaves).into())
    }

    fn print(&self, out: &mut String) {
        match &self.kind {
            ShardingKind::Tuple(leaves) => return leaves.print(out),
            ShardingKind::Replicated => out.push_str("{replicated"),
            ShardingKind::Maximal(device) => put!(out, "{{maximal device={device}"),
            ShardingKind::Manual => out.push_str("{manual"),
            ShardingKind::Unknown => out.push_str("{unknown"),
            ShardingKind::Unreduced => out.push_str("{unreduced"),
            ShardingKind::Tiled(tiling) => print_tiling(out, tiling),
            ShardingKind::Named(named) => print_named(out, named),
        }
        let gap = if matches!(self.kind, ShardingKind::Named(_)) { ", " } else { " " };
        match self.group {
            Some(ShardGroup::As(id)) => put!(out, "{gap}shard_as {id}"),
            Some(ShardGroup::Like(id)) => put!(out, "{gap}shard_like {id}"),
            None => {}
        }
        if !self.metadata.is_empty() {
            put!(out, "{gap}metadata=");
            match &self.metadata[..] {
                [only] if **only != Metadata::default() => only.print(out),
                several => list(out, '{', several.iter().map(|it| &**it), '}'),
            }
        }
        out.push('}');
    }
}

impl Cursor<'_> {
    fn leaf_sharding(&mut self) -> Parsed<Sharding> {
        let start = self.at();
        self.expect(b'{')?;
        let mut kind = (self.after_name() == Some(b'[')).then(|| self.named_sharding()).transpose()?;
        let (mut subgroups, mut group, mut metadata) = (Vec::new(), None, Vec::new());
        while !self.eat(b'}') {
            self.eat(b',');
            let word_start = self.at();
            let mut placed = None;
            match self.one_of("sharding keyword", WORDS)? {
                "replicated" => placed = Some(ShardingKind::Replicated),
                "manual" => placed = Some(ShardingKind::Manual),
                "unknown" => placed = Some(ShardingKind::Unknown),
                "unreduced" => placed = Some(ShardingKind::Unreduced),
                "device" => placed = Some(ShardingKind::Maximal(self.assigned()?)),
                "devices" => {
                    self.expect(b'=')?;
                    let tile_dims = self.list::<usize, _>(b'[', b']')?;
                    let devices = if self.eat_str("<=") { self.iota()? } else { self.device_ids()? };
                    placed = Some(ShardingKind::Tiled(Tiling { tile_dims, devices, subgroups: Vec::new() }));
                }
                "last_tile_dim_replicate" => subgroups = vec![SubgroupKind::Replicated],
                "last_tile_dims" => subgroups = self.assigned()?,
                "shard_as" => group = Some(ShardGroup::As(self.value()?)),
                "shard_like" => group = Some(ShardGroup::Like(self.value()?)),
                "metadata" => metadata = self.sharding_metadata()?,
                _maximal => {}
            }
            if placed.is_some() && std::mem::replace(&mut kind, placed).is_some() {
                return Err(self.fault(word_start, "the sharding has placed its value already"));
            }
        }
        let kind = match kind {
            Some(ShardingKind::Tiled(Tiling { devices: DeviceList::Explicit(ids), .. })) if ids.len() == 1 => {
                ShardingKind::Maximal(ids[0] as i64)
            }
            Some(ShardingKind::Tiled(tiling)) => ShardingKind::Tiled(Tiling { subgroups, ..tiling }),
            Some(kind) if subgroups.is_empty() => kind,
            _ => return Err(self.fault(start, "the sharding names no devices")),
        };
        let sharding = Sharding { kind, group, metadata };
        self.checked(start, admit::sharding(&sharding)).map(|()| sharding)
    }

    /// One record, or a list of them.
    fn sharding_metadata(&mut self) -> Parsed<Vec<Arc<Metadata>>> {
        self.expect(b'=')?;
        let mut ahead = *self;
        let records = if ahead.eat(b'{') && ahead.peek() == b'{' { self.value()? } else { vec![self.value()?] };
        Ok(records.into_iter().map(Arc::new).collect())
    }

    fn named_sharding(&mut self) -> Parsed<ShardingKind> {
        let mut named = NamedSharding { mesh: self.value()?, ..NamedSharding::default() };
        loop {
            let mut ahead = *self;
            if !ahead.eat(b',') {
                break;
            }
            if ahead.peek() == b'[' {
                ahead.each(b'[', b']', |cursor| {
                    cursor.axes(&named.mesh).map(|(axes, open)| named.dimensions.push(NamedDimension { axes, open }))
                })?;
            } else {
                let (axes, whole) = match ahead.word("`[` or a keyword")? {
                    "replicated" => (&mut named.replicated_axes, Vec::new()),
                    "unreduced" => (&mut named.unreduced_axes, all_axes(&named.mesh)),
                    "manual" => (&mut named.manual_axes, all_axes(&named.mesh)),
                    _ => break,
                };
                *axes = if ahead.eat(b'=') { ahead.axes(&named.mesh)?.0 } else { whole };
            }
            *self = ahead;
        }
        Ok(ShardingKind::Named(Box::new(named)))
    }
}

fn all_axes(mesh: &Mesh) -> Vec<AxisRef> {
    (0..mesh.axes.len()).map(|axis| AxisRef { axis, sub_axis: None }).collect()
}

impl Text for SubgroupKind {
    const SEPARATOR: &str = ", ";

    fn parse(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        Ok(match cursor.one_of("kind of subgroup", &["replicated", "manual", "unreduced"])? {
            "replicated" => Self::Replicated,
            "manual" => Self::Manual,
            _ => Self::Unreduced,
        })
    }

    fn print(&self, out: &mut String) {
        out.push_str(match self {
            Self::Replicated => "replicated",
            Self::Manual => "manual",
            Self::Unreduced => "unreduced",
        });
    }
}

fn print_tiling(out: &mut String, tiling: &Tiling) {
    out.push_str("{devices=");
    list(out, '[', &tiling.tile_dims, ']');
    if matches!(tiling.devices, DeviceList::Iota { .. }) {
        out.push_str("<=");
    }
    print_devices(out, &tiling.devices);
    match tiling.subgroups[..] {
        [] => {}
        [SubgroupKind::Replicated] => out.push_str(" last_tile_dim_replicate"),
        _ => field(out, " last_tile_dims=", &tiling.subgroups),
    }
}

fn print_named(out: &mut String, named: &NamedSharding) {
    let NamedSharding { mesh, dimensions, replicated_axes, unreduced_axes, manual_axes } = named;
    field(out, "{", mesh);
    let lists = [("replicated", replicated_axes), ("unreduced", unreduced_axes), ("manual", manual_axes)];
    let lists: Vec<_> = lists.into_iter().filter(|(_, axes)| !axes.is_empty()).collect();
    match (&dimensions[..], &lists[..]) {
        ([], []) if mesh.axes.is_empty() && mesh.devices.is_some() => {}
        ([], []) => out.push_str(", replicated"),
        ([], &[(word @ ("unreduced" | "manual"), axes)]) if *axes == all_axes(mesh) => put!(out, ", {word}"),
        _ => {
            out.push_str(", [");
            join(out, dimensions, ", ", |out, it| print_axes(out, mesh, &it.axes, it.open));
            out.push(']');
            for (word, axes) in lists {
                put!(out, ", {word}=");
                print_axes(out, mesh, axes, false);
            }
        }
    }
}
