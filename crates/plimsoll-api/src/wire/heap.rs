//! Reading the heap that a runtime was promised from its container's command, arguments and environment.
//!
//! Those can hold secrets, so nothing of them is kept but the figures and the name of a setting that cannot be read.

#[cfg(test)]
mod tests;

use plimsoll_core::object::{Heap, Name, Runtime};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

const MIB: f64 = (1 << 20) as f64;

/// The variables that show a runtime, and that may hide its heap when their value comes from another object.
const OPTIONS: [(&str, Runtime); 8] = [
    ("JAVA_TOOL_OPTIONS", Runtime::Jvm),
    ("JDK_JAVA_OPTIONS", Runtime::Jvm),
    ("_JAVA_OPTIONS", Runtime::Jvm),
    ("JAVA_OPTS", Runtime::Jvm),
    ("JVM_OPTS", Runtime::Jvm),
    ("CATALINA_OPTS", Runtime::Jvm),
    ("HEAP_OPTS", Runtime::Jvm),
    ("NODE_OPTIONS", Runtime::Node),
];

/// How a setting's value is written.
#[derive(Clone, Copy)]
enum Unit {
    /// Bytes, or with one of `k`, `m`, `g` and `t`.
    JvmSize,
    /// Bytes, or with one of `B`, `KiB`, `MiB`, `GiB` and `TiB`.
    GoSize,
    Mebibytes,
    HexBytes,
    Percent,
    HexPercent,
    /// One over a share.
    Fraction,
}

/// By what stands before the value. The longer of two that begin alike comes first.
const FLAGS: [(&str, Runtime, Unit); 7] = [
    ("-Xmx", Runtime::Jvm, Unit::JvmSize),
    ("-XX:MaxHeapSize=", Runtime::Jvm, Unit::JvmSize),
    ("-XX:MaxRAMPercentage=", Runtime::Jvm, Unit::Percent),
    ("-XX:MaxRAMFraction=", Runtime::Jvm, Unit::Fraction),
    ("--max-old-space-size-percentage=", Runtime::Node, Unit::Percent),
    ("--max-old-space-size=", Runtime::Node, Unit::Mebibytes),
    ("--max_old_space_size=", Runtime::Node, Unit::Mebibytes),
];

const VARIABLES: [(&str, Runtime, Unit); 5] = [
    ("GOMEMLIMIT", Runtime::Go, Unit::GoSize),
    ("DOTNET_GCHeapHardLimit", Runtime::DotNet, Unit::HexBytes),
    ("COMPlus_GCHeapHardLimit", Runtime::DotNet, Unit::HexBytes),
    ("DOTNET_GCHeapHardLimitPercent", Runtime::DotNet, Unit::HexPercent),
    ("COMPlus_GCHeapHardLimitPercent", Runtime::DotNet, Unit::HexPercent),
];

/// The values stay trees, so that no error can quote them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct EnvVar {
    name: Name,
    value: Value,
    value_from: Value,
}

impl EnvVar {
    /// A number too, as a file may have it without quotes.
    fn literal(&self) -> Option<String> {
        let text = || self.value.as_str().map(String::from);
        text().or_else(|| self.value.is_number().then(|| self.value.to_string()))
    }
}

/// A value as the process will see it.
enum Amount<'a> {
    Text(String),
    /// The container's own `limits.memory` or `requests.memory`, in units of `divisor` bytes, followed by `suffix`.
    OwnMemory {
        is_limit: bool,
        divisor: f64,
        suffix: &'a str,
    },
}

struct Reader<'a> {
    env: &'a [EnvVar],
    /// As settings give it.
    heap: Option<Heap>,
    /// The runtime that the container seems to run.
    runtime: Option<Runtime>,
    /// `-Xms`, which raises a default maximum.
    initial: Bytes,
}

/// `None` if nothing shows a runtime that fixes its heap. The image's own command and `envFrom` cannot be seen.
pub(super) fn derive(command: &Value, args: &Value, env: &[EnvVar]) -> Option<Heap> {
    let mut reader = Reader { env, heap: None, runtime: None, initial: Bytes(0) };
    let items = [command, args].into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    for (index, item) in items.enumerate() {
        // A later argument that is just `node` is more likely a role than a program.
        let programs =
            words(item).filter(|word| index == 0 || *word != item || word.starts_with('/') || *word == "java");
        reader.runtime = reader.runtime.or(programs.filter_map(runtime_of_program).next());
        reader.read_flags(item);
    }
    env.iter().for_each(|variable| reader.read_variable(variable));
    reader.heap.take().or_else(|| reader.default_heap())
}

/// Gives each container within an object a `derivedHeap`, which stands in for the fields that a snapshot leaves out.
pub(crate) fn derive_all(value: &mut Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match (name.as_str(), field) {
            ("containers" | "initContainers", Value::Array(containers)) => {
                for container in containers {
                    let env = Vec::deserialize(&container["env"]).unwrap_or_default();
                    if let Some(heap) = derive(&container["command"], &container["args"], &env) {
                        container["derivedHeap"] = json!(heap);
                    }
                }
            }
            ("spec" | "template" | "jobTemplate", field) => derive_all(field),
            _ => {}
        }
    }
}

/// Splits as a shell roughly would.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii_whitespace() || "\"';,&|\\".contains(c)).filter(|word| !word.is_empty())
}

fn runtime_of_program(path: &str) -> Option<Runtime> {
    match path.rsplit('/').next()? {
        "java" => Some(Runtime::Jvm),
        "node" | "nodejs" => Some(Runtime::Node),
        "dotnet" => Some(Runtime::DotNet),
        _ => None,
    }
}

impl<'a> Reader<'a> {
    fn read_variable(&mut self, variable: &'a EnvVar) {
        let name = variable.name.as_str();
        if let Some(&(setting, runtime, unit)) = VARIABLES.iter().find(|(setting, ..)| *setting == name) {
            let is_unset =
                variable.value_from.is_null() && variable.literal().is_none_or(|it| ["", "off"].contains(&&*it));
            if !is_unset {
                let amount = variable.value.as_str().map_or_else(|| value_of(variable, ""), |text| self.expand(text));
                self.take(setting, runtime, unit, amount);
            }
            return;
        }
        if let Some(&(_, runtime)) = OPTIONS.iter().find(|(options, _)| name.ends_with(options)) {
            self.runtime.get_or_insert(runtime);
            if !variable.value_from.is_null() {
                self.heap_of(runtime).unreadable = Some(variable.name.clone());
            }
        } else if name.starts_with("DOTNET_") || name.starts_with("ASPNETCORE_") {
            self.runtime.get_or_insert(Runtime::DotNet);
        }
        self.read_flags(variable.value.as_str().unwrap_or_default());
    }

    fn read_flags(&mut self, text: &'a str) {
        if !text.contains("-X") && !text.contains("--max") {
            return;
        }
        for word in words(text) {
            // As in `JAVA_OPTS=-Xmx1g`, or sbt's `-J-Xmx1g`.
            let Some(at) = word.find("-X").or_else(|| word.find("--max")) else { continue };
            let (before, flag) = word.split_at(at);
            if !(before.is_empty() || before == "-J" || before.ends_with('=')) {
                continue;
            }
            if let Some(&(prefix, runtime, unit)) = FLAGS.iter().find(|(prefix, ..)| flag.starts_with(prefix)) {
                self.take(prefix.trim_end_matches('='), runtime, unit, self.expand(&flag[prefix.len()..]));
            } else if let Some(&(prefix, runtime, _)) = FLAGS.iter().find(|(it, ..)| it.strip_suffix('=') == Some(flag))
            {
                // The value is an argument of its own, if there is one.
                self.take(prefix.trim_end_matches('='), runtime, Unit::Mebibytes, None);
            } else if flag.starts_with("-XX:") || flag.starts_with("-Xms") {
                self.runtime.get_or_insert(Runtime::Jvm);
                let initial = flag.strip_prefix("-Xms").and_then(|size| number(size, Unit::JvmSize));
                self.initial = self.initial.max(Bytes(initial.unwrap_or(0.0) as i64));
            }
        }
    }

    /// Follows a reference at the start of a value: Kubernetes' `$(NAME)`, or a shell's `${NAME}` or `$NAME`.
    fn expand(&self, text: &'a str) -> Option<Amount<'a>> {
        let Some(reference) = text.strip_prefix('$') else { return Some(Amount::Text(text.into())) };
        let enclosed = |open, close| reference.strip_prefix(open)?.split_once(close);
        let (name, suffix) = enclosed('(', ')').or_else(|| enclosed('{', '}')).unwrap_or((reference, ""));
        value_of(self.env.iter().rfind(|variable| variable.name == name)?, suffix)
    }

    fn heap_of(&mut self, runtime: Runtime) -> &mut Heap {
        self.heap.get_or_insert_with(|| {
            let mut heap = Heap::default();
            heap.runtime = runtime;
            heap
        })
    }

    fn take(&mut self, setting: &'static str, runtime: Runtime, unit: Unit, amount: Option<Amount>) {
        let heap = self.heap_of(runtime);
        let is_size = matches!(unit, Unit::JvmSize | Unit::GoSize | Unit::Mebibytes | Unit::HexBytes);
        let percent = |percent: f64| (percent > 0.0 && percent <= 100.0).then(|| percent.ceil() as u32);
        let read = amount.and_then(|amount| match amount {
            Amount::Text(text) if is_size => {
                number(&text, unit).map(|it| heap.bytes = heap.bytes.max(Bytes(it as i64)))
            }
            Amount::Text(text) => {
                percent(number(&text, unit)?).map(|it| heap.percent_of_limit = heap.percent_of_limit.max(it))
            }
            Amount::OwnMemory { is_limit, divisor, suffix } => {
                // .NET would read the decimal digits as hexadecimal.
                let one = number(&format!("1{suffix}"), unit).filter(|_| is_size && !matches!(unit, Unit::HexBytes))?;
                let share = if is_limit { &mut heap.percent_of_limit } else { &mut heap.percent_of_request };
                *share = (*share).max((100.0 * one / divisor).ceil() as u32);
                Some(())
            }
        });
        if read.is_none() {
            heap.unreadable = Some(Name::new_static(setting));
        }
    }

    /// What the runtime takes when it is told nothing.
    fn default_heap(mut self) -> Option<Heap> {
        let (runtime, initial) = (self.runtime?, self.initial);
        let heap = self.heap_of(runtime);
        heap.bytes = initial;
        heap.percent_of_limit = match runtime {
            Runtime::Jvm => 25,
            Runtime::Node => 50,
            _ => 75,
        };
        self.heap
    }
}

/// `None` if it comes from another object.
fn value_of<'a>(variable: &EnvVar, suffix: &'a str) -> Option<Amount<'a>> {
    if let Some(text) = variable.literal() {
        return Some(Amount::Text(text + suffix));
    }
    let field = &variable.value_from["resourceFieldRef"];
    let is_limit = match field["resource"].as_str()? {
        "limits.memory" => true,
        "requests.memory" => false,
        _ => return None,
    };
    // The API server writes an absent divisor as 0.
    let divisor = Quantity::deserialize(&field["divisor"]).map_or(1.0, Quantity::as_f64).max(1.0);
    Some(Amount::OwnMemory { is_limit, divisor, suffix })
}

/// Bytes, or percent.
fn number(text: &str, unit: Unit) -> Option<f64> {
    let hex = || u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok();
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scaled = |suffixes: [&str; 5], suffix: &str| {
        let power = if suffix.is_empty() { 0 } else { suffixes.iter().position(|known| *known == suffix)? };
        Some(digits.parse::<u64>().ok()? as f64 * 1024f64.powi(power as i32))
    };
    match unit {
        Unit::JvmSize => scaled(["", "k", "m", "g", "t"], &suffix.to_ascii_lowercase()),
        Unit::GoSize => scaled(["B", "KiB", "MiB", "GiB", "TiB"], suffix),
        Unit::Mebibytes => Some(text.parse::<u64>().ok()? as f64 * MIB),
        Unit::HexBytes | Unit::HexPercent => Some(hex()? as f64),
        Unit::Percent => text.parse().ok(),
        Unit::Fraction => Some(100.0 / text.parse::<u32>().ok()? as f64),
    }
}
