//! The settings that sway how a model picks its words. A task stays the same without them.

use crate::json::{Json, Object, Value};
use crate::loss::{Dropped, Result};

/// A protocol spells them in this order, with an empty name for one that it lacks.
pub type Names = [&'static str; 6];

const NAMES: Names = ["temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampling<'a>([Option<Json<'a>>; 6]);

impl<'a> Sampling<'a> {
    pub const ALL: Names = NAMES;
    pub const NONE: Names = [""; 6];

    pub fn read(from: &mut Object<'a>, names: Names) -> Result<Sampling<'a>> {
        let mut sampling = Sampling::default();
        for (setting, name) in sampling.0.iter_mut().zip(names).filter(|(_, name)| !name.is_empty()) {
            *setting = from.number(name)?;
        }
        Ok(sampling)
    }

    pub fn write(&self, to: &mut Value<'a>, names: Names, dropped: &mut Dropped) {
        for ((setting, name), usual_name) in self.0.into_iter().zip(names).zip(NAMES) {
            match name {
                "" => dropped.note_if(setting.is_some(), usual_name),
                _ => to.add(name, setting.into()),
            }
        }
    }
}
