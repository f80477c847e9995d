//! Reading what `-f` names: manifests, Helm output and `kubectl get` dumps, as YAML or JSON.

mod document;
mod text;

use plimsoll_core::object::Object;
use std::path::{Path, PathBuf};

pub use document::Document;
pub(crate) use text::{MOST_DEPTH, documents, read_text};

use crate::decode::InvalidField;

const EMPTY: &str = "it holds no objects";

type Visit<'a> = dyn FnMut(Document) -> Result<(), InvalidFile> + 'a;

/// A file that cannot be used. Prints as file, object, field and problem.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {}{problem}", object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default())]
pub struct InvalidFile {
    file: String,
    object: Option<String>,
    problem: InvalidField,
}

impl InvalidFile {
    pub(crate) fn new(file: &Path, problem: impl ToString) -> Self {
        Self { file: label(file), object: None, problem: InvalidField::new("", problem) }
    }
}

fn label(file: &Path) -> String {
    if file == Path::new("-") { "standard input".into() } else { file.display().to_string() }
}

/// Reads files, folders and `-`, passing each object that the core knows to `sink`, in order.
///
/// Objects that need a namespace and have none get `namespace`. Documents of other kinds are returned.
pub fn read(paths: &[PathBuf], namespace: &str, sink: impl FnMut(Object)) -> Result<Vec<Document>, InvalidFile> {
    sort_out(namespace, sink, |visit| each_document_under(paths, visit))
}

/// As [`read`], for what a file would hold. `name` stands for that file in errors.
#[doc(hidden)]
pub fn read_str(name: &str, text: &str, sink: impl FnMut(Object)) -> Result<Vec<Document>, InvalidFile> {
    sort_out("default", sink, |visit| each_document(Path::new(name), text, visit).map(drop))
}

fn sort_out(
    namespace: &str,
    mut sink: impl FnMut(Object),
    each: impl FnOnce(&mut Visit<'_>) -> Result<(), InvalidFile>,
) -> Result<Vec<Document>, InvalidFile> {
    let (mut others, mut unnamed) = (Vec::new(), 0);
    each(&mut |document| {
        match document.object(namespace, &mut unnamed) {
            Ok(Some(object)) => sink(object),
            Ok(None) => others.push(document),
            // Upstream's definition lets a cluster store any policy, and the scheduler ignores an invalid one.
            Err(flaw) if document.kind == "PlacementPolicy" && flaw.problem.path.starts_with("spec") => {
                others.push(document.with_flaw(flaw));
            }
            Err(flaw) if document.is_from_later_kubernetes(&flaw) => {
                tracing::warn!("{flaw}");
                match document.salvage(&flaw) {
                    Some(stand_in) => sink(stand_in),
                    None => others.push(document),
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    })?;
    Ok(others)
}

/// Visits each object in files, folders and `-`, in order.
pub(crate) fn each_document_under(paths: &[PathBuf], visit: &mut Visit<'_>) -> Result<(), InvalidFile> {
    let mut all_documents = 0;
    for path in paths {
        let mut documents = 0;
        for file in files(path)? {
            documents += each_document(&file, &read_text(&file)?, visit)?;
        }
        // As an export that failed leaves it, or a pipe from a command that did.
        if documents == 0 && paths.len() > 1 {
            tracing::warn!("{}", InvalidFile::new(path, EMPTY));
        }
        all_documents += documents;
    }
    paths.first().filter(|_| all_documents == 0).map_or(Ok(()), |path| Err(InvalidFile::new(path, EMPTY)))
}

/// Visits each object in a file's text, taking Lists apart. Returns the number of documents.
pub(crate) fn each_document(file: &Path, text: &str, visit: &mut Visit<'_>) -> Result<usize, InvalidFile> {
    let documents = documents(text).map_err(|problem| InvalidFile::new(file, problem))?;
    let file = label(file).into();
    documents.iter().enumerate().try_for_each(|(index, json)| {
        Document::flatten(&file, &format!("document {}", index + 1), json, None, visit)
    })?;
    Ok(documents.len())
}

/// The path itself, or the YAML and JSON files anywhere below it, by name.
fn files(path: &Path) -> Result<Vec<PathBuf>, InvalidFile> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_hidden =
        |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden(entry)) {
        let file = entry.map_err(|error| InvalidFile::new(path, error))?.into_path();
        let extension = file.extension().unwrap_or_default();
        if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) && file.is_file() {
            found.push(file);
        }
    }
    if found.is_empty() {
        Err(InvalidFile::new(path, "the folder has no .yaml, .yml or .json files"))
    } else {
        Ok(found)
    }
}
