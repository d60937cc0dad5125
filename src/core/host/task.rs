//! Lets a series of HTTP calls be written as one `async fn`, which the gate's polls drive.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Its future may await only the `HttpClient` and the `Clock`.
pub struct Task<T>(Pin<Box<dyn Future<Output = T>>>);

impl<T> Task<T> {
    pub fn new(future: impl Future<Output = T> + 'static) -> Self {
        Task(Box::pin(future))
    }

    /// Call in every poll, until it returns its result.
    pub fn advance(&mut self) -> Option<T> {
        match self.0.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }
}
