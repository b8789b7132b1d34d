//! Metadata in protos, and the table of payloads that they may point into.

use hlo_proto::payload::PayloadSource;
use hlo_proto::{self as proto, Message};

use crate::Metadata;
use crate::admit::Checked;
use crate::annotations::MetadataDetails;

/// The bytes of `payload`, which may be a position in `table`.
pub(super) fn import_payload(payload: Option<&proto::Payload>, table: &[Vec<u8>]) -> Checked<Option<Vec<u8>>> {
    match payload.and_then(|it| it.payload_source.as_ref()) {
        None => Ok(None),
        Some(PayloadSource::Value(bytes)) => Ok(Some(bytes.clone())),
        Some(&PayloadSource::Id(id)) => match usize::try_from(id).ok().and_then(|id| table.get(id)) {
            Some(bytes) => Ok(Some(bytes.clone())),
            None => Err(format!("the module has no payload {id}")),
        },
    }
}

pub(super) fn import_metadata(wire: &proto::OpMetadata, payloads: &[Vec<u8>]) -> Checked<Metadata> {
    let details = MetadataDetails {
        profile_types: wire.profile_type.clone(),
        deduplicated_name: wire.deduplicated_name.clone(),
        scheduling_name: wire.scheduling_name.clone(),
        payload: import_payload(wire.metadata_payload.as_ref(), payloads)?,
        code_size_bytes: wire.size_of_generated_code_in_bytes,
        working_set_bytes: wire.size_of_memory_working_set_in_bytes,
        profile_info: wire.profile_info.as_ref().map(Message::encode_to_vec),
    };
    Ok(Metadata {
        op_type: wire.op_type.clone(),
        op_name: wire.op_name.clone(),
        source_file: wire.source_file.clone(),
        source_line: wire.source_line,
        stack_frame_id: wire.stack_frame_id,
        source_end_line: wire.source_end_line,
        source_column: wire.source_column,
        source_end_column: wire.source_end_column,
        details: (details != MetadataDetails::default()).then(|| Box::new(details)),
    })
}

pub(super) fn export_metadata(metadata: &Metadata) -> proto::OpMetadata {
    let details = metadata.details.as_deref().cloned().unwrap_or_default();
    let payload = |bytes| proto::Payload { payload_source: Some(PayloadSource::Value(bytes)) };
    proto::OpMetadata {
        op_type: metadata.op_type.clone(),
        op_name: metadata.op_name.clone(),
        source_file: metadata.source_file.clone(),
        source_line: metadata.source_line,
        stack_frame_id: metadata.stack_frame_id,
        source_end_line: metadata.source_end_line,
        source_column: metadata.source_column,
        source_end_column: metadata.source_end_column,
        profile_type: details.profile_types,
        deduplicated_name: details.deduplicated_name,
        scheduling_name: details.scheduling_name,
        metadata_payload: details.payload.map(payload),
        size_of_generated_code_in_bytes: details.code_size_bytes,
        size_of_memory_working_set_in_bytes: details.working_set_bytes,
        profile_info: details.profile_info.and_then(|bytes| Message::decode(&bytes[..]).ok()),
    }
}
