//! Bedrock's binary stream. A fuzzer cannot guess a checksum, so the input is also read as the inside of one frame.

use weirgate_core::protocol::bedrock::frames::{FrameReader, chunk};

fn read(stream: &[u8], piece_size: usize) -> (Vec<Vec<u8>>, bool) {
    let (mut reader, mut events) = (FrameReader::default(), Vec::new());
    stream.chunks(piece_size).for_each(|piece| _ = reader.feed(piece, &mut |event| events.push(event.to_vec())));
    (events, reader.is_in_frame())
}

/// Its first byte is the length of the headers.
pub fn run(input: &[u8]) -> bool {
    let Some((&headers, inside)) = input.split_first() else { return false };
    let mut frame = [inside.len() as u32 + 16, headers.into()].map(u32::to_be_bytes).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(inside);
    frame.extend(crc32fast::hash(&frame).to_be_bytes());

    let piece_size = 1 + input.len() % 31;
    assert_eq!(read(&chunk(input), piece_size), (vec![input.to_vec()], false));
    let stream = [&frame, input].concat();
    assert_eq!(read(&stream, usize::MAX), read(&stream, piece_size));
    !read(&frame, usize::MAX).0.is_empty()
}
