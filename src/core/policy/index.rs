//! Places in one policy's lists. Unlike an `Id`, they mean nothing under another policy.

pub use typed_index_collections::TiVec;

macro_rules! index {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(usize);

        impl From<usize> for $name {
            fn from(at: usize) -> $name {
                $name(at)
            }
        }

        impl From<$name> for usize {
            fn from(index: $name) -> usize {
                index.0
            }
        }
    };
}

index!(PoolIndex);
index!(ModelIndex);
index!(
    /// A lower one has a higher priority.
    ClassIndex
);
