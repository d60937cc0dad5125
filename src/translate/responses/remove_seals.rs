//! Takes another provider's reasoning out of a Responses request.

use crate::json::{Object, Value, list};
use crate::loss::{Dropped, Result};
use crate::seal::is_seal;

pub fn remove_seals<'a>(mut top: Object<'a>, dropped: &mut Dropped) -> Result<Value<'a>> {
    let mut items = top.objects("input")?;
    items.retain(|item| {
        !["id", "encrypted_content"].iter().any(|name| item.get(name).is_some_and(|it| is_seal(it.raw())))
    });
    dropped.note("past_reasoning");
    Ok(Value::from(top).with("input", list(items.into_iter().map(Value::from))))
}
