//! The text of the logical types that Avro stores as bytes.

use num_bigint::BigInt;

use crate::error::{Error, Result};
use crate::limits::{Budget, cost, exceeded};
use crate::value::scalar::Scalar;

/// `unscaled` is a big-endian two's complement integer.
pub(super) fn decimal(
    unscaled: &[u8],
    scale: i64,
    budget: &mut Budget<'_>,
) -> Result<Scalar<'static>> {
    let limit = budget.limits.decimal_digits;
    let too_long = || exceeded("a decimal's number of digits", limit, "max_decimal_digits");
    let places = usize::try_from(scale.unsigned_abs()).unwrap_or(usize::MAX);
    // Printing takes quadratic time, so the bytes are judged first: each holds more than two digits.
    if places > limit || unscaled.len() > 16.max(limit / 2) {
        return Err(too_long());
    }
    let mut text = match unscaled {
        [] => return Err(Error::malformed("a decimal has no digits")),
        [first, rest @ ..] if rest.len() < 16 => rest
            .iter()
            .fold(i128::from(*first as i8), |n, &byte| {
                n << 8 | i128::from(byte)
            })
            .to_string(),
        _ => BigInt::from_signed_bytes_be(unscaled).to_string(),
    };
    let sign = usize::from(text.starts_with('-'));
    let digits = text.len() - sign;
    if digits > limit {
        return Err(too_long());
    }
    budget.spend(cost(places))?;
    if scale > 0 {
        text.insert_str(sign, &"0".repeat((places + 1).saturating_sub(digits)));
        text.insert(text.len() - places, '.');
    } else if text != "0" {
        text.push_str(&"0".repeat(places));
    }
    Ok(Scalar::Numeral(text.into()))
}

pub(super) fn uuid(bytes: [u8; 16]) -> Scalar<'static> {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Scalar::Text(
        [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-")
        .into(),
    )
}

/// In the form of ISO 8601.
pub(super) fn duration(parts: [[u8; 4]; 3]) -> Scalar<'static> {
    let [months, days, millis] = parts.map(u32::from_le_bytes);
    Scalar::Text(format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_point_goes_where_the_scale_says() {
        let cases: [(&[u8], i64, &str); 7] = [
            (&[0x30, 0x39], 2, "123.45"),
            (&[0xFB], 3, "-0.005"),
            (&[0x7B], 3, "0.123"),
            (&[0], 2, "0.00"),
            (&[0], -2, "0"),
            (&[7], -2, "700"),
            (&[0xFF; 20], 0, "-1"),
        ];
        for (bytes, scale, expected) in cases {
            let scalar = decimal(bytes, scale, &mut crate::Limits::default().budget(0)).unwrap();
            assert!(
                matches!(&scalar, Scalar::Numeral(text) if text == expected),
                "{scalar:?}"
            );
        }
    }
}
