//! What Kubernetes adds to CEL for selectors: the `device` variable, quantities, versions and a few functions.

use cel::common::functions::Function;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{
    BOOL_TYPE, CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelString, DYN_TYPE, LIST_TYPE, MAP_TYPE,
    STRING_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError, extensions};
use regex_lite::{Regex, RegexBuilder};
use semver::Version;
use std::any::Any;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::cost;
use crate::object::{Attribute, Device, Name};
use crate::quantity::Quantity;

type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Entries = HashMap<CelMapKey<'static>, Box<dyn Val>>;

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("no function is declared twice")));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_library(extensions::Lists::default().with_max_range_size(1024))?;
    for extension in [extensions::bindings, extensions::strings, extensions::sets, extensions::two_var_comprehensions] {
        env.add_extension(extension)?;
    }
    let (text, quantity, version) = (|| STRING_TYPE, || QUANTITY.to_owned(), || VERSION.to_owned());
    let functions: [(&str, Vec<Type>, Function); _] = [
        (cost::CHARGE, vec![DYN_TYPE, DYN_TYPE], cost::charge),
        (cost::COMPARABLE, vec![DYN_TYPE, DYN_TYPE, BOOL_TYPE], equals),
        ("matches", vec![text(), text()], matches),
        ("quantity", vec![text()], |args| owned(Amount(string(&args, 0).parse().map_err(failed("quantity"))?))),
        ("isQuantity", vec![text()], |args| truth(string(&args, 0).parse::<Quantity>().is_ok())),
        ("semver", vec![text()], |args| owned(Release(parse_version(&args)?))),
        ("semver", vec![text(), BOOL_TYPE], |args| owned(Release(parse_version(&args)?))),
        ("isSemver", vec![text()], |args| truth(parse_version(&args).is_ok())),
        ("isSemver", vec![text(), BOOL_TYPE], |args| truth(parse_version(&args).is_ok())),
    ];
    let methods: [(&str, Type, Vec<Type>, Function); _] = [
        ("matches", text(), vec![text()], matches),
        ("find", text(), vec![text()], |args| {
            owned(CelString::from(pattern(&args)?.find(string(&args, 0)).map_or("", |it| it.as_str()).to_owned()))
        }),
        ("findAll", text(), vec![text()], |args| {
            let pattern = pattern(&args)?;
            owned(CelList::from(pattern.find_iter(string(&args, 0)).map(|it| boxed(it.as_str())).collect::<Vec<_>>()))
        }),
        ("sum", LIST_TYPE, vec![], |args| {
            fold(&args, "sum", |all| all.iter().try_fold(0_i64, |a, b| a.checked_add(*b)))
        }),
        ("min", LIST_TYPE, vec![], |args| fold(&args, "min", |all| all.iter().copied().min())),
        ("max", LIST_TYPE, vec![], |args| fold(&args, "max", |all| all.iter().copied().max())),
        ("compareTo", DYN_TYPE, vec![DYN_TYPE], |args| number(compare(&args)? as i64)),
        ("isGreaterThan", DYN_TYPE, vec![DYN_TYPE], |args| truth(compare(&args)?.is_gt())),
        ("isLessThan", DYN_TYPE, vec![DYN_TYPE], |args| truth(compare(&args)?.is_lt())),
        ("add", quantity(), vec![DYN_TYPE], |args| owned(Amount(amount(&args, 0)? + amount(&args, 1)?))),
        ("sub", quantity(), vec![DYN_TYPE], |args| owned(Amount(amount(&args, 0)? - amount(&args, 1)?))),
        ("sign", quantity(), vec![], |args| number(amount(&args, 0)?.cmp(&Quantity::ZERO) as i64)),
        ("isInteger", quantity(), vec![], |args| truth(whole(amount(&args, 0)?).is_some())),
        ("asInteger", quantity(), vec![], |args| {
            number(whole(amount(&args, 0)?).ok_or("it is not a whole number").map_err(failed("asInteger"))?)
        }),
        ("asApproximateFloat", quantity(), vec![], |args| owned(CelDouble::from(amount(&args, 0)?.as_f64()))),
        ("major", version(), vec![], |args| number(release(&args, 0)?.major as i64)),
        ("minor", version(), vec![], |args| number(release(&args, 0)?.minor as i64)),
        ("patch", version(), vec![], |args| number(release(&args, 0)?.patch as i64)),
    ];
    for (name, args, function) in functions {
        env.add_overload(name, &format!("{name}_{}", args.len()), args, function)?;
    }
    for (name, target, args, function) in methods {
        env.add_member_overload(name, &format!("{name}_method"), target, args, function)?;
    }
    Ok(env)
}

/// The variable `device`.
pub(super) fn value_of(driver: &str, device: &Device) -> Box<dyn Val> {
    let attributes = device.attributes.iter().map(|(name, attribute)| {
        let value: Box<dyn Val> = match attribute {
            Attribute::Int(number) => Box::new(CelInt::from(*number)),
            Attribute::Bool(truth) => Box::new(CelBool::from(*truth)),
            Attribute::String(text) => boxed(text),
            Attribute::Version(text) => text.parse().map_or_else(|_| boxed(text), |it| Box::new(Release(it))),
        };
        (name, value)
    });
    let capacity = device.capacity.iter().map(|(name, it)| (name, Box::new(Amount(it.value)) as Box<dyn Val>));
    let fields: [(&'static str, Box<dyn Val>); _] = [
        ("driver", boxed(driver)),
        ("attributes", Box::new(Domains::of(driver, attributes))),
        ("capacity", Box::new(Domains::of(driver, capacity))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.shareable))),
    ];
    Box::new(CelMap::from(fields.into_iter().map(|(name, value)| (name.into(), value)).collect::<Entries>()))
}

/// A map in which an unknown domain is an empty map, although it is not `in` it.
#[derive(Clone, Debug)]
struct Domains(CelMap<'static>);

impl Domains {
    fn of<'a>(driver: &'a str, values: impl Iterator<Item = (&'a Name, Box<dyn Val>)>) -> Self {
        let mut domains = HashMap::<&str, Entries>::new();
        for (name, value) in values {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            domains.entry(domain).or_default().insert(name.to_owned().into(), value);
        }
        let entry = |(domain, values): (&str, Entries)| (domain.to_owned().into(), Box::new(CelMap::from(values)) as _);
        Self(domains.into_iter().map(entry).collect::<Entries>().into())
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Outcome<'b, 'v>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => owned(CelMap::from(Entries::new())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(domain).map(CowVal::into_owned)
    }
}

/// A quantity.
#[derive(Clone, Debug)]
struct Amount(Quantity);

/// A semantic version.
#[derive(Clone, Debug)]
struct Release(Version);

static DOMAINS: Type = MAP_TYPE;
static QUANTITY: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("kubernetes.Quantity"));
static VERSION: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("kubernetes.Semver"));

macro_rules! value {
    ($value:ty: $type:ident { $($more:item)* }) => {
        impl StaticVal for $value {}

        impl Val for $value {
            fn get_type(&self) -> &Type {
                &$type
            }

            fn cel_type() -> &'static Type {
                &$type
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }

            $($more)*
        }
    };
}

value!(Amount: QUANTITY {
    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| self.0 == other.0)
    }
});

value!(Release: VERSION {
    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| self.0.cmp_precedence(&other.0).is_eq())
    }
});

value!(Domains: DOMAINS {
    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> where Self: 'v {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> where Self: 'v {
        self.0.as_iterable()
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }
});

fn owned<'b, 'v>(value: impl Val + 'v) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(value))
}

fn truth<'b, 'v>(value: bool) -> Outcome<'b, 'v> {
    owned(CelBool::from(value))
}

fn number<'b, 'v>(value: i64) -> Outcome<'b, 'v> {
    owned(CelInt::from(value))
}

fn boxed(text: &str) -> Box<dyn Val> {
    Box::new(CelString::from(text.to_owned()))
}

fn failed<E: ToString>(function: &'static str) -> impl Fn(E) -> ExecutionError {
    move |error| ExecutionError::function_error(function, error)
}

fn mismatch(args: &Args) -> ExecutionError {
    let types: Vec<_> = args.iter().take(2).map(|arg| arg.get_type().name()).collect();
    ExecutionError::function_error("compare", format!("no such overload for {}", types.join(" and ")))
}

/// An argument that the signature declares as a string.
fn string<'a>(args: &'a Args, position: usize) -> &'a str {
    args[position].downcast_ref::<CelString>().map_or("", CelString::inner)
}

fn amount(args: &Args, position: usize) -> Result<Quantity, ExecutionError> {
    let number = || Some(Quantity::from_units(*args[position].downcast_ref::<CelInt>()?.inner()));
    args[position].downcast_ref::<Amount>().map(|it| it.0).or_else(number).ok_or_else(|| mismatch(args))
}

fn release<'a>(args: &'a Args, position: usize) -> Result<&'a Version, ExecutionError> {
    args[position].downcast_ref::<Release>().map(|it| &it.0).ok_or_else(|| mismatch(args))
}

fn whole(amount: Quantity) -> Option<i64> {
    Some(amount.units()).filter(|units| Quantity::from_units(*units) == amount)
}

fn compare(args: &Args) -> Result<Ordering, ExecutionError> {
    match (args[0].downcast_ref::<Amount>(), args[1].downcast_ref::<Amount>()) {
        (Some(a), Some(b)) => Ok(a.0.cmp(&b.0)),
        _ => Ok(release(args, 0)?.cmp_precedence(release(args, 1)?)),
    }
}

/// `==` if the third argument is true, and otherwise `!=`. Comparing a version with a string is a common slip, and
/// would let every device through `!=` if it were not an error.
fn equals<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let is_ours = args[0].downcast_ref::<Amount>().is_some() || args[0].downcast_ref::<Release>().is_some();
    let are_equal = if is_ours { compare(&args)?.is_eq() } else { args[0] == args[1] };
    truth(args[2].downcast_ref::<CelBool>().is_some_and(|wanted| *wanted.inner() == are_equal))
}

fn pattern(args: &Args) -> Result<Regex, ExecutionError> {
    cost::spend(20 + (string(args, 1).len() * (1 + string(args, 0).len() / 64)) as u64)?;
    RegexBuilder::new(string(args, 1)).size_limit(1 << 18).build().map_err(failed("matches"))
}

fn matches<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    truth(pattern(&args)?.is_match(string(&args, 0)))
}

fn fold<'b, 'v>(args: &Args, name: &'static str, combine: fn(&[i64]) -> Option<i64>) -> Outcome<'b, 'v> {
    let items = args[0].downcast_ref::<CelList>().into_iter().flat_map(CelList::inner);
    let numbers: Option<Vec<_>> = items.map(|item| Some(*item.downcast_ref::<CelInt>()?.inner())).collect();
    number(numbers.and_then(|numbers| combine(&numbers)).ok_or("it needs whole numbers").map_err(failed(name))?)
}

/// With a second argument that is true, `v1.02` is read as `1.2.0`.
fn parse_version(args: &Args) -> Result<Version, ExecutionError> {
    let text = string(args, 0);
    if !args.get(1).and_then(|arg| arg.downcast_ref::<CelBool>()).is_some_and(|normalises| *normalises.inner()) {
        return text.parse().map_err(failed("semver"));
    }
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut parts = core.splitn(3, '.').map(str::parse::<u64>);
    let mut part = || parts.next().unwrap_or(Ok(0)).map_err(failed("semver"));
    format!("{}.{}.{}{rest}", part()?, part()?, part()?).parse().map_err(failed("semver"))
}
