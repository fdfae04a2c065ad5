//! The shape that JSON values must fit, from a sample document or from an Avro schema.

use crate::error::{Error, ErrorKind, Result};
use crate::format::avro::schema::{Field, Node, NodeId, Schema, Type};
use crate::limits::Budget;
use crate::value::Repr;
use crate::{Limits, Value};

#[derive(Debug)]
pub(crate) struct Shape {
    schema: Schema,
    root: NodeId,
}

impl Shape {
    pub(crate) fn of_schema(definition: &[u8], limits: &Limits) -> Result<Self> {
        let mut schema = Schema::default();
        let root = schema.parse(definition, limits)?;
        Ok(Self { schema, root })
    }

    pub(crate) fn of_sample(sample: &Value) -> Self {
        let mut schema = Schema::default();
        let root = infer(&mut schema, sample);
        Self { schema, root }
    }

    pub(crate) fn check(&self, value: &Value, budget: &mut Budget<'_>) -> Result<()> {
        self.fit(self.root, value, budget)
    }

    /// Recursion follows the value, whose depth is already bounded. The budget bounds the tries at unions.
    fn fit(&self, id: NodeId, value: &Value, budget: &mut Budget<'_>) -> Result<()> {
        budget.spend(1)?;
        let node = &self.schema[id];
        match &node.ty {
            Type::Union(branches) => self.fit_any(branches, value, budget),
            _ if !is_same_sort(node, value) => Err(self.expected(&[id], value)),
            Type::Enum { symbols, .. } if !symbols.iter().any(|known| value.as_str() == Some(known)) => {
                Err(Error::mismatch(format_args!("it is not one of {}", symbols.join(", "))))
            }
            Type::Array(item) => {
                value.as_array().into_iter().flatten().enumerate().try_for_each(|(index, value)| {
                    self.fit(*item, value, budget).map_err(|error| error.in_item(index))
                })
            }
            Type::Map(item) => value.fields().try_for_each(|(name, value)| {
                self.fit(*item, value, budget).map_err(|error| error.in_key(name))
            }),
            Type::Record(fields) => fields.iter().try_for_each(|field| self.fit_field(field, value, budget)),
            _ => Ok(()),
        }
    }

    fn fit_field(&self, field: &Field, record: &Value, budget: &mut Budget<'_>) -> Result<()> {
        match field.names().find_map(|name| record.get(name)) {
            Some(value) => self.fit(field.node, value, budget).map_err(|error| error.in_field(&field.name)),
            None if field.default.as_ref().is_some_and(|default| !default.is_null()) => Ok(()),
            // Java leaves out the fields that are null.
            None => self.fit(field.node, &Value::default(), budget).map_err(|error| match error.kind() {
                ErrorKind::Mismatch => Error::missing(&field.name),
                _ => error,
            }),
        }
    }

    fn fit_any(&self, branches: &[NodeId], value: &Value, budget: &mut Budget<'_>) -> Result<()> {
        let mut first_failure = None;
        for &branch in branches.iter().filter(|&&branch| is_same_sort(&self.schema[branch], value)) {
            match self.fit(branch, value, budget) {
                Err(error) if error.kind() == ErrorKind::Mismatch => first_failure.get_or_insert(error),
                outcome => return outcome,
            };
        }
        Err(first_failure.unwrap_or_else(|| self.expected(branches, value)))
    }

    fn expected(&self, options: &[NodeId], found: &Value) -> Error {
        let mut options: Vec<_> = options.iter().map(|&id| describe(&self.schema[id].ty)).collect();
        options.dedup();
        Error::mismatch(format_args!("expected {}, found {}", options.join(" or "), found.describe()))
    }
}

fn is_same_sort(node: &Node, value: &Value) -> bool {
    match &node.ty {
        Type::Any | Type::Union(_) => true,
        Type::Null => value.is_null(),
        // JSON libraries write dates, decimals and Java's own classes in forms that the schema does not tell.
        _ if node.logical.is_some() || node.has_java_class => !value.is_null(),
        Type::Bool => value.as_bool().is_some(),
        Type::Int => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
        Type::Long => value.as_i64().is_some(),
        Type::Float | Type::Double => {
            value.as_f64().is_some() || matches!(value.as_str(), Some("NaN" | "Infinity" | "-Infinity"))
        }
        Type::String | Type::Bytes | Type::Fixed(_) | Type::Enum { .. } => value.as_str().is_some(),
        Type::Array(_) => value.as_array().is_some(),
        Type::Map(_) | Type::Record(_) => value.is_object(),
    }
}

fn describe(ty: &Type) -> &'static str {
    match ty {
        Type::Any | Type::Union(_) => "a value",
        Type::Null => "null",
        Type::Bool => "a boolean",
        Type::Int => "a 32-bit integer",
        Type::Long => "a 64-bit integer",
        Type::Float | Type::Double => "a number",
        Type::String | Type::Bytes | Type::Fixed(_) | Type::Enum { .. } => "a string",
        Type::Array(_) => "an array",
        Type::Map(_) | Type::Record(_) => "an object",
    }
}

/// A null in a sample stands for anything, and so do the items of an empty array.
fn infer(schema: &mut Schema, sample: &Value) -> NodeId {
    let ty = match &sample.0 {
        Repr::Null => Type::Any,
        Repr::Bool(_) => Type::Bool,
        Repr::Text(_) | Repr::Bytes(_) => Type::String,
        Repr::Array(items) => {
            let branches: Vec<_> = items.iter().map(|item| infer(schema, item)).collect();
            Type::Array(schema.push(if branches.is_empty() { Type::Any } else { Type::Union(branches) }))
        }
        Repr::Object(_) => Type::Record(
            sample.fields().map(|(name, value)| Field::new(name, infer(schema, value))).collect(),
        ),
        _ => Type::Double,
    };
    schema.push(ty)
}
