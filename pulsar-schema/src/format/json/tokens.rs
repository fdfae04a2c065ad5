//! The outline of JSON text. serde_json does the parsing; this finds what it does not tell: how deep the
//! text nests, which field an error lies in, and the digits of a number.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    Object,
    Array,
    Close,
    Comma,
    /// Without its quotes, and still escaped.
    Text(&'a [u8]),
    /// Also a word that begins as `NaN` or `Infinity` does.
    Number(&'a [u8]),
    /// As in Java.
    Comment,
    /// A byte of `true`, `false`, `null`, a colon, or of something that is not JSON.
    Other,
}

pub(crate) struct Tokens<'a> {
    pub(crate) rest: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let text = self.rest.trim_ascii_start();
        let (token, length) = match text.first()? {
            b'{' => (Token::Object, 1),
            b'[' => (Token::Array, 1),
            b'}' | b']' => (Token::Close, 1),
            b',' => (Token::Comma, 1),
            b'"' => {
                let mut end = 1;
                while let Some(&byte) = text.get(end).filter(|&&byte| byte != b'"') {
                    end += if byte == b'\\' { 2 } else { 1 };
                }
                (Token::Text(&text[1..end.min(text.len())]), end + 1)
            }
            b'/' if text.starts_with(b"//") => (
                Token::Comment,
                text.iter()
                    .take_while(|byte| !matches!(byte, b'\n' | b'\r'))
                    .count(),
            ),
            b'/' if text.starts_with(b"/*") => {
                match text[2..].windows(2).position(|pair| pair == b"*/") {
                    Some(inside) => (Token::Comment, inside + 4),
                    None => (Token::Other, text.len()),
                }
            }
            b'-' | b'0'..=b'9' | b'N' | b'I' => {
                let in_number =
                    |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
                let length = text.iter().take_while(in_number).count();
                (Token::Number(&text[..length]), length)
            }
            _ => (Token::Other, 1),
        };
        self.rest = text.get(length..).unwrap_or_default();
        Some(token)
    }
}
