//! A bound on the time and memory of one evaluation.
//!
//! The interpreter can count only iterations, and a few of those can double a string or a list until memory runs out.
//! So each value that an expression builds, and each turn of a loop, is passed through a function that charges for it.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{ExecutionError, IdedExpr};
use std::cell::Cell;

pub(super) const EXCEEDED: &str = "operation cancelled: actual cost limit exceeded";
/// No expression can spell these names.
pub(super) const CHARGE: &str = "@charge";
pub(super) const COMPARABLE: &str = "@comparable";

/// About one unit for each operation. Real selectors cost less than a hundredth of this.
const LIMIT: u64 = 20_000;
/// In bytes. One call can square the length of a string, and an attribute has at most 64.
const LONGEST_TEXT: usize = 2048;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn reset() {
    SPENT.set(0);
}

pub(super) fn is_exceeded() -> bool {
    SPENT.get() > LIMIT
}

pub(super) fn spend(cost: u64) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(cost));
    if is_exceeded() { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

/// Charges for a value and for a number of operations, and returns the value.
pub(super) fn charge<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let operations = args[1].downcast_ref::<CelInt>().map_or(0, |count| count.inner().unsigned_abs());
    spend(operations + weight(args[0].as_ref()))?;
    Ok(args.swap_remove(0))
}

fn weight(value: &dyn Val) -> u64 {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    1 + if let Some(length) = text.or_else(|| Some(value.downcast_ref::<CelBytes>()?.inner().len())) {
        if length > LONGEST_TEXT { LIMIT } else { length as u64 / 8 }
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, item)| weight(key.inner()) + weight(item.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, weight)
    }
}

/// Puts the charges into an expression, and returns its number of operations; `None` if it nests more than `depth`.
pub(super) fn meter(expression: &mut IdedExpr, depth: u16) -> Option<i64> {
    let depth = depth.checked_sub(1)?;
    let all = |parts: &mut dyn Iterator<Item = &mut IdedExpr>| parts.map(|it| meter(it, depth)).sum::<Option<i64>>();
    let (operations, builds) = match &mut expression.expr {
        Expr::Call(CallExpr { func_name, target, args }) => {
            let operations = all(&mut target.as_deref_mut().into_iter().chain(args.iter_mut()))?;
            if ["replace", "join"].contains(&func_name.as_str()) {
                target.as_deref_mut().into_iter().chain(args.iter_mut()).for_each(|it| wrap(it, 0));
            }
            if [operators::EQUALS, operators::NOT_EQUALS].contains(&func_name.as_str()) {
                let equals = Expr::Literal(LiteralValue::Boolean((func_name == operators::EQUALS).into()));
                args.push(IdedExpr { id: expression.id, expr: equals });
                *func_name = COMPARABLE.into();
            }
            // The interpreter extends a loop's result in place, if it finds the addition as the parser left it.
            let extends = matches!(args.first(), Some(IdedExpr { expr: Expr::Ident(it), .. }) if it.starts_with('@'));
            (operations, func_name.starts_with(char::is_alphabetic) || (func_name == operators::ADD && !extends))
        }
        Expr::Comprehension(it) => {
            let turn = all(&mut [&mut it.loop_cond, &mut it.loop_step].into_iter())?;
            wrap(&mut it.loop_cond, turn);
            (turn + all(&mut [&mut it.iter_range, &mut it.accu_init, &mut it.result].into_iter())?, true)
        }
        Expr::List(list) => (all(&mut list.elements.iter_mut())?, true),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            (all(&mut entries.flatten())?, true)
        }
        Expr::Select(select) => (meter(&mut select.operand, depth)?, false),
        _ => (0, false),
    };
    if builds {
        wrap(expression, 0);
    }
    Some(operations + 1)
}

fn wrap(expression: &mut IdedExpr, operations: i64) {
    let operations = IdedExpr { id: expression.id, expr: Expr::Literal(LiteralValue::Int(operations.into())) };
    let args = vec![std::mem::take(expression), operations];
    expression.expr = Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args });
}
