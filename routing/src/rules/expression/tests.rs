use std::borrow::Cow;

use fastrand::Rng;
use serin_routemap::find_cookie;

use super::*;

#[derive(Debug)]
struct Asked(Vec<(&'static str, String)>);

impl Request for Asked {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.0.iter().find(|(own, _)| *own == name).map(|(_, value)| value.as_bytes().into())
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let (_, header) = self.0.iter().find(|(own, _)| *own == "cookie")?;
        find_cookie(header.as_bytes(), name).map(Cow::from)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        self.header("ip")
    }
}

fn asked(parts: &[(&'static str, &str)]) -> Asked {
    Asked(parts.iter().map(|(name, value)| (*name, value.to_string())).collect())
}

#[test]
fn each_selector_and_operator_means_what_the_manual_says() {
    let request = asked(&[
        (":authority", "Shop.Example.com.:8080"),
        (":path", "//api/./v2/%61?Beta=1&q=a%20b"),
        (":method", "POST"),
        ("x-staff", r#"y"\s"#),
        ("cookie", "a=b; Tenant=acme"),
        ("ip", "10.1.2.3"),
    ]);
    for (text, expected) in [
        (r#"header["X-Staff"] == "y\"\\s" AND header.x-staff == `y"\s`"#, true),
        (r#"header.x-staff contains 'Y' or header.other is not empty"#, false),
        (r#"header.other != "x" and header.other matches "^$" and header.other contains """#, true),
        (r#"cookie.tenant in ["other", "acme",] and cookie.tenant not in ["Acme"]"#, true),
        (r#"query.beta == 1 and query["q"] == "a%20b" and query.none is empty"#, true),
        (r#"method == "post" and method not matches "^(GET|HEAD)$""#, true),
        (
            r#"host == "shop.example.COM" and host contains ".EXAMPLE." and host matches "^SHOP\.""#,
            true,
        ),
        (r#"path == "/api/v2/a" and path matches "^/api/v\d/" and path not contains "beta""#, true),
        (r#"client_ip in "10.0.0.0/8" and client_ip == "::ffff:10.1.2.3""#, true),
        (r#"client_ip in ["10.1.2.4/31", "fd00::/8", "11.0.0.0/8"]"#, false),
        (r#"client_ip in "0.0.0.0/0" and client_ip in "::/0""#, true),
        ("method == 'POST' or method == 'GET' and path is empty", true),
        ("not method == 'POST' or path is empty", false),
        ("not (method == 'GET'\r\n or path is empty)", true),
    ] {
        assert_eq!(Match::parse(text).unwrap().explain(&request).0, expected, "{text}");
    }
    let in_any = Match::parse(r#"client_ip in "0.0.0.0/0""#).unwrap();
    assert!(!in_any.explain(&asked(&[("ip", "2001:db8::1")])).0 && !in_any.explain(&asked(&[])).0);
}

#[test]
fn only_the_conditions_that_decide_are_tried() {
    let rule =
        Match::parse("path != '/' and (method == 'GET' or host is empty) or query.a == 1").unwrap();
    let tried = vec![("path != '/'", true), ("method == 'GET'", true)];
    assert_eq!(rule.explain(&asked(&[(":path", "/a"), (":method", "GET")])), (true, tried));
    let tried = vec![("path != '/'", false), ("query.a == 1", false)];
    assert_eq!(rule.explain(&asked(&[(":path", "/")])), (false, tried));
}

#[test]
fn a_mistake_points_at_its_column() {
    let many = |part: &str, count| vec![part; count].join(" or ");
    for (text, words) in [
        ("headr.a == 1", "at column 1: expected header, cookie"),
        ("header == 1", "at column 8: expected a name"),
        ("header['a b'] == 1", "at column 8: expected a name that a request can have"),
        ("header.Host == 1", "write host for this one"),
        ("path == 'é' && 1", "at column 13: '&' has no meaning"),
        ("path = '/'", "at column 6: '=' has no meaning"),
        ("path == “/”", "at column 9: '“' has no meaning"),
        ("method == GET", "at column 11: expected a value in quotes"),
        ("path == '/", "at column 9: the quote is not closed"),
        ("(path == '/'", "at column 13: expected and, or, or a closing )"),
        ("path == '/')", "at column 12: expected and, or, or the end"),
        ("path == '/' and\n  method", "at line 2, column 9: expected ==, !="),
        ("path in '/'", "at column 9: expected a list"),
        ("path in []", "at column 10: expected a value"),
        ("client_ip in '10.0.0.0/33'", "at column 14: expected an address or a network"),
        ("path matches '(?<=a)b'", "at column 14: the regex cannot be used"),
        ("path matches '*.js'", "it starts with *"),
        ("path matches 'a{100}{100}'", "limit of 65536 bytes in a compiled regex"),
        (&"(".repeat(8000), "at column 18: it is over the limit of 16 levels"),
        (&"not ".repeat(2000), "limit of 16 levels"),
        (&many("path == 1", 65), "limit of 64 conditions"),
        (&many("path matches 1", 9), "limit of 8 regexes"),
        (&" ".repeat(8193), "limit of 8192 bytes"),
    ] {
        let message = Match::parse(text).unwrap_err().to_string();
        assert!(message.contains(words), "{text:.50}: {message}");
    }
}

/// Returns a random expression with no needless brackets, what it says of the headers `a` to `c`,
/// and how tightly it binds.
fn random(rng: &mut Rng, values: &[&str; 3], depth: u32) -> (String, bool, u8) {
    let operand = |rng: &mut Rng, binding| match random(rng, values, depth - 1) {
        (text, holds, own) if own < binding => (format!("({text})"), holds),
        (text, holds, _) => (text, holds),
    };
    match if depth == 0 { 0 } else { rng.u8(..4) } {
        1 => {
            let (text, holds) = operand(rng, 2);
            (format!("not {text}"), !holds, 2)
        }
        2 => {
            let [(left, one), (right, other)] = [(); 2].map(|()| operand(rng, 1));
            (format!("{left} and {right}"), one && other, 1)
        }
        3 => {
            let [(left, one), (right, other)] = [(); 2].map(|()| operand(rng, 0));
            (format!("{left} or {right}"), one || other, 0)
        }
        _ => {
            let (at, word) = (rng.usize(..3), ["x", "xy", "y"][rng.usize(..3)]);
            let (name, value) = (["a", "b", "c"][at], values[at]);
            let (rest, holds) = match rng.u8(..8) {
                0 => (format!("== '{word}'"), value == word),
                1 => (format!("!= '{word}'"), value != word),
                2 => (format!("contains '{word}'"), value.contains(word)),
                3 => (format!("not contains '{word}'"), !value.contains(word)),
                4 => (format!("in ['', '{word}']"), ["", word].contains(&value)),
                5 => (format!("not in ['{word}']"), value != word),
                6 => ("is empty".into(), value.is_empty()),
                _ => ("is not empty".into(), !value.is_empty()),
            };
            (format!("header.{name} {rest}"), holds, 2)
        }
    }
}

#[test]
fn random_expressions_agree_with_plain_evaluation() {
    let (mut rng, mut matched) = (Rng::with_seed(21), 0);
    for _ in 0..3000 {
        let values = [(); 3].map(|()| ["", "x", "xy", "y"][rng.usize(..4)]);
        let (text, expected, _) = random(&mut rng, &values, 5);
        let request = asked(&[("a", values[0]), ("b", values[1]), ("c", values[2])]);
        assert_eq!(
            Match::parse(&text).unwrap().explain(&request).0,
            expected,
            "{text} {request:?}"
        );
        matched += usize::from(expected);

        // A cut expression may be wrong, but never makes the parser panic.
        let _ = Match::parse(&text[..rng.usize(..text.len())]);
    }
    assert!((1000..2000).contains(&matched), "{matched}");
}
