//! Defines what a proxy shows a guest of one request and its response.

use std::borrow::Cow;

/// Names a stream within its [`Vm`](crate::Vm).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub(crate) u32);

/// Names one direction of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The request travels from the client.
    Request,
    /// The response travels to the client.
    Response,
}

/// Says what a guest wants done with the part that it has just seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Pass it on.
    Continue,
    /// Hold it until [`Effect::Resume`](crate::Effect::Resume), or until a later part continues.
    Pause,
}

/// Represents one request and its response. A part that does not exist at the moment is `None`.
pub trait Stream: 'static {
    /// Returns the headers, including the pseudo-headers of HTTP/2.
    fn headers(&mut self, direction: Direction) -> Option<&mut dyn Headers>;

    /// Returns the trailers.
    fn trailers(&mut self, direction: Direction) -> Option<&mut dyn Headers>;

    /// Returns the trailers for a guest to change. If the body has just ended without trailers, a
    /// proxy that can add them creates them here.
    fn trailers_to_write(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        self.trailers(direction)
    }

    /// Returns the part of the body that has arrived and has not been forwarded.
    fn body(&mut self, direction: Direction) -> Option<&mut Vec<u8>>;

    /// Returns a property. The segments of its path are joined with NUL.
    fn property(&self, path: &[u8]) -> Option<Cow<'_, [u8]>>;

    /// Sets a property, which [`Self::property`] should then give.
    fn set_property(&mut self, path: &[u8], value: &[u8]);
}

/// Represents a header map with lower-case names. What a guest writes has been checked: a name is a
/// token, perhaps after a colon, and a value has no CR, LF or NUL.
pub trait Headers {
    /// Returns the first value with this name.
    fn get(&self, name: &[u8]) -> Option<&[u8]>;

    /// Visits each name and value in order.
    fn for_each(&self, visit: &mut dyn FnMut(&[u8], &[u8]));

    /// Returns how many headers [`for_each`](Self::for_each) visits. This runs for every request,
    /// so a proxy may provide a faster version.
    fn count(&self) -> usize {
        let mut count = 0;
        self.for_each(&mut |_, _| count += 1);
        count
    }

    /// Adds a value, keeping any others.
    fn add(&mut self, name: &[u8], value: &[u8]);

    /// Removes every value of this name.
    fn remove(&mut self, name: &[u8]);

    /// Makes this the only value of its name.
    fn replace(&mut self, name: &[u8], value: &[u8]) {
        self.remove(name);
        self.add(name, value);
    }
}

/// Stores headers as a plain list of names and values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderList(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Headers for HeaderList {
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..])
    }

    fn for_each(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.0.iter().for_each(|(name, value)| visit(name, value));
    }

    fn add(&mut self, name: &[u8], value: &[u8]) {
        self.0.push((name.to_vec(), value.to_vec()));
    }

    fn remove(&mut self, name: &[u8]) {
        self.0.retain(|(known, _)| known != name);
    }
}
