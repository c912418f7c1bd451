//! The writer and the reader together, with no broker.

use std::io::{self, Read, Write};

use fastrand::Rng;

use super::DumpWriter;
use super::decode::Stored;
use super::encode::Line;
use super::line_ranges::LineRanges;
use super::reader::{Fault, Item, Reader};
use crate::{Decimal, Properties, Table, Text, Value, table};

/// Written by the first release of the format. It must never be changed.
const VERSION_1: &str = include_str!("version-1.jsonl");

/// Properties as they are on the wire, so that equality is exact, and a body.
type Wire = (Vec<u8>, Vec<u8>);

fn wire(properties: &Properties, body: impl AsRef<[u8]>) -> Wire {
    let mut encoded = Vec::new();
    properties.encode(&mut encoded).unwrap();
    (encoded, body.as_ref().into())
}

fn with_headers(headers: Table, body: &str) -> Wire {
    wire(Properties::new().set_headers(headers), body)
}

fn line((properties, body): &Wire) -> Line<'_> {
    Line { exchange: b"shop", routing_key: b"paid", properties, body }
}

fn dump(messages: &[Wire]) -> String {
    let mut writer = DumpWriter::new(Vec::new(), "orders").unwrap();
    messages.iter().for_each(|message| writer.write_message(&line(message)).unwrap());
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

#[derive(Debug, Default)]
struct Found {
    messages: Vec<Wire>,
    flaws: Vec<String>,
    fault: Option<(u64, Fault)>,
}

fn read_from(mut reader: Reader<impl Read>) -> Found {
    let mut found = Found::default();
    loop {
        match reader.next() {
            (_, Ok(Item::Nothing)) => {}
            (_, Ok(Item::Flaw(flaw))) => found.flaws.push(flaw),
            (_, Ok(Item::Message(stored))) => found.messages.push(match stored {
                Stored::Whole(message) => wire(message.properties(), message.body()),
                Stored::Undecodable { raw_properties } => (raw_properties, Vec::new()),
            }),
            (_, Ok(Item::End)) => return found,
            (line, Err(fault)) => return Found { fault: Some((line, fault)), ..found },
        }
    }
}

fn read(input: impl AsRef<[u8]>) -> Found {
    read_from(Reader::new(input.as_ref(), LineRanges::all()))
}

#[track_caller]
fn read_whole(input: impl AsRef<[u8]>) -> Vec<Wire> {
    let Found { messages, flaws, fault } = read(input);
    assert!(flaws.is_empty() && fault.is_none(), "{flaws:?} {fault:?}");
    messages
}

fn sample() -> Vec<Wire> {
    let mut all = Properties::new();
    all.set_content_type("text/plain").set_content_encoding("utf-8").set_delivery_mode(2).set_priority(9);
    all.set_correlation_id(b"\xff").set_reply_to("answers").set_expiration("60000").set_message_id("m-1");
    all.set_timestamp(u64::MAX).set_message_type("order").set_user_id("ann").set_app_id("till").set_cluster_id("");
    let types = table! {
        "bool" => true, "i8" => -8i8, "u8" => 8u8, "i16" => -16i16, "u16" => 16u16, "i32" => -32, "u32" => 32u32,
        "i64" => -64i64, "huge" => i64::MIN, "L" => Value::LongLong(7), "f32" => 0.1f32, "f64" => -0.0,
        "decimal" => Decimal::new(1250, 2), "time" => Value::Timestamp(1_772_357_400), "text" => "tea",
        "not text" => Text::from(b"\xff\0"), "bytes" => b"tea", "array" => [Value::Void, "a".into()],
        "table" => table! { "$i8" => 1i64 },
    };
    let mut names = table! { "z" => 1i64, "$ref" => 2i64, b"\xff" => 3i64 };
    names.append("z", 4i64);
    names.append("$ref", 5i64);
    vec![
        wire(&all, "{\"tea\": \"größe 🍵\"}\n\u{1b}[2J\u{7f}\u{9b}\u{202e}"),
        with_headers(types, "types"),
        with_headers(names, "names"),
        with_headers(Table::new(), ""),
        wire(&Properties::new(), b"\xff\0"),
        (b"\x20\0\0\0\0\x03\x01aU".into(), Vec::new()),
    ]
}

#[test]
fn version_1_is_read_and_written_as_it_always_was() {
    assert_eq!(read_whole(VERSION_1), sample());
    assert_eq!(dump(&sample()), VERSION_1.replace("\r\n", "\n"));
}

fn random_bytes(rng: &mut Rng) -> Vec<u8> {
    const PIECES: [&str; 14] =
        ["$", "$base64", "$i8", "2:", ":", "a", "\"", "\\", "\n", "\0", "\u{7f}", "\u{85}", "\u{2066}", "🍵"];
    match rng.u8(..4) {
        0 => (0..rng.usize(..9)).map(|_| rng.u8(..)).collect(),
        1 => (0..rng.usize(..9)).map(|_| rng.char(..)).collect::<String>().into(),
        _ => (0..rng.usize(..4)).map(|_| rng.choice(PIECES).unwrap()).collect::<String>().into(),
    }
}

fn random_value(rng: &mut Rng, depth: usize) -> Value {
    let bits = rng.u64(..) >> rng.choice([0, 0, 10, 11, 40]).unwrap();
    match rng.u8(..if depth < 4 { 18 } else { 16 }) {
        0 => rng.bool().into(),
        1 => rng.i8(..).into(),
        2 => rng.u8(..).into(),
        3 => rng.i16(..).into(),
        4 => rng.u16(..).into(),
        5 => rng.i32(..).into(),
        6 => rng.u32(..).into(),
        7 => bits.cast_signed().into(),
        8 => Value::LongLong(bits.cast_signed()),
        9 => Some(f32::from_bits(rng.u32(..))).filter(|float| float.is_finite()).into(),
        10 => Some(f64::from_bits(bits)).filter(|float| float.is_finite()).into(),
        11 => Decimal::new(rng.i32(..), rng.u8(..)).into(),
        12 => Text::from(random_bytes(rng)).into(),
        13 => random_bytes(rng).into(),
        14 => Value::Timestamp(bits),
        15 => Value::Void,
        16 => Value::Array((0..rng.usize(..4)).map(|_| random_value(rng, depth + 1)).collect()),
        _ => random_table(rng, depth + 1).into(),
    }
}

fn random_table(rng: &mut Rng, depth: usize) -> Table {
    let mut table = Table::new();
    for _ in 0..rng.choice([0, 1, 1, 3, if depth == 0 { 40 } else { 2 }]).unwrap() {
        table.append(random_bytes(rng), random_value(rng, depth));
    }
    table
}

fn random_message(rng: &mut Rng) -> Wire {
    let mut properties = Properties::new();
    macro_rules! sometimes {
        ($key:literal, $get:ident, $set:ident) => {
            sometimes!($set, random_bytes(rng))
        };
        ($set:ident, $value:expr) => {
            if rng.bool() {
                properties.$set($value);
            }
        };
    }
    super::format::text_properties!(sometimes);
    sometimes!(set_delivery_mode, rng.u8(..));
    sometimes!(set_priority, rng.u8(..));
    sometimes!(set_timestamp, rng.u64(..));
    sometimes!(set_headers, random_table(rng, 0));
    wire(&properties, random_bytes(rng))
}

#[test]
fn any_message_comes_back_exactly_and_is_safe_on_a_terminal() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let messages: Vec<_> = (0..rng.usize(..4)).map(|_| random_message(rng)).collect();
        let text = dump(&messages);
        let found = read(&text);
        assert!(found.messages == messages && found.fault.is_none(), "seed {seed}: {:?}\n{text}", found.fault);
        let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        assert_eq!(text.matches(acts).collect::<String>(), "\n".repeat(messages.len() + 2), "seed {seed}");
    }
}

#[test]
fn damaged_input_never_panics_or_yields_more_than_it_has() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = Vec::from(VERSION_1);
        let at = rng.usize(..bytes.len() - 3);
        bytes.splice(at..at + rng.usize(..3), random_bytes(rng));
        assert!(read(bytes).messages.len() <= sample().len(), "seed {seed}");
    }
}

#[test]
fn floats_that_json_lacks_keep_their_bits() {
    let properties = b"\x20\0\0\0\0\x12\x01af\x7f\xc0\0\x01\x01bd\xff\xf0\0\0\0\0\0\0";
    let text = dump(&[(properties.into(), Vec::new())]);
    let line = text.lines().nth(1).unwrap();
    assert!(line.contains(r#"{"a":{"$f32":"0x7fc00001"},"b":{"$f64":"0xfff0000000000000"}}"#), "{line}");

    let mut reader = Reader::new(text.split_once('\n').unwrap().1.as_bytes(), LineRanges::all());
    let (_, Ok(Item::Message(stored))) = reader.next() else { panic!("the line is a message") };
    let Stored::Whole(message) = stored else { panic!("its properties are decoded") };
    let headers = message.properties().headers().unwrap();
    assert!(matches!(headers.get("a"), Some(Value::F32(float)) if float.to_bits() == 0x7fc0_0001));
    assert_eq!(headers.get_f64("b"), Some(f64::NEG_INFINITY));
}

#[test]
fn the_deepest_headers_and_large_bodies_come_back() {
    let deepest = (1..64).fold(table! { "n" => Decimal::new(1, 1) }, |inner, _| table! { "in" => inner });
    let messages = [with_headers(deepest, ""), wire(&Properties::new(), vec![0; 1 << 20])];
    let text = dump(&messages);
    assert!(text.len() < 2 << 20, "escapes have made the body {} bytes long", text.len());
    assert!(read_whole(text) == messages);
}

#[test]
fn a_dump_that_is_cut_anywhere_is_known_as_cut() {
    let (text, messages) = (VERSION_1.trim_end().as_bytes(), sample());
    for length in 0..text.len() {
        let found = read(&text[..length]);
        assert!(matches!(found.fault, Some((_, Fault::CutShort(_)))), "at {length}: {:?}", found.fault);
        assert!(messages.starts_with(&found.messages), "at {length}");

        let found = read([&text[..length], text].concat());
        assert_eq!((found.flaws.len(), found.fault.is_some()), (usize::from(length > 0), false), "at {length}");
        assert!(found.messages.ends_with(&messages), "at {length}");
    }
}

#[test]
fn a_dump_gets_no_last_line_after_a_failed_write() {
    struct FailsOnce(bool);

    impl Write for FailsOnce {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if std::mem::take(&mut self.0) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut writer = DumpWriter::new(FailsOnce(true), "orders").unwrap();
    let error = writer.write_message(&line(&wire(&Properties::new(), "a".repeat(100_000)))).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    assert!(writer.finish().is_err());
}

#[test]
fn files_are_read_as_people_save_and_join_them() {
    let text = dump(&sample());
    let saved = [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        format!("\n \n{}", text.replace('\n', " \n\t\n")),
        text.trim_end().into(),
    ];
    for first in &saved {
        assert_eq!(read_whole(first), sample());
        for second in &saved {
            assert_eq!(read_whole(format!("{first}{second}")), [sample(), sample()].concat());
        }
    }
}

#[test]
fn chosen_messages_need_no_first_line_but_a_wrong_count_is_noticed() {
    let lines: Vec<_> = VERSION_1.split_inclusive('\n').collect();
    assert_eq!(read_whole(lines[2..4].concat()), sample()[1..3]);
    assert_eq!(read_whole(lines[2..].concat()), sample()[1..]);

    let found = read([&lines[..1], &lines[2..]].concat().concat());
    assert_eq!(found.flaws, ["the dump that starts on line 1 was changed: its last line counts 6, but it holds 5"]);
}

#[test]
fn a_printed_message_has_no_type_tags() {
    let line = r#"{"body":"b","headers":{"$id":{"$i8":1},"$base64:/w==":{"$base64":"/w=="},"f":0.30000000000000004},
        "properties":{},"redelivered":true,"death":null}"#;
    let headers = table! { "$id" => table! { "$i8" => 1i64 }, b"\xff" => Text::from(b"\xff"), "f" => 0.1 + 0.2 };
    assert_eq!(read_whole(line.replace('\n', "")), [with_headers(headers, "b")]);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let too_deep = format!(r#"{{"body":"","headers":{}"#, r#"{"a":"#.repeat(200));
    let too_many = format!(r#"{{"body":"","headers":{{"a":[{}0]}}}}"#, "0,".repeat(1_000_000));
    let cases: [(&[u8], &str); 15] = [
        (b"tea", "can't be read at byte 2"),
        (b"[{}]", "not a JSON object"),
        (br#"{"payload":"a"}"#, r#"no "body""#),
        (br#"{"body":"a"#, "as if the line were cut short"),
        (br#"{"body":"a"}{"body":"b"}"#, "trailing characters"),
        (b"{\"body\":\"\xe9\"}", "not UTF-8 at byte 10"),
        (br#"{"body":{"id":7}}"#, r#"in "body": expected a string"#),
        (br#"{"body":{"$base64":"*"}}"#, "expected standard Base64"),
        (br#"{"body":"a","body":"b"}"#, r#""body" is unknown or repeated"#),
        (br#"{"body":"","\u001b[2J":1}"#, r#""\u{1b}[2J" is unknown"#),
        (br#"{"body":"","properties":{"ttl":1}}"#, r#"the property "ttl" is unknown"#),
        (br#"{"body":"","headers":{"n":{"$u8":256}}}"#, r#"in "headers": in "n": in "$u8": 256 is out of range"#),
        (br#"{"body":"","headers":{"n":{"$u128":1}}}"#, "no such type"),
        (too_deep.as_bytes(), "recursion limit"),
        (too_many.as_bytes(), "limit of 1000000 values"),
    ];
    for (line, cause) in cases {
        let fault = read([b"{\"body\":\"\"}\n\n", line, b"\n"].concat()).fault;
        assert!(matches!(&fault, Some((3, Fault::BadLine(why))) if why.contains(cause)), "{cause}: {fault:?}");
    }
}

#[test]
fn another_format_is_named() {
    let utf_16: Vec<_> = format!("\u{feff}{VERSION_1}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases = [
        (VERSION_1.replace(r#""version":1"#, r#""version":2"#).into(), "version 2 of the format"),
        (utf_16[2..].to_vec(), "UTF-16"),
        (utf_16, "UTF-16"),
        (b"\x1f\x8b\x08".into(), "compressed"),
        (b"{\n  \"body\": \"\"\n}\n".into(), "jq -c"),
        (VERSION_1.replace('\n', "\r").into(), "carriage returns"),
    ];
    for (input, cause) in cases {
        let fault = read(input).fault;
        assert!(matches!(&fault, Some((1, Fault::Format(why))) if why.contains(cause)), "{cause}: {fault:?}");
    }
}

#[test]
fn a_line_with_no_end_is_given_up() {
    let fault = read_from(Reader::new(io::repeat(0), LineRanges::all())).fault;
    assert!(matches!(&fault, Some((1, Fault::Format(why))) if why.contains("not a JSON object")), "{fault:?}");

    let fault = read_from(Reader::new(io::repeat(b'{'), LineRanges::all()).with_max_line(1 << 20)).fault;
    assert!(matches!(&fault, Some((1, Fault::Format(why))) if why.contains("limit of 1 MiB")), "{fault:?}");
}

#[test]
fn lines_that_are_not_chosen_may_be_bad() {
    let text = VERSION_1.replace(r#""body":"types""#, "spoilt");
    let found = read_from(Reader::new(text.as_bytes(), "2,5-".parse().unwrap()));
    assert!(found.fault.is_none() && found.flaws.is_empty(), "{found:?}");
    assert_eq!(found.messages, [&sample()[..1], &sample()[3..]].concat());
}

#[test]
fn line_ranges_are_joined_narrowed_and_checked() {
    let lines: LineRanges = "20-, 9,-3,4, 7-8,25".parse().unwrap();
    assert_eq!(lines.to_string(), "1-4,7-9,20-");
    assert_eq!(lines.within([2..=2, 4..=7, 9..=u64::MAX]).unwrap().to_string(), "2,4,7,9,20-");
    assert_eq!(lines.within([5..=6]), None);
    for wrong in ["", "-", "0", "3-2", "1,,2", "a", "1-2-3"] {
        assert!(wrong.parse::<LineRanges>().is_err(), "{wrong}");
    }
}
