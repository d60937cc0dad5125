//! What `./build.sh fuzz` runs. Each target panics on a finding.

mod codec;
mod frames;
mod message;
mod policy;
mod records;
mod reply;
mod request;
mod rig;
mod trace;
mod unpacking;

use weirgate_core::translate::Protocol;

#[allow(dead_code, reason = "the fleet's tests use the rest")]
#[path = "../../tests/core/fleet/etcd.rs"]
mod etcd;

/// Returns whether the input was good enough to be taken all the way.
pub type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 11] = [
    ("chat", |input| codec::run(Protocol::Chat, input)),
    ("responses", |input| codec::run(Protocol::Responses, input)),
    ("messages", |input| codec::run(Protocol::Messages, input)),
    ("gemini", |input| codec::run(Protocol::Gemini, input)),
    ("frames", frames::run),
    ("unpacking", unpacking::run),
    ("request", request::run),
    ("reply", reply::run),
    ("policy", policy::run),
    ("records", records::run),
    ("trace", trace::run),
];

pub fn target(name: &str) -> Option<Target> {
    TARGETS.iter().find(|(known, _)| *known == name).map(|(_, target)| *target)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// A seed that is refused at the door would leave the fuzzer nothing to explore.
    #[test]
    fn every_seed_is_taken_all_the_way() {
        for (name, target) in super::TARGETS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            assert!(!seeds.is_empty(), "{name} has no seed");
            for seed in seeds {
                assert!(target(&fs::read(&seed).unwrap()), "{}", seed.display());
            }
        }
    }
}
