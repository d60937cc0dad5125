//! Host calls that the SDK lacks, or makes unsafe for a filter: its own panic on any status that they do
//! not expect, and on header bytes that are not UTF-8. These fail quietly, since a panic kills the worker.
#![allow(unsafe_code)]

use proxy_wasm::types::{BufferType, MapType};
use weirgate_core::{Headers, Instant};

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    #[link_name = "proxy_get_header_map_pairs"]
    fn get_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    #[link_name = "proxy_set_header_map_pairs"]
    fn set_pairs(map: MapType, data: *const u8, size: usize) -> u32;
    #[link_name = "proxy_replace_header_map_value"]
    fn replace_value(map: MapType, name: *const u8, name_size: usize, value: *const u8, value_size: usize) -> u32;
    #[link_name = "proxy_remove_header_map_value"]
    fn remove_value(map: MapType, name: *const u8, name_size: usize) -> u32;
    #[link_name = "proxy_get_buffer_bytes"]
    fn get_bytes(buffer: BufferType, start: usize, most: usize, data: *mut *mut u8, size: *mut usize) -> u32;
    #[link_name = "proxy_set_buffer_bytes"]
    fn set_bytes(buffer: BufferType, start: usize, size: usize, data: *const u8, data_size: usize) -> u32;
    #[link_name = "proxy_set_property"]
    fn put_property(path: *const u8, path_size: usize, value: *const u8, value_size: usize) -> u32;
    #[link_name = "proxy_get_property"]
    fn get_property(path: *const u8, path_size: usize, data: *mut *mut u8, size: *mut usize) -> u32;
}

/// Takes ownership of the bytes that `call` has the host allocate.
fn receive(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    let is_filled = call(&raw mut data, &raw mut size) == OK && !data.is_null();
    // SAFETY: the host got `data` from this module's allocator, for exactly `size` bytes, and filled them.
    is_filled.then(|| unsafe { Vec::from_raw_parts(data, size, size) })
}

pub fn headers(map: MapType) -> Headers {
    // SAFETY: both pointers are valid for the call.
    let bytes = receive(|data, size| unsafe { get_pairs(map, data, size) }).unwrap_or_default();
    // A count, then the two lengths of each pair, then each name and value with a zero after it.
    let mut words = bytes.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word) as usize);
    let count = words.next().unwrap_or(0);
    let mut at = 4 + 8 * count;
    let mut next = || {
        let span = at..at + words.next().unwrap_or(0);
        at = span.end + 1;
        span
    };
    let pairs = (0..count).map(|_| (next(), next())).collect();
    Headers::new(bytes, pairs)
}

/// Replaces them all. Returns false if Envoy has changed nothing.
pub fn set_headers(map: MapType, pairs: &[(&[u8], &[u8])]) -> bool {
    let size = 4 + pairs.iter().map(|(name, value)| 10 + name.len() + value.len()).sum::<usize>();
    let (mut bytes, parts) = (vec![0; size], pairs.iter().flat_map(|(name, value)| [name, value]));
    let (lengths, mut texts) = bytes.split_at_mut(4 + 8 * pairs.len());
    let (count, lengths) = lengths.as_chunks_mut::<4>().0.split_at_mut(1);
    count[0] = (pairs.len() as u32).to_le_bytes();
    for (length, part) in lengths.iter_mut().zip(parts) {
        *length = (part.len() as u32).to_le_bytes();
        texts[..part.len()].copy_from_slice(part);
        texts = &mut texts[part.len() + 1..];
    }
    // SAFETY: the host only reads `bytes`.
    unsafe { set_pairs(map, bytes.as_ptr(), size) == OK }
}

pub fn set_header(map: MapType, name: &str, value: &str) {
    // SAFETY: the host only reads the two strings.
    unsafe { replace_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

pub fn remove_header(map: MapType, name: &str) {
    // SAFETY: the host only reads the string.
    unsafe { remove_value(map, name.as_ptr(), name.len()) };
}

pub fn read(buffer: BufferType, start: usize, length: usize) -> Vec<u8> {
    // SAFETY: both pointers are valid for the call.
    let read = || receive(|data, size| unsafe { get_bytes(buffer, start, length, data, size) });
    (length > 0).then(read).flatten().unwrap_or_default()
}

/// Envoy can replace the start of a buffer or add to its end, but not change its middle.
pub fn replace_start(buffer: BufferType, length: usize, bytes: &[u8]) {
    // SAFETY: the host only reads `bytes`.
    unsafe { set_bytes(buffer, 0, length, bytes.as_ptr(), bytes.len()) };
}

pub fn append(buffer: BufferType, bytes: &[u8]) {
    // SAFETY: the host only reads `bytes`.
    unsafe { set_bytes(buffer, i32::MAX as usize, 0, bytes.as_ptr(), bytes.len()) };
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    let path = path.join("\0");
    // SAFETY: the host only reads `path`, and both pointers are valid for the call.
    receive(|data, size| unsafe { get_property(path.as_ptr(), path.len(), data, size) })
}

pub fn text_property(path: &[&str]) -> Option<String> {
    property(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Access logs read it as the filter state `wasm.NAME`.
pub fn set_property(name: &str, value: &str) {
    // SAFETY: the host only reads the two strings.
    unsafe { put_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

/// The standard `Instant` will not give its number, and workers must compare theirs.
pub fn monotonic_time() -> Instant {
    // SAFETY: it takes no pointer of ours.
    Instant::from_micros(unsafe { wasip1::clock_time_get(wasip1::CLOCKID_MONOTONIC, 0) }.unwrap_or(0) / 1000)
}
