//! Takes another provider's reasoning out of a Responses request.

use crate::json::{Object, Value, list};
use crate::loss::{Dropped, Result};
use crate::seal::{is_seal, is_sealed_item};

pub fn remove_seals<'a>(mut top: Object<'a>, dropped: &mut Dropped) -> Result<Value<'a>> {
    let mut items = top.objects("input")?;
    items.retain(|item| {
        let has = |name, is_it: fn(&str) -> bool| item.get(name).is_some_and(|it| is_it(it.raw()));
        !has("type", |kind| kind == "\"reasoning\"")
            || !(has("id", is_sealed_item) || has("encrypted_content", is_seal))
    });
    dropped.note("past_reasoning");
    Ok(Value::from(top).with("input", list(items.into_iter().map(Value::from))))
}
