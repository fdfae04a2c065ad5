//! What a machine's `check_invariants` returns.

/// An error is the rule that does not hold.
pub(crate) type Checked = Result<(), &'static str>;

pub(crate) fn ensure(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}
