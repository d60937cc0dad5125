//! Takes another provider's reasoning out of a Messages request.

use crate::json::{Json, Object, Value, list};
use crate::loss::{Dropped, Result};
use crate::seal::is_seal;

fn has_type(object: &Object, kind: &str) -> bool {
    object.get("type").and_then(Json::word) == Some(kind)
}

pub fn remove_seals<'a>(mut top: Object<'a>, dropped: &mut Dropped) -> Result<Value<'a>> {
    let (mut messages, mut is_loop_foreign) = (Vec::new(), false);
    for mut message in top.objects("messages")? {
        let mut blocks = message.get("content").and_then(Json::objects).unwrap_or_default();
        let count = blocks.len();
        blocks.retain(|block| !block.get("signature").is_some_and(|it| is_seal(it.raw())));
        if message.get("role").and_then(Json::word) == Some("user") {
            is_loop_foreign &= blocks.iter().any(|block| has_type(block, "tool_result"));
        }
        if blocks.len() == count {
            messages.push(message.into());
        } else if !blocks.is_empty() {
            is_loop_foreign = true;
            message.ignore(&["content"]);
            messages.push(Value::from(message).with("content", list(blocks.into_iter().map(Value::from))));
        }
    }
    dropped.note("past_reasoning");
    // With a budget, Claude refuses a tool loop whose turns lack its thinking. It thinks again after that loop.
    if is_loop_foreign && top.get("thinking").and_then(Json::object).is_some_and(|it| has_type(&it, "enabled")) {
        top.drop(&["thinking"], dropped);
        if top.get("context_management").is_some_and(|it| it.raw().contains("clear_thinking")) {
            top.drop(&["context_management"], dropped);
        }
    }
    Ok(Value::from(top).with("messages", messages))
}
