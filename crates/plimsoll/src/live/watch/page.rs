//! Taking a page of a list apart as it arrives, so that its length costs no memory.

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::io::{self, ErrorKind};
use std::time::Duration;
use tokio::time::timeout;

use super::list::Metadata;

/// The API server itself gives up on a request after a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(65);

/// What a page holds. The metadata comes before the items for built-in kinds, and after them for custom ones.
pub(super) enum Part {
    Metadata(Metadata),
    Item(Box<RawValue>),
}

pub(super) struct Page<R> {
    body: R,
    buffer: Vec<u8>,
    /// How much of the buffer has been read.
    read: usize,
    in_items: bool,
}

impl<R: AsyncBufRead + Unpin> Page<R> {
    pub(super) fn new(body: R) -> Self {
        Self { body, buffer: Vec::new(), read: 0, in_items: false }
    }

    /// `None` only at the closing brace: a page that was cut short is an error, or its missing items would seem deleted.
    pub(super) async fn next(&mut self) -> io::Result<Option<Part>> {
        loop {
            match (self.peek().await?, self.in_items) {
                (b',', _) | (b'{', false) => self.read += 1,
                (b']', true) => (self.read, self.in_items) = (self.read + 1, false),
                (_, true) => return Ok(Some(Part::Item(self.value().await?))),
                (b'}', false) => {
                    // The connection is reused only if the body is read to its end.
                    let _ = self.receive().await;
                    return Ok(None);
                }
                (_, false) => {
                    if let Some(metadata) = self.field().await? {
                        return Ok(Some(Part::Metadata(metadata)));
                    }
                }
            }
        }
    }

    /// Reads one of the page's own fields, but of `items` only the opening bracket.
    async fn field(&mut self) -> io::Result<Option<Metadata>> {
        let name: String = self.value().await?;
        if self.peek().await? != b':' {
            return Err(io::Error::new(ErrorKind::InvalidData, "the reply is not a list in JSON"));
        }
        self.read += 1;
        match (name.as_str(), self.peek().await?) {
            ("metadata", _) => return self.value().await.map(Some),
            ("items", b'[') => (self.read, self.in_items) = (self.read + 1, true),
            _ => drop(self.value::<Box<RawValue>>().await?),
        }
        Ok(None)
    }

    /// The next byte that is not white space.
    async fn peek(&mut self) -> io::Result<u8> {
        loop {
            match self.buffer.get(self.read) {
                Some(byte) if byte.is_ascii_whitespace() => self.read += 1,
                Some(&byte) => return Ok(byte),
                None => self.receive().await?,
            }
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            let unread = self.buffer.len() - self.read;
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.read..]).into_iter();
            let fault = match values.next() {
                // More always follows, so a value that ends with the buffer may be only the start of a number.
                Some(Ok(value)) if values.byte_offset() < unread => {
                    self.read += values.byte_offset();
                    return Ok(value);
                }
                outcome => outcome.and_then(Result::err).filter(|error| !error.is_eof()),
            };
            // Half a number, such as `1.`, looks like a fault, so none is final until the body has ended.
            self.receive().await.map_err(|ended| fault.map_or(ended, Into::into))?;
            // Doubling keeps a large object from being scanned again for every chunk. If the body ends first, the next
            // turn tells whether it ended too soon.
            while self.buffer.len() < 2 * unread && self.receive().await.is_ok() {}
        }
    }

    async fn receive(&mut self) -> io::Result<()> {
        let chunk = timeout(LONGEST_SILENCE, self.body.fill_buf()).await??;
        let length = chunk.len();
        if length == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the reply was cut short"));
        }
        self.buffer.drain(..std::mem::take(&mut self.read));
        self.buffer.extend_from_slice(chunk);
        self.body.consume_unpin(length);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::io::BufReader;

    use super::*;

    const ITEMS: [&str; 2] = [r#"{"metadata":{"name":"a"},"note":"]},\"é\u00e9"}"#, r#"{"items":[-1.5e3,null,{}]}"#];

    async fn parts(page: &[u8], chunk: usize) -> io::Result<Vec<String>> {
        let (mut page, mut parts) = (Page::new(BufReader::with_capacity(chunk, page)), Vec::new());
        while let Some(part) = page.next().await? {
            parts.push(match part {
                Part::Metadata(metadata) => metadata.resource_version,
                Part::Item(item) => item.get().into(),
            });
        }
        Ok(parts)
    }

    #[tokio::test]
    async fn a_page_reads_the_same_in_chunks_of_any_size_and_never_when_cut_short() {
        let ([a, b], metadata) = (ITEMS, r#""metadata":{"resourceVersion":"7","remainingItemCount":12}"#);
        let pages = [
            (format!(r#"{{"kind":"PodList",{metadata},"items":[{a},{b}]}}"#), vec!["7", a, b]),
            (format!("{{\n \"items\" : [ {a}\n, {b}\n ],\"count\":1234,\n{metadata} }}"), vec![a, b, "7"]),
            (format!(r#"{{{metadata},"items":[]}}"#), vec!["7"]),
            (format!(r#"{{{metadata},"items":null}}"#), vec!["7"]),
        ];
        for (page, expected) in pages {
            for length in 1..page.len() {
                assert_eq!(parts(page.as_bytes(), length).await.unwrap(), expected, "in chunks of {length}");
                assert!(parts(&page.as_bytes()[..length], 16).await.is_err(), "cut at {length}");
            }
        }
    }

    #[tokio::test]
    async fn a_reply_that_is_no_list_is_an_error() {
        for reply in ["<html>Sign in</html>", "[1, 2]", r#"{"items" []}"#, r#"{"items":[}]}"#] {
            assert!(parts(reply.as_bytes(), 16).await.is_err(), "{reply}");
        }
    }
}
