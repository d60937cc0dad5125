//! The clouds that serve another vendor's API under their own paths and keys.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Azure,
    Vertex,
    Bedrock,
}
