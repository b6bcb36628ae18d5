//! Sequences and optionals.

use super::call::{HostCall, axis_in, check_pieces, integers, sizes};
use super::on_host::{join, narrow, stack, unstack};
use crate::error::{Error, Result, ensure};
use crate::program::{Value, required};
use crate::tensor::Tensor;

/// A position that may count from the end, and must be under `limit`.
fn position(index: i64, length: usize, limit: usize) -> Result<usize> {
    let from_start = if index < 0 { index.saturating_add(length as i64) } else { index };
    usize::try_from(from_start).ok().filter(|&index| index < limit).ok_or(Error::IndexOutOfRange)
}

pub(super) fn construct(call: &HostCall) -> Result<Vec<Value>> {
    let items = call.values_from(0)?.into_iter().map(Value::into_tensor);
    Ok(vec![Value::Sequence(items.collect::<Result<_>>()?)])
}

pub(super) fn length(call: &HostCall) -> Result<Vec<Value>> {
    Ok(vec![Tensor::scalar(call.value(0)?.sequence()?.len() as i64).into()])
}

pub(super) fn at(call: &HostCall) -> Result<Vec<Value>> {
    let items = call.value(0)?.sequence()?;
    let index = position(required("the position", call.integer(1)?)?, items.len(), items.len())?;
    Ok(vec![items[index].clone().into()])
}

pub(super) fn insert(call: &HostCall) -> Result<Vec<Value>> {
    let mut items = call.value(0)?.sequence()?.to_vec();
    let index = position(call.integer(2)?.unwrap_or(items.len() as i64), items.len(), items.len() + 1)?;
    items.insert(index, call.tensor(1)?.clone());
    Ok(vec![Value::Sequence(items)])
}

pub(super) fn erase(call: &HostCall) -> Result<Vec<Value>> {
    let mut items = call.value(0)?.sequence()?.to_vec();
    items.remove(position(call.integer(1)?.unwrap_or(-1), items.len(), items.len())?);
    Ok(vec![Value::Sequence(items)])
}

pub(super) fn concat(call: &HostCall) -> Result<Vec<Value>> {
    let (items, axis) = (call.value(0)?.sequence()?, required("attribute axis", call.int("axis")?)?);
    let joined = if call.flag("new_axis", false)? { stack(items, axis)? } else { join(items, axis)? };
    Ok(vec![joined.into()])
}

pub(super) fn split(call: &HostCall) -> Result<Vec<Value>> {
    let (x, axis) = (call.tensor(0)?, call.int_or("axis", 0)?);
    let given = call.optional(1).map(Value::tensor).transpose()?;
    if given.is_none() && !call.flag("keepdims", true)? {
        return Ok(vec![Value::Sequence(unstack(x, axis)?)]);
    }
    let axis = axis_in(axis, x.shape().len())?;
    let extent = x.shape()[axis];
    let mut lengths = given.map_or(Ok(vec![1]), |given| sizes(&integers(given)?))?;
    if given.is_none_or(|given| given.shape().is_empty()) {
        let each = lengths[0];
        ensure!(each > 0, "a tensor can't be split into pieces of no length");
        check_pieces(extent.div_ceil(each))?;
        lengths = (0..extent).step_by(each).map(|start| each.min(extent - start)).collect();
    }
    check_pieces(lengths.len())?;
    let mut end = 0usize;
    let piece = |&length: &usize| {
        let start = end;
        end = start.saturating_add(length);
        narrow(x, axis, start, length)
    };
    let pieces = lengths.iter().map(piece).collect::<Result<_>>()?;
    ensure!(end == extent, "pieces of {lengths:?} don't make up axis {axis} of {}", x.ty());
    Ok(vec![Value::Sequence(pieces)])
}

pub(super) fn optional(call: &HostCall) -> Result<Vec<Value>> {
    Ok(vec![call.optional(0).cloned().unwrap_or(Value::Absent)])
}

pub(super) fn has_element(call: &HostCall) -> Result<Vec<Value>> {
    Ok(vec![Tensor::scalar(!matches!(call.optional(0), None | Some(Value::Absent))).into()])
}
