//! Takes another provider's reasoning out of a Gemini request.

use super::write_request::NO_SIGNATURE;
use crate::json::{Json, Object, Value, list};
use crate::loss::{Dropped, Result};
use crate::seal::is_seal;

pub fn remove_seals<'a>(mut top: Object<'a>, dropped: &mut Dropped) -> Result<Value<'a>> {
    let unsealed = |part: Json<'a>| {
        let fields = part.object().map(Object::in_camel_case);
        let Some(mut fields) = fields.filter(|it| it.get("thoughtSignature").is_some_and(|it| is_seal(it.raw())))
        else {
            return part.into();
        };
        fields.ignore(&["thoughtSignature"]);
        Value::from(fields).with("thoughtSignature", NO_SIGNATURE)
    };
    let contents = top.objects("contents")?.into_iter().map(|mut content| {
        let Some(parts) = content.get("parts").and_then(Json::items) else { return content.into() };
        content.ignore(&["parts"]);
        Value::from(content).with("parts", list(parts.into_iter().map(unsealed)))
    });
    dropped.note("past_reasoning");
    Ok(Value::from(top).with("contents", list(contents)))
}
