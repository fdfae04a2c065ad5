//! Java's property files, with each key's line number.

const BLANKS: [char; 3] = [' ', '\t', '\x0C'];

pub(super) struct Line {
    pub number: usize,
    pub key: String,
    pub value: String,
    /// All that follows the key, with its escapes.
    written: String,
}

impl Line {
    /// What a shell would take off the value, and Java leaves in it. Its writer may have meant either.
    pub fn doubt(&self) -> Option<&'static str> {
        let value = self.written.trim_start_matches(is_separator).trim_end();
        let is_quoted = pulsar_security::source::unquoted(value) != value;
        let has_comment = self.written.split(BLANKS).skip(1).any(|word| word == "#");
        let is_password = self.key.starts_with("authParam") && value.contains("password");
        if is_quoted {
            Some(
                "has quotes, which a property file keeps in the value; remove them, or write \\\" to keep them",
            )
        } else if has_comment && !is_password {
            Some(
                "has a # that a property file keeps in the value; give a comment its own line, or write \\# to keep it",
            )
        } else {
            None
        }
    }
}

/// The fault is for [`Source::parse`](pulsar_security::source::Source::parse).
pub(super) fn parse(text: &str) -> Result<Vec<Line>, String> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let mut lines = (1..).zip(lines.map(|line| line.trim_start_matches(BLANKS)));
    let mut parsed = Vec::new();
    while let Some((number, line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        } else if line.starts_with('{') && parsed.is_empty() {
            return Err("is JSON, and its lines should be NAME=VALUE".into());
        }
        let mut line = line.to_owned();
        while line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            line.pop();
            line += lines.next().map_or("", |(_, next)| next);
        }
        let (key, written) = line.split_at(key_length(&line));
        let rest = written.trim_start_matches(BLANKS);
        let value = rest
            .strip_prefix(['=', ':'])
            .unwrap_or(rest)
            .trim_start_matches(BLANKS);
        let plain = |text| {
            unescape(text).ok_or_else(|| format!("has a malformed \\u escape in line {number}"))
        };
        parsed.push(Line {
            number,
            key: plain(key)?,
            value: plain(value)?,
            written: written.into(),
        });
    }
    Ok(parsed)
}

fn is_separator(c: char) -> bool {
    c == '=' || c == ':' || BLANKS.contains(&c)
}

fn key_length(line: &str) -> usize {
    let mut chars = line.char_indices();
    while let Some((at, c)) = chars.next() {
        if c == '\\' {
            chars.next();
        } else if is_separator(c) {
            return at;
        }
    }
    line.len()
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let plain = match if c == '\\' { chars.next() } else { None } {
            None => c,
            Some('u') => {
                let digits: String = chars
                    .by_ref()
                    .take(4)
                    .filter(char::is_ascii_hexdigit)
                    .collect();
                units.push(
                    u16::from_str_radix(&digits, 16)
                        .ok()
                        .filter(|_| digits.len() == 4)?,
                );
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0C',
            Some(other) => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_line_is_read() {
        let text = "# no\n! no\n\n a = 1 \rb:2\r\nc 3 # three\nd=x\\:y\\u00e9\\\\\ne=1,\\\n  2\nexport f=\ng\\ h=a#b\n\
                    authParams=userId:u,password:a #b";
        let lines = parse(text).unwrap();
        let lines: Vec<_> = lines
            .iter()
            .map(|line| format!("{} {}={}", line.number, line.key, line.value))
            .collect();
        let expected = [
            "4 a=1 ",
            "5 b=2",
            "6 c=3 # three",
            "7 d=x:yé\\",
            "8 e=1,2",
            "10 export=f=",
            "11 g h=a#b",
        ];
        assert_eq!(lines[..7], expected);
        assert_eq!(lines[7], "12 authParams=userId:u,password:a #b");
    }
}
