//! Cuts a fuzzer's bytes into arguments. Past their end, everything is zero or empty.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Bytes that follow their 2-byte length.
    pub fn field(&mut self) -> &'a [u8] {
        let length = usize::from(u16::from_be_bytes([self.byte(), self.byte()]));
        self.0
            .split_off(..length.min(self.0.len()))
            .unwrap_or_default()
    }
}
