//! Finds the boundaries of the HTTP/1 requests in a client's bytes, before hyper reads them.
//!
//! hyper drops a `Content-Length` that comes with `Transfer-Encoding` and serves the request, and
//! gives no reason when it refuses one. This sees each head as it was sent.

use std::io::BufRead;

use hyper::StatusCode;

use super::target;
use crate::proxy::reply::Refusal;
use crate::proxy::settings::MAX_HEADERS;

const TOO_LARGE: Refusal =
    Refusal(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the request's headers are too large");
const TOO_MANY: Refusal =
    Refusal(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the request has too many headers");
const BAD_LENGTH: Refusal = Refusal::bad_request("the request's Content-Length is not one number");
const BAD_CODING: Refusal =
    Refusal::bad_request("the request's Transfer-Encoding is not just chunked");
const BOTH: Refusal =
    Refusal::bad_request("the request has both Content-Length and Transfer-Encoding");

pub(super) struct Framing {
    max_head_bytes: usize,
    state: State,
    /// This holds the start of a line whose end has not arrived yet.
    partial: Vec<u8>,
}

/// Says why the next bytes must not be passed to hyper.
#[derive(Debug, PartialEq)]
pub(super) enum Interruption {
    Refuse(Refusal),
    /// The next `length` bytes are to be dropped, and `encoded` fed in their place.
    Replace {
        length: usize,
        encoded: Vec<u8>,
    },
}

enum State {
    Head(HeadState),
    Body {
        left: u64,
        chunked: bool,
    },
    ChunkSize,
    Trailers,
    /// The body is malformed, and hyper will close the connection.
    Malformed,
}

#[derive(Default)]
struct HeadState {
    bytes: usize,
    lines: usize,
    length: Option<u64>,
    chunked: bool,
}

impl Framing {
    pub(super) fn new(max_head_bytes: usize) -> Self {
        Self { max_head_bytes, state: State::Head(HeadState::default()), partial: Vec::new() }
    }

    /// Returns whether a head has begun and not ended.
    pub(super) fn in_head(&self) -> bool {
        matches!(&self.state, State::Head(head) if head.lines > 0 || !self.partial.is_empty())
    }

    pub(super) fn between_requests(&self) -> bool {
        matches!(self.state, State::Head(_)) && !self.in_head()
    }

    /// Checks more bytes. An error says how many of them may be passed to hyper, and those never
    /// complete a bad head.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<(), (usize, Interruption)> {
        let mut done = 0;
        while done < bytes.len() {
            done += self.step(&bytes[done..]).map_err(|interruption| (done, interruption))?;
        }
        Ok(())
    }

    /// Consumes one line or one part of a body, and returns its length.
    fn step(&mut self, bytes: &[u8]) -> Result<usize, Interruption> {
        if let State::Body { left, chunked } = &mut self.state {
            let taken = (*left).min(bytes.len() as u64);
            *left -= taken;
            if *left == 0 {
                self.state =
                    if *chunked { State::ChunkSize } else { State::Head(HeadState::default()) };
            }
            return Ok(taken as usize);
        }
        let piece = &bytes[..{ bytes }.skip_until(b'\n').unwrap_or(bytes.len())];
        if let State::Head(head) = &mut self.state {
            if head.lines == 0
                && let Some(encoded) = target::encode(&self.partial, piece)
            {
                return Err(Interruption::Replace { length: piece.len(), encoded });
            }
            head.bytes += piece.len();
            if head.bytes > self.max_head_bytes {
                return Err(Interruption::Refuse(TOO_LARGE));
            }
        }
        if !piece.ends_with(b"\n") {
            self.partial.extend(piece.iter().take(self.max_head_bytes - self.partial.len()));
        } else if self.partial.is_empty() {
            self.line(piece).map_err(Interruption::Refuse)?;
        } else {
            let line = [&std::mem::take(&mut self.partial), piece].concat();
            self.line(&line).map_err(Interruption::Refuse)?;
        }
        Ok(piece.len())
    }

    fn line(&mut self, line: &[u8]) -> Result<(), Refusal> {
        let blank = matches!(line, b"\r\n" | b"\n");
        self.state = match &mut self.state {
            State::Head(head) if !blank => return head.line(line),
            State::Head(HeadState { lines: 0, .. }) => return Ok(()),
            State::Head(HeadState { chunked: true, .. }) => State::ChunkSize,
            State::Head(HeadState { length: Some(left @ 1..), .. }) => {
                State::Body { left: *left, chunked: false }
            }
            State::Head(_) | State::Trailers if blank => State::Head(HeadState::default()),
            State::ChunkSize => {
                let digits = line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
                match number(&line[..digits], 16) {
                    Some(0) => State::Trailers,
                    Some(size) => State::Body { left: size.saturating_add(2), chunked: true },
                    None => State::Malformed,
                }
            }
            _ => return Ok(()),
        };
        Ok(())
    }
}

impl HeadState {
    fn line(&mut self, line: &[u8]) -> Result<(), Refusal> {
        let value_of = |name: &str| {
            let (start, value) = line.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
        };
        if let Some(value) = value_of("content-length:") {
            let length = number(value, 10).ok_or(BAD_LENGTH)?;
            if self.length.replace(length).is_some_and(|earlier| earlier != length) {
                return Err(BAD_LENGTH);
            }
        } else if let Some(value) = value_of("transfer-encoding:") {
            if self.chunked || !value.eq_ignore_ascii_case(b"chunked") {
                return Err(BAD_CODING);
            }
            self.chunked = true;
        }
        self.lines += 1;
        match self {
            Self { chunked: true, length: Some(_), .. } => Err(BOTH),
            _ if self.lines > 1 + MAX_HEADERS => Err(TOO_MANY),
            _ => Ok(()),
        }
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMBIGUOUS: &str = "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n";

    /// Returns the result of checking the text, which must be the same however the bytes are split.
    fn check(text: &str) -> Result<bool, Interruption> {
        let [first, others @ ..] = [1, 7, text.len()].map(|size| {
            let mut framing = Framing::new(10_000);
            let outcome = text.as_bytes().chunks(size).try_for_each(|bytes| framing.feed(bytes));
            outcome.map(|()| framing.between_requests()).map_err(|(_, interruption)| interruption)
        });
        assert!(others.iter().all(|other| *other == first), "{first:?}, but {others:?}");
        first
    }

    #[test]
    fn a_bad_head_is_refused_after_any_good_request() {
        let size = AMBIGUOUS.len();
        for good in [
            "\r\nGET / HTTP/1.1\n\n".to_owned(),
            format!("POST / HTTP/1.1\r\ncontent-length: {size}\r\n\r\n{AMBIGUOUS}"),
            format!(
                "POST / HTTP/1.1\r\ntransfer-encoding: Chunked\r\n\r\n\
                 {size:x};a=b\r\n{AMBIGUOUS}\r\n0\r\nx: y\r\n\r\n"
            ),
        ] {
            assert_eq!(check(&good), Ok(true));
            assert_eq!(check(&format!("{good}G")), Ok(false));
            for (fields, refusal) in [
                (AMBIGUOUS, BOTH),
                ("transfer-encoding: chunked\ncontent-length: 0\n", BOTH),
                ("content-length: 1\r\ncontent-length: 2\r\n", BAD_LENGTH),
                ("content-length: +1\r\n", BAD_LENGTH),
                ("transfer-encoding: gzip, chunked\r\n", BAD_CODING),
                (&"a: b\r\n".repeat(MAX_HEADERS + 1), TOO_MANY),
                (&"a".repeat(10_000), TOO_LARGE),
            ] {
                let result = check(&format!("{good}POST / HTTP/1.1\r\n{fields}\r\n"));
                assert_eq!(result, Err(Interruption::Refuse(refusal)));
            }
        }
    }
}
