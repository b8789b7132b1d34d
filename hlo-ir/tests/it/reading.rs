//! Files as people have them.

use hlo_ir::{Literal, read};
use hlo_proto::{HloProto, HloSnapshot, Message};

const CLEAN: &str = "HloModule m, replica_count=2

twice (a: f32[]) -> f32[] {
  a = f32[] parameter(0)
  ROOT b = f32[] add(a, a), backend_config={\"on\":
    \"two lines\"}
}

ENTRY main {
  x = f32[] parameter(0), metadata={op_name=\"é\"}
  ROOT y = f32[] call(x), to_apply=twice
}
";

#[track_caller]
fn text_of(bytes: impl AsRef<[u8]>) -> String {
    read(bytes.as_ref()).unwrap_or_else(|error| panic!("{error}")).module.to_text()
}

#[track_caller]
fn error_of(bytes: impl AsRef<[u8]>) -> String {
    read(bytes.as_ref()).unwrap_err().to_string()
}

#[test]
fn encodings_and_line_ends_do_not_matter() {
    let windows = CLEAN.replace('\n', "\r\n");
    for text in [windows.clone(), format!("\u{feff}{windows}")] {
        assert_eq!(text_of(&text), text_of(CLEAN));
        for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(text_of(text.encode_utf16().flat_map(bytes_of).collect::<Vec<_>>()), text_of(CLEAN));
        }
    }
    assert_eq!(text_of(CLEAN.replace(" = ", "\t=\u{a0}")), text_of(CLEAN));
    assert_eq!(text_of([b"// caf\xe9\n", CLEAN.as_bytes()].concat()), text_of(CLEAN));
}

#[test]
fn a_module_is_found_in_a_log_or_in_markdown() {
    let prefixed = |prefix: &str| CLEAN.lines().map(|line| format!("{prefix} {line}\n")).collect::<String>();
    let texts = [
        format!("Why is this HloModule so slow?\n\n```hlo\n{CLEAN}```\n\nI tried x = f(y) {{\n}}"),
        format!("\x1b[33mWARNING\x1b[0m: no GPU\n[info] after dce: {CLEAN}done in 3 s (ok)\n{{\n}}\n"),
        format!(
            "I0102 03:04:05.6 7 a.cc:1] start\n{}W0102 03:04:05.6 7 a.cc:2] end",
            prefixed("I0102 03:04:05.6 7 b.cc:8]")
        ),
        prefixed("2025-01-02 03:04:05.678: I xla/service/dump.cc:9]"),
        CLEAN.replace("ENTRY", "E0102 03:04:05.6 7 other_thread.cc:1] hello\nENTRY"),
    ];
    for text in texts {
        assert_eq!(text_of(&text), text_of(CLEAN), "{text}");
    }
    for fragment in [CLEAN.split_once('\n').unwrap().1, "x = f32[] parameter(0)\ny = negate(x)\n"] {
        assert_eq!(text_of(format!("Look:\n```\n{fragment}```\nThanks")), text_of(fragment));
    }
}

#[test]
fn an_error_in_a_log_keeps_its_line() {
    let error = error_of(format!("one\ntwo\n{}", CLEAN.replace("call(", "cal(")));
    assert!(error.starts_with("there is no opcode `cal`; did you mean `call`?\n --> 13:18"), "{error}");
    assert!(error_of(format!("before\n{CLEAN}after\n{CLEAN}")).contains("from line 2 and from line 15"));
}

#[test]
fn text_that_is_cut_anywhere_is_refused() {
    let text = text_of(CLEAN.replace("call(x), to_apply=twice", "convert(x)").replace("y = f32", "y = s32"));
    for end in 0..text.trim_end().len() {
        assert!(read(&text.as_bytes()[..end]).is_err(), "{}", &text[..end]);
    }
}

#[test]
fn foreign_files_are_named() {
    let mlir = "#loc = loc(unknown)\nmodule @jit_f {\n  func.func public @main() {\n  }\n}";
    let files: [(&[u8], _); 7] = [
        (mlir.as_bytes(), "StableHLO"),
        (b"ML\xefR\x0d", "StableHLO"),
        (b"{ lambda ; a:f32[]. let b:f32[] = sin a in (b,) }", "jaxpr"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x93NUMPY\x01", "numpy"),
        (b" \n", "empty"),
        (b"\x7fELF\x02\x01\x01\0", "another kind of file"),
    ];
    for (bytes, cause) in files {
        assert!(error_of(bytes).contains(cause), "{}", error_of(bytes));
    }
}

#[test]
fn binary_messages_are_told_apart_and_refused_when_cut() {
    let module = read(CLEAN.replace(", replica_count=2", "").as_bytes()).unwrap().module;
    let dump = HloProto { hlo_module: Some(module.to_proto()) };
    let snapshot = HloSnapshot { hlo: Some(dump.clone()), ..HloSnapshot::default() };
    for bytes in [module.to_proto().encode_to_vec(), dump.encode_to_vec(), snapshot.encode_to_vec()] {
        assert_eq!(text_of(&bytes), module.to_text());
        assert!(error_of(&bytes[..bytes.len() / 2]).contains("cut short"));
    }
}

#[test]
fn protobuf_text_is_read_like_binary() {
    let module = r#"
        name: "m" entry_computation_id: 7
        # A newer XLA has more fields.
        novelty { depth: [1, 2] inner < text: "}" > } 99: 5
        computations {
          name: 'ma' "in"; id: 7, root_id: 2
          instructions: [{ name: "x" opcode: "parameter" id: 1 shape { element_type: F32 dimensions: [2] } }]
          instructions {
            name: "k" opcode: "constant" id: 0x2 shape { element_type: 11 dimensions: 2 }
            literal { shape { element_type: F32 dimensions: 2 } f32s: -inf f32s: 1.5f }
          }
        }"#;
    let expected = "ENTRY %main (x: f32[2]) -> f32[2] {
  %x = f32[2] parameter(0)
  ROOT %k = f32[2] constant({-inf, 1.5})
}\n";
    let argument = "arguments { shape { element_type: F32 dimensions: 2 } f32s: [3, 4] }";
    let snapshot = format!("hlo {{ hlo_module {{ {module} }} }} {argument}");
    for text in [module, &format!("# proto-file: hlo.proto\nhlo_module {{ {module} }}"), &snapshot] {
        assert!(text_of(text).ends_with(expected), "{}", text_of(text));
    }
    let arguments = read(snapshot.as_bytes()).unwrap().arguments.unwrap();
    assert_eq!(arguments[0].bytes(), Literal::from_slice([2], &[3f32, 4.0]).unwrap().bytes());
    assert!(error_of(module.replacen("F32", "F33", 1)).contains("did you mean `F32`?\n --> 7:"));
    assert!(error_of(module.replace("\"constant\"", "\"konstant\"")).starts_with("instruction `k` of `main`"));
}

#[test]
fn a_proto_keeps_the_order_of_its_ids() {
    let module = read(b"a = f32[] constant(1) b = f32[] constant(2) c = add(b, a)").unwrap().module;
    let mut proto = module.to_proto();
    proto.computations[0].instructions.swap(0, 1);
    assert_eq!(text_of(proto.encode_to_vec()), module.to_text());
}

#[test]
fn a_header_with_options_makes_the_entry_row_major_as_in_xla() {
    for (options, result) in [("", "f32[2,3]{0,1}"), (", replica_count=2", "f32[2,3]{1,0}")] {
        let module = read(format!("HloModule m{options} ENTRY e {{ x = f32[2,3]{{0,1}} parameter(0) }}").as_bytes());
        assert_eq!(format!("{:#}", module.unwrap().module.entry_signature().result), result);
    }
}
