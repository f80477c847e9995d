//! CEL selectors. Each is compiled once, and evaluated once for a device.

mod cost;
mod library;

use cel::common::types::CelBool;
use cel::{Context, ExecutionError, IdedExpr, Value};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;

use crate::object::{Device, Name, ResourceSlice};

/// The API server's limit.
const LONGEST: usize = 10 << 10;
/// Parsing and evaluating recurse, so this bounds their stack.
const MOST_NESTING: u16 = 24;
/// The generated parser can need more than a thread has by default, so it runs on one of its own.
const PARSER_STACK: usize = 16 << 20;
/// How many selectors are kept. Each has a few bytes for every device that it has been asked about.
const MOST_KEPT: usize = 256;

/// The selectors in recent use.
#[derive(Clone, Debug, Default)]
pub(super) struct Selectors(RefCell<FxHashMap<Name, Arc<Selector>>>);

impl Selectors {
    pub(super) fn compiled(&self, expression: &Name) -> Arc<Selector> {
        let mut known = self.0.borrow_mut();
        if known.len() == MOST_KEPT && !known.contains_key(expression) {
            known.clear();
        }
        let compile = || Arc::new(Selector { program: compile(expression), verdicts: Mutex::default() });
        known.entry(expression.clone()).or_insert_with(compile).clone()
    }
}

#[derive(Debug)]
pub(super) struct Selector {
    program: Result<IdedExpr, Name>,
    /// Clones of a model share these, since an answer depends on nothing but the device.
    verdicts: Mutex<Verdicts>,
}

#[derive(Debug, Default)]
struct Verdicts {
    /// By the address of a slice's devices, which the weak reference keeps from being used again.
    by_slice: FxHashMap<usize, SliceVerdicts>,
    problems: Vec<Name>,
    sweep_at: usize,
}

#[derive(Debug)]
struct SliceVerdicts {
    devices: Weak<[Device]>,
    driver: Name,
    /// An error is a position among the problems.
    by_device: Box<[Option<Result<bool, u8>>]>,
}

impl Selector {
    /// Whether a device of this slice passes, or why that cannot be said.
    pub(super) fn passes(&self, slice: &ResourceSlice, index: usize) -> Result<bool, Name> {
        let program = self.program.as_ref().map_err(Name::clone)?;
        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        let Verdicts { by_slice, problems, sweep_at } = &mut *verdicts;
        if by_slice.len() >= *sweep_at {
            by_slice.retain(|_, known| known.devices.strong_count() > 0);
            *sweep_at = 2 * by_slice.len() + 64;
        }
        let known = by_slice.entry(slice.devices.as_ptr().addr()).or_insert_with(|| SliceVerdicts {
            devices: Arc::downgrade(&slice.devices),
            driver: slice.pool.driver.clone(),
            by_device: vec![None; slice.devices.len()].into(),
        });
        let is_same_driver = known.driver == slice.pool.driver;
        if let Some(verdict) = known.by_device[index].filter(|_| is_same_driver) {
            return verdict.map_err(|problem| problems[usize::from(problem)].clone());
        }
        // One that has run over its limit would do so on every device, and take that long each time.
        if let Some(problem) = problems.iter().find(|problem| problem.ends_with(cost::EXCEEDED)) {
            return Err(problem.clone());
        }
        let verdict = evaluate(program, &slice.pool.driver, &slice.devices[index]);
        let mut position_of = |problem: &Name| {
            let position = problems.iter().position(|known| known == problem).unwrap_or(problems.len());
            let position = u8::try_from(position).ok()?;
            problems.extend((usize::from(position) == problems.len()).then(|| problem.clone()));
            Some(Err(position))
        };
        if is_same_driver {
            known.by_device[index] = verdict.as_ref().map_or_else(&mut position_of, |passes| Some(Ok(*passes)));
        }
        verdict
    }
}

fn compile(expression: &str) -> Result<IdedExpr, Name> {
    let refusal = |problem: &str| Name::from(format!("CEL compile error: {}", first_line(problem)));
    if expression.len() > LONGEST {
        return Err(refusal("it is longer than 10 KiB"));
    }
    let parse = || {
        let parsed = library::ENVIRONMENT.parser().max_recursion_depth(MOST_NESTING).parse(expression);
        parsed.map_err(|errors| refusal(errors.errors.first().map_or("", |error| &error.msg)))
    };
    let parsed = thread::scope(|scope| {
        thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, parse).ok()?.join().ok()
    });
    let mut program = parsed.ok_or_else(|| refusal("the parser has failed"))??;
    cost::meter(&mut program, 2 * MOST_NESTING).ok_or_else(|| refusal("it nests too deeply"))?;
    Ok(program)
}

fn evaluate(program: &IdedExpr, driver: &str, device: &Device) -> Result<bool, Name> {
    let mut context = Context::with_env(library::ENVIRONMENT.clone());
    context.add_variable_as_val("device", library::value_of(driver, device));
    context.set_interrupt(&cost::is_exceeded);
    cost::reset();
    let problem = match Value::resolve_val(program, &context) {
        _ if cost::is_exceeded() => cost::EXCEEDED.into(),
        Ok(value) => match value.downcast_ref::<CelBool>() {
            Some(passes) => return Ok(*passes.inner()),
            None => format!("CEL result of type {} could not be converted to bool", value.get_type().name()),
        },
        Err(ExecutionError::NoSuchKey(key)) => format!("no such key: {key}"),
        Err(other) => other.to_string(),
    };
    Err(format!("CEL runtime error: {}", first_line(&problem)).into())
}

/// Short enough for a pod's condition.
fn first_line(problem: &str) -> &str {
    let line = problem.lines().next().unwrap_or_default();
    &line[..line.floor_char_boundary(200)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::{Attribute, Capacity};

    fn verdict(expression: &str) -> Result<bool, Name> {
        let attributes = [
            ("model", Attribute::String("NVIDIA H100".into())),
            ("capability", Attribute::Version("10.0.0".into())),
            ("pci.example.com/lanes", Attribute::Int(16)),
        ];
        let device = Device {
            attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
            capacity: vec![("memory".into(), Capacity { value: "80Gi".parse().unwrap(), policy: None })],
            ..Device::default()
        };
        let expression = expression.replace("ATTRIBUTES", "device.attributes['gpu.example.com']");
        let expression = expression.replace("MEMORY", "device.capacity['gpu.example.com'].memory");
        evaluate(&compile(&expression)?, "gpu.example.com", &device)
    }

    #[test]
    fn selectors_see_a_device_as_kubernetes_shows_it() {
        for expression in [
            "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations",
            "device.attributes['pci.example.com'].lanes >= 16",
            "ATTRIBUTES.model.lowerAscii().matches('^.*h100$') && ATTRIBUTES.model.find('[0-9]+') == '100'",
            "size(device.attributes['other']) == 0 && !('other' in device.attributes)",
            "has(ATTRIBUTES.model) && !has(ATTRIBUTES.profile) && ATTRIBUTES.?profile.orValue('none') == 'none'",
            "cel.bind(gpu, ATTRIBUTES, gpu.model in ['L4', 'NVIDIA H100'] && gpu.exists(name, name == 'capability'))",
            "ATTRIBUTES.missing || true",
            "MEMORY == quantity('81920Mi') && MEMORY.isGreaterThan(quantity('80G')) && MEMORY != quantity('1')",
            "MEMORY.sub(quantity('79Gi')).add(1).asInteger() == 1073741825 && !isQuantity('1GB')",
            "ATTRIBUTES.capability.compareTo(semver('9.0.0')) == 1 && ATTRIBUTES.capability.major() == 10",
            "ATTRIBUTES.capability == semver('v10.0', true) && !isSemver('v10.0')",
            "[1, 2, 3].map(n, n * 2).filter(n, n > 2).sum() == 10 && sets.contains([1, 2], [2])",
        ] {
            assert_eq!(verdict(expression), Ok(true), "{expression}");
        }
        assert_eq!(verdict("MEMORY.isLessThan(quantity('40Gi'))"), Ok(false));
    }

    #[test]
    fn a_bad_expression_is_an_error_that_says_why() {
        for (expression, problem) in [
            ("ATTRIBUTES.missing", "CEL runtime error: no such key: missing"),
            ("ATTRIBUTES.model", "of type string could not be converted to bool"),
            ("ATTRIBUTES.capability != '10.0.0'", "no such overload"),
            ("MEMORY == quantity('lots')", "is not a quantity"),
            ("'a'.matches('(')", "matches"),
            ("device.driver ==", "CEL compile error"),
            (&format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "CEL compile error"),
            (&format!("1{} > 0", "+1".repeat(4000)), "CEL compile error"),
        ] {
            assert!(verdict(expression).is_err_and(|it| it.contains(problem)), "{:?}", verdict(expression));
        }
    }

    #[test]
    fn an_expression_that_would_take_long_or_much_memory_is_cut_short() {
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        let loops = (0..9).fold("true".to_owned(), |inner, _| format!("{ten}.all(n, {inner})"));
        let growing = |step: &str| {
            let nested = (0..12).fold("size(s) > 0".to_owned(), |inner, _| format!("cel.bind(s, {step}, {inner})"));
            format!("cel.bind(s, 'abcdefgh', {nested}) || true")
        };
        for expression in [loops, growing("s + s + s + s"), growing("[s, s, s, s, s]"), growing("s.replace('', s)")] {
            let verdict = verdict(&expression);
            assert!(verdict.as_ref().is_err_and(|it| it.ends_with(cost::EXCEEDED)), "{expression}: {verdict:?}");
        }
    }
}
