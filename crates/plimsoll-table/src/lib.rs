//! A CSV file with named columns, however it was packed, encoded and separated.
//!
//! This crate is the `plimsoll` program's own, and no part of the supported API.

mod cell;

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use csv::{ReaderBuilder, StringRecord, Trim};
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;
use itertools::Itertools;
use jiff::Timestamp;

use cell::Times;

/// The columns that a kind of file must have.
pub type Layout = &'static [&'static str];

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// The header is looked for in this many bytes, below any title or comments.
const HEAD_BYTES: u64 = 16 << 10;
const MAX_BYTES: u64 = 4 << 30;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 512;

/// Why a file could not be read. Each names the file as the user did.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// It could not be opened or unpacked.
    #[error("cannot read {file}")]
    Read { file: String, source: io::Error },
    /// A line, counted from 1, is wrong.
    #[error("{file}, line {line}: {problem}")]
    Line { file: String, line: u64, problem: String },
    /// It is unusable as a whole.
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
}

/// A file whose header has been found.
pub struct Table<'a> {
    file: &'a str,
    header: Header,
    records: csv::Reader<Box<dyn Read + 'a>>,
}

struct Header {
    line: u64,
    /// Where the first row begins, in bytes.
    end: u64,
    separator: u8,
    columns: Vec<String>,
    layout: Layout,
}

impl<'a> Table<'a> {
    /// Finds the header of one of the `layouts`.
    pub fn open(file: &'a str, content: impl Read + 'a, layouts: &[Layout]) -> Result<Self, Error> {
        let unreadable = |source| Error::Read { file: file.to_owned(), source };
        let mut text = text_of(content).map_err(unreadable)?;
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
        let Some(header) = Header::find(&head, layouts) else {
            let kinds = layouts.iter().map(|layout| layout.join(", ")).join("; or ");
            let problem = format!("there is no header line; it needs the columns {kinds}");
            return Err(Error::Line { file: file.to_owned(), line: 1, problem });
        };
        if let Some(problem) = header.problem() {
            return Err(Error::Line { file: file.to_owned(), line: header.line, problem });
        }
        let mut head = Cursor::new(head);
        head.set_position(header.end);
        let rows: Box<dyn Read> = Box::new(head.chain(text));
        Ok(Self { file, records: reader(header.separator).from_reader(rows), header })
    }

    /// The kind of file that it is.
    pub fn layout(&self) -> Layout {
        self.header.layout
    }

    /// Whether it has this column.
    pub fn has(&self, column: &str) -> bool {
        self.header.position(column).is_some()
    }

    /// An error about the file as a whole.
    pub fn error(&self, problem: String) -> Error {
        Error::File { file: self.file.to_owned(), problem }
    }

    /// Visits the rows of data. Blank rows, comments and repeats of the header are passed over.
    pub fn for_each_row(&mut self, mut visit: impl FnMut(&Row<'_>) -> Result<(), String>) -> Result<(), Error> {
        let (mut record, mut any, times) = (StringRecord::new(), false, Cell::default());
        loop {
            let read = self.records.read_record(&mut record);
            // Lines end in a bare line feed by now, and the reader stands just past this record's.
            let line = self.header.line + self.records.position().line() - 1;
            let at_line = |problem| Error::Line { file: self.file.to_owned(), line, problem };
            match read.map_err(csv::Error::into_kind) {
                Ok(false) if times.get() == Times::DayNumbers => {
                    let problem = "its times look like a spreadsheet's day numbers; format them as 2024-05-31 14:00:00";
                    return Err(self.error(problem.to_owned()));
                }
                Ok(false) if any => return Ok(()),
                Ok(false) => return Err(self.error("there are no rows below the header".to_owned())),
                Ok(true) if self.header.is_filler(&record) => {}
                Ok(true) if record.iter().skip(self.header.columns.len()).any(|cell| !cell.is_empty()) => {
                    return Err(at_line("the row has more cells than the header has columns".to_owned()));
                }
                Ok(true) => {
                    any = true;
                    visit(&Row { header: &self.header, record: &record, times: &times }).map_err(at_line)?;
                }
                Err(csv::ErrorKind::Io(source)) => return Err(Error::Read { file: self.file.to_owned(), source }),
                Err(_) => return Err(at_line("the text is not UTF-8; save the file as UTF-8".to_owned())),
            }
        }
    }
}

impl Header {
    /// The line and separator that come closest to some layout.
    fn find(head: &[u8], layouts: &[Layout]) -> Option<Self> {
        let mut end = 0;
        let mut best: Option<Self> = None;
        for (line, text) in (1..).zip(head.split_inclusive(|byte| *byte == b'\n')).take(50) {
            end += text.len() as u64;
            for separator in SEPARATORS {
                let Some(Ok(record)) = reader(separator).from_reader(text).into_records().next() else { continue };
                for &layout in layouts {
                    let columns = record.iter().map(column_name).collect();
                    let header = Self { line, end, separator, columns, layout };
                    if header.closeness() > best.as_ref().map_or((false, 0), Self::closeness) {
                        best = Some(header);
                    }
                }
            }
        }
        best
    }

    fn closeness(&self) -> (bool, usize) {
        let found = self.layout.iter().filter(|column| self.position(column).is_some()).count();
        (found == self.layout.len(), found)
    }

    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|name| name == column)
    }

    fn problem(&self) -> Option<String> {
        let count = |column| self.columns.iter().filter(|name| *name == column).count();
        self.layout.iter().find_map(|&column| match count(column) {
            0 => Some(format!("the column {column} is missing; this kind of file needs {}", self.layout.join(", "))),
            1 => None,
            _ => Some(format!("the column {column} appears more than once")),
        })
    }

    fn is_filler(&self, record: &StringRecord) -> bool {
        let first = record.get(0).unwrap_or_default();
        let only_first = record.iter().skip(1).all(str::is_empty);
        let is_header = || record.iter().map(column_name).eq(self.columns.iter().map(String::as_str));
        (only_first && (first.is_empty() || first.starts_with('#')))
            || (first.len() >= self.columns[0].len() && !first.starts_with(char::is_numeric) && is_header())
    }
}

/// A row of data. Errors name the column and quote the cell.
pub struct Row<'a> {
    header: &'a Header,
    record: &'a StringRecord,
    times: &'a Cell<Times>,
}

impl Row<'_> {
    fn cell(&self, column: &str) -> &str {
        self.header.position(column).and_then(|index| self.record.get(index)).unwrap_or_default()
    }

    fn decimal_comma(&self) -> bool {
        self.header.separator == b';'
    }

    fn parse<T>(&self, column: &str, parse: fn(&str, bool) -> Result<T, &'static str>) -> Result<T, String> {
        let text = self.text(column)?;
        parse(text, self.decimal_comma()).map_err(|problem| format!("{column} {text:?} is {problem}"))
    }

    /// Whether the file has this column.
    pub fn has(&self, column: &str) -> bool {
        self.header.position(column).is_some()
    }

    /// A cell that must not be empty.
    pub fn text(&self, column: &str) -> Result<&str, String> {
        match self.cell(column) {
            "" => Err(format!("{column} is empty")),
            text if text.len() > MAX_NAME_BYTES => Err(format!("{column} is longer than {MAX_NAME_BYTES} bytes")),
            text => Ok(text),
        }
    }

    /// A cell that may be empty, or whose column may be missing.
    pub fn given(&self, column: &str) -> Result<Option<&str>, String> {
        (!cell::is_missing(self.cell(column))).then(|| self.text(column)).transpose()
    }

    /// A [`Self::number`] that may have the sign of a currency.
    pub fn money(&self, column: &str, max: f64) -> Result<f64, String> {
        self.at_most(column, self.parse(column, cell::money)?, max)
    }

    /// A time, in any unambiguous spelling.
    pub fn time(&self, column: &str) -> Result<Timestamp, String> {
        self.times.update(|times| times.with(self.cell(column), self.decimal_comma()));
        self.parse(column, cell::time)
    }

    /// A number from zero to `max`.
    pub fn number(&self, column: &str, max: f64) -> Result<f64, String> {
        self.at_most(column, self.parse(column, cell::number)?, max)
    }

    fn at_most(&self, column: &str, value: f64, max: f64) -> Result<f64, String> {
        match value {
            value if value > max => Err(format!("{column} {:?} is above the limit of {max}", self.cell(column))),
            value => Ok(value),
        }
    }

    /// Seconds, millicores or the like: a number in which a point may well separate thousands.
    pub fn count(&self, column: &str, max: f64) -> Result<f64, String> {
        self.parse(column, cell::count).and_then(|_| self.number(column, max))
    }

    /// A number that may be left out. A row that stops short of a column that it must have is cut off, not a gap.
    pub fn optional(&self, column: &str, max: f64) -> Result<Option<f64>, String> {
        let cut_off = self.header.position(column).is_some_and(|index| index >= self.record.len());
        if cut_off && self.header.layout.contains(&column) {
            return Err(format!("the row ends before the column {column}"));
        }
        if cell::is_missing(self.cell(column)) { Ok(None) } else { self.number(column, max).map(Some) }
    }
}

fn reader(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder
}

/// `CPU Cores` and `cpu-cores` both name the column `cpu_cores`.
fn column_name(cell: &str) -> String {
    cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).join("_").to_lowercase()
}

fn text_of<'a>(content: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut content = BufReader::new(content);
    let bytes: Box<dyn Read> = match content.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(content)),
        _ => Box::new(content),
    };
    Ok(Lines { text: DecodeReaderBytes::new(bytes), last: b'\n', line_bytes: 0, total_bytes: 0 })
}

/// Text in which every line, the last too, ends in one line feed, so that the CSV reader counts lines as an editor
/// does. It fails once a line or the whole passes its limit.
struct Lines<R> {
    text: R,
    last: u8,
    line_bytes: usize,
    total_bytes: u64,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut kept = 0;
        while kept == 0 && !buffer.is_empty() {
            let mut count = self.text.read(buffer)?;
            match (count, self.last) {
                (0, b'\n' | b'\r') => break,
                (0, _) => (buffer[0], count) = (b'\n', 1),
                _ => self.total_bytes += count as u64,
            }
            for index in 0..count {
                let byte = buffer[index];
                if (std::mem::replace(&mut self.last, byte), byte) != (b'\r', b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    self.line_bytes = if buffer[kept] == b'\n' { 0 } else { self.line_bytes + 1 };
                    kept += 1;
                }
            }
        }
        if self.line_bytes > MAX_LINE_BYTES || self.total_bytes > MAX_BYTES {
            return Err(io::Error::other("a file may hold at most 4 GiB of text, in lines of at most 64 KiB"));
        }
        Ok(kept)
    }
}
