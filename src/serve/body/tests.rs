use std::convert::Infallible;

use super::*;

/// Sends `bytes` in pieces, with no length announced.
async fn read(bodies: &Arc<Bodies>, bytes: &[u8]) -> Result<Buffer, Error> {
    let pieces: Vec<_> = bytes.chunks(10_000).map(|p| Ok::<_, Infallible>(p.to_vec())).collect();
    bodies.read(&mut Body::from_stream(futures::stream::iter(pieces))).await
}

#[tokio::test]
async fn a_body_comes_back_whole_and_shows_nothing_of_the_one_before() {
    let bodies = Arc::default();
    let mut random = fastrand::Rng::with_seed(1);
    for len in [MIB, MAX_ON_HEAP + 1, MAX_ON_HEAP, 1, 0, LARGE] {
        let mut bytes = vec![0; len];
        random.fill(&mut bytes);
        assert!(*read(&bodies, &bytes).await.unwrap() == *bytes, "{len} bytes");
    }
}

#[tokio::test]
async fn the_limit_holds_to_the_byte_when_no_length_is_announced() {
    let bodies = Arc::default();
    let bytes = vec![b' '; MAX_BODY + 1];
    assert_eq!(read(&bodies, &bytes[1..]).await.unwrap().len(), MAX_BODY);
    assert_eq!(read(&bodies, &bytes).await.err(), Some(Error::TooLarge));
    assert_eq!(bodies.charged.load(Relaxed), 0);
}

#[tokio::test]
async fn large_bodies_are_shed_while_small_ones_still_fit() {
    let bodies = Arc::default();
    let bytes = vec![b' '; MAX_BODY];
    let mut held = Vec::new();
    for _ in 0..LARGE_BUDGET / MAX_BODY {
        held.push(read(&bodies, &bytes).await.unwrap());
    }
    assert_eq!(read(&bodies, &bytes[..LARGE]).await.err(), Some(Error::NoRoom));
    assert!(read(&bodies, &bytes[..LARGE - 1]).await.is_ok());
    held.pop();
    assert!(read(&bodies, &bytes).await.is_ok());
}

#[test]
fn requests_that_send_nothing_are_bounded_too() {
    let bodies = Arc::default();
    let held: Vec<_> = (0..100_000).map_while(|_| Buffer::new(&bodies).ok()).collect();
    assert_eq!(held.len(), BUDGET / BASE_CHARGE);
}

#[tokio::test]
async fn spare_maps_are_bounded_and_can_be_released() {
    let bodies = Arc::default();
    let bytes = vec![b' '; MAX_SPARE / 2];
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(read(&bodies, &bytes).await.unwrap());
    }
    drop(held);
    assert_eq!(bodies.spare.lock().len(), 2);
    bodies.release_spare();
    assert!(bodies.spare.lock().is_empty());
}
