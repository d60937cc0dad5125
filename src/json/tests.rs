use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::*;

const LETTERS: [&str; 14] =
    ["a", "n", "u", " ", "é", "\\\\", "\\\\", "\\\"", "\\n", "\\r", "\\/", "\\u00e9", "\\ud83d\\ude00", "plain words"];
const DAMAGE: [&str; 20] =
    ["", "\\", "\"", ",", ":", "[", "]", "{", "}", "\n", "\0", "\x1f", "\x7f", "0", "-", ".", "e", "u", " ", "\x0c"];

fn string(random: &mut Rng) -> String {
    let (kinds, length) = (random.usize(1..=LETTERS.len()), random.usize(..60));
    let from = random.usize(..=LETTERS.len() - kinds);
    format!("\"{}\"", (0..length).map(|_| LETTERS[from + random.usize(..kinds)]).collect::<String>())
}

fn document(random: &mut Rng, depth: u32) -> String {
    let (space, count) = (["", "", " ", "\r\n\t"][random.usize(..4)], random.usize(..4));
    let mut join =
        |item: fn(&mut Rng, u32) -> String| Vec::from_iter((0..count).map(|_| item(random, depth - 1))).join(",");
    let value = match if depth == 0 { count % 2 } else { (count + space.len() + depth as usize) % 4 } {
        2 => format!("[{space}{}]", join(document)),
        3 => format!("{{{}{space}}}", join(|random, depth| format!("{} :{}", string(random), document(random, depth)))),
        0 => string(random),
        _ => ["true", "false", "null", "0", "-12", "1.5e-3", "20E4"][random.usize(..7)].into(),
    };
    format!("{space}{value}{space}")
}

fn whole(text: &str) -> Result<&str> {
    let mut reader = Reader::new(text);
    reader.value().and_then(|raw| reader.end().map(|()| raw))
}

/// By moving into every value.
fn build(reader: &mut Reader) -> Result<Value> {
    let (mut items, mut fields) = (Vec::new(), Map::new());
    match reader.peek() {
        b'[' => {
            reader.enter(b'[')?;
            while reader.has_item()? {
                items.push(build(reader)?);
            }
            Ok(items.into())
        }
        b'{' => {
            reader.enter(b'{')?;
            while let Some(key) = reader.key()? {
                fields.insert(key.into(), build(reader)?);
            }
            Ok(fields.into())
        }
        b'"' => unescape(reader.value()?).map(Value::from).ok_or(Error::Malformed),
        _ => serde_json::from_str(reader.value()?).or(Err(Error::Malformed)),
    }
}

#[test]
fn it_agrees_with_serde_json_on_whole_and_damaged_documents() {
    let mut valid = 0;
    for seed in 0..60_000 {
        let random = &mut Rng::with_seed(seed);
        let mut text = document(random, 1 + seed as u32 % 4);
        for _ in 0..random.u8(..3) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.ceil_char_boundary(start + [0, 1, text.len()][random.usize(..7) / 3]);
            text.replace_range(start..end, DAMAGE[random.usize(..DAMAGE.len())]);
        }
        let expected = serde_json::from_str::<&RawValue>(&text).ok().map(RawValue::get);
        assert_eq!(whole(&text).ok(), expected, "seed {seed}: {text}");
        let mut reader = Reader::new(&text);
        let built = build(&mut reader).and_then(|value| reader.end().map(|()| value));
        assert_eq!(built.ok(), serde_json::from_str::<Value>(&text).ok(), "seed {seed}: {text}");
        valid += u32::from(expected.is_some());
    }
    assert!((20_000..50_000).contains(&valid), "{valid}");
}

#[test]
fn a_run_of_backslashes_is_counted_across_blocks() {
    for (before, run) in (0..70).flat_map(|before| (0..70).map(move |run| (before, run))) {
        let text = format!("\"{}{}\"", "a".repeat(before), "\\".repeat(run));
        assert_eq!(whole(&text).is_ok(), run % 2 == 0, "{text}");
        assert_eq!(whole(&format!("{text}\"")).is_ok(), run % 2 == 1, "{text}\"");
    }
}

#[test]
fn each_level_is_closed_by_its_own_bracket_up_to_the_limit() {
    let nest = |depth: usize| {
        let levels = (0..depth).map(|level| if level % 3 == 0 { ("{\"a\":", "}") } else { ("[", "]") });
        (levels.clone().map(|it| it.0).collect::<String>(), levels.rev().map(|it| it.1).collect::<String>())
    };
    let (open, close) = nest(MAX_DEPTH);
    assert!(whole(&format!("{open}1{close}")).is_ok());
    assert_eq!(whole(&format!("{open}[]{close}")), Err(Error::TooDeep));
    assert_eq!(each_item(&format!("[{open}1{close}]"), drop), Err(Error::TooDeep));
    for at in 0..close.len() {
        let wrong = if &close[at..=at] == "]" { "}" } else { "]" };
        assert_eq!(whole(&format!("{open}1{}{wrong}{}", &close[..at], &close[at + 1..])), Err(Error::Malformed));
    }
}
