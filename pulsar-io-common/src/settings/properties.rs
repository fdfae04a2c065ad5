//! Java's property files, with each key's line number. Spaces after a value are not part of it.

pub(super) struct Line {
    pub number: usize,
    pub key: String,
    pub value: String,
}

/// The fault is for [`Source::parse`](crate::source::Source::parse).
pub(super) fn parse(text: &str) -> Result<Vec<Line>, String> {
    let mut lines = (1..).zip(text.lines().map(str::trim));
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
        let line = line.strip_prefix("export ").unwrap_or(&line).trim_start();
        let (key, rest) = line.split_at(line.find(is_separator).unwrap_or(line.len()));
        let rest = rest.trim_start();
        let value = without_comment(rest.strip_prefix(['=', ':']).unwrap_or(rest), key).trim();
        let value = unescape(value).ok_or_else(|| format!("has a malformed \\u escape in line {number}"))?;
        parsed.push(Line { number, key: crate::source::unquoted(key).into(), value });
    }
    Ok(parsed)
}

fn is_separator(c: char) -> bool {
    c == '=' || c == ':' || c.is_whitespace()
}

/// Java has no comment after a value, but people write one. Only a password is likely to hold ` # `.
fn without_comment<'a>(value: &'a str, key: &str) -> &'a str {
    let may_hold_one = key.to_ascii_lowercase().starts_with("authparam") && value.contains("password");
    let start = [" #", "\t#"].iter().filter_map(|sign| value.find(sign)).min();
    start.filter(|_| !may_hold_one).map_or(value, |start| &value[..start])
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let plain = match if c == '\\' { chars.next() } else { None } {
            None => c,
            Some('u') => {
                units.push(u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).ok()?);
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
        let text = "# no\n! no\n\n a = 1 \nb:2\nc 3 # three\nd=x\\:y\\u00e9\\\\\ne=1,\\\n  2\nexport f=\ng=a#b\n\
                    authParams=userId:u,password:a #b";
        let lines = parse(text).unwrap();
        let lines: Vec<_> =
            lines.iter().map(|line| format!("{} {}={}", line.number, line.key, line.value)).collect();
        let expected = ["4 a=1", "5 b=2", "6 c=3", "7 d=x:yé\\", "8 e=1,2", "10 f=", "11 g=a#b"];
        assert_eq!(lines[..7], expected);
        assert_eq!(lines[7], "12 authParams=userId:u,password:a #b");
    }
}
