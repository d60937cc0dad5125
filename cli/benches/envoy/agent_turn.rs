//! A coding agent's turn of 425 KB: many short messages, and tool results full of escapes.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use weirgate_cli::traffic::{CHAT_PATH, Posting};

const BYTES: usize = 425_000;
const TOOLS: usize = 16;
const INSTRUCTION: &str = "Read a file before you edit it, keep each change small, and run the \"quick\" tests.\n";
/// About one byte in nine is escaped.
const SOURCE: &str = "fn parse(line: &str) -> Option<Entry> {\n\tlet (key, value) = line.split_once(\"=\")?;\n\t\
    if key.starts_with(\"\\\\\") {\n\t\treturn None; // déjà vu\n\t}\n\tSome(Entry::new(key, value))\n}\n\n";
/// Stands for what differs from one call to the next.
const LATEST: &str = "LATEST";

#[derive(Clone, Copy)]
pub enum Dialect {
    Chat,
    Messages,
}

impl Dialect {
    /// The model's call of a tool, and that tool's result.
    fn step(self, number: usize, result: &str) -> [Value; 2] {
        let (id, name) = (format!("call_{number:024}"), format!("tool_{}", number % TOOLS));
        let (remark, input) = ("I will look at the next file.", json!({"path": format!("src/part_{number}.rs")}));
        match self {
            Dialect::Chat => {
                let call =
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": input.to_string()}});
                [
                    json!({"role": "assistant", "content": remark, "tool_calls": [call]}),
                    json!({"role": "tool", "tool_call_id": id, "content": result}),
                ]
            }
            Dialect::Messages => {
                let call = json!({"type": "tool_use", "id": id, "name": name, "input": input});
                [
                    json!({"role": "assistant", "content": [{"type": "text", "text": remark}, call]}),
                    json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
                ]
            }
        }
    }

    fn body(self, steps: &[String]) -> String {
        let (system, task) = (INSTRUCTION.repeat(100), json!({"role": "user", "content": "Mend the parser."}));
        let tools = (0..TOOLS).map(|number| {
            let (name, description) = (format!("tool_{number}"), INSTRUCTION.repeat(6));
            let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
            match self {
                Dialect::Chat => {
                    json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
                }
                Dialect::Messages => json!({"name": name, "description": description, "input_schema": schema}),
            }
        });
        let mut body = json!({"model": "big", "max_tokens": 20, "tools": tools.collect::<Vec<_>>()});
        let mut messages = vec![task];
        match self {
            Dialect::Chat => messages.insert(0, json!({"role": "system", "content": system})),
            Dialect::Messages => body["system"] = system.into(),
        }
        messages.extend(steps.iter().enumerate().flat_map(|(number, result)| self.step(number, result)));
        body["messages"] = messages.into();
        body.to_string()
    }

    /// Its first call is the turn before. Each later one adds a step of its own to that.
    pub fn turns(self) -> Posting {
        let result = |number: usize| SOURCE.repeat([1, 2, 3, 1, 12, 2, 4, 1][number % 8]);
        let count =
            (0..).step_by(8).find(|count| Dialect::Chat.body(&Vec::from_iter((0..*count).map(result))).len() >= BYTES);
        let mut steps: Vec<_> = (0..count.unwrap_or(0)).map(result).collect();
        let (earlier, calls) = (self.body(&steps), AtomicU64::new(0));
        steps.push(LATEST.into());
        let (start, end) =
            self.body(&steps).split_once(LATEST).map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap_or_default();
        let body = move || match calls.fetch_add(1, Ordering::Relaxed) {
            0 => earlier.clone(),
            number => format!("{start}{number}{end}"),
        };
        Posting::new(if matches!(self, Dialect::Chat) { CHAT_PATH } else { "/v1/messages" }, body)
    }
}
