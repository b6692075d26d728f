//! NCCL's types of numbers, and its ways to combine them.

// Values of `ncclRedOp_t`.
const SUM: u32 = 0;
const PRODUCT: u32 = 1;
const MAXIMUM: u32 = 2;
const MINIMUM: u32 = 3;
const AVERAGE: u32 = 4;
pub const UNKNOWN_OPERATION: u32 = 5;

/// By `ncclDataType_t`.
pub fn element_bytes(data_type: u32) -> usize {
    match data_type {
        2 | 3 | 7 => 4,
        4 | 5 | 8 => 8,
        6 | 9 => 2,
        _ => 1,
    }
}

pub fn is_integer(data_type: u32) -> bool {
    data_type <= 5
}

/// Combines one part from each rank. `None` for a type or an operation that is not computed here.
pub fn reduce(parts: &[&[u8]], data_type: u32, operation: u32) -> Option<Vec<u8>> {
    macro_rules! as_numbers {
        ($type:ty, $add:expr, $multiply:expr) => {
            as_numbers!(
                $type,
                $add,
                $multiply,
                <$type>::from_ne_bytes,
                <$type>::to_ne_bytes
            )
        };
        ($type:ty, $add:expr, $multiply:expr, $read:expr, $write:expr) => {{
            let combine: fn($type, $type) -> $type = match operation {
                SUM | AVERAGE => $add,
                PRODUCT => $multiply,
                MAXIMUM => <$type>::max,
                MINIMUM => <$type>::min,
                _ => return None,
            };
            let divisor = if operation == AVERAGE { parts.len() } else { 1 } as $type;
            let element = |index: usize| {
                let numbers = parts
                    .iter()
                    .filter_map(|it| it.as_chunks().0.get(index).copied());
                $write(numbers.map($read).reduce(combine).unwrap_or_default() / divisor)
            };
            (0..parts.first()?.len() / element_bytes(data_type))
                .flat_map(element)
                .collect()
        }};
    }
    macro_rules! as_integers {
        ($type:ty) => {
            as_numbers!($type, <$type>::wrapping_add, <$type>::wrapping_mul)
        };
    }
    Some(match data_type {
        0 => as_integers!(i8),
        1 => as_integers!(u8),
        2 => as_integers!(i32),
        3 => as_integers!(u32),
        4 => as_integers!(i64),
        5 => as_integers!(u64),
        7 => as_numbers!(f32, |a, b| a + b, |a, b| a * b),
        8 => as_numbers!(f64, |a, b| a + b, |a, b| a * b),
        9 => as_numbers!(f32, |a, b| a + b, |a, b| a * b, from_bfloat16, to_bfloat16),
        _ => return None,
    })
}

fn from_bfloat16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_ne_bytes(bytes)) << 16)
}

/// To the nearest.
fn to_bfloat16(number: f32) -> [u8; 2] {
    ((number.to_bits().saturating_add(0x8000) >> 16) as u16).to_ne_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_combined_by_their_type_and_half_floats_not_at_all() {
        let [a, b] = [-3_i64, 5].map(i64::to_ne_bytes);
        let of = |operation| reduce(&[&a, &b], 4, operation).unwrap();
        let expected = [2_i64, -15, 5, -3, 1].map(|it| it.to_ne_bytes().to_vec());
        assert_eq!([SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE].map(of), expected);
        let [a, b] = [1.5, 2.0].map(to_bfloat16);
        assert_eq!(reduce(&[&a, &b], 9, SUM), Some(to_bfloat16(3.5).to_vec()));
        assert_eq!(reduce(&[&a, &b], 6, SUM), None);
    }
}
